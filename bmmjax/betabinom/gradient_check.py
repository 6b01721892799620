"""Check the hand-derived derivatives against automatic differentiation and finite differences."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpy.typing import NDArray

from bmmjax._runtime.devices import double_precision
from bmmjax.betabinom import coordinates, likelihood, objective
from bmmjax.betabinom.count_pairs import CountPairs, listed_block, summarise
from bmmjax.betabinom.likelihood import Params
from bmmjax.betabinom.results import Components

# A fourth-order difference that looks only forward, so that it also works at a weight of 0.
_STENCIL = np.array([-25, 48, -36, 16, -3]) / 12
_MOST_PLAIN_TRIALS = 1e5
_EPSILON = float(np.finfo(float).eps)


class GradientReport(NamedTuple):
    """The outcome of `check_gradient`. It is true when the check passed.

    An error is the largest |hand − other| / max(1, |hand|), over the derivatives in the logarithm of
    each parameter or, for the fit's gradient and Hessian, in the fit's coordinates.
    """

    passed: bool
    autodiff_error: float
    finite_difference_error: float
    autodiff_is_reliable: bool
    hand: Params
    autodiff: Params
    finite_difference: Params
    fit_gradient_error: float
    fit_hessian_error: float

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        note = "" if self.autodiff_is_reliable else " (not counted: plain log-gammas are too noisy here)"
        return (
            f"Gradient check {'passed' if self.passed else 'FAILED'}\n"
            f"  against jax.grad of the paper's formula: {self.autodiff_error:.1e}{note}\n"
            f"  against finite differences:              {self.finite_difference_error:.1e}\n"
            f"  the fit's gradient against jax.grad:     {self.fit_gradient_error:.1e}\n"
            f"  the fit's Hessian against jax.hessian:   {self.fit_hessian_error:.1e}"
        )


def paper_log_likelihood(params: Params, h: Array, n: Array) -> Array:
    """Rennie's equation 11 as printed, for any K. It shares no code with `log_likelihood`."""

    def log_g(a: Array, b: Array) -> Array:
        return gammaln(a + b) - gammaln(a) - gammaln(b)

    weights, alpha, beta = (part[:, None] for part in params)
    log_ratio = log_g(alpha, beta) - log_g(h[None] + alpha, (n - h)[None] + beta)
    peak = jax.lax.stop_gradient(jnp.max(jnp.where(weights > 0, log_ratio, -jnp.inf), axis=0))
    return jnp.sum(
        peak + jnp.log(jnp.sum(weights * jnp.exp(jnp.minimum(log_ratio - peak[None], 500)), axis=0))
    )


_paper_gradient = jax.jit(jax.grad(paper_log_likelihood))
_log_likelihoods = jax.jit(jax.vmap(likelihood.log_likelihood, (0, None, None)))


def _finite_differences(point: NDArray, steps: NDArray, h: NDArray, n: NDArray) -> tuple[NDArray, float]:
    """The derivatives, and the size of the log-likelihood from whose differences they come."""
    moves = np.diag(steps.ravel()).reshape(-1, *point.shape)
    values = np.array(
        [_log_likelihoods(Params(*np.moveaxis(point + i * moves, 1, 0)), h, n) for i in range(len(_STENCIL))]
    )
    return (_STENCIL @ values).reshape(point.shape) / steps, float(np.abs(values).max())


@functools.partial(jax.jit, static_argnames="reference")
def _fit_errors(point: Array, batch: objective.Batch, reference: Callable[..., Array]) -> list[Array]:
    """How far the gradient and the Hessian that drive a fit are from those of `reference`."""

    def loss(position: Array) -> Array:
        proportions = coordinates.decode(position[:, None], batch.pads, batch.limits)
        weights, k = coordinates.break_sticks(proportions, batch.sizes)[:, 0], (len(position) + 1) // 3
        p, q = proportions.value[:, 0], proportions.complement[:, 0]
        size = q[k : 2 * k] / p[k : 2 * k]
        return -reference(Params(weights, p[:k] * size, q[:k] * size), *batch.store[:-1, :2].T)

    found = objective.evaluate(point, batch)
    pairs = (found.gradient, jax.grad(loss)), (found.hessian, jax.hessian(loss))
    return [
        jnp.abs(x[..., 0] - exact(point[:, 0])).max() / jnp.maximum(1, jnp.abs(x).max()) for x, exact in pairs
    ]


