"""The estimator for counts with covariates."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc, softmax
from sklearn.utils.validation import check_is_fitted

from bmmjax._runtime.devices import double_precision, on_device
from bmmjax._runtime.options import choice, make_seed
from bmmjax._runtime.wording import counted
from bmmjax._tables.row_labels import Place, check_same_order, row_namer
from bmmjax.betabinom import count_checks as checks
from bmmjax.betabinom import count_options as options
from bmmjax.betabinom.estimator import CountEstimator
from bmmjax.betabinom.inference import league, observations
from bmmjax.betabinom.inference.population import Population
from bmmjax.betabinom.inference.rates import RowRates
from bmmjax.betabinom.pmf import log_joint
from bmmjax.betabinom.regression import formulas, uncertainty
from bmmjax.betabinom.regression.fitted import PARTS, FittedRegression, Sample, parse_all


def _read(frame: Any, h: Any, n: Any, weight: Any, names: Any) -> tuple[pd.DataFrame, NDArray]:
    """The frame, with the trials as `n` if a formula `names` them so, and the checked counts."""
    frame = formulas.as_table(frame, "frame")
    given = {"h": h, "n": n, "sample_weight": weight}
    values = [formulas.column_named(frame, x, role) if isinstance(x, str) else x for role, x in given.items()]
    roles = checks.Names(*(x if isinstance(x, str) else role for role, x in given.items()))
    h, n, weight = checks.check_series(*values, roles)  # type: ignore[call-arg]
    if len(h) != len(frame):
        raise ValueError(
            f"{roles.successes} has {len(h):,} values for {len(frame):,} rows. Give one value per row."
        )
    check_same_order(frame, values[0], ("frame", roles.successes))
    frame = frame.assign(n=n) if "n" in names and "n" not in frame else frame
    return frame, np.array([h, n, np.ones(len(h)) if weight is None else weight], float)


@on_device
class BetaBinomialRegression(CountEstimator):
    """Beta-binomial regression, or a mixture of K of them, fitted by maximum likelihood.

    p(h | n, x) = Σ_k w_k(x) BetaBinomial(h | n, mean μ_k(x), overdispersion ρ_k(x))

    logit μ_k, logit ρ_k and ln(w_k / w_0) are each linear in the terms of a formula, and ρ = 1 / (1 + α + β).

    Args:
        formula: the terms of the mean, such as "dose * sex + offset(baseline)". The syntax is formulaic's,
            with a fixed list of functions. `n` stands for the trials, unless a column has that name.
        dispersion, weights: the terms of the overdispersion, and of the components' weights.
        n_components: K, from 1 to 16.
        n_starts: starting points for each way of adding a component, by default 12.

    The other arguments are those of `BetaBinomialMixture`. In every method, `h`, `n` and `sample_weight` are
    arrays, or names of columns of `frame`.

    Attributes:
        coefficients_: a Series by part ("mean", "dispersion" or "weight"), component and term. Components are
            in the order of their mean rates.
        boundary_: for each component "interior", "binomial", "separated", "dispersion at a limit" or "empty".
        log_likelihood_, n_parameters_, aic_, bic_, converged_, n_iter_, n_observations_: as for a mixture.

    >>> frame = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1], "h": [1, 5, 2, 12, 17, 9]})
    >>> model = BetaBinomialRegression("dose").fit(frame, "h", 20)
    >>> model.predict({"dose": [0, 1]}).round(2).tolist()
    [0.14, 0.64]
    """

    def __init__(
        self,
        formula: str = "1",
        dispersion: str = "1",
        n_components: int = 1,
        *,
        weights: str = "1",
        family: str = "beta-binomial",
        optimizer: Any = None,
        n_starts: int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
        device: Any = None,
    ) -> None:
        self.formula = formula
        self.dispersion = dispersion
        self.n_components = n_components
        self.weights = weights
        self.family = family
        self.optimizer = optimizer
        self.n_starts = n_starts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress
        self.device = device

    def fit(self, frame: Any, h: Any = "h", n: Any = "n", sample_weight: Any = None) -> Self:
        """Fit to `h` successes in `n` trials, with covariates in `frame`. Rows without trials are ignored."""
        return self._fit(frame, h, n, sample_weight, row_namer(frame))

    def _fit(self, frame: Any, h: Any, n: Any, sample_weight: Any, place: Place) -> Self:
        model = options.make_model(self.n_components, self.family)
        settings = options.make_settings(
            self.random_state, self.progress, self.optimizer, self.n_starts, self.max_iter, self.tol
        )
        texts = [self.formula, self.dispersion, self.weights]
        _, dispersion, weights = parse_all(texts)
        if dispersion.columns and not model.overdispersed:
            raise ValueError(f"dispersion is {self.dispersion!r}, but binomials have none. Drop one option.")
        if weights.columns and model.n_components == 1:
            raise ValueError(f"The weights {self.weights!r} need two or more components. Ask for more.")
        texts[1:] = (
            self.dispersion if model.overdispersed else "0",
            "0" if model.n_components == 1 else self.weights,
        )
        parsed = parse_all(texts)
        frame, counts = _read(
            frame, h, n, sample_weight, [name for formula in parsed for name in formula.columns]
        )
        if not len(used := np.flatnonzero(is_used := counts[1] * counts[2] > 0)):
            raise ValueError("No row has both trials and a weight, so there is nothing to fit.")

        def place_of_used(row: int) -> str:
            return place(int(used[row]))

        covariates = formulas.read_covariates(frame.iloc[used], parsed, place_of_used)
        with double_precision():
            fitted = FittedRegression(
                texts,
                model.overdispersed,
                Sample(covariates, counts[:, used], frame.index[used], place_of_used),
                settings,
            )
            optimum = fitted.optimum = fitted.regression.search(model.n_components)
        fitted.regression.settings = fitted.settings
        fitted.estimates, fitted.is_used = optimum.coefficients @ fitted.regression.transform.T, is_used
        self._adopt(fitted, fitted.boundaries(), optimum.converged, optimum.steps)
        options.warn_if_unconverged(np.array([optimum.converged]))
        if "separated" in self.boundary_:
            warnings.warn(
                f"Separation: the likelihood has no maximum in {', '.join(fitted.unbounded_terms())}, as "
                "when a group has no successes or no failures. Such an estimate only says which way the "
                "effect goes. Use its interval and its test, which still hold.",
                stacklevel=4,
            )
        return self

    def _adopt(self, fitted: FittedRegression, boundary: NDArray, converged: bool, steps: int) -> Self:
        (index, positions), regression = fitted.index(), fitted.regression
        self._fitted, self.boundary_, self.converged_, self.n_iter_ = fitted, boundary, converged, steps
        self.coefficients_ = pd.Series(fitted.estimates.ravel()[positions], index, name="estimate")
        self.n_parameters_, self.n_observations_ = len(index), float(fitted.counts[2].sum())
        log_probabilities = uncertainty.log_probabilities(regression.rows, fitted.coefficients[None])[:, 0]
        self.log_likelihood_ = float(fitted.counts[2] @ log_probabilities)
        self.aic_ = 2 * self.n_parameters_ - 2 * self.log_likelihood_
        self.bic_ = (
            self.n_parameters_ * float(np.log(max(self.n_observations_, 2))) - 2 * self.log_likelihood_
        )
        return self

    def _headline(self) -> str:
        return (
            f"{counted(self.n_parameters_, 'coefficient')} for {counted(self.n_observations_, 'observation')}"
        )

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row per coefficient, with its `part`, `component`, `term`, `estimate` and `standard_error`.

        `low` and `high` are a profile-likelihood interval, which may be infinite, and `p_value` is from the
        likelihood-ratio test against 0. The standard error is NaN where the likelihood has no maximum.
        """
        check_is_fitted(self)
        fitted, (index, positions) = self._fitted, self._fitted.index()
        if (level := options.coverage(level)) not in fitted.tables:
            fitted.tables[level] = fitted.profiler.table(positions, level)
        table = pd.DataFrame(fitted.tables[level], index, ["standard_error", "low", "high", "p_value"])
        return pd.concat([self.coefficients_, table], axis=1).reset_index()

    def test(self, term: str, part: str = "mean") -> pd.Series:
        """The likelihood-ratio test that a term's coefficients are 0 in every component.

        `term` is a term of that `part`'s formula, such as "seed:root", several joined by "+", or the name of
        one coefficient. The result has `statistic`, `df`, `p_value` and both log-likelihoods.
        """
        check_is_fitted(self)
        fitted, number = self._fitted, PARTS.index(choice(part, "part", PARTS))
        first = int((fitted.regression.part < number).sum())
        with double_precision():
            statistic, df = fitted.profiler.test([first + j for j in fitted.designs[number].columns_of(term)])
        values = {"statistic": statistic, "df": df, "p_value": chdtrc(df, statistic)}
        return pd.Series(
            values
            | {
                "log_likelihood_null": self.log_likelihood_ - statistic / 2,
                "log_likelihood_alternative": self.log_likelihood_,
            },
            name=term,
        )

    def _sample(self, frame: Any, h: Any, n: Any, weight: Any = None) -> Sample:
        check_is_fitted(self)
        known = self._fitted.covariates
        frame, counts = _read(frame, h, n, weight, known.columns)
        parsed, place = [design.formula for design in self._fitted.designs], row_namer(frame)
        return Sample(formulas.read_covariates(frame, parsed, place, known), counts, frame.index, place)

    def _population(self, frame: Any, h: Any, n: Any) -> tuple[Population, NDArray, NDArray]:
        sample = self._sample(frame, h, n)
        return self._fitted.population(self._fitted.rows(sample)), sample.counts[0], sample.counts[1]

    def predict(self, frame: Any) -> NDArray:
        """The mean rate of rows with these covariates, at the fitted coefficients."""
        check_is_fitted(self)
        frame = formulas.as_table(frame, "frame")
        if "n" in self._fitted.covariates:
            formulas.column_named(frame, "n", "The formula")
        return self._population(frame, np.zeros(len(frame)), 0)[0].moments()[0]

    def predict_proba(self, frame: Any, h: Any = "h", n: Any = "n") -> NDArray:
        """Each row's probability of each component, at the fitted coefficients."""
        population, h, n = self._population(frame, h, n)
        return softmax(log_joint(h, n, *population[1:]), axis=1)

    def score_samples(self, frame: Any, h: Any = "h", n: Any = "n") -> NDArray:
        """Each row's log-probability at the fitted coefficients."""
        return observations.log_probability(*self._population(frame, h, n))

    def score(self, frame: Any, h: Any = "h", n: Any = "n", sample_weight: Any = None) -> float:
        """The mean log-probability of a row at the fitted coefficients."""
        frequency = self._sample(frame, h, n, sample_weight).counts[2]
        return observations.mean_score(self.score_samples(frame, h, n), frequency)

    def residuals(self, frame: Any, h: Any = "h", n: Any = "n", random_state: Any = None) -> NDArray:
        """Dunn and Smyth's randomised quantile residuals: standard normal if the fitted model is true."""
        probabilities = observations.count_probabilities_in_blocks(*self._population(frame, h, n))
        seed = self._fitted.settings.seed if random_state is None else make_seed(random_state)
        return observations.quantile_residuals(probabilities, seed)

    def _rates(self, sample: Sample, new: bool) -> RowRates:
        league.warn_of_trend(
            self._fitted.trend,
            self._fitted.texts[0],
            self._fitted.texts[1] if self._fitted.overdispersed else "1",
        )
        return self._fitted.rates(sample, new)

    def shrink(
        self, frame: Any, h: Any = "h", n: Any = "n", level: float = 0.95, *, new: bool = False
    ) -> pd.DataFrame:
        """Each row's rate, given its counts and covariates: its posterior mean `estimate`, `low` and `high`.

        This and the methods below average over the posterior of the coefficients. A row with the counts and
        covariates of a fitted row is taken to be that row, and counts once, unless `new` says that it is not.
        """
        return self._rates(self._sample(frame, h, n), new).shrink(level)

    def prob_above(self, frame: Any, h: Any, n: Any, threshold: Any, *, new: bool = False) -> NDArray:
        """The posterior probability that each row's rate exceeds `threshold`: one number, or one per row."""
        return self._rates(self._sample(frame, h, n), new).prob_above(threshold)

    def predict_next(
        self, frame: Any, h: Any, n: Any, n_next: Any, level: float = 0.95, *, new: bool = False
    ) -> pd.DataFrame:
        """The successes of the same rows in `n_next` more trials: `expected`, `low` and `high`."""
        return self._rates(self._sample(frame, h, n), new).predict_next(_column(frame, n_next), level)

    def score_next(
        self, frame: Any, h: Any, n: Any, h_next: Any, n_next: Any, *, new: bool = False
    ) -> NDArray:
        """The log-probability that the same rows have `h_next` successes in `n_next` more trials."""
        return self._rates(self._sample(frame, h, n), new).score_next(
            _column(frame, h_next), _column(frame, n_next)
        )

    def league_table(self, threshold: Any = None, level: float = 0.95, fdr: float = 0.05) -> pd.DataFrame:
        """`BetaBinomialMixture.league_table` of the fitted rows. The default threshold is `predict`."""
        check_is_fitted(self)
        fitted = self._fitted
        if threshold is None:
            threshold = fitted.population(fitted.regression.rows).moments()[0].clip(1e-300, 1 - 1e-16)
        elif np.ndim(threshold) and len(threshold) == len(fitted.is_used):
            threshold = (
                threshold[fitted.is_used]
                if isinstance(threshold, pd.Series)
                else np.asarray(threshold)[fitted.is_used]
            )
        return self._rates(fitted.sample, False).league_table(
            threshold, level, fdr, fitted.counts[2], fitted.settings.seed
        )


def _column(frame: Any, values: Any) -> Any:
    return (
        formulas.column_named(formulas.as_table(frame, "frame"), values, "The call")
        if isinstance(values, str)
        else values
    )
