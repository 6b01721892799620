"""`bmmjax fit`: a count mixture for one series, or for each group of a long table."""

import contextlib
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


def _panels(model: Any, is_many: bool, level: float) -> list[Any]:
    if is_many:
        return [lambda ax: bmmjax.plots.series(model, ax=ax)]
    return [
        lambda ax: bmmjax.plots.components(model, ax=ax),
        lambda ax: bmmjax.plots.shrinkage(model, level=level, ax=ax),
        lambda ax: bmmjax.plots.residuals(model, ax=ax),
    ]


def _with_bounds(table: "pd.DataFrame", bounds: "pd.DataFrame") -> "pd.DataFrame":
    wide = bounds.pivot(index="component", columns="parameter", values=["low", "high", "standard_error"])
    wide.columns = [f"{parameter}_{quantity}" for quantity, parameter in wide.columns]
    return table.join(wide, on="component")


def _print_json(fits: "MixtureFits", is_many: bool, bounds: "pd.DataFrame | None") -> None:
    result: Any = fits.record(0)
    if is_many:
        result = [{"series": name} | fits.record(i) for i, name in enumerate(fits.names)]
    if bounds is not None:
        result["intervals"] = bounds.astype(object).where(bounds.notna(), None).to_dict("records")
    print(json.dumps(result, indent=2))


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
        str,
        typer.Option("--components", "-k", metavar="N|auto", help="Components, or auto to choose by BIC."),
    ] = "auto",
    max_components: Annotated[
        int | None, typer.Option(metavar="N", help="The most components that auto tries. [default: 16]")
    ] = None,
    family: Annotated[
        Literal["beta-binomial", "binomial"], typer.Option(help="The components.")
    ] = "beta-binomial",
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    as_is: options.AsIs = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")] = False,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add profile-likelihood intervals.")] = False,
    rates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write every row with its shrunken rate and an interval."),
    ] = None,
    level: Annotated[float, typer.Option(metavar="P", help="The level of the intervals.")] = 0.95,
    output: options.Output = None,
    save: options.Save = None,
    plot: options.Plot = None,
    device: options.Device = None,
    checkpoint: options.Checkpoint = None,
    top: options.Top = 20,
) -> None:
    """Fit a beta-binomial mixture to successes out of trials."""
    from bmmjax._runtime.options import proportion, whole_number
    from bmmjax.betabinom.count_options import MAX_COMPONENTS
    from bmmjax.cli.readers.count_tables import read_counts
    from bmmjax.cli.writers import write_rows, write_table

    size = int(components) if components.isdecimal() else components
    if size != "auto":
        whole_number(size, "-k", MAX_COMPONENTS)
    if max_components is not None:
        whole_number(max_components, "--max-components", MAX_COMPONENTS)
    proportion(level, "--level")
    if by is not None and (intervals or rates):
        raise ValueError(
            "--intervals and --rates are for one series. Drop --by, or fit each group by itself."
        )
    if by is None and checkpoint is not None:
        raise ValueError("--checkpoint keeps the finished series of --by. Drop it for one series.")
    outputs.check_outputs([file], output=output, rates=rates, save=save, plot=plot)
    counts = read_counts(file, successes, trials, weight, by, Reading(encoding, decimal, as_is=as_is))

    context.start_jax(device)
    settings: dict[str, Any] = {"n_components": size, "family": family, "max_components": max_components}
    settings |= {} if by is None else {"checkpoint": checkpoint}
    model, fits = _fit(counts, settings, by is None and bool(intervals or rates or save or plot))
    table = (
        fits.components(0).reset_index() if by is None else fits.to_frame().reset_index(allow_duplicates=True)
    )
    bounds = model.confidence_intervals(level).reset_index() if intervals else None
    if rates is not None:
        write_rows(counts.table, model.shrink(counts.successes, counts.trials, level), rates)
    if output is not None:
        write_table(table if bounds is None else _with_bounds(table, bounds), output)
    outputs.save_model(model, save, successes=successes, trials=trials, by=by)
    outputs.save_plot(plot, *_panels(model, by is not None, level))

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
        print_table(_main_columns(table, size == "auto"), top, output)
    outputs.report_files(save, plot)
