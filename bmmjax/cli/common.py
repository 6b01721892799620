"""What the commands share: options, start-up and printing."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    import pandas as pd

Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the full table as CSV.")
]
TableFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV or TSV table, gzipped or not, or - for stdin.")
]
Decimal = Annotated[Literal[".", ","] | None, typer.Option(help="The file's decimal mark.")]
Top = Annotated[int, typer.Option(min=0, metavar="N", help="How many rows to print.")]


def start_jax() -> None:
    """Turn the compilation cache on. A command still works where no cache can be written."""
    from bmmjax.numerics.runtime import enable_compilation_cache

    with contextlib.suppress(OSError):
        enable_compilation_cache()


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
    shown = frame.head(top).map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    if len(shown):
        number = "{:.5g}".format
        print(shown.rename(columns=printable).to_string(index=False, float_format=number, na_rep="-"))
    if output is not None:
        print(f"\nWrote {count_of(len(frame), 'row')} to {printable(str(output))}.")
    elif len(frame) > top:
        print(f"\n{len(shown):,} of {len(frame):,} rows. Write them all with -o FILE.")
