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


def column_names(columns: list[str] | None, further: list[str] | None) -> list[str]:
    """The names after --columns, between spaces or commas."""
    if further and not columns:
        raise ValueError(
            f"{further[0]!r} follows the file. Give one file, and put --columns before column names."
        )
    return [
        name.strip() for entry in [*(columns or []), *(further or [])] for name in entry.split(",") if name
    ]
