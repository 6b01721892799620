"""How `bmmjax predict` applies each kind of model to a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bmmjax.betabinom.count_checks import Names, check_series
from bmmjax.betabinom.mixture_fits import component_table
from bmmjax.cli.classify import classify_rows
from bmmjax.cli.context import naming
from bmmjax.cli.readers.count_tables import CountTable, read_counts
from bmmjax.cli.readers.feature_tables import FeatureTable
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.labels import read_categories
from bmmjax.cli.readers.new_rows import match_levels, read_model_columns, read_model_rows
from bmmjax.cli.readers.numbers import number_column, read_numbers
from bmmjax.cli.readers.panels import read_keys
from bmmjax.cli.readers.tables import Table, as_text

Answer = tuple[Table, pd.DataFrame]
"""The rows that were read, and one row of results for each."""


class Request(NamedTuple):
    file: Path
    roles: dict[str, str]  # the file's columns, such as {"trials": "at_bats"}
    columns: list[str]  # the file's names for the model's features, if they differ
    reading: Reading
    level: float


def _counts(request: Request) -> CountTable:
    roles = {"successes": "h", "trials": "n"} | request.roles
    return read_counts(
        request.file, roles["successes"], roles["trials"], None, roles.get("by"), request.reading
    )


def _count_mixture(model: Any, request: Request) -> Answer:
    h, n, _, _, table = _counts(request)
    return table, component_table(model.predict_proba(h, n)).join(model.shrink(h, n, request.level))


def _count_regression(model: Any, request: Request) -> Answer:
    """The rate that the covariates predict and, if the file has counts, a shrunken rate too."""
    from bmmjax.betabinom.regression.formulas import read_covariates

    roles, known = {"successes": "h", "trials": "n"} | request.roles, model._fitted.covariates
    levels = {name: column.cat.categories for name, column in known.select_dtypes("category").items()}
    trials = model._fitted.columns_of_trials()
    wanted = [name for name in known if name not in trials] + [roles["trials"]] * bool(trials)
    table = read_table(request.file, wanted, [*levels], request.reading)
    has_counts = not table.header.lacks([roles["successes"], roles["trials"]])
    counted = [roles["trials"], roles["successes"]] if has_counts else [roles["trials"]] * bool(trials)
    numeric = [name for name in known if name not in levels and name not in trials]
    counts, others = ([number_column(table, name) for name in names] for names in (counted, numeric))
    values = read_numbers(table, counts, others)
    frame = pd.DataFrame(
        dict(zip(numeric, values[len(counted) :], strict=True)), pd.RangeIndex(len(table.cells))
    )
    frame = frame.assign(**dict.fromkeys(trials, values[0] if trials else None))
    frame = frame.assign(
        **{name: match_levels(read_categories(table, name), known) for name, known in levels.items()}
    )
    frame = read_covariates(frame, [design.formula for design in model._fitted.designs], table.place, known)
    with naming(request.file):
        results = pd.DataFrame({"prediction": model.predict(frame)})
    if not has_counts:
        return table, results
    h, n, _ = check_series(values[1], values[0], None, Names(*counted[::-1]), table.place)
    return table, results.join(component_table(model.predict_proba(frame, h, n))).join(
        model.shrink(frame, h, n, request.level)
    )


def _many_fits(fits: Any, request: Request) -> Answer:
    if len(fits) == 1 and "by" not in request.roles:
        h, n, _, _, table = _counts(request)
        return table, fits.predict(h, n, fits.names.repeat(len(h)))
    h, n, _, groups, table = _counts(request._replace(roles={"by": str(fits.names.name)} | request.roles))
    assert groups is not None
    series = match_levels(groups, fits.names)
    if (unknown := np.flatnonzero(~series.isin(fits.names))).size:
        raise ValueError(
            f"{table.place(unknown[0])}, {groups.name} is {series[unknown[0]]!r}, which the model has no fit "
            "for. Remove the row, or fit that series too."
        )
    return table, fits.predict(h, n, series)


def _rows(model: Any, request: Request, first: int = 0) -> FeatureTable:
    """The model's columns from the `first` on, and the rows' groups as the model knows them."""
    group = request.roles.get("group") or None
    rows = read_model_rows(request.file, model._encoding, first, request.columns, group, request.reading)
    if rows.groups is None or model.groups_ is None:
        return rows
    return rows._replace(groups=match_levels(rows.groups, model.groups_))


def _clustering(model: Any, request: Request) -> Answer:
    features, groups, table = _rows(model, request)
    probabilities = model.predict_proba(features, groups=groups)
    results = {
        "cluster": probabilities.argmax(axis=1),
        "probability": probabilities.max(axis=1),
        "log_density": model.score_samples(features, groups=groups),
    }
    return table, pd.DataFrame(results)


def _regression(model: Any, request: Request) -> Answer:
    features, groups, table = _rows(model, request, first=1)
    tail = (1 - request.level) / 2
    low, high = model.predict_quantiles(features, [tail, 1 - tail], groups=groups).T
    return table, pd.DataFrame(
        {"prediction": model.predict(features, groups=groups), "low": low, "high": high}
    )


def _classification(model: Any, request: Request) -> Answer:
    features, _, table = _rows(model, request)
    return table, classify_rows(model, features)


def _panel(model: Any, request: Request) -> Answer:
    """Each visit's cluster, given all the visits of its subject."""
    fitted, times = model._layout, model.labels_.columns
    typed = fitted._replace(
        **{role: request.roles.get(role, str(getattr(fitted, role))) for role in ("subject", "time")}
    )
    has_names = isinstance(times, pd.CategoricalIndex)  # which only the model can put in order
    request.reading.time_order = [as_text(time) for time in times] if has_names else []
    frame, table = read_model_columns(
        request.file,
        model._encoding.columns,
        0,
        request.columns,
        [typed.subject, typed.time],
        request.reading,
    )
    keys = read_keys(table, typed)
    frame[fitted.subject] = keys[typed.subject]
    frame[fitted.time] = _like(keys[typed.time], times, fitted.period)
    with naming(request.file):
        frame.index += 1
        visits = model._encode(frame)[1]
        chances = model.predict_proba(frame).to_numpy()[visits.subject * len(times) + visits.time]
    return table, pd.DataFrame({"cluster": chances.argmax(axis=1), "probability": chances.max(axis=1)})


def _like(moments: pd.Series, times: pd.Index, period: Any) -> pd.Series:
    """A file's dates are plain, but a model from Python may have periods or a time zone."""
    if isinstance(times, pd.CategoricalIndex):
        return pd.Series(times[moments.cat.codes])
    if moments.dtype.kind == "M" and isinstance(times, pd.PeriodIndex) and period is None:
        return moments.dt.to_period(times.freq)
    if moments.dtype.kind == "M" and isinstance(times, pd.DatetimeIndex):
        return moments.dt.tz_localize(times.tz)
    return moments


# By the model's class: how to apply it, and the options that go with it.
PREDICTORS: dict[str, tuple[Callable[[Any, Request], Answer], tuple[str, ...]]] = {
    "BetaBinomialMixture": (_count_mixture, ("successes", "trials")),
    "BetaBinomialRegression": (_count_regression, ("successes", "trials")),
    "MixtureFits": (_many_fits, ("successes", "trials", "by")),
    "DPMixture": (_clustering, ("columns", "group")),
    "DPMixtureRegressor": (_regression, ("columns", "group")),
    "DPMixtureClassifier": (_classification, ("columns",)),
    "DynamicClustering": (_panel, ("columns", "subject", "time")),
}
