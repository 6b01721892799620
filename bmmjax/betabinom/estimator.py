"""The estimator for one series of counts."""

import functools
from typing import Any, NamedTuple, Self

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from bmmjax._runtime.devices import on_device
from bmmjax._runtime.options import make_seed, whole_number
from bmmjax._runtime.wording import counted
from bmmjax._tables.base_estimator import Estimator
from bmmjax._tables.row_labels import row_namer
from bmmjax.betabinom import count_checks as checks
from bmmjax.betabinom import count_options as options
from bmmjax.betabinom.count_input import NamedSeries
from bmmjax.betabinom.count_pairs import merge
from bmmjax.betabinom.fitting.sources import Listed
from bmmjax.betabinom.inference import observations
from bmmjax.betabinom.inference.league import warn_of_trend
from bmmjax.betabinom.inference.rates import RowRates
from bmmjax.betabinom.inference.uncertainty import FittedSeries
from bmmjax.betabinom.many import fit_best
from bmmjax.betabinom.mixture_fits import PER_COMPONENT, PER_SERIES, MixtureFits


class FittedRows(NamedTuple):
    """The rows of a fit in their order, for its league table."""

    successes: NDArray
    trials: NDArray
    frequency: NDArray | None
    labels: pd.Index | None


def _compact(counts: NDArray) -> NDArray:
    return counts.astype(np.min_scalar_type(counts.max()))


def _row_labels(h: Any) -> pd.Index | None:
    return h.index if isinstance(h, pd.Series | pd.DataFrame) else None


class CountEstimator(Estimator):
    """An estimator with an `optimizer`."""

    optimizer: Any

    def __getstate__(self) -> dict[str, Any]:
        # An optax optimiser is a pair of closures, which pickle by itself cannot store.
        return {**super().__getstate__(), "optimizer": self.optimizer and cloudpickle.dumps(self.optimizer)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            state | {"optimizer": state["optimizer"] and cloudpickle.loads(state["optimizer"])}
        )


