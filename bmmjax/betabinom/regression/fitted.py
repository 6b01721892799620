"""A fitted regression: its rows, its designs and its coefficients."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime.devices import double_precision
from bmmjax._tables.row_labels import Place, row_namer
from bmmjax.betabinom.fitting.blocks import Settings
from bmmjax.betabinom.inference import league
from bmmjax.betabinom.inference.population import ParameterDraws, Population, stranger_chance
from bmmjax.betabinom.inference.rates import RowRates
from bmmjax.betabinom.regression import formulas, uncertainty
from bmmjax.betabinom.regression.fitting import Optimum, Regression
from bmmjax.betabinom.regression.objective import DISPERSION_LIMIT, Rows

PARTS = ("mean", "dispersion", "weight")
_OPTION_OF_PART = ("formula", "dispersion", "weights")


class Sample(NamedTuple):
    """Checked rows."""

    covariates: pd.DataFrame
    counts: NDArray  # successes, trials and frequency
    labels: pd.Index
    place: Place

    def identities(self) -> NDArray:
        """Equal for rows with equal counts and covariates."""
        columns = [*self.counts[:2], *(column for _, column in self.covariates.items())]
        return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False).to_numpy()


class FittedRegression:
    """A regression's rows and coefficients, and what follows from them when it is first asked for."""

    def __init__(self, texts: list[str], overdispersed: bool, sample: Sample, settings: Settings) -> None:
        self.texts, self.overdispersed, self.settings = (
            texts,
            overdispersed,
            settings._replace(progress=False),
        )
        self.covariates, self.counts, self.labels = sample[:3]
        self.designs = [
            formulas.Design(formula, sample.covariates, sample.place) for formula in parse_all(texts)
        ]
        if not self.designs[0].names and not self.designs[1].names:
            raise ValueError("The formulas have no terms, so there is nothing to fit. Give formula='1'.")
        rows = self._as_rows(sample.counts, [(design.matrix, design.offset) for design in self.designs])
        self.regression = Regression(rows, settings)
        self.estimates = np.zeros((0, 0))  # (K, the columns of all parts)
        self.tables: dict[float, NDArray] = {}  # of `summary`, by level
        self.is_used = np.ones(len(sample.labels), bool)  # of the rows that `fit` was given

    def _as_rows(self, counts: NDArray, parts: list[tuple[NDArray, NDArray]]) -> Rows:
        offsets = np.array([offset for _, offset in parts])
        offsets[1] -= 0 if self.overdispersed else DISPERSION_LIMIT
        return Rows(counts, tuple(matrix.T for matrix, _ in parts), offsets)

    def rows(self, sample: Sample) -> Rows:
        """Other rows, with designs on which `coefficients` act."""
        rows = self._as_rows(
            sample.counts, [design.of(sample.covariates, sample.place) for design in self.designs]
        )
        return self.regression.orthonormal(rows)

    @property
    def coefficients(self) -> NDArray:
        """The estimates for the orthonormal designs."""
        return np.linalg.solve(self.regression.transform, self.estimates.T).T

    @property
    def sample(self) -> Sample:
        return Sample(self.covariates, self.counts, self.labels, row_namer(self.covariates))

    @functools.cached_property
    def optimum(self) -> Optimum:
        with double_precision():
            return self.regression.maximise(self.coefficients)

    @functools.cached_property
    def profiler(self) -> uncertainty.Profiler:
        return uncertainty.Profiler(self.regression, self.optimum)

    @functools.cached_property
    def draws(self) -> uncertainty.CoefficientDraws:
        with double_precision():
            return uncertainty.draw_coefficients(self.regression, self.optimum, self.settings.seed)

    def index(self) -> tuple[pd.MultiIndex, NDArray]:
        """The part, component and term of each free coefficient, and its place among all coefficients."""
        names, part = [name for design in self.designs for name in design.names], self.regression.part
        keys = [(int(part[j]), k, j) for k in range(len(self.coefficients)) for j in range(len(names))]
        keys = sorted(key for key in keys if key[:2] != (2, 0))
        index = pd.MultiIndex.from_tuples(
            [(PARTS[p], k, names[j]) for p, k, j in keys], names=["part", "component", "term"]
        )
        return index, np.array([k * len(names) + j for _, k, j in keys])

    def population(self, rows: Rows) -> Population:
        """The distribution of each row's rate at the fitted coefficients."""
        log_weights, alpha, beta = uncertainty.shapes(rows, self.coefficients)
        return Population(np.arange(len(self.coefficients)), np.exp(log_weights), alpha, beta)

    def boundaries(self) -> NDArray:
        part, (_, n, frequency) = self.regression.part, self.counts
        _, weights, alpha, beta = self.population(self.regression.rows)
        excess_variance = (n[:, None] - 1) / (1 + alpha + beta)
        is_unbounded = self.profiler.is_unbounded.reshape(self.coefficients.shape)
        # A component that repeats an earlier one has gained nothing, and its weight could be anything.
        features = np.vstack([(self.coefficients[:, part == 0]).T, np.log1p(excess_variance).mean(axis=0)])
        is_repeat = np.tril(np.abs(features[:, None] - features[..., None]).max(axis=0) < 1e-3, -1).any(
            axis=1
        )
        is_empty = is_repeat | (frequency @ weights < 1e-3 * frequency.mean())
        is_unbounded = is_unbounded & ~(is_empty.any() & (part == 2))
        conditions = {
            "empty": is_empty,
            "separated": is_unbounded[:, part != 1].any(axis=1),
            "binomial": (excess_variance < 1e-4).all(axis=0),
            "dispersion at a limit": is_unbounded.any(axis=1),
        }
        return np.select(list(conditions.values()), list(conditions), "interior")

    def unbounded_terms(self) -> list[str]:
        """Those of the mean and the weights."""
        index, positions = self.index()
        keys = index[self.profiler.is_unbounded[positions]]
        return list(dict.fromkeys(term for part, _, term in keys if part != "dispersion"))

    def rates(self, sample: Sample, new: bool) -> RowRates:
        rows, identities, (coefficients, probability) = self.rows(sample), sample.identities(), self.draws
        # Draws of similar overdispersion give similar posteriors, which are merged.
        typical = coefficients[..., self.regression.part == 1] @ self.regression.rows.designs[1].mean(axis=1)
        n_bins = 12 if len(coefficients) > 512 else 4
        bins = typical.argsort(axis=0).argsort(axis=0) * n_bins // len(typical) + n_bins * np.arange(
            typical.shape[1]
        )

        def draws(chosen: NDArray, in_fit: bool) -> ParameterDraws:
            parts = uncertainty.shapes(uncertainty.take_rows(rows, chosen), coefficients)
            if in_fit:
                return ParameterDraws(probability, *parts, bins)
            stranger = np.log(stranger_chance(self.counts[2].sum())), 0.5, 0.5, -1
            width = [(0, 0), (0, 0), (0, 1)]
            wider = [
                np.pad(x, width[-x.ndim :], constant_values=value)
                for x, value in zip((*parts, bins), stranger, strict=True)
            ]
            return ParameterDraws(probability, *wider)

        in_fit = np.isin(identities, self.sample.identities()) & (not new)
        return RowRates(*sample.counts[:2].astype(np.int64), in_fit, identities, draws, sample.labels)  # type: ignore[call-arg]

    def columns_of_trials(self) -> list[str]:
        """The covariates that are the numbers of trials."""
        return [name for name, column in self.covariates.items() if np.array_equal(column, self.counts[1])]

    @functools.cached_property
    def trend(self) -> float:
        """What the trials say about the rate, unless the mean's formula has them already."""
        if set(self.columns_of_trials()) & set(self.designs[0].formula.columns):
            return 0.0
        design = np.column_stack([np.ones(len(self.labels)), self.regression.rows.designs[0].T])
        return league.trend_with_trials(self.counts, *self.population(self.regression.rows).moments(), design)

    def __reduce__(self) -> Any:
        # Neither formulaic's objects nor arrays on a device travel well.
        sample, settings = self.sample._replace(place=str), self.settings._replace(optimizer=None)
        state = {name: getattr(self, name) for name in ("estimates", "tables", "is_used")}
        return FittedRegression, (self.texts, self.overdispersed, sample, settings), state


def parse_all(texts: list[str]) -> list[formulas.Formula]:
    return [formulas.parse(text, name) for text, name in zip(texts, _OPTION_OF_PART, strict=True)]
