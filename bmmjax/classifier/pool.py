"""The logarithmic pool, which turns several classifiers' evidence into calibrated probabilities.

    logit_c = ln π_c + f·b_c + Σ_m w_m·[s(ln P_m(c | x)) − s(ln π_c)] + Σ_j v_j·ln(P(c | x_j) / π_c)

π are the class shares, f is the share of the row that is observed, and s(t) = 3·asinh(t / 3) tempers a
member that is sure of itself. The calibration says little about a row that is emptier than the training
rows, so that moves towards the members' plain weighted mean. A row with no values gets π.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
from numpy.typing import NDArray

from bmmjax.classifier.training import stratified_folds

_TEMPER = 3.0
_MEMBER_SPREAD, _COLUMN_SPREAD = 0.7, 0.15  # of the priors on ln w and on v; b is standard normal
_FOLDS = 5


class Evidence(NamedTuple):
    terms: NDArray  # (members + columns, classes, rows)
    observed: NDArray  # the share of each row
    n_members: int

    def of_rows(self, rows: NDArray) -> "Evidence":
        return Evidence(np.ascontiguousarray(self.terms[..., rows]), self.observed[rows], self.n_members)


def gather(log_posteriors: list[NDArray], log_ratios: NDArray, x: NDArray, log_shares: NDArray) -> Evidence:
    members = [np.arcsinh(own / _TEMPER) - np.arcsinh(log_shares / _TEMPER) for own in log_posteriors]
    terms = np.concatenate([_TEMPER * np.swapaxes(members, 1, 2), np.moveaxis(log_ratios, 0, -1)])
    return Evidence(terms, 1 - np.isnan(x).mean(axis=1), len(members))


class Pool(NamedTuple):
    weights: NDArray  # of the members, and then of the columns
    offsets: NDArray
    log_shares: NDArray
    least_observed: float = 0.0  # the share that nearly all training rows reach

    def log_probabilities(self, evidence: Evidence) -> NDArray:
        """(classes, rows)."""
        logits = np.tensordot(self.weights, evidence.terms, 1) + self.offsets[:, None] * evidence.observed
        if (evidence.observed < self.least_observed).any():
            own = self.weights[: evidence.n_members]
            plain = np.tensordot(own / own.sum(), evidence.terms[: len(own)], 1)
            logits = plain + np.minimum(evidence.observed / self.least_observed, 1) * (logits - plain)
        logits += self.log_shares[:, None]
        logits -= logits.max(axis=0)
        return logits - np.log(np.exp(logits).sum(axis=0))


def _fit(
    evidence: Evidence, y: NDArray, counts: NDArray, log_shares: NDArray, near: Pool | None = None
) -> Pool:
    """The search begins `near` another pool, which changes its length and not its end."""
    n_members, n_terms, rows = evidence.n_members, len(evidence.terms), np.arange(len(y))
    flat = evidence.terms.reshape(n_terms, -1)
    spread = np.repeat([_MEMBER_SPREAD, _COLUMN_SPREAD, 1], [n_members, n_terms - n_members, len(log_shares)])

    def unpack(point: NDArray) -> Pool:
        weights = np.r_[np.exp(np.minimum(point[:n_members], 10)) / n_members, point[n_members:n_terms]]
        return Pool(weights, point[n_terms:], log_shares)

    # The search runs in units of each term's rough posterior spread, which takes a third of the steps.
    curvature = np.r_[evidence.terms[:, y, rows].var(axis=1) * len(y) / 20, np.exp(log_shares) * len(y) / 10]
    curvature[:n_members] /= n_members**2
    unit = (curvature + spread**-2.0) ** -0.5

    def loss(scaled: NDArray) -> tuple[float, NDArray]:
        point = scaled * unit
        pool = unpack(point)
        log_probabilities = pool.log_probabilities(evidence)
        excess = np.exp(log_probabilities)
        excess[y, rows] -= 1
        excess *= counts
        slopes = np.r_[flat @ excess.ravel(), excess @ evidence.observed]
        slopes[:n_members] *= pool.weights[:n_members]
        value = np.sum((point / spread) ** 2) / 2 - log_probabilities[y, rows] @ counts
        return value, (slopes + point / spread**2) * unit

    start = np.zeros(len(unit))
    if near is not None:
        start = np.r_[np.log(near.weights[:n_members] * n_members), near.weights[n_members:], near.offsets]
    options = {"gtol": 0.05, "maxiter": 200}
    return unpack(
        unit * scipy.optimize.minimize(loss, start / unit, jac=True, method="L-BFGS-B", options=options).x
    )


def fit_pool(
    evidence: Evidence,
    without: Callable[[NDArray], Evidence],
    y: NDArray,
    counts: NDArray,
    log_shares: NDArray,
    generator: np.random.Generator,
) -> tuple[Pool, NDArray]:
    """The pool of leave-one-out evidence, and each row's log-probabilities from a pool fitted to others.

    `without` gives the evidence that does not know the labels of some rows. `counts` weigh the rows.
    """
    folds, left_out = stratified_folds(y, _FOLDS, generator), np.empty((len(y), len(log_shares)))
    whole = _fit(evidence, y, counts, log_shares)
    for is_held in folds == np.unique(folds)[:, None]:
        blind = without(is_held)
        pool = _fit(blind.of_rows(~is_held), y[~is_held], counts[~is_held], log_shares, whole)
        left_out[is_held] = pool.log_probabilities(blind.of_rows(is_held)).T
    return whole._replace(least_observed=float(np.quantile(evidence.observed, 0.05))), left_out
