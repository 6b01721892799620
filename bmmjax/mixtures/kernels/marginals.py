"""Mahalanobis distances over the observed columns alone, for many components and any missing values.

With P the precision, d the residuals from the mean (0 where missing) and m the missing columns, the
distance is dᵀPd − (Pd)_mᵀ P_mm⁻¹ (Pd)_m, and the covariance's log-determinant gains ln|P_mm|. So a
row needs a factor of P_mm only, which is built for all components at once, a missing column at a time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bmmjax._numerics.arrays import materialise
from bmmjax._numerics.special import log
from bmmjax._numerics.triangular import cholesky, gram, invert_lower, log_diagonal, transform


class Normals(NamedTuple):
    """Normal distributions over some of the columns, and the regression of the first column on those."""

    mean: Array
    precision: Array  # 0 for the other columns
    quadratic: Array
    log_determinant: Array  # of the covariance
    slopes: Array
    residual: Array


class Distances(NamedTuple):
    """Each is (components, rows), or (components, 1) where it is the same for all rows."""

    squared: Array
    log_determinant: Array
    first_mean: Array  # of the first column, where that is missing
    first_variance: Array


def products(x: Array, variance: Array) -> Array:
    """The upper triangle of (1, x)(1, x)ᵀ, row by row, with `variance` added to the squares."""
    rows = [x[i] * x[i:] + np.eye(len(x) - i, 1) * variance[i] for i in range(len(x))]
    return jnp.concatenate([jnp.ones_like(x[:1]), x, *rows])


def quadratic_weights(mean: Array, root: Array) -> Array:
    """The weights on the `products` that give |root (x − mean)|²."""
    square = gram(jnp.concatenate([-transform(root, mean)[..., None], root], -1))
    row, column = np.triu_indices(mean.shape[-1] + 1)
    return square[..., row, column] * np.where(row == column, 1, 2)


def _whitening(covariance: Array, observed: Array) -> tuple[Array, Array]:
    """For rows that share `observed`: the matrix that whitens them, and the log-determinant."""
    lower = cholesky(jnp.where(observed * observed.T, covariance, jnp.eye(len(observed))))
    return invert_lower(lower) * observed.T, 2 * log_diagonal(lower)


def restrict(mean: Array, covariance: Array, observed: Array) -> Normals:
    """The marginal distributions of the columns that any of the rows has."""
    root, log_determinant = _whitening(covariance, observed.any(1, keepdims=True))
    precision = gram(root)
    slopes = transform(precision, covariance[:, 0])
    residual = covariance[:, 0, 0] - (transform(root, covariance[:, 0]) ** 2).sum(1)
    return Normals(mean, precision, quadratic_weights(mean, root), log_determinant, slopes, residual)


def _row_distances(
    normals: Normals, factor: Array, values: Array, is_missing: Array
) -> tuple[Array, Distances]:
    """The distances of one row, with the components along the last axis. `factor` is space to factor P_mm."""

    def eliminate(step: Array, state: tuple[Array, Array, Array, Array, Distances]) -> tuple:
        factor, waiting, pulls, slopes, so_far = state
        j = waiting.argmax()
        column = lax.fori_loop(0, step, lambda s, rest: rest - factor[s] * factor[s, j], normals.precision[j])
        pull, slope = pulls[j] / column[j], slopes[j] / column[j]
        so_far = Distances(
            jnp.maximum(so_far.squared - pull * pulls[j], 0),
            so_far.log_determinant + log(column[j]),
            so_far.first_mean - pull * slopes[j],
            so_far.first_variance + slope * slopes[j],
        )
        factor = factor.at[step].set(column * lax.rsqrt(column[j]))
        return factor, waiting.at[j].set(False), pulls - column * pull, slopes - column * slope, so_far

    residuals = jnp.where(is_missing[:, None], 0, values[:, None] - normals.mean)
    pulls, first_mean = (normals.precision * residuals[:, None]).sum(0), (normals.slopes * residuals).sum(0)
    so_far = Distances(
        (pulls * residuals).sum(0), normals.log_determinant, normals.mean[0] + first_mean, normals.residual
    )
    state = lax.fori_loop(0, is_missing.sum(), eliminate, (factor, is_missing, pulls, normals.slopes, so_far))
    return state[0], state[-1]


def _with_incomplete_rows(normals: Normals, values: Array, observed: Array, complete: Distances) -> Distances:
    """Replace the distances of the rows that miss some of the normals' columns."""
    is_missing = ~observed.T & (jnp.diagonal(normals.precision[0]) > 0)
    (rows,) = jnp.nonzero(is_missing.any(1), size=len(is_missing))
    across = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), normals)

    def replace_row(turn: Array, carry: tuple[Array, Distances]) -> tuple[Array, Distances]:
        factor, so_far = _row_distances(across, carry[0], values[:, rows[turn]], is_missing[rows[turn]])
        return factor, jax.tree.map(lambda whole, part: whole.at[:, rows[turn]].set(part), carry[1], so_far)

    start = jnp.zeros_like(across.precision), Distances(*jnp.broadcast_arrays(*complete))
    return lax.fori_loop(0, is_missing.any(1).sum(), replace_row, start)[1]


def distances(normals: Normals, values: Array, observed: Array) -> Distances:
    """Rows that share one column of `observed` must have all of the normals' columns."""
    mean, _, quadratic, log_determinant, slopes, residual = normals
    squared = jnp.maximum(quadratic @ materialise(products, values, jnp.zeros((len(values), 1))), 0)
    first_mean = slopes @ values + (mean[:, 0] - (slopes * mean).sum(1))[:, None]
    complete = Distances(squared, log_determinant[:, None], first_mean, residual[:, None])
    return complete if observed.shape[1] == 1 else _with_incomplete_rows(normals, values, observed, complete)


def shared_deviance(mean: Array, root: Array, values: Array, observed: Array) -> Array:
    """The squared distance plus the log-determinant, as (atoms, rows), for rows that share `observed`."""
    whitening, log_determinant = _whitening(gram(jnp.swapaxes(invert_lower(root), 1, 2)), observed)
    return ((whitening @ (values - mean[..., None])) ** 2).sum(1) + log_determinant[:, None]


@jax.custom_jvp
def row_deviance(mean: Array, root: Array, values: Array, observed: Array) -> Array:
    """`shared_deviance` for rows that miss different columns."""
    no_regression = jnp.zeros_like(mean), jnp.zeros(len(mean))
    normals = Normals(
        mean, gram(root), quadratic_weights(mean, root), -2 * log_diagonal(root), *no_regression
    )
    return jnp.add(*distances(normals, values, observed)[:2])


@row_deviance.defjvp
def _row_deviance_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """The loops over gaps have no fixed length, so they cannot be differentiated in reverse."""

    def of_rows(mean: Array, root: Array, values: Array) -> Array:
        rows = values.T[..., None], primals[3].T[..., None]
        return lax.map(lambda row: shared_deviance(mean, root, *row), rows)[..., 0].T

    return jax.jvp(of_rows, primals[:3], tangents[:3])