@on_device
class BetaBinomialMixture(CountEstimator):
    """A mixture of beta-binomials for h successes in n trials, fitted by maximum likelihood.

    p(h | n) = Σ_k w_k BetaBinomial(h | n, α_k, β_k)

    Args:
        n_components: K, from 1 to 16, or "auto" for the model with the lowest BIC.
        family: "beta-binomial", or "binomial" for components without overdispersion. With "auto", the
            first also considers its binomial special cases.
        max_components: the largest K that "auto" may try, by default the limit of 16. It adds components
            for as long as BIC improves, and warns if that takes it to this limit.
        optimizer: any optax optimiser. The default is `betabinom.newton()`. A saved model holds
            no code, so it keeps its fit but not its optimiser.
        n_starts: starting points for each way of adding a component. The default suits the data.
        max_iter: steps from one start: by default 300, or 5,000 with an `optimizer`.
        tol: stop when a Newton step would gain less than this many nats.
        random_state: the seed of the random starts, and of everything that is simulated later.
        progress: show a progress bar. By default it is shown on a terminal and in a notebook.
        device: such as "cpu", "gpu" or "gpu:1". By default JAX chooses.

    `predict_proba`, `tail_probabilities`, `league_table` and the methods that shrink average over the
    posterior of the parameters under a weak prior. The first call of any of them computes that posterior.

    Attributes:
        weights_, mean_, overdispersion_, alpha_, beta_: (K,) arrays in the order of the means, always
            finite. The overdispersion is 1 / (1 + α + β).
        boundary_: for each component "interior", "binomial", "zero", "all", "empty" or "single".
        log_likelihood_: at these parameters, binomial coefficients included.
        n_components_, family_: the model, which "auto" chooses.
        converged_, n_iter_, n_observations_: the last counts the rows that have trials, by weight.

    >>> model = BetaBinomialMixture(n_components=2).fit([0, 1, 0, 2, 17, 19, 18, 16], 20)
    >>> model.weights_.round(2).tolist(), model.mean_.round(2).tolist()
    ([0.5, 0.5], [0.04, 0.87])

    Reference: J. D. M. Rennie, "A Bayesian 2-Mixture Model" (2005).
    """

    weights_: NDArray
    mean_: NDArray
    overdispersion_: NDArray
    alpha_: NDArray
    beta_: NDArray
    boundary_: NDArray
    family_: str
    n_components_: int
    n_observations_: float
    log_likelihood_: float

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        family: str = "beta-binomial",
        max_components: int | None = None,
        optimizer: Any = None,
        n_starts: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
        device: Any = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.max_components = max_components
        self.optimizer = optimizer
        self.n_starts = n_starts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress
        self.device = device

    def fit(self, h: Any, n: Any, sample_weight: Any = None) -> Self:
        """Fit to `h` successes in `n` trials. A row with `sample_weight` 3 counts as three rows."""
        model, is_auto = options.largest_model(self.n_components, self.family, self.max_components)
        settings = options.make_settings(
            self.random_state, self.progress, self.optimizer, self.n_starts, self.max_iter, self.tol
        )
        counts = checks.check_series(h, n, sample_weight)
        series = Listed(merge(np.broadcast_to(0, len(counts[0])), *counts, 1))
        fits = fit_best(NamedSeries(series, None), model, is_auto, settings)
        rows = FittedRows(*map(_compact, counts[:2]), counts[2], _row_labels(h))  # type: ignore[call-arg]
        # Where BIC chose binomials, the data still leave room for some overdispersion.
        return self._adopt(
            fits, fits._fitted_series(0, series.pairs, model.overdispersed, settings.seed), rows
        )

    def _adopt(self, fits: MixtureFits, series: FittedSeries, rows: FittedRows | None) -> Self:
        """Take the fit of a single series as the fitted state."""
        for name in (*PER_SERIES, *PER_COMPONENT):
            value = getattr(fits, name)[0]
            setattr(self, f"{name}_", value if name in PER_COMPONENT else value.item())
        self._fits, self._series, self._rows = fits, series, rows
        return self

    def _headline(self) -> str:
        components = counted(self.n_components_, f"{self.family_} component")
        return f"{components} for {counted(self.n_observations_, 'observation')}"

    def summary(self) -> pd.DataFrame:
        """One row per component, numbered from 0 as in `predict`."""
        check_is_fitted(self)
        return self._fits.components(0)

    def confidence_intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Profile-likelihood intervals for each component's weight, mean and overdispersion.

        The frame is indexed by component and parameter, and has `estimate`, `low`, `high` and
        `standard_error`. A parameter that the data do not identify gets the whole range from 0 to 1.
        Standard errors are NaN unless every component is interior and needed.
        """
        check_is_fitted(self)
        return self._series.confidence_intervals(options.coverage(level))

    def _answer(self, answer: Any, h: Any, n: Any, *, plug_in: bool, **arguments: Any) -> NDArray:
        check_is_fitted(self)
        successes, trials, _ = checks.check_series(h, n)
        population = self._series.fitted_population() if plug_in else self._series.posterior_population()
        return observations.for_each(functools.partial(answer, **arguments), population, successes, trials)

    def predict_proba(self, h: Any, n: Any, *, plug_in: bool = False) -> NDArray:
        """Each observation's probability of each component. `plug_in` takes the parameters as known."""
        check_is_fitted(self)
        answer = observations.component_probabilities
        return self._answer(answer, h, n, plug_in=plug_in, n_components=self.n_components_)

    def predict(self, h: Any, n: Any) -> NDArray:
        """Each observation's most probable component, as a position in `weights_`."""
        return self.predict_proba(h, n).argmax(axis=1)

    def _rates(self, h: Any, n: Any, new: bool) -> RowRates:
        check_is_fitted(self)
        successes, trials, _ = checks.check_series(h, n)
        warn_of_trend(self._series.trend())
        return self._series.rates(successes, trials, new, _row_labels(h))

    def shrink(self, h: Any, n: Any, level: float = 0.95, *, new: bool = False) -> pd.DataFrame:
        """Each observation's rate: its posterior mean `estimate`, and an equal-tailed `low` to `high`.

        A row with the counts of a fitted row is taken to be that row, and counts once, unless `new` says that
        it is not. The same holds for `prob_above`, `predict_next` and `score_next`.

        >>> model = BetaBinomialMixture(n_components=1).fit([2, 3, 5, 4, 8, 1, 4, 6], 12)
        >>> rates = model.shrink([0, 0], [1, 100])  # more trials move an estimate further
        >>> bool(rates.estimate[0] > 0.2 > rates.high[1])
        True
        """
        return self._rates(h, n, new).shrink(level)

    def prob_above(self, h: Any, n: Any, threshold: Any, *, new: bool = False) -> NDArray:
        """The posterior probability that each row's rate exceeds `threshold`: one number, or one per row."""
        return self._rates(h, n, new).prob_above(threshold)

    def predict_next(
        self, h: Any, n: Any, n_next: Any, level: float = 0.95, *, new: bool = False
    ) -> pd.DataFrame:
        """The successes of the same rows in `n_next` more trials: `expected`, `low` and `high`."""
        return self._rates(h, n, new).predict_next(n_next, level)

    def score_next(self, h: Any, n: Any, h_next: Any, n_next: Any, *, new: bool = False) -> NDArray:
        """The log-probability that the same rows have `h_next` successes in `n_next` more trials."""
        return self._rates(h, n, new).score_next(h_next, n_next)

    def league_table(self, threshold: Any = None, level: float = 0.95, fdr: float = 0.05) -> pd.DataFrame:
        """The fitted rows in their order, with their rates and ranks, and which of them exceed a threshold.

        Args:
            threshold: a rate, or one per row. The default is the mean rate of the population.
            fdr: the largest expected share of the flagged rows whose rates do not exceed their thresholds.

        Returns:
            h, n, estimate, low, high    the counts, and what `shrink` makes of them
            rank, rank_low, rank_high    the estimate's rank from the top, and an interval for the true rank
            threshold, prob_above        the threshold, and the probability that the rate exceeds it
            q_value, flagged             the false discovery rate of flagging down to this row, and whether
                                         that is at most `fdr` while `prob_above` is over a half
        """
        check_is_fitted(self)
        h, n, frequency, labels = self._rows or (*self._series.pairs[:3], None)
        if threshold is None:
            threshold = float(np.clip(self.weights_ @ self.mean_, 1e-300, 1 - 1e-16))
        frequency = np.ones(len(h)) if frequency is None else frequency
        rates = self._rates(pd.Series(h, labels), n, False)
        return rates.league_table(threshold, level, fdr, frequency, self._series.seed)

    def tail_probabilities(self, h: Any, n: Any) -> pd.DataFrame:
        """How unusual each count would be as a new observation: `lower` is P(H ≤ h), and `upper` P(H ≥ h)."""
        below, equal, above = self._answer(observations.count_probabilities, h, n, plug_in=False).T
        return pd.DataFrame({"lower": below + equal, "upper": above + equal}, _row_labels(h)).clip(upper=1)

    def score_samples(self, h: Any, n: Any) -> NDArray:
        """Each observation's log-probability at the fitted parameters."""
        return self._answer(observations.log_probability, h, n, plug_in=True)

    def score(self, h: Any, n: Any, sample_weight: Any = None) -> float:
        """The mean log-probability of an observation at the fitted parameters."""
        h, n, weight = checks.check_series(h, n, sample_weight)
        return observations.mean_score(self.score_samples(h, n), weight)

    def _seed(self, random_state: Any) -> int:
        return self._series.seed if random_state is None else make_seed(random_state)

    def residuals(self, h: Any, n: Any, random_state: Any = None) -> NDArray:
        """Dunn and Smyth's randomised quantile residuals: standard normal if the fitted model is true."""
        probabilities = self._answer(observations.count_probabilities, h, n, plug_in=True)
        return observations.quantile_residuals(probabilities, self._seed(random_state))

    def sample(self, n: Any, size: int | None = None, random_state: Any = None) -> NDArray:
        """Successes drawn from the fitted model, one for each number of trials in `n`.

        With `size` the result gains a first axis of that length. Without a `random_state` that of the
        model is used, so that reruns agree.
        """
        check_is_fitted(self)
        trials = checks.without_rounding_errors(checks.as_numbers(n, "n"))
        checks.check_counts(trials.ravel(), "n", row_namer(n))
        shape = trials.shape if size is None else (whole_number(size, "size"), *trials.shape)
        generator = np.random.default_rng([self._seed(random_state), 2])
        component = generator.choice(self.n_components_, shape, p=self.weights_)
        rates = generator.beta(self.alpha_[component], self.beta_[component])
        return np.asarray(generator.binomial(trials.astype(np.int64), rates))
