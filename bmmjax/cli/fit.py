"""`bmmjax fit`: a count mixture or regression for one series, or for each group of a long table."""

import contextlib
import itertools
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_reading, print_table
from bmmjax.cli.readers.files import Reading

if TYPE_CHECKING:
    import pandas as pd

    from bmmjax.betabinom.mixture_fits import MixtureFits
    from bmmjax.cli.readers.count_tables import CountTable


def _headline(fits: "MixtureFits", is_chosen: bool) -> str:
    fit = fits.record(0)
    model = counted(fit["n_components"], f"{fit['family']} component")
    return (
        f"{model}{', chosen by BIC,' if is_chosen else ''} "
        f"fitted to {counted(fit['n_observations'], 'observation')}\n"
        f"Log-likelihood {fit['log_likelihood']:.4f}, {'' if fit['converged'] else 'NOT '}converged\n"
    )


def _fit(counts: "CountTable", settings: dict[str, Any], as_estimator: bool) -> tuple[Any, "MixtureFits"]:
    """The model and its fits. Only the estimator knows their uncertainty, but it is slower to import."""
    h, n, weight, groups, _ = counts
    if as_estimator:
        model = bmmjax.BetaBinomialMixture(**settings).fit(h, n, weight)
        return model, model._fits
    fits = bmmjax.fit_many(h, n, by=groups, sample_weight=weight, **settings)
    return fits, fits


def _rates(
    model: Any, counts: "CountTable", level: float, threshold: float | None, fdr: float
) -> "pd.DataFrame":
    if threshold is not None:
        return model.league_table(threshold, level, fdr).drop(columns=["h", "n", "threshold"])
    series = [] if counts.groups is None else [counts.groups]
    return model.shrink(counts.successes, counts.trials, *series, level=level)


def _panels(model: Any, is_many: bool, level: float, threshold: float | None, fdr: float) -> list[Any]:
    if is_many:
        return [lambda ax: bmmjax.plots.series(model, ax=ax)]
    panels = [
        lambda ax: bmmjax.plots.components(model, ax=ax),
        lambda ax: bmmjax.plots.shrinkage(model, level=level, ax=ax),
        lambda ax: bmmjax.plots.residuals(model, ax=ax),
        lambda ax: bmmjax.plots.residual_trend(model, ax=ax),
        lambda ax: bmmjax.plots.funnel(model, threshold, fdr, ax=ax),
    ]
    return panels[:-1] if threshold is None else panels


def _with_bounds(table: "pd.DataFrame", bounds: "pd.DataFrame") -> "pd.DataFrame":
    """The intervals beside each component or, for many series, beside each series."""
    quantities = ["low", "high", "standard_error"]
    if len(keys := bounds.columns[:-5]) == 1:
        wide = bounds.pivot(index="component", columns="parameter", values=quantities)
        return table.join(
            wide.set_axis([f"{name}_{what}" for what, name in wide.columns], axis=1), on="component"
        )
    wide = bounds.set_axis(["series", *bounds.columns[1:]], axis=1).pivot(
        index="series", columns=[keys[1], "parameter"], values=quantities
    )
    columns = {
        f"{name}_{k}_{what}": column for (what, k, name), column in wide.reindex(table.iloc[:, 0]).items()
    }
    return table.assign(**{name: column.to_numpy() for name, column in columns.items()})


def _print_json(fits: "MixtureFits", is_many: bool, bounds: "pd.DataFrame | None") -> None:
    results = [({"series": name} if is_many else {}) | fits.record(i) for i, name in enumerate(fits.names)]
    if bounds is not None:
        records = iter(
            bounds.iloc[:, int(is_many) :]
            .astype(object)
            .where(bounds.iloc[:, int(is_many) :].notna(), None)
            .to_dict("records")
        )
        for result in results:
            result["intervals"] = list(itertools.islice(records, 3 * result["n_components"]))
    print(json.dumps(results if is_many else results[0], indent=2))


def _main_columns(table: "pd.DataFrame", is_chosen: bool) -> "pd.DataFrame":
    hidden = table.columns[1:].str.fullmatch(r"(alpha|beta|overdispersion)_\d+|converged")
    hidden |= table.columns[1:].isin(() if is_chosen else ("family", "n_components"))
    return table.loc[:, [True, *~hidden]]