def _as_fit_problem(params: NDArray, h: NDArray, n: NDArray) -> tuple[NDArray, Any]:
    """The fit's coordinates and data. A point on a boundary moves just inside, where autodiff is accurate."""
    pairs, size = CountPairs(h, n, np.ones(len(h)), np.array([0, len(h)])), params.shape[1]
    pads = coordinates.make_pads(size, summarise(listed_block(pairs)))
    lower, upper = coordinates.box(pads)
    point = np.clip(
        coordinates.encode(Components(*params[:, None]).as_mixtures(), pads), lower + 0.1, upper - 0.1
    )
    store = np.append(np.column_stack(pairs[:3]), np.zeros((1, 3)), axis=0)
    strips = objective.Strips(*np.array([[0], [0], [len(h)]]))
    return point, objective.Batch(store, strips, pads, (lower, upper), np.array([size]), True)  # type: ignore[arg-type]


def check_gradient(
    params: Params,
    h: ArrayLike,
    n: ArrayLike,
    *,
    tolerance: float = 1e-6,
    gradient: Callable[..., Params] | None = None,
) -> GradientReport:
    """Compare the hand-derived gradient with two independent ones, in float64.

    One is `jax.grad` of a plain log-gamma transcription of the paper, and the other is finite
    differences of `log_likelihood`. The transcription turns to rounding noise near the binomial
    limit. The report then says so, and the verdict rests on the finite differences.

    The gradient and the Hessian that every fit runs on are checked too, against `jax.grad` and `jax.hessian`
    of the transcription or, where the trials are too many for it, of `log_likelihood`.

    Args:
        tolerance: the largest error that passes, beyond what rounding explains.
        gradient: a function to check in place of `betabinom.gradient`.

    >>> check_gradient(Params([0.3, 0.7], [2.0, 9.0], [5.0, 1.5]), [0, 3, 10], [4, 10, 12]).passed
    True
    """
    point = np.array([np.asarray(part, float) for part in params])
    successes, trials = (
        np.ravel(count) for count in np.broadcast_arrays(np.asarray(h, float), np.asarray(n, float))
    )
    if (is_bad := ~((successes >= 0) & (successes <= trials))).any():
        raise ValueError(f"In row {is_bad.argmax()}, h is not between 0 and n. Correct it, or drop the row.")
    with double_precision():
        hand = np.array((gradient or likelihood.gradient)(Params(*point), successes, trials))
        autodiff = np.array(_paper_gradient(Params(*point), successes, trials))
        scale = np.where(point > 0, point, 1 / np.maximum(1, np.abs(autodiff)))
        step = min(1e-3, 0.01 / np.sqrt(trials.max(initial=1)))
        differences, magnitude = _finite_differences(point, step * scale, successes, trials)
        reference = paper_log_likelihood if trials.sum() < _MOST_PLAIN_TRIALS else likelihood.log_likelihood
        fit_errors = list(map(float, _fit_errors(*_as_fit_problem(point, successes, trials), reference)))

    def error(other: NDArray) -> float:
        return float(np.max(np.abs(hand - other) * scale / np.maximum(1, np.abs(hand) * scale)))

    largest = point[1:].sum(axis=0).max() + trials + 1
    autodiff_noise = 10 * _EPSILON * float(np.sum(largest * np.log(largest + 1)))
    difference_noise = 100 * _EPSILON * (magnitude + len(trials)) / step
    is_reliable = bool(autodiff_noise < 1e-4)
    passed = error(differences) <= tolerance + difference_noise
    passed &= not is_reliable or error(autodiff) <= tolerance + autodiff_noise
    passed &= np.max(fit_errors) <= tolerance + 1e3 * _EPSILON * trials.sum()
    errors, gradients = (
        (error(autodiff), error(differences)),
        map(Params._make, (hand, autodiff, differences)),
    )
    return GradientReport._make([bool(passed), *errors, is_reliable, *gradients, *fit_errors])
