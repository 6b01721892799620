"""`bmmjax track`: the clusters of subjects over time."""

import re
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_columns, print_table, printable
from bmmjax.cli.readers.files import Reading

if TYPE_CHECKING:
    from bmmjax.cli.readers.tables import Table
    from bmmjax.dynamic.estimator import DynamicClustering


def _period(text: str | None) -> str | float | None:
    """A width for numbers, or the name of a calendar period."""
    return float(text) if text is not None and re.fullmatch(r"-?\d*\.?\d+", text) else text


def _report(model: "DynamicClustering", source: "Table", top: int) -> None:
    print(f"{model._headline()}, {'converged' if model.converged_ else 'NOT converged'}")
    print_columns(source, model._encoding.columns, model.left_out_)
    moves, missed = model.moves(), int((~model.observed_).to_numpy().sum())
    alone = moves[~moves["with_cluster"]]
    print(
        f"{counted(alone['subject'].nunique(), 'subject')} changed cluster, "
        f"in {counted(len(alone), 'move')} besides splits and merges. {counted(missed, 'visit')} missed."
    )
    summary = model.summary().rename_axis(["time", "cluster"]).reset_index()
    events = model.events()
    events[["from", "to"]] = events[["from", "to"]].map(lambda names: "+".join(map(str, names)) or "-")
    for title, table in (
        ("Clusters", summary.loc[:, ~summary.columns.str.endswith(" sd")]),
        ("Events", events),
    ):
        if len(table) and top:
            print(
                f"\n{title}"
                + f", the first {top:,} of {len(table):,} rows (see --top)" * (len(table) > top)
                + "\n"
            )
            print_table(table.head(top).astype({"time": str}), top, None)


def track(
    file: options.TableFile,
    further: options.FurtherColumns = None,
    subject: Annotated[
        str, typer.Option(metavar="COL", help="The column that says whose row it is.")
    ] = "subject",
    time: Annotated[str, typer.Option(metavar="COL", help="The column of numbers or dates.")] = "time",
    columns: options.Columns = None,
    period: Annotated[
        str | None,
        typer.Option(metavar="WIDTH", help="Bin the times: year, quarter, month, week, day, or a number."),
    ] = None,
    repeats: Annotated[
        Literal["error", "mean"], typer.Option(help="What several rows of one subject and time become.")
    ] = "error",
    independent: Annotated[bool, typer.Option("--independent", help="Cluster each time by itself.")] = False,
    kernel: options.Covariances = "auto",
    max_sweeps: options.MaxSweeps = None,
    max_components: options.MaxComponents = 40,
    seed: options.Seed = 0,
    categorical: options.Categorical = None,
    date_order: options.DateOrder = None,
    time_order: Annotated[
        list[str] | None, typer.Option(metavar="TIME,...", help="The times in order, if they are names.")
    ] = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    as_is: options.AsIs = False,
    output: options.Output = None,
    save: options.Save = None,
    plot: options.Plot = None,
    device: options.Device = None,
    checkpoint: options.Checkpoint = None,
    top: options.Top = 40,
) -> None:
    """Cluster subjects over time, from a long table."""
    from bmmjax.cli.readers.panels import read_panel
    from bmmjax.cli.writers import write_table
    from bmmjax.dynamic.estimator import DynamicClustering
    from bmmjax.dynamic.inputs import Layout

    wanted, layout = options.column_names(columns, further), Layout(subject, time, _period(period), repeats)
    outputs.check_outputs([file], output=output, save=save, plot=plot)
    model = DynamicClustering(
        kernel=kernel,
        independent=independent,
        period=layout.period,
        repeats=repeats,
        max_sweeps=max_sweeps,
        max_components=max_components,
        random_state=seed,
        checkpoint=checkpoint,
    )
    order, categories = options.split_names(time_order), options.split_names(categorical)
    frame, table = read_panel(
        file, layout, wanted, Reading(encoding, decimal, date_order, order, categories, as_is)
    )

    context.start_jax(device)
    with context.naming(file):
        features = frame.columns.drop([subject, time]) if wanted else None
        model.fit(frame, subject=subject, time=time, features=features)
    if output is not None:
        write_table(model.to_frame().astype({subject: str}), output)
    outputs.save_model(model, save, subject=subject, time=time)
    panels = [
        lambda ax: bmmjax.plots.alluvial(model, ax=ax),
        lambda ax: bmmjax.plots.trajectories(model, frame, ax=ax),
    ]
    outputs.save_plot(plot, *panels[: 2 if model._encoding.columns.numeric else 1])

    _report(model, table, top)
    if output is not None:
        print(f"\nWrote each subject's cluster at each time to {printable(str(output))}.")
    outputs.report_files(save, plot)
