"""Mahalanobis distances over the observed columns alone, for many clusters and any missing values.

With P the precision, d the gaps from the mean (0 where missing) and m the missing columns, the
distance is dᵀPd − (Pd)_mᵀ P_mm⁻¹ (Pd)_m, and the covariance's log-determinant gains ln|P_mm|. So a
row needs a factor of P_mm only, which is built for all clusters at once, a missing column at a time.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax.mixtures.kernels.base import Block
from bmmjax.numerics.special import log
from bmmjax.numerics.triangular import cholesky, gram, invert_lower, log_diagonal


def marginalise(
    mean: Array, precision: Array, block: Block, distance: Array, log_determinant: Array
) -> tuple[Array, Array]:
    """Both as (clusters, rows), from the distances of complete rows and the whole log-determinants."""
    observed = jnp.broadcast_to(block.observed, block.values.shape).T
    n_missing, missing_first = (~observed).sum(1), jnp.argsort(observed, axis=1)
    rows, mean, precision = jnp.argsort(n_missing == 0), mean.T, jnp.moveaxis(precision, 0, -1)

    def mend(turn: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        row = rows[turn]

        def eliminate(step: Array, state: tuple[Array, Array, Array, Array]) -> tuple[Array, ...]:
            factor, slope, own_distance, own_determinant = state
            j = missing_first[row, step]
            column = lax.fori_loop(0, step, lambda s, rest: rest - factor[s] * factor[s, j], precision[j])
            pivot = column[j]
            return (
                factor.at[step].set(column * lax.rsqrt(pivot)),
                slope - column * (slope[j] / pivot),
                own_distance - slope[j] ** 2 / pivot,
                own_determinant + log(pivot),
            )

        gaps = jnp.where(observed[row, :, None], block.values[:, row, None] - mean, 0)
        slope = (precision * gaps[:, None]).sum(0)
        start = carry[0], slope, (slope * gaps).sum(0), log_determinant
        factor, _, *results = lax.fori_loop(0, n_missing[row], eliminate, start)
        return factor, carry[1].at[row].set(jnp.maximum(results[0], 0)), carry[2].at[row].set(results[1])

    start = jnp.zeros_like(precision), distance.T, jnp.broadcast_to(log_determinant, distance.T.shape)
    _, distances, log_determinants = lax.fori_loop(0, jnp.count_nonzero(n_missing), mend, start)
    return distances.T, log_determinants.T


def whitening_matrix(covariance: Array, observed: Array) -> tuple[Array, Array]:
    """For rows that share `observed`: the matrix that whitens them, and the log-determinant."""
    lower = cholesky(jnp.where(observed * observed.T, covariance, jnp.eye(len(observed))))
    return invert_lower(lower) * observed.T, 2 * log_diagonal(lower)


def whiten(mean: Array, covariance: Array, values: Array, observed: Array) -> tuple[Array, Array, Array]:
    whitening, log_determinant = whitening_matrix(covariance, observed)
    return whitening, whitening @ (values - mean[..., None]), log_determinant


def shared_deviance(mean: Array, root: Array, values: Array, observed: Array) -> Array:
    """The squared distance plus the log-determinant, as (atoms, rows), for rows that share `observed`."""
    _, white, log_determinant = whiten(mean, gram(jnp.swapaxes(invert_lower(root), 1, 2)), values, observed)
    return (white**2).sum(1) + log_determinant[:, None]


@jax.custom_jvp
def row_deviance(mean: Array, root: Array, values: Array, observed: Array) -> Array:
    distance = ((root @ (values - mean[..., None])) ** 2).sum(1)
    block = Block(values, observed, values)
    return jnp.add(*marginalise(mean, gram(root), block, distance, -2 * log_diagonal(root)))


@row_deviance.defjvp
def _a_row_at_a_time(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """The loops of `marginalise` have no fixed length, so they cannot be differentiated in reverse."""

    def of_rows(mean: Array, root: Array, values: Array) -> Array:
        rows = values.T[..., None], primals[3].T[..., None]
        return lax.map(lambda row: shared_deviance(mean, root, *row), rows)[..., 0].T

    return jax.jvp(of_rows, primals[:3], tangents[:3])
