"""What the commands print."""

import collections
import sys
from collections.abc import Sequence
from math import nan
from pathlib import Path
from typing import TYPE_CHECKING

from bmmjax._runtime.wording import counted, spelled_out
from bmmjax.cli.readers.files import Reading

if TYPE_CHECKING:
    import pandas as pd

    from bmmjax._tables.encoding import Encoding
    from bmmjax.cli.readers.tables import Table

_NOTES_PRINTED = 10


def printable(text: str) -> str:
    """In a form that the terminal can show, and that cannot drive it."""
    encoding = sys.stdout.encoding or "utf-8"
    return spelled_out(text).encode(encoding, "backslashreplace").decode(encoding)


def print_notes(reading: Reading) -> None:
    """What the readers assumed or skipped."""
    notes = list(dict.fromkeys(reading.notes))
    for note in notes[:_NOTES_PRINTED]:
        print(printable(note))
    if len(notes) > _NOTES_PRINTED:
        print(f"There are {len(notes) - _NOTES_PRINTED:,} more such notes.")
    reading.notes.clear()


def print_reading(table: "Table") -> None:
    """How each column of a table was read. Columns that were read alike share a line."""
    alike = collections.defaultdict(list)
    for name in table.header.fields:
        kind, detail, _ = table.meanings.get(name, ("not used", "", None))
        alike[f"{kind} ({detail})" if detail else kind].append(name or "(no name)")
    print(printable(f"Read {counted(len(table.cells), 'row')} of {table.source}:"))
    for description, names in alike.items():
        print(printable(f"  {', '.join(names)}: {description}"))
    print_notes(table.reading)
    print()


def print_columns(table: "Table", encoding: "Encoding", unchanging: Sequence[str] = ()) -> None:
    """The columns that a model uses, and then how the table was read."""
    ids = [name for name, meaning in table.meanings.items() if meaning.kind == "ids"]
    print(printable(f"Columns: {', '.join(name for name in encoding.columns if name in encoding.used)}"))
    for reason, names in (("look like ids", ids), ("never change", [*encoding.constants, *unchanging])):
        if names:
            print(printable(f"Left out, since they {reason}: {', '.join(map(repr, names))}"))
    print()
    print_reading(table)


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
