"""The log-likelihood of a regression, with its hand-derived gradient and Hessian.

Each component has three linear predictors: the logit of its mean, the logit of its overdispersion, and the
logarithm of its weight before the weights are scaled to add up to 1. Rows are always the last axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag

from bmmjax._numerics.arrays import AnyArray, materialise, reduce_slices
from bmmjax._numerics.special import log
from bmmjax.betabinom.digamma import Rising, prepare_shape, rising
from bmmjax.betabinom.objective import Evaluation

# Beyond these the log-probability is linear in each logit, to within rounding.
MEAN_LIMIT, DISPERSION_LIMIT = 200.0, 60.0


class RowDerivatives(NamedTuple):
    """A log-probability without its binomial coefficient, and its derivatives in the two logits."""

    value: Array
    mean: Array
    mean_mean: Array
    dispersion: Array
    mean_dispersion: Array
    dispersion_dispersion: Array


def _rising(x: Array, m: Array) -> Rising:
    """Kept apart from the sums that use it, which XLA on a CPU would otherwise not vectorise."""
    return materialise(lambda x, m: rising(prepare_shape(x), m), x, m)


def numerator_derivatives(
    h: Array, n: Array, logit: Array, size: Array, added: Array | float = 0
) -> RowDerivatives:
    """`row_derivatives` without the ratio Γ(α + β + n) / Γ(α + β), which the mean does not enter.

    `size` is α + β. The probability is also multiplied by (μ(1 − μ)) ** `added`.
    """
    limit = MEAN_LIMIT if logit.dtype == jnp.float64 else 30
    inside = jnp.clip(logit, -limit, limit)
    odds = jnp.exp(-jnp.abs(inside))
    larger = 1 / (1 + odds)
    mean, rest = (jnp.where(is_larger, larger, odds * larger) for is_larger in (inside > 0, inside <= 0))
    hits, misses = _rising(mean * size, h), _rising(rest * size, n - h)
    h, k = h + added, n - h + added
    binomial = (h + k) * log(larger) - jnp.where(inside > 0, k, h) * jnp.abs(inside)
    slope = rest * (h - hits.first) - mean * (k - misses.first)
    bends = rest * rest * (h - 2 * hits.first + hits.second) + mean * mean * (
        k - 2 * misses.first + misses.second
    )
    return RowDerivatives(
        value=binomial + hits.value + misses.value + slope * (logit - inside),
        mean=slope,
        mean_mean=(rest - mean) * slope - bends,
        dispersion=hits.first + misses.first,
        mean_dispersion=mean * (misses.first - misses.second) - rest * (hits.first - hits.second),
        dispersion_dispersion=(hits.first - hits.second) + (misses.first - misses.second),
    )


def row_derivatives(h: Array, n: Array, logit_mean: Array, logit_overdispersion: Array) -> RowDerivatives:
    inside = jnp.clip(logit_overdispersion, -DISPERSION_LIMIT, DISPERSION_LIMIT)
    size = jnp.exp(-inside)
    found, total = numerator_derivatives(h, n, logit_mean, size), _rising(size, n)
    slope = found.dispersion - total.first
    return found._replace(
        value=found.value - total.value + jnp.round(slope) * (logit_overdispersion - inside),
        dispersion=slope,
        dispersion_dispersion=found.dispersion_dispersion - (total.first - total.second),
    )


class Rows(NamedTuple):
    """The data of a regression. Each of the three parts has a design of shape (columns, rows)."""

    counts: AnyArray  # successes, trials and frequency
    designs: tuple[AnyArray, ...]
    offsets: AnyArray

    def predictors(self, coefficients: AnyArray) -> list[AnyArray]:
        """Each part's predictor (..., K, rows), from `coefficients` (..., K, the columns of all parts)."""
        edges = np.cumsum([0, *map(len, self.designs)])
        return [
            coefficients[..., first:last] @ design + offset
            for first, last, design, offset in zip(edges, edges[1:], self.designs, self.offsets, strict=False)
        ]


