"""The logarithmic pool, which turns several classifiers' evidence into calibrated probabilities.

    logit_c = ln π_c + f·b_c + Σ_m w_m·[s(ln P_m(c | x)) − s(ln π_c)] + Σ_j v_j·ln(P(c | x_j) / π_c)

Here π_c is the share of class c, m runs over the members and j over the columns, and f is the share of the
row that is observed. s(t) = 3·asinh(t / 3) tempers a member that is sure of itself. The weights w and v and
the offsets b are learned from the members' leave-one-out predictions. They say little about a row that is
emptier than the training rows, so such a row moves towards the members' plain weighted mean. A row with no
values gets π.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from bmmjax.classifier.training import stratified_folds

_TEMPER = 3.0
_MEMBER_SD, _COLUMN_SD = 0.7, 0.15  # of the priors on ln w and on v; b is standard normal
_FOLDS = 5


class Evidence(NamedTuple):
    log_ratios: NDArray  # what the weights multiply, as (members + columns, classes, rows)
    observed: NDArray  # the share of each row that is not missing
    n_members: int

    def of_rows(self, rows: NDArray) -> "Evidence":
        return Evidence(np.ascontiguousarray(self.log_ratios[..., rows]), self.observed[rows], self.n_members)


def gather(log_posteriors: Sequence[NDArray], columns: NDArray, x: NDArray, log_shares: NDArray) -> Evidence:
    """From each member's (rows, classes), and the columns' log-ratios as (rows, columns, classes)."""
    members = [np.arcsinh(member / _TEMPER) - np.arcsinh(log_shares / _TEMPER) for member in log_posteriors]
    log_ratios = np.concatenate([_TEMPER * np.swapaxes(members, 1, 2), np.moveaxis(columns, 0, -1)])
    return Evidence(log_ratios, 1 - np.isnan(x).mean(axis=1), len(members))


class Pool(NamedTuple):
    weights: NDArray  # of the members, and then of the columns
    offsets: NDArray
    log_shares: NDArray
    least_observed: float = 0.0  # the share that nearly all training rows reach

    def log_probabilities(self, evidence: Evidence) -> NDArray:
        """(classes, rows)."""
        logits = np.tensordot(self.weights, evidence.log_ratios, 1)
        logits += self.offsets[:, None] * evidence.observed
        if (evidence.observed < self.least_observed).any():
            weights = self.weights[: evidence.n_members]
            plain = np.tensordot(weights / weights.sum(), evidence.log_ratios[: len(weights)], 1)
            logits = plain + np.minimum(evidence.observed / self.least_observed, 1) * (logits - plain)
        return log_softmax(logits + self.log_shares[:, None], axis=0)


def _fit(
    evidence: Evidence, y: NDArray, row_weights: NDArray, log_shares: NDArray, near: Pool | None = None
) -> Pool:
    """The posterior mode. To start `near` another pool makes the search shorter."""
    n_members, n_weights, rows = evidence.n_members, len(evidence.log_ratios), np.arange(len(y))
    flat = evidence.log_ratios.reshape(n_weights, -1)
    prior_sd = np.repeat([_MEMBER_SD, _COLUMN_SD, 1], [n_members, n_weights - n_members, len(log_shares)])

    def unpack(point: NDArray) -> Pool:
        weights = np.r_[np.exp(np.minimum(point[:n_members], 10)) / n_members, point[n_members:n_weights]]
        return Pool(weights, point[n_weights:], log_shares)

    # The search runs in units of each parameter's rough posterior sd, which takes a third of the steps.
    variances = evidence.log_ratios[:, y, rows].var(axis=1)
    curvature = np.r_[variances * len(y) / 20, np.exp(log_shares) * len(y) / 10]
    curvature[:n_members] /= n_members**2
    unit = (curvature + prior_sd**-2.0) ** -0.5

    def loss(scaled: NDArray) -> tuple[float, NDArray]:
        point = scaled * unit
        pool = unpack(point)
        log_probabilities = pool.log_probabilities(evidence)
        residuals = np.exp(log_probabilities)
        residuals[y, rows] -= 1
        residuals *= row_weights
        gradient = np.r_[flat @ residuals.ravel(), residuals @ evidence.observed]
        gradient[:n_members] *= pool.weights[:n_members]
        value = np.sum((point / prior_sd) ** 2) / 2 - log_probabilities[y, rows] @ row_weights
        return value, (gradient + point / prior_sd**2) * unit

    start = np.zeros(len(unit))
    if near is not None:
        start = np.r_[np.log(near.weights[:n_members] * n_members), near.weights[n_members:], near.offsets]
    found = minimize(loss, start / unit, jac=True, method="L-BFGS-B", options={"gtol": 0.05, "maxiter": 200})
    return unpack(unit * found.x)


def fit_pool(
    evidence: Evidence,
    without: Callable[[NDArray], Evidence],
    y: NDArray,
    row_weights: NDArray,
    log_shares: NDArray,
    generator: np.random.Generator,
) -> tuple[Pool, NDArray]:
    """The pool of leave-one-out evidence, and each row's log-probabilities from a pool fitted to others.

    `without(is_held)` gives evidence that does not know the labels of those rows.
    """
    folds, left_out = stratified_folds(y, _FOLDS, generator), np.empty((len(y), len(log_shares)))
    whole = _fit(evidence, y, row_weights, log_shares)
    for is_held in folds == np.unique(folds)[:, None]:
        blind = without(is_held)
        pool = _fit(blind.of_rows(~is_held), y[~is_held], row_weights[~is_held], log_shares, whole)
        left_out[is_held] = pool.log_probabilities(blind.of_rows(is_held)).T
    return whole._replace(least_observed=float(np.quantile(evidence.observed, 0.05))), left_out
