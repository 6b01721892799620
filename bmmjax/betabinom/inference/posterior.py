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
from numpy.typing import NDArray
from scipy.special import expit, softmax

from bmmjax._numerics.arrays import AnyArray, reduce_slices
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax.betabinom.coordinates import FLOOR, Proportions, component_count
from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.fitting.lanes import cut_strips, take
from bmmjax.betabinom.fitting.search import local_optima
from bmmjax.betabinom.fitting.workspace import Starts, Workspace
from bmmjax.betabinom.inference.population import ParameterDraws, match_labels
from bmmjax.betabinom.objective import Batch, log_likelihoods
from bmmjax.betabinom.pmf import log_pmfs
from bmmjax.betabinom.results import Components, Model, to_components

_WALKERS = 128  # in each half
_HALF_SWEEPS = 64  # in one call
_THINNING = 8
_MOST_PAIRS = 1500
_LOGIT_LIMIT = 60.0
_OUTER_NODES, _INNER_NODES = 24, 41
_LEAST_MODE_MASS = 4.0  # nats below the best


class _Moves(NamedTuple):
    """The random numbers of many half-sweeps, one row each."""

    partners: AnyArray  # (half-sweeps, 2, walkers)
    stretch: AnyArray
    log_uniform: AnyArray


def _draw_moves(generator: np.random.Generator, half_sweeps: int, walkers: int, dimension: int) -> _Moves:
    shape = (half_sweeps, walkers)
    stretch = 2.38 / np.sqrt(2 * dimension) * np.exp(generator.uniform(-1.5, 0.4, shape))
    # A whole difference carries a walker from one mode to another.
    stretch = np.where(generator.random(shape) < 0.1, 1.0, stretch)
    partners = generator.integers(walkers, size=(half_sweeps, 2, walkers))
    return _Moves(partners, stretch, -generator.standard_exponential(shape))


def _log_prior(p: Array, q: Array, depth: Array) -> Array:
    """The density of the logits, Jacobian included."""
    k = component_count(p)
    kind, component = np.divmod(np.arange(len(p))[:, None], k)
    p_power = np.where(kind == 0, 0.5, 1)
    q_power = np.where(kind == 2, k - 1 - component, p_power)
    return reduce_slices(
        jnp.add, p_power * jnp.log(p) + q_power * jnp.log(q) - (kind == 1) * jnp.log(p + 1 / depth)
    )


@functools.partial(jax.jit, compiler_options=SHORT_LOOP_OPTIONS)
def _sweeps(halves: Array, moves: _Moves, batch: Batch, depth: Array) -> Array:
    """The half that moved in each half-sweep, given both halves as (2, coordinates, walkers)."""

    def half_sweep(carry: Any, move: _Moves) -> tuple[Any, Array]:
        moving, density, resting, resting_density = carry
        step = move.stretch * (resting[:, move.partners[0]] - resting[:, move.partners[1]])
        # A walker's first move is to stay, which gives it its density.
        proposal = jnp.where(jnp.isneginf(density), moving, moving + step)
        p, q = jax.nn.sigmoid(proposal), jax.nn.sigmoid(-proposal)
        proposed = log_likelihoods(Proportions(p, q, None, None), batch) + _log_prior(p, q, depth)
        accept = (proposed - density > move.log_uniform) & (
            reduce_slices(jnp.maximum, jnp.abs(proposal)) < _LOGIT_LIMIT
        )
        moved = jnp.where(accept, proposal, moving)
        return (resting, resting_density, moved, jnp.where(accept, proposed, density)), moved

    unknown = jnp.full(halves.shape[-1], -jnp.inf)
    return lax.scan(half_sweep, (halves[0], unknown, halves[1], unknown), moves)[1]


def _scatter(space: Workspace, modes: NDArray, generator: np.random.Generator) -> NDArray:
    """Logits of walkers, each a little way from one of `modes` and clear of the boundary."""
    series = np.zeros(modes.shape[1], int)
    p, q, _, _ = space.decode(modes, series)
    k, members = component_count(modes), space.summary.observations / component_count(modes) + 1
    scale = np.full(modes.shape, 0.3 / np.sqrt(members))
    scale[:k] *= np.minimum(1, np.sqrt((p[k : 2 * k] + 1 / space.summary.depth) / (p * q)[:k]))
    low, high = (
        pad * np.minimum(scale, 0.1) * np.exp(generator.normal(size=modes.shape)) for pad in space.pads
    )
    return np.log((p + low) / (q + high)) + scale * generator.normal(size=modes.shape)


def _to_components(logits: NDArray, model: Model, depth: float) -> Components:
    k = model.n_components
    p, q = expit(logits), expit(-logits)
    if not model.overdispersed:
        p[k : 2 * k], q[k : 2 * k] = FLOOR / depth, 1
    return to_components(Proportions(p, q, None, None), np.full(p.shape[1], k))


