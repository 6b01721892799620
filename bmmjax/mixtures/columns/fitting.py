"""The columns' warps under which normal components with given labels make the rows most likely. NumPy.

With z the warped rows, S_k the scatter of component k, and W the pooled covariance, the loss is

    Σ_k (n_k + ν)/2 · ln|S_k + νW| − Kν/2 · ln|W| − Σ ln(dz/dx) + a cost for bending,

which is the components' marginal likelihood with the Jacobian. Its gradient is written out, because a
compiled one would take longer to compile than the whole search takes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from bmmjax.mixtures.columns.family import N_FUNCTIONS, N_SMOOTH, WarpFamily
from bmmjax.mixtures.columns.warps import Warp

_BEND_COST = 10.0  # in nats, of a warp that has no linear part
_LEAST_VARIANCE, _MOST_STEPS = 1e-7, 150
_IS_SMOOTH, _IS_BENT = np.arange(N_FUNCTIONS) < N_SMOOTH, np.isin(np.arange(N_FUNCTIONS), range(1, N_SMOOTH))


class WarpLoss:
    """A function of the (columns × functions) logarithms of the coefficients, each times its `units`."""

    def __init__(self, families: list[WarpFamily], x: NDArray, label_draws: NDArray, df: float) -> None:
        # The loss is summed over the draws, as if each had a separate copy of the rows.
        self.n_draws, x = len(label_draws), np.tile(x, (len(label_draws), 1))
        labels = (label_draws + (int(label_draws.max()) + 1) * np.arange(self.n_draws)[:, None]).ravel()
        self.labels, self.df = np.unique(labels, return_inverse=True)[1], df
        members = self.labels == np.arange(self.labels.max() + 1)[:, None]
        self.rows, self.members = list(map(np.flatnonzero, members)), members.astype(float)
        self.used = np.array([family.covers(column) for family, column in zip(families, x.T, strict=True)])
        (means, slopes), self.widths = np.zeros((2, *x.T.shape, N_FUNCTIONS)), np.zeros(x.T.shape)
        for j, used in enumerate(self.used):
            means[j, used], slopes[j, used], self.widths[j, used] = families[j].basis(x[used, j])
        counts, n_used = self.members @ self.used.T, np.maximum(self.used.sum(axis=1), 1)
        centres = self.members @ means / np.maximum(counts.T, 1)[..., None]
        self.units = np.where(means.std(axis=1) > 1e-9, means.std(axis=1), np.inf)
        self.residuals = (means - centres[:, self.labels]) * self.used[..., None] / self.units[:, None]
        self.slopes, self.sizes = slopes / self.units[:, None], self.members.sum(axis=1)
        # An absent value is taken to vary as the others of its column do, apart from the rest of its row.
        self.absent, self.stretch = (self.sizes[:, None] - counts) / n_used, (len(x) / n_used)[:, None]
        self.ridge = 1 + np.eye(x.shape[1]) * (1e-4 + (x.shape[1] / label_draws.shape[1]) ** 2)

    def __call__(self, logs: NDArray) -> tuple[float, NDArray]:
        """The loss per row, and its gradient."""
        c, (q, n), df = np.exp(logs.reshape(-1, N_FUNCTIONS)), self.used.shape, self.df
        z, slope = (self.residuals @ c[..., None])[..., 0], (self.slopes @ c[..., None])[..., 0]
        slope, diagonal, total = np.where(slope > 0, slope, 1), np.arange(q), c.sum(axis=1)
        blur = (slope * self.widths) ** 2 / 12
        scatter = np.array([z[:, rows] @ z[:, rows].T for rows in self.rows])
        scatter[:, diagonal, diagonal] += self.members @ blur.T + self.absent * (z**2 + blur).sum(axis=1)
        scatter[:, diagonal, diagonal] += _LEAST_VARIANCE * np.outer(self.sizes, total**2)
        pooled = scatter.sum(axis=0) * self.ridge / n
        halves, pooled_half, smooth = (self.sizes + df) / 2, len(self.sizes) * df / 2, c @ _IS_SMOOTH
        bend_cost = _BEND_COST * self.n_draws
        cost = bend_cost * (c @ _IS_BENT) / smooth
        value = (
            halves @ np.linalg.slogdet(scatter + df * pooled)[1] - pooled_half * np.linalg.slogdet(pooled)[1]
        )
        value += cost.sum() - (self.stretch * np.log(slope)).sum()

        # Each `by_` is the loss's derivative with respect to what it names.
        by_scatter = halves[:, None, None] * np.linalg.inv(scatter + df * pooled)
        by_scatter += (df * by_scatter.sum(axis=0) - pooled_half * np.linalg.inv(pooled)) * self.ridge / n
        by_variance = by_scatter[:, diagonal, diagonal]
        by_squares = (by_variance * self.absent).sum(axis=0)[:, None]
        by_z = 2 * by_squares * z
        for rows, matrix in zip(self.rows, by_scatter, strict=True):
            by_z[:, rows] += 2 * matrix @ z[:, rows]
        by_slope = (2 * (by_variance[self.labels].T + by_squares) * blur - self.stretch) / slope
        by_c = (by_z[:, None] @ self.residuals + by_slope[:, None] @ self.slopes)[:, 0]
        by_c += (2 * _LEAST_VARIANCE * (self.sizes @ by_variance) * total)[:, None]
        by_c += (bend_cost * _IS_BENT - np.outer(cost, _IS_SMOOTH)) / smooth[:, None]
        return value / n, (by_c * c).ravel() / n


def fit_warps(families: list[WarpFamily], x: NDArray, label_draws: NDArray, df: float) -> list[Warp]:
    """`df` is ν, the number of rows that the pooled covariance counts for in each component."""
    loss, start = (
        WarpLoss(families, x, label_draws, df),
        np.tile(np.log(np.where(_IS_BENT, 0.05, 1)), len(families)),
    )
    bounds, options = optimize.Bounds(-12, 6), {"maxiter": _MOST_STEPS}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    coefficients = np.exp(found.x.reshape(-1, N_FUNCTIONS)) / loss.units
    coefficients[:, 0] += ~coefficients.any(axis=1)  # for a column that is constant in these rows
    return [family.warp(row) for family, row in zip(families, coefficients, strict=True)]