def fit(
    file: options.TableFile,
    successes: Annotated[str, typer.Option(metavar="COL", help="The column of successes.")] = "h",
    trials: Annotated[str, typer.Option(metavar="COL", help="The column of trials.")] = "n",
    weight: Annotated[str | None, typer.Option(metavar="COL", help="A column of frequency weights.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COL", help="Fit each value of this column apart.")
    ] = None,
    components: Annotated[
        str | None,
        typer.Option(
            "--components",
            "-k",
            metavar="N|auto",
            help="Components. [default: auto, by BIC; 1 with a formula]",
        ),
    ] = None,
    max_components: Annotated[
        int | None, typer.Option(metavar="N", help="The most components that auto tries. [default: 16]")
    ] = None,
    family: Annotated[
        Literal["beta-binomial", "binomial"], typer.Option(help="The components.")
    ] = "beta-binomial",
    formula: Annotated[
        str | None, typer.Option(metavar="F", help="The terms of the mean, as in 'dose * sex'.")
    ] = None,
    dispersion: Annotated[
        str | None, typer.Option(metavar="F", help="The terms of the overdispersion.")
    ] = None,
    component_weights: Annotated[
        str | None, typer.Option(metavar="F", help="The terms of the components' weights.")
    ] = None,
    test: Annotated[
        list[str] | None, typer.Option(metavar="TERM", help="Test a term of the mean, or dispersion~TERM.")
    ] = None,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    as_is: options.AsIs = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")] = False,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add profile-likelihood intervals.")] = False,
    rates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write every row with its shrunken rate and an interval."),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Add ranks to --rates, and flag the rates above this.")
    ] = None,
    fdr: Annotated[float, typer.Option(metavar="P", help="The false discovery rate of the flags.")] = 0.05,
    level: Annotated[float, typer.Option(metavar="P", help="The level of the intervals.")] = 0.95,
    output: options.Output = None,
    save: options.Save = None,
    plot: options.Plot = None,
    device: options.Device = None,
    checkpoint: options.Checkpoint = None,
    top: options.Top = 20,
) -> None:
    """Fit a beta-binomial mixture or regression to successes out of trials."""
    from bmmjax._runtime.options import proportion, whole_number
    from bmmjax.betabinom.count_options import MAX_COMPONENTS, coverage
    from bmmjax.cli.readers.count_tables import counts_by_name, covariates_of, read_counts
    from bmmjax.cli.writers import write_rows, write_table

    texts = {"formula": formula, "dispersion": dispersion, "weights": component_weights}
    is_regression = any(text is not None for text in texts.values())
    components = components or ("1" if is_regression else "auto")
    size = int(components) if components.isdecimal() else components
    if size != "auto":
        whole_number(size, "-k", MAX_COMPONENTS)
    if max_components is not None:
        whole_number(max_components, "--max-components", MAX_COMPONENTS)
    proportion(level, "--level")
    proportion(fdr, "--fdr")
    if threshold is not None:
        proportion(threshold, "--threshold")
    if intervals or is_regression:
        coverage(level)
    conflicts = {
        "--checkpoint keeps the finished mixtures of --by. Drop it.": checkpoint
        and (by is None or is_regression),
        "--test and --categorical go with a regression. Give --formula.": (test or categorical)
        and not is_regression,
        "A regression does not choose its components. Give -k a number, and compare the BIC.": is_regression
        and (size == "auto" or max_components),
        "--save keeps one regression. Drop it, or drop --by.": is_regression and by and save,
        "--threshold adds to --rates or --plot, for one series. Give one, without --by.": threshold
        and (by or not (rates or plot)),
    }
    for message in filter(conflicts.get, conflicts):
        raise ValueError(message)
    outputs.check_outputs([file], output=output, rates=rates, save=save, plot=plot)
    reading = Reading(encoding, decimal, categorical=options.split_names(categorical), as_is=as_is)
    settings: dict[str, Any] = {"n_components": size, "family": family}
    if is_regression:
        from bmmjax.cli import count_regression

        settings |= {name: "1" if text is None else text for name, text in texts.items()}
        columns = count_regression.formula_columns(settings)
        counts = read_counts(file, successes, trials, weight, by, reading, columns)
        frame = covariates_of(counts.table, columns, counts_by_name(counts, successes, trials))
        request = count_regression.Request(
            test or [], level, threshold, fdr, as_json, top, output, rates, plot
        )
        context.start_jax(device)
        model = (count_regression.fit_one if by is None else count_regression.fit_each)(
            settings, counts, frame, request
        )
        outputs.save_model(model, save, successes=successes, trials=trials)
        if not as_json:
            outputs.report_files(save, plot)
        return

    counts = read_counts(file, successes, trials, weight, by, reading)
    context.start_jax(device)
    settings["max_components"] = max_components
    settings |= {} if by is None else {"checkpoint": checkpoint}
    model, fits = _fit(counts, settings, by is None and bool(intervals or rates or save or plot))
    table = (
        fits.components(0).reset_index() if by is None else fits.to_frame().reset_index(allow_duplicates=True)
    )
    bounds = model.confidence_intervals(level).reset_index(allow_duplicates=True) if intervals else None
    if rates is not None:
        write_rows(counts.table, _rates(model, counts, level, threshold, fdr), rates)
    if output is not None:
        write_table(table if bounds is None else _with_bounds(table, bounds), output)
    outputs.save_model(model, save, successes=successes, trials=trials, by=by)
    outputs.save_plot(plot, *_panels(model, by is not None, level, threshold, fdr))

    if as_json:
        with contextlib.redirect_stdout(sys.stderr):
            print_reading(counts.table)
        _print_json(fits, by is not None, bounds)
        return
    if by is None:
        print(_headline(fits, size == "auto"))
        print_reading(counts.table)
        if bounds is not None:
            print_table(bounds, len(bounds), None)
            print(f"\nlow and high are {100 * level:g}% profile-likelihood intervals\n")
        print_table(table, len(table), output)
    else:
        print(f"Fitted {len(fits):,} series, of which {fits.converged.sum():,} converged\n")
        print_reading(counts.table)
        if bounds is not None:
            print_table(bounds.head(top), top, None)
            print(f"\nlow and high are {100 * level:g}% profile-likelihood intervals\n")
        print_table(_main_columns(table, size == "auto"), top, output)
    outputs.report_files(save, plot)