def _walk(
    space: Workspace, level: int, walkers: NDArray, model: Model, generator: np.random.Generator
) -> NDArray:
    store, series = space.stores[level], np.zeros(_WALKERS, int)
    lengths = store.lengths[series]
    strips = cut_strips(store.first[series], lengths, max(lengths[0], 1), _WALKERS)
    sizes = np.full(_WALKERS, model.n_components)
    batch = Batch(store.pairs, strips, *take((space.pads, space.limits), series), sizes, model.overdispersed)

    # Few pairs are cheap to draw for, and leave long tails that need the draws.
    drawing_calls = 12 if lengths[0] <= 150 else 4
    halves, kept = np.stack(np.split(walkers, 2, axis=1)), []
    for _ in range(2 * model.n_components + drawing_calls):
        moves = _draw_moves(generator, _HALF_SWEEPS, _WALKERS, len(walkers))
        path = np.asarray(_sweeps(halves, moves, batch, space.summary.depth[0]))
        halves = path[-2:]
        kept.append(path.reshape(-1, _THINNING, 2, *path.shape[1:])[:, -1])
    return np.concatenate(kept[-drawing_calls:]).transpose(2, 0, 1, 3).reshape(len(walkers), -1)


def _move(draws: Components, origin: Components, target: Components) -> Components:
    """Move `draws` as far as `origin` is from `target`, in weights, odds and overdispersions."""
    weights = draws.weights * target.weights / origin.weights
    odds = draws.alpha / draws.beta * (target.alpha / target.beta) / (origin.alpha / origin.beta)
    shift = target.overdispersion - origin.overdispersion
    rho = draws.overdispersion
    size = 1 / np.clip(rho + shift, rho / 2, 0.5 + rho / 2) - 1
    return Components(weights / weights.sum(1, keepdims=True), size * odds / (1 + odds), size / (1 + odds))


def draw_parameters(space: Workspace, fitted: Components, model: Model, seed: int) -> Components:
    """Draws from the posterior, with their components in the order of `fitted`, which is a single row."""
    generator, depth = np.random.default_rng(seed), float(space.summary.depth[0])
    level = max([0, *(i for i, pairs in enumerate(space.levels) if len(pairs.frequency) <= _MOST_PAIRS)])
    is_exact, series = level == len(space.levels) - 1, np.zeros(1, int)
    if is_exact:
        modes, values = local_optima(space, fitted, model, seed, _LEAST_MODE_MASS)
    else:
        # So many observations leave one mode, and coarse pairs have its shape but not quite its place.
        start = Starts(series, np.array([model.n_components]), space.encode(fitted.as_mixtures(), series))
        found = space.maximise(space.problems(start, model.overdispersed, 1e-6), model.overdispersed, level)
        modes, values = found.point, found.value
    chosen = generator.choice(len(values), 2 * _WALKERS, p=softmax(values))
    logits = _walk(space, level, _scatter(space, modes[:, chosen], generator), model, generator)
    draws = match_labels(_to_components(logits, model, depth), fitted, depth)
    if is_exact:
        return draws
    origin = match_labels(space.components(modes, series), fitted, depth)
    return _move(draws, origin, fitted)


def integrate_parameters(pairs: CountPairs, fitted: Components, overdispersed: bool) -> ParameterDraws:
    """The posterior of a single component by quadrature, which has no Monte Carlo error.

    The outer rule is over ln(ρ + 1/depth), where the prior is flat, and closes in on the posterior. The inner
    one is over the logit of the mean, around an estimate for that ρ.
    """
    h, n, frequency, _ = pairs
    depth = max(frequency @ n**2 / max(frequency @ n, 1e-300), 1)

    def pseudo_counts(rho: NDArray) -> tuple[NDArray, NDArray]:
        information = frequency / (1 + (n - 1) * rho[:, None])
        return information @ h + 0.5, information @ (n - h) + 0.5

    # Weighted means can miss the likelihood's peak. They are moved by as much as they miss it at the fit.
    hits, misses = pseudo_counts(fitted.overdispersion[0])
    mean, total = fitted.mean[0], hits + misses - 1
    shift = np.log((mean * total + 0.5) / ((1 - mean) * total + 0.5) * misses / hits)
    nodes, node_weights = np.polynomial.legendre.leggauss(_OUTER_NODES if overdispersed else 1)
    edges, inner = np.array([0.0, 1.0]), np.linspace(-3.2, 3.2, _INNER_NODES)
    while True:
        levels = edges[0] + (edges[1] - edges[0]) * (nodes + 1) / 2
        rho = np.expm1(levels * np.log1p(depth)) / depth if overdispersed else np.array([FLOOR / depth])
        hits, misses = pseudo_counts(rho)
        scale = np.sqrt(1 / hits + 1 / misses)[:, None]
        logits = (np.log(hits / misses) + shift)[:, None] + 2 * scale * np.sinh(inner)
        p, q, size = expit(logits), expit(-logits), 1 / rho[:, None] - 1
        log_mass = log_pmfs(h, n, (p * size)[..., None], (q * size)[..., None]) @ frequency
        probability = softmax(
            log_mass + np.log(np.sqrt(p * q) * scale * np.cosh(inner) * node_weights[:, None])
        )
        first, last = np.flatnonzero(probability.sum(axis=1) > 1e-8)[[0, -1]]
        narrower = np.concatenate([edges[:1], levels, edges[1:]])[[first, last + 2]]
        if np.ptp(narrower) > 0.6 * np.ptp(edges):
            break
        edges = narrower
    kept = probability > 1e-10
    alpha, beta = ((side * size)[kept][None, :, None] for side in (p, q))
    return ParameterDraws(
        probability[kept] / probability[kept].sum(), 0 * alpha, alpha, beta, np.nonzero(kept)[0][:, None]
    )
