"""What the saved count models store. Names in quotes are part of the file format (docs/saving.md)."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from bmmjax._persistence.models import State, Storage, check_size
from bmmjax._runtime.options import whole_number
from bmmjax._tables.row_labels import row_namer
from bmmjax.betabinom.count_options import MAX_COMPONENTS
from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.estimator import BetaBinomialMixture, FittedRows
from bmmjax.betabinom.fitting.blocks import SeriesSource, Settings
from bmmjax.betabinom.fitting.sources import Listed, SharedTrials
from bmmjax.betabinom.inference.population import Population
from bmmjax.betabinom.mixture_fits import PER_COMPONENT, PER_SERIES, FittedData, MixtureFits
from bmmjax.betabinom.regression.estimator import BetaBinomialRegression
from bmmjax.betabinom.regression.fitted import PARTS, FittedRegression, Sample

_ARRAYS = ("names", *PER_SERIES, *PER_COMPONENT)  # public attributes, stored under the same names
_ROWS, _POSTERIOR = ("successes", "trials", "frequency", "labels"), ("component", "weights", "alpha", "beta")


def _write_fits(fits: MixtureFits) -> State:
    return {name: getattr(fits, name) for name in _ARRAYS}


def _read_fits(state: State) -> MixtureFits:
    shape = state["weights"].shape
    check_size("the series", {state[name].shape for name in ("names", *PER_SERIES)}, {shape[:1]})
    check_size("the components", {state[name].shape for name in PER_COMPONENT}, {shape})
    return MixtureFits(**{name: state[name] for name in _ARRAYS})


def _write_pairs(pairs: CountPairs) -> State:
    return {"successes": pairs.successes, "trials": pairs.trials, "frequency": pairs.frequency}


def _read_pairs(data: State, offsets: NDArray) -> CountPairs:
    check_size(
        "the pairs", {(offsets[-1],)}, {data[name].shape for name in ("successes", "trials", "frequency")}
    )
    return CountPairs(data["successes"], data["trials"], data["frequency"], offsets)


def _write_many(fits: MixtureFits) -> State:
    if fits.data is None:
        return _write_fits(fits)
    source, overdispersed, seed = fits.data
    if isinstance(source, SharedTrials):  # its zeros stay implicit
        matrix = scipy.sparse.csc_array(source.successes)
        data = {
            "entries": matrix.data,
            "rows": matrix.indices,
            "offsets": matrix.indptr,
            "trials": source.trials,
        }
    else:
        pairs = source.block(0, len(fits)).listed
        data = _write_pairs(pairs) | {"offsets": pairs.offsets}
    return _write_fits(fits) | {"data": data, "allows_overdispersion": overdispersed, "seed": seed}


def _read_many(state: State, _: Any) -> MixtureFits:
    fits, data = _read_fits(state), state.get("data")
    if data is None:
        return fits
    check_size("the series", len(fits) + 1, len(data["offsets"]))
    source: SeriesSource
    if "entries" in data:
        matrix = scipy.sparse.csc_array(
            (data["entries"], data["rows"], data["offsets"]), (len(data["trials"]), len(fits))
        )
        matrix.check_format()
        source = SharedTrials(matrix, data["trials"])
    else:
        source = Listed(_read_pairs(data, data["offsets"]))
    return dataclasses.replace(fits, data=FittedData(source, state["allows_overdispersion"], state["seed"]))


def _write_mixture(model: BetaBinomialMixture) -> State:
    series = model._series
    state = {
        "fit": _write_fits(model._fits),
        "data": _write_pairs(series.pairs),
        "allows_overdispersion": series.model.overdispersed,
        "seed": series.seed,
    }
    if model._rows is not None:
        state["rows"] = dict(zip(_ROWS, model._rows, strict=True))
    if series.population is not None:  # it takes seconds to draw again
        state["posterior"] = dict(zip(_POSTERIOR, series.population, strict=True))
    return state


def _read_mixture(state: State, options: dict[str, Any]) -> BetaBinomialMixture:
    fits, data, rows = _read_fits(state["fit"]), state["data"], state.get("rows")
    check_size("the components", (1, size := int(fits.n_components[0])), fits.weights.shape)
    whole_number(size, "the number of components", MAX_COMPONENTS)
    pairs = _read_pairs(data, np.array([0, len(data["trials"])]))
    series = fits._fitted_series(0, pairs, state["allows_overdispersion"], state["seed"])
    if drawn := state.get("posterior"):
        series.population = Population._make(drawn[name] for name in _POSTERIOR)
    return BetaBinomialMixture(**options)._adopt(
        fits, series, FittedRows._make(rows[name] for name in _ROWS) if rows else None
    )


def _write_regression(model: BetaBinomialRegression) -> State:
    fitted = model._fitted
    return {
        "formulas": dict(zip(PARTS, fitted.texts, strict=True)),
        "overdispersed": fitted.overdispersed,
        "covariates": fitted.covariates,
        "counts": fitted.counts,
        "labels": fitted.labels,
        "is_used": fitted.is_used,
        "coefficients": fitted.estimates,
        "boundary": model.boundary_,
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        "seed": fitted.settings.seed,
    }


def _read_regression(state: State, options: dict[str, Any]) -> BetaBinomialRegression:
    """The formulas are checked, and then applied to the stored covariates again."""
    sample = Sample(state["covariates"], state["counts"], state["labels"], row_namer(None))
    check_size(
        "the rows",
        {sample.counts.shape[1], len(sample.labels), int(state["is_used"].sum())},
        {len(sample.covariates)},
    )
    whole_number(len(state["coefficients"]), "the number of components", MAX_COMPONENTS)
    texts = [state["formulas"][part] for part in PARTS]
    fitted = FittedRegression(texts, state["overdispersed"], sample, Settings(seed=state["seed"]))
    fitted.estimates, fitted.is_used = state["coefficients"], state["is_used"]
    return BetaBinomialRegression(**options)._adopt(
        fitted, state["boundary"], state["converged"], state["n_iter"]
    )


def _mixture_from_format_1(old: dict[str, Any]) -> State:
    series, pairs = old["_series"], old["_series"]["cells"]
    state = {
        "fit": old["_fits"],
        "data": {"successes": pairs["successes"], "trials": pairs["trials"], "frequency": pairs["count"]},
        "allows_overdispersion": series["model"]["overdispersed"],
        "seed": series["seed"],
    }
    return state | ({"posterior": old["_posterior"]} if old["_posterior"] else {})


STORAGE = {
    "beta-binomial mixture": Storage(
        BetaBinomialMixture, _write_mixture, _read_mixture, _mixture_from_format_1
    ),
    "mixture fits": Storage(MixtureFits, _write_many, _read_many, from_format_1=dict),  # the same names
    "beta-binomial regression": Storage(BetaBinomialRegression, _write_regression, _read_regression),
}
