"""The numpyro model, which is the definition of dynamic clustering here."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike

from bmmjax.dynamic import paths
from bmmjax.dynamic.panel import visits_made
from bmmjax.dynamic.prior import Telescopic
from bmmjax.mixtures.gibbs import Parameters
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.models import kernel_for, observe_rows, record_parameters, sample_kernel


def refuse_given_values(kernel: Kernel) -> None:
    if kernel.n_given:
        name = type(kernel).__name__
        raise ValueError(f"{name} takes given values, which a panel lacks. Use another kernel.")


def panel_kernel(x: ArrayLike, kernel: Kernel) -> Kernel:
    """Check the shape of x, and make the kernel ready for its missing values."""
    if np.ndim(x) != 3 or np.shape(x)[2] != kernel.width:
        raise ValueError(
            f"x has shape {np.shape(x)}, but the kernel expects (subjects, times, {kernel.width})."
        )
    refuse_given_values(kernel)
    if isinstance(x, jax.core.Tracer):
        return kernel_for(x[0], kernel)
    return kernel.for_data(visits_made(np.asarray(x)))


def visit_scores(kernel: Kernel, atoms: Arrays, x: Array, variance: Array) -> Array:
    """(atoms, subjects): the log-densities of one time's (columns, subjects), and 0 for a missed visit."""
    is_missed = jnp.isnan(x).all(0)
    block = Block(jnp.nan_to_num(x), ~jnp.isnan(x) | is_missed, variance)
    return jnp.where(is_missed, 0, kernel.log_density(atoms, block))


def _observe(x: Array, kernel: Kernel, atoms: Arrays, log_weights: Array, variance: Array) -> None:
    def score(time: tuple[Arrays, Array]) -> Array:
        return visit_scores(kernel, *time, variance)

    _, log_likelihoods = paths.forward(log_weights, score, (atoms, jnp.moveaxis(x, 0, -1)), len(x))
    observe_rows(log_likelihoods, "subject")


def _simulate(kernel: Kernel, atoms: Arrays, log_weights: Array, n_subjects: int) -> None:
    labels = numpyro.deterministic(
        "labels", paths.simulate_paths(numpyro.prng_key(), log_weights, n_subjects).T
    )
    times = jnp.tile(jnp.arange(len(log_weights)), n_subjects)
    x = kernel.simulate(
        numpyro.prng_key(), {name: a[times, labels.ravel()] for name, a in atoms.items()}, None
    )
    numpyro.deterministic("x", x.reshape(*labels.shape, -1))


def telescopic_model(
    x: ArrayLike | None,
    kernel: Kernel,
    prior: Telescopic,
    n_components: int = 10,
    *,
    cell_variance: ArrayLike = 0.0,
    n_subjects: int = 1,
    n_times: int = 1,
) -> None:
    """z_ti | z_t−1,i = j ~ π_tj and x_ti ~ f(x | atom_t,z_ti), with f the `kernel` and π from the `prior`.

    Each time has `n_components` separate atoms, under one set of the kernel's hyperparameters. Given x,
    the forward algorithm sums the paths out, so that NUTS and SVI run, and the site `log_likelihood` has one
    entry per subject. With `x=None` the model draws the sites `labels` and `x`. The deterministic sites are
    those of `mixtures.mixture_model`, with a first axis of times on all but the hyperparameters.
    `log_weights` is ln π, as (times, K, K).

    Args:
        x: (subjects, times, columns), with NaN for what is missing. The priors suit standardised numbers.
        cell_variance: as in `mixtures.mixture_model`.
        n_subjects, n_times: the size of a simulated panel.

    >>> from numpyro.infer import Predictive
    >>> from bmmjax.mixtures import DiagonalNormal
    >>> simulate = Predictive(telescopic_model, num_samples=3)
    >>> simulate(jax.random.key(0), None, DiagonalNormal(2), Telescopic(), n_subjects=5, n_times=4)["x"].shape
    (3, 5, 4, 2)

    Reference: B. Franzolini, M. De Iorio and J. Eriksson, "Conditional partial exchangeability: a
    probabilistic framework for multi-view clustering", arXiv:2307.01152.
    """
    if x is not None:
        kernel, n_times = panel_kernel(x, kernel), np.shape(x)[1]
    with jax.numpy_rank_promotion("allow"):
        hyper, atoms, sampled = sample_kernel(kernel, n_times * n_components)
        atoms = {name: jnp.reshape(a, (n_times, n_components, *a.shape[1:])) for name, a in atoms.items()}
        state, (log_weights,), _ = prior.layer(n_components).sample_prior(n_components, (n_times,))
        if x is None:
            _simulate(kernel, atoms, log_weights, n_subjects)
        else:
            variance = jnp.broadcast_to(jnp.asarray(cell_variance, float), kernel.width)[:, None]
            _observe(jnp.asarray(x, float), kernel, atoms, log_weights, variance)
    record_parameters(Parameters(hyper, atoms, state, log_weights), sampled)
