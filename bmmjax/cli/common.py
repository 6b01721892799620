"""What the commands share: options, start-up and printing."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write the full table: .csv, .tsv, .xlsx or .parquet."
    ),
]
Save = Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model, for `bmmjax predict`.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a figure: .png, .pdf or .svg.")]
Columns = Annotated[
    list[str] | None, typer.Option(metavar="COL ...", help="The columns to use. [default: all but ids]")
]
# An option takes one value, so the names after the first of --columns arrive as arguments.
FurtherColumns = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]
TableFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A table: CSV, TSV, gzip, xlsx, Parquet, or - for stdin.")
]
Decimal = Annotated[Literal[".", ","] | None, typer.Option(help="The file's decimal mark.")]
Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as cpu, gpu, gpu:1, or all. [default: JAX's choice]")
]
Checkpoint = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Keep progress here, and go on from it when run again.")
]
Covariances = Annotated[Literal["auto", "full", "diagonal"], typer.Option(help="The clusters' covariances.")]
MaxSweeps = Annotated[int | None, typer.Option(metavar="N", help="How long chains that disagree run.")]
MaxComponents = Annotated[int, typer.Option(metavar="N", help="The largest truncation.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed.")]
Top = Annotated[int, typer.Option(min=0, metavar="N", help="How many rows to print.")]

until_the_end = contextlib.ExitStack()
"""Settings that last as long as one command."""


def column_names(columns: list[str] | None, further: list[str] | None) -> list[str]:
    """The names after --columns, between spaces or commas."""
    if further and not columns:
        raise ValueError(
            f"{further[0]!r} follows the file. Give one file, and put --columns before column names."
        )
    return [
        name.strip() for entry in [*(columns or []), *(further or [])] for name in entry.split(",") if name
    ]


def check_outputs(
    inputs: Sequence[Path | None],
    save: Path | None = None,
    plot: Path | None = None,
    new_folder: Path | None = None,
    **tables: Path | None,
) -> None:
    """Refuse, before any work is done, what could not be written. Tables go by their options' names.

    `new_folder` is one that the command will make first.
    """
    from bmmjax.io.files import check_output
    from bmmjax.io.tables import check_table_name

    options: dict[Path, str] = {}
    for option, path in {**tables, "save": save, "plot": plot}.items():
        if path is None:
            continue
        if new_folder is None or path.parent.resolve() != new_folder.resolve():
            check_output(path, filter(None, inputs))
        if option in tables:
            check_table_name(path)
        if (earlier := options.setdefault(path.resolve(), option)) != option:
            raise ValueError(f"--{earlier} and --{option} both name {path}. Give each a file of its own.")
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{plot} does not say what kind of figure to draw. End it in .png, .pdf or .svg.")


def save_model(model: Any, path: Path | None, **columns: str | None) -> None:
    """For --save. `columns` are the names that `predict` will look for, as in group="site"."""
    if path is not None:
        from bmmjax.io.models import write_model

        write_model(model, path, {role: name for role, name in columns.items() if name is not None})


def save_plot(path: Path | None, *panels: Callable[["Axes"], Any]) -> None:
    """For --plot. Each panel draws on the axes that it is given."""
    if path is not None:
        from bmmjax.plots.figures import write_figure

        write_figure(path, panels)


def report_files(save: Path | None = None, plot: Path | None = None) -> None:
    for path, done in ((save, "Saved the model"), (plot, "Wrote the figure")):
        if path is not None:
            print(f"{done} to {printable(str(path))}.")


def start_jax(device: str | None) -> None:
    """Choose the device, and turn the compilation cache on. A command works without a cache, too."""
    from bmmjax.numerics.devices import using
    from bmmjax.numerics.runtime import enable_compilation_cache

    with contextlib.suppress(OSError):
        enable_compilation_cache()
    until_the_end.enter_context(using(device))


@contextlib.contextmanager
def naming(*files: Path) -> Iterator[None]:
    """Put the files in front of an error about their content."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{' and '.join(map(str, files))}: {error}") from error


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot drive the terminal."""
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def count_of(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def print_table(frame: "pd.DataFrame", top: int, output: Path | None) -> None:
    """Print the first `top` rows, and say where the rest are."""
    shown = frame.head(top).map(lambda cell: printable(cell) if isinstance(cell, str) else cell).fillna(nan)
    if len(shown):
        number = "{:.5g}".format
        print(shown.rename(columns=printable).to_string(index=False, float_format=number, na_rep="-"))
    if output is not None:
        print(f"\nWrote {count_of(len(frame), 'row')} to {printable(str(output))}.")
    elif len(frame) > top:
        print(f"\n{len(shown):,} of {len(frame):,} rows. Write them all with -o FILE.")
