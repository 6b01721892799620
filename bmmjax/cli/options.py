"""The options that commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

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
Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Such as cp1251 or shift_jis. [default: UTF-8, UTF-16 or Windows-1252]"
    ),
]
DateOrder = Annotated[
    Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="The order of the dates' parts.")
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="COL,...", help="Columns to read as categories, even if numbers.")
]
AsIs = Annotated[
    bool, typer.Option("--as-is", help="Accept what looks like a mistake, such as a row of totals.")
]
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


def split_names(entries: list[str] | None) -> list[str]:
    """The names between commas, of an option that may also be repeated."""
    return [name.strip() for entry in entries or [] for name in entry.split(",") if name]


def column_names(columns: list[str] | None, further: list[str] | None) -> list[str]:
    """The names after --columns, between spaces or commas."""
    if further and not columns:
        raise ValueError(
            f"{further[0]!r} follows the file. Give one file, and put --columns before column names."
        )
    return split_names([*(columns or []), *(further or [])])
