"""What the commands print."""

import sys
from collections.abc import Iterable, Sequence
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING

from bmmjax._runtime.wording import counted, spelled_out

if TYPE_CHECKING:
    import pandas as pd


def printable(text: str) -> str:
    """In a form that the terminal can show, and that cannot drive it."""
    encoding = sys.stdout.encoding or "utf-8"
    return spelled_out(text).encode(encoding, "backslashreplace").decode(encoding)


def print_columns(used: Iterable[str], ids: Sequence[str], unchanging: Sequence[str] = ()) -> None:
    print(printable(f"Columns: {', '.join(used)}"))
    for reason, names in (("they look like ids", ids), ("they never change", unchanging)):
        if names:
            print(printable(f"Left out, since {reason}: {', '.join(map(repr, names))}"))


def print_table(frame: "pd.DataFrame", top: int, output: Path | None) -> None:
    """Print the first `top` rows, and say where the rest are."""
    shown = frame.head(top).map(lambda cell: printable(cell) if isinstance(cell, str) else cell).fillna(nan)
    if len(shown):
        number = "{:.5g}".format
        print(shown.rename(columns=printable).to_string(index=False, float_format=number, na_rep="-"))
    if output is not None:
        print(f"\nWrote {counted(len(frame), 'row')} to {printable(str(output))}.")
    elif len(frame) > top:
        print(f"\n{len(shown):,} of {len(frame):,} rows. Write them all with -o FILE.")
