"""`bmmjax fit --formula`: a count regression for one series, or for each group of a long table."""

import contextlib
import json
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import bmmjax
from bmmjax._runtime.progress import progress_bar
from bmmjax._runtime.wording import counted
from bmmjax.betabinom.count_input import as_matrices
from bmmjax.betabinom.inference.likelihood_ratio import q_values
from bmmjax.betabinom.regression import formulas
from bmmjax.betabinom.regression.estimator import BetaBinomialRegression
from bmmjax.betabinom.regression.fitted import PARTS
from bmmjax.betabinom.regression.many import prepare_test, regress_series
from bmmjax.cli import outputs
from bmmjax.cli.printing import print_reading, print_table, printable
from bmmjax.cli.readers.count_tables import CountTable
from bmmjax.cli.writers import write_rows, write_table

OPTIONS = {"formula": "--formula", "dispersion": "--dispersion", "weights": "--component-weights"}
_COVARIATES_PLOTTED = 2


class Request(NamedTuple):
    """What the command was asked for, besides its model."""

    terms: list[str]
    level: float
    threshold: float | None
    fdr: float
    as_json: bool
    top: int
    output: Path | None
    rates: Path | None
    plot: Path | None


def formula_columns(settings: dict[str, Any]) -> dict[str, bool]:
    """The columns that the formulas read, and whether each is only ever marked as a category."""
    parsed = [formulas.parse(settings[name], option) for name, option in OPTIONS.items()]
    return {
        name: all(other.columns.get(name, True) for other in parsed)
        for formula in parsed
        for name in formula.columns
    }


def _fit(
    settings: dict[str, Any], counts: CountTable, frame: pd.DataFrame, rows: NDArray
) -> BetaBinomialRegression:
    weight = None if counts.weight is None else counts.weight[rows]
    return BetaBinomialRegression(**settings)._fit(
        frame.iloc[rows],
        counts.successes[rows],
        counts.trials[rows],
        weight,
        lambda row: counts.table.place(rows[row]),
    )


def _split(term: str) -> tuple[str, str]:
    """A term and its part, from "dose" or "dispersion~dose"."""
    part, _, term = term.rpartition("~")
    return term.strip(), part.strip() or PARTS[0]


def _tests(model: BetaBinomialRegression, terms: list[str]) -> pd.DataFrame:
    table = pd.DataFrame([model.test(*_split(term))[["statistic", "df", "p_value"]] for term in terms], terms)
    return table.astype({"df": int}).rename_axis("term").reset_index()