def _log_sum(log_terms: Array, scores: Array, frequency: Array) -> tuple[Array, Array, Array, Array]:
    """Σ_i c_i ln Σ_k exp(t_ki), given the gradient `scores` of each t_k in the coefficients of component k.

    Returns the value, the gradient, the Hessian for a linear t, and c times the softmax of t.
    """
    peak = reduce_slices(jnp.maximum, log_terms)
    relative = jnp.exp(log_terms - peak)
    total = reduce_slices(jnp.add, relative)
    weighted = (relative / total)[:, None] * scores
    flat = weighted.reshape(-1, len(frequency))
    hessian = jnp.zeros((len(flat), len(flat)))
    if len(log_terms) > 1:
        within = jnp.einsum("kar,kbr->kab", weighted * frequency, scores)
        hessian = block_diag(*within) - (flat * frequency) @ flat.T
    return (peak + log(total)) @ frequency, flat @ frequency, hessian, frequency * relative / total


def _sum_rows(coefficients: Array, rows: Rows) -> tuple[Array, Array, Array]:
    (h, n, frequency), (x, z, u) = rows.counts, rows.designs
    logit_mean, logit_overdispersion, log_weight = rows.predictors(coefficients)
    found = materialise(row_derivatives, h, n, logit_mean, logit_overdispersion)
    everywhere = jnp.broadcast_to(u, (len(coefficients), *u.shape))
    scores = jnp.concatenate([found.mean[:, None] * x, found.dispersion[:, None] * z, everywhere], axis=1)
    value, gradient, hessian, share = _log_sum(log_weight + found.value, scores, frequency)

    def moment(left: Array, factor: Array, right: Array) -> Array:
        return ((share * factor)[:, None] * left) @ right.T

    crossed = moment(x, found.mean_dispersion, z)
    upper = jnp.concatenate([moment(x, found.mean_mean, x), crossed], axis=2)
    lower = jnp.concatenate([crossed.mT, moment(z, found.dispersion_dispersion, z)], axis=2)
    hessian += block_diag(
        *jnp.pad(jnp.concatenate([upper, lower], axis=1), ((0, 0), (0, len(u)), (0, len(u))))
    )

    # Scaling the weights takes away the same kind of sum, in the weights' coefficients alone.
    scale, scale_gradient, scale_hessian, _ = _log_sum(log_weight, everywhere, frequency)
    index = np.arange(coefficients.size).reshape(coefficients.shape)[:, len(x) + len(z) :].ravel()
    return (
        value - scale,
        gradient.at[index].add(-scale_gradient),
        hessian.at[np.ix_(index, index)].add(-scale_hessian),
    )


class Prior(NamedTuple):
    """The prior of `mixture_model`, shared out over some rows. With constant formulas it is exactly that."""

    rows: Rows  # in place of counts, it has the share of each row in each part
    depth: AnyArray

    def log_density(self, coefficients: Array) -> Array:
        mean, dispersion, weight = self.rows.predictors(coefficients)
        jeffreys = -0.5 * (jax.nn.softplus(mean) + jax.nn.softplus(-mean))
        overdispersion = -jax.nn.softplus(dispersion) - jax.nn.softplus(-dispersion - jnp.log1p(self.depth))
        parts = jeffreys, overdispersion, jax.nn.log_softmax(weight, axis=-2)
        return sum((part @ share).sum(-1) for part, share in zip(parts, self.rows.counts, strict=True))  # type: ignore[return-value]


class Problem(NamedTuple):
    """A search over the coefficients `origin` + `basis` · point. A column of zeros in `basis` is unused."""

    blocks: Rows  # with a first axis over blocks of rows
    origin: AnyArray  # (K, columns)
    basis: AnyArray
    prior: Prior | None = None

    def evaluate(self, point: Array) -> Evaluation:
        """The negative log-likelihood of one problem. Its details are the derivatives in all coefficients."""
        flat = self.origin.ravel() + self.basis @ point[:, 0]

        def add_block(totals: list[Array], rows: Rows) -> tuple[list[Array], None]:
            parts = _sum_rows(flat.reshape(self.origin.shape), rows)
            return [total - part for total, part in zip(totals, parts, strict=True)], None

        def penalty(x: Array) -> Array:
            return (
                jnp.zeros(()) if self.prior is None else -self.prior.log_density(x.reshape(self.origin.shape))
            )

        start = [*jax.value_and_grad(penalty)(flat), jax.hessian(penalty)(flat)]
        (value, gradient, hessian), _ = lax.scan(add_block, start, self.blocks)
        within = value, gradient @ self.basis, self.basis.T @ hessian @ self.basis, (gradient, hessian)
        return jax.tree.map(lambda x: x[..., None], Evaluation(*within))
