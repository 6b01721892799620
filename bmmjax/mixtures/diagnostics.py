"""Whether chains have converged: R-hat, effective sample sizes, and the rule for stopping.

R-hat and the bulk effective sample size are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
"Rank-normalization, folding, and localization", which ArviZ and Stan report. A trace is (chains, draws).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

from bmmjax.partitions.agreement import paired_adjusted_rand

LARGEST_R_HAT = 1.1
LARGEST_DISAGREEMENT = 0.05
LEAST_AGREEMENT_OF_HALVES = 0.9
_ROWS_COMPARED, _TIMES_COMPARED, _PAIRS_COMPARED = 5000, 20, 8


def _half_chains(trace: NDArray) -> NDArray:
    half = trace.shape[1] // 2
    return np.concatenate([trace[:, :half], trace[:, -half:]])


def _normal_scores(values: NDArray) -> NDArray:
    return ndtri((rankdata(values).reshape(values.shape) - 3 / 8) / (values.size + 1 / 4))


def _variances(chains: NDArray) -> tuple[float, float]:
    """The variance within chains, and the estimate of the posterior's variance from all chains."""
    within = chains.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(ddof=1)


@np.errstate(divide="ignore", invalid="ignore")
def r_hat(trace: NDArray) -> float:
    """The larger of the rank-normalised split R-hats of the trace and of its distance from its median."""
    halves = _half_chains(trace)
    within, pooled = np.transpose(
        [_variances(_normal_scores(x)) for x in (halves, abs(halves - np.median(halves)))]
    )
    return float(np.fmax(*np.sqrt(pooled / within)))


def effective_size(trace: NDArray) -> float:
    """The bulk effective sample size, with Geyer's initial monotone sequence of autocorrelations."""
    chains = _normal_scores(_half_chains(trace))
    if not np.ptp(chains):
        return float(chains.size)
    length, (within, pooled) = chains.shape[1], _variances(chains)
    power = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length)) ** 2
    correlation = 1 - (within - np.fft.irfft(power)[:, :length].mean(axis=0) / length) / pooled
    correlation[0] = 1
    even, odd = correlation[: 2 * max((length - 1) // 2, 1)].reshape(-1, 2).T
    # The sum runs over pairs of lags, up to the first pair that is not positive. That adds its even lag.
    last = np.argmax(np.append((even + odd <= 0)[:-1], True))
    end = even[last] if even[last] > 0 or even[last] + odd[last] >= 0 else 0
    time = 2 * np.minimum.accumulate((even + odd)[:last]).sum() - 1 + end
    return float(chains.size / max(time, 1 / np.log10(chains.size)))


def _agreement(labels: NDArray) -> tuple[float, float]:
    """The mean adjusted Rand index of an early and a late draw: of one chain, and of two."""
    n_chains, n_draws, n_times, n_rows = labels.shape
    labels = labels[..., :: -(-n_times // _TIMES_COMPARED), :: -(-n_rows // _ROWS_COMPARED)]
    early = np.linspace(0, n_draws // 2 - 1, _PAIRS_COMPARED).astype(int)
    table = np.array(
        [
            [paired_adjusted_rand(one[early], other[early + n_draws // 2]).mean() for other in labels]
            for one in labels
        ]
    )
    within = float(np.diag(table).mean())
    return within, float(table[~np.eye(n_chains, dtype=bool)].mean()) if n_chains > 1 else within


class Diagnostics(NamedTuple):
    r_hat: dict[str, float]
    effective_size: dict[str, float]
    unsettled: list[str]  # the traces with a large R-hat, unless their differences are negligible
    within_chains: float
    between_chains: float
    # Where clusters are groups of components, these compare the clusters of two halves of the chains.
    between_halves: float | None = None
    counts_agree: bool = True

    @property
    def partitions_agree(self) -> bool:
        return self.between_chains >= self.within_chains - LARGEST_DISAGREEMENT

    @property
    def converged(self) -> bool:
        return not self.failed_tests()

    def failed_tests(self) -> list[str]:
        """A clause for each test that failed."""
        if self.between_halves is not None:
            if not self.counts_agree:
                return ["two halves of the chains find different numbers of clusters"]
            is_low = self.between_halves < LEAST_AGREEMENT_OF_HALVES
            return is_low * [
                f"the clusters from two halves of the chains have an adjusted Rand index of "
                f"{self.between_halves:.2f}, which should be at least {LEAST_AGREEMENT_OF_HALVES}"
            ]
        failures = [
            f"R-hat of {name} is {self.r_hat[name]:.3g}, and should be below {LARGEST_R_HAT}"
            for name in self.unsettled
        ]
        if not self.partitions_agree:
            failures.append(
                f"partitions from different chains have an adjusted Rand index of {self.between_chains:.2f}, "
                f"which is over {LARGEST_DISAGREEMENT} below the {self.within_chains:.2f} within a chain"
            )
        return failures


def negligible_differences(n_visits: int, is_panel: bool) -> dict[str, float]:
    """Half-chains whose means all lie this close together count as settled, whatever their R-hat."""
    # A panel's log-likelihood drifts slowly with the rare clusters of all its times together.
    nats = (1e-2 if is_panel else 1e-4) * n_visits
    return {"n_clusters": 0.5, "log_likelihood": nats, "inverse_tail_df": 0.02}


def diagnose(traces: dict[str, NDArray], labels: NDArray) -> Diagnostics:
    """`labels` are (chains, draws, rows), or a panel's (chains, draws, times, subjects)."""
    is_panel = labels.ndim == 4
    negligible = negligible_differences(labels[0, 0].size, is_panel)
    r_hats = {name: r_hat(trace) for name, trace in traces.items()}
    unsettled = [
        name
        for name, trace in traces.items()
        if r_hats[name] >= LARGEST_R_HAT
        and np.ptp(_half_chains(trace).mean(axis=1)) > negligible.get(name, 0)
    ]
    sizes = {name: effective_size(trace) for name, trace in traces.items()}
    return Diagnostics(r_hats, sizes, unsettled, *_agreement(labels if is_panel else labels[:, :, None]))