def _rates(model: BetaBinomialRegression, request: Request) -> pd.DataFrame:
    """Of the fitted rows, by their positions in the file."""
    if request.threshold is None:
        return model._rates(model._fitted.sample, False).shrink(request.level)
    return model.league_table(request.threshold, request.level, request.fdr).drop(
        columns=["h", "n", "threshold"]
    )


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no infinity, so an end without a bound is null."""
    finite = table.replace([np.inf, -np.inf], np.nan)
    return finite.astype(object).where(finite.notna(), None).to_dict("records")


def _print_json(result: Any, counts: CountTable) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        print_reading(counts.table)
    print(json.dumps(result, indent=2))


def _panels(model: BetaBinomialRegression, request: Request) -> list[Any]:
    covariates = [name for name in model._fitted.covariates if name != "n"][:_COVARIATES_PLOTTED]
    return [
        lambda ax: bmmjax.plots.residuals(model, ax=ax),
        *(
            lambda ax, name=name: bmmjax.plots.residual_trend(model, name, ax=ax)
            for name in [None, *covariates]
        ),
        lambda ax: bmmjax.plots.funnel(model, request.threshold, request.fdr, ax=ax),
    ]


def fit_one(
    settings: dict[str, Any], counts: CountTable, frame: pd.DataFrame, request: Request
) -> BetaBinomialRegression:
    model = _fit(settings, counts, frame, np.arange(len(frame)))
    tests = _tests(model, request.terms) if request.terms else None
    table = model.summary(request.level)
    if request.rates is not None:
        write_rows(counts.table, _rates(model, request).reindex(frame.index), request.rates)
    if request.output is not None:
        write_table(table, request.output)
    outputs.save_plot(request.plot, *_panels(model, request))
    if request.as_json:
        names = "log_likelihood", "aic", "bic", "n_parameters", "n_observations", "converged"
        result = {name: getattr(model, f"{name}_") for name in names} | {"boundary": model.boundary_.tolist()}
        _print_json(
            result | {"coefficients": _records(table), "tests": [] if tests is None else _records(tests)},
            counts,
        )
        return model
    kind = counted(len(model.boundary_), f"{model.family} regression")
    print(f"{kind} fitted to {counted(model.n_observations_, 'observation')}")
    verdict = "converged" if model.converged_ else "NOT converged"
    print(f"Log-likelihood {model.log_likelihood_:.4f}, BIC {model.bic_:.2f}, {verdict}")
    for component, boundary in enumerate(model.boundary_ if model.family != "binomial" else []):
        if boundary != "interior":
            print(f"Component {component} is on a boundary: {boundary}")
    print()
    print_reading(counts.table)
    if tests is not None:
        print("Likelihood-ratio tests:")
        print_table(tests, len(tests), None)
        print()
    print(f"Coefficients, as logits, with {100 * request.level:g}% profile-likelihood intervals:")
    print_table(table, len(table), request.output)
    return model


def _each_series(
    settings: dict[str, Any], counts: CountTable, frame: pd.DataFrame, request: Request
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The coefficients or tests of all series, and their rows' rates. A series that fails gets a status."""
    assert counts.groups is not None
    tables, rates, messages = [], [], dict[str, str]()
    members = counts.groups.groupby(counts.groups, sort=False, observed=True).indices
    with progress_bar("Series", len(members), None) as advance:
        for name in counts.groups.unique():
            rows = members[name]
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                try:
                    model = _fit(settings | {"progress": False}, counts, frame, rows)
                    table = _tests(model, request.terms) if request.terms else model.summary(request.level)
                    rates += [] if request.rates is None else [_rates(model, request)]
                    status = ", ".join(sorted(set(model.boundary_) - {"interior"})) or "ok"
                    table = table.assign(
                        log_likelihood=model.log_likelihood_,
                        status=status if model.converged_ else "not converged",
                    )
                except ValueError as error:
                    has_trials = counts.trials[rows].any()
                    table = pd.DataFrame(
                        {"status": [f"not estimable: {error}" if has_trials else "no trials"]}
                    )
            for warning in caught:
                messages.setdefault(
                    str(warning.message).split()[0],
                    f"In series {name!r}, and perhaps others: {warning.message}",
                )
            table.insert(0, "series", name)
            tables.append(table)
            advance(1)
    for message in messages.values():
        warnings.warn(message, stacklevel=2)
    table = pd.concat(tables, ignore_index=True)
    if "term" not in table:
        raise ValueError(
            f"No series could be fitted. The first, {table['series'][0]!r}, is {table['status'][0]}"
        )
    if request.terms:
        p_values = table["p_value"]
        table["q_value"] = p_values.groupby(table["term"]).transform(
            lambda p: q_values(p.to_numpy(), p.notna().to_numpy())
        )
    table = table.astype({name: "Int64" for name in ("component", "df") if name in table})
    return table[[*table.columns.drop("status"), "status"]], pd.concat(rates or [frame[[]]]).reindex(
        frame.index
    )


def _shared_tests(formula: str, counts: CountTable, frame: pd.DataFrame, terms: list[str]) -> pd.DataFrame:
    source, names = as_matrices(counts.successes, counts.trials, counts.groups)
    tests = {term: prepare_test(frame, formula, _split(term)[0], counts.table.place) for term in terms}
    tables = {term: regress_series(source, names, test, None) for term, test in tests.items()}
    return pd.concat(tables, names=["term", "series"]).swaplevel().reset_index()


def fit_each(settings: dict[str, Any], counts: CountTable, frame: pd.DataFrame, request: Request) -> None:
    """Tests of a plain regression's mean borrow strength across the series, as `bmmjax test` does."""
    assert counts.groups is not None
    parsed = [formulas.parse(settings[name]) for name in OPTIONS]
    used = np.flatnonzero(counts.trials > 0)  # a gap in a covariate is the file's fault, and not one series'
    formulas.read_covariates(frame.iloc[used], parsed, lambda row: counts.table.place(used[row]))
    is_plain = (settings["n_components"], settings["family"], settings["dispersion"]) == (
        1,
        "beta-binomial",
        "1",
    )
    is_shared = (
        bool(request.terms)
        and is_plain
        and counts.weight is None
        and all(_split(term)[1] == PARTS[0] for term in request.terms)
    )
    if request.plot is not None and not (is_shared and len(request.terms) == 1):
        raise ValueError("With --by and --formula, --plot draws one --test of a plain regression. Drop it.")
    if request.rates is not None or not is_shared:
        table, rates = _each_series(settings, counts, frame, request)
    if is_shared:
        table = _shared_tests(settings["formula"], counts, frame, request.terms)
    if request.rates is not None:
        write_rows(counts.table, rates, request.rates)
    outputs.save_plot(
        request.plot, lambda ax: bmmjax.plots.volcano(table.set_index("series"), request.fdr, ax=ax)
    )
    named = table.set_axis([counts.groups.name, *table.columns[1:]], axis=1)
    if request.output is not None:
        write_table(named, request.output)
    if request.as_json:
        _print_json(_records(table), counts)
        return
    print(printable(f"Fitted {settings['formula']!r} to {table['series'].nunique():,} series"))
    print("They borrow strength for their overdispersions.\n" if is_shared else "")
    print_reading(counts.table)
    print_table(named, request.top, request.output)
