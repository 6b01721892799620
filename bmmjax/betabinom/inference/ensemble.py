"""Posterior draws of one mixture's parameters, by differential-evolution Monte Carlo.

Each half of a population of walkers moves along differences between members of the other half
(ter Braak, 2006), so that proposals take the posterior's own shape. Walkers live on the plain logit
scale of the fitter's proportions, and one sweep of a half is one pass of the fitter's lanes.

The prior is weak, and the same as that of `mixture_model`: uniform weights, Jeffreys' prior on each
mean, and a density of 1 / (ρ + 1/depth) on each overdispersion.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bmmjax._numerics.arrays import AnyArray, fold
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax.betabinom.coordinates import Proportions, component_count
from bmmjax.betabinom.objective import Batch, log_likelihoods

LOGIT_LIMIT = 60.0


class Moves(NamedTuple):
    """The random numbers of many half-sweeps, one row each."""

    partners: AnyArray  # (half-sweeps, 2, walkers)
    stretch: AnyArray
    log_uniform: AnyArray


def draw_moves(generator: np.random.Generator, half_sweeps: int, walkers: int, dimension: int) -> Moves:
    shape = (half_sweeps, walkers)
    stretch = 2.38 / np.sqrt(2 * dimension) * np.exp(generator.uniform(-1.5, 0.4, shape))
    # A whole difference carries a walker from one mode to another.
    stretch = np.where(generator.random(shape) < 0.1, 1.0, stretch)
    partners = generator.integers(walkers, size=(half_sweeps, 2, walkers))
    return Moves(partners, stretch, -generator.standard_exponential(shape))


def _log_prior(p: Array, q: Array, depth: Array) -> Array:
    """The density of the logits, Jacobian included."""
    k = component_count(p)
    kind, component = np.divmod(np.arange(len(p))[:, None], k)
    p_power = np.where(kind == 0, 0.5, 1)
    q_power = np.where(kind == 2, k - 1 - component, p_power)
    return fold(jnp.add, p_power * jnp.log(p) + q_power * jnp.log(q) - (kind == 1) * jnp.log(p + 1 / depth))


@functools.partial(jax.jit, compiler_options=SHORT_LOOP_OPTIONS)
def walk(halves: Array, moves: Moves, batch: Batch, depth: Array) -> Array:
    """The half that moved in each half-sweep, given both halves as (2, coordinates, walkers)."""

    def half_sweep(carry: Any, move: Moves) -> tuple[Any, Array]:
        moving, density, resting, resting_density = carry
        step = move.stretch * (resting[:, move.partners[0]] - resting[:, move.partners[1]])
        # A walker's first move is to stay, which gives it its density.
        proposal = jnp.where(jnp.isneginf(density), moving, moving + step)
        p, q = jax.nn.sigmoid(proposal), jax.nn.sigmoid(-proposal)
        proposed = log_likelihoods(Proportions(p, q, None, None), batch) + _log_prior(p, q, depth)
        accept = (proposed - density > move.log_uniform) & (
            fold(jnp.maximum, jnp.abs(proposal)) < LOGIT_LIMIT
        )
        moved = jnp.where(accept, proposal, moving)
        return (resting, resting_density, moved, jnp.where(accept, proposed, density)), moved

    unknown = jnp.full(halves.shape[-1], -jnp.inf)
    return lax.scan(half_sweep, (halves[0], unknown, halves[1], unknown), moves)[1]
