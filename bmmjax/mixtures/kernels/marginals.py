"""Mahalanobis distances over the observed columns alone, for many clusters and any missing values.

With P the precision, d the gaps from the mean (0 where missing) and m the missing columns, the
distance is dᵀPd − (Pd)_mᵀ P_mm⁻¹ (Pd)_m, and the covariance's log-determinant gains ln|P_mm|. So a
row needs a factor of P_mm only, which is built for all clusters at once, a missing column at a time.
"""

import jax.numpy as jnp
from jax import Array, lax

from bmmjax.mixtures.kernels.base import Block
from bmmjax.numerics.special import log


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
