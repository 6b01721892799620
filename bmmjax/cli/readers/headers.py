"""Which of a file's first lines is its header."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

HEADER_LINES = 100


class MissingColumnError(ValueError):
    """No line of a file names the wanted columns."""


class Header(NamedTuple):
    """One way to read one line. Sheets and Parquet files have the separator ""."""

    line: int  # from 0
    separator: str
    fields: list[str]

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.fields))

    @property
    def n_numbers(self) -> int:
        return sum(bool(re.fullmatch(r"[\d.,eE+-]*\d", field)) for field in self.fields)

    def positions(self, name: str) -> list[int]:
        """Where `name` stands: as typed or, failing that, apart from case and spacing."""
        exact = [i for i, field in enumerate(self.fields) if field == name]
        simple = _simplify(name)
        return exact or [i for i, field in enumerate(self.fields) if _simplify(field) == simple]

    def count_named(self, wanted: Sequence[str]) -> int:
        present = set(map(_simplify, self.fields))
        return sum(_simplify(name) in present for name in wanted)


def _simplify(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def _is_mostly_numbers(header: Header) -> bool:
    return 2 * header.n_numbers >= header.n_filled


def _usual_shape(filled: Sequence[Header]) -> tuple[str, int]:
    """The separator and the width that most lines share."""
    shapes = collections.Counter((header.separator, len(header.fields)) for header in filled)
    lines = len({header.line for header in filled})
    usual = [shape for shape, count in shapes.most_common() if shape[1] > 1 and 2 * count > lines]
    # Decimal commas split most lines too, so a comma only counts where nothing else does.
    return min(usual, key=lambda shape: ";\t|, ".index(shape[0]), default=("\t", 1))


def _first_full_line(readings: Sequence[Header], source: str) -> Header:
    """With no names to look for: the first line that fills the width which most lines share."""
    filled = [header for header in readings if header.n_filled]
    separator, width = _usual_shape(filled)
    fitting = [header for header in filled if (header.separator, len(header.fields)) == (separator, width)]
    header = next((h for h in fitting if h.n_filled > width / 2), (fitting or filled)[0])
    # Export details can fill most of a narrow table, but then a gap and a fuller line of names follow.
    for position, later in enumerate(fitting[1:20], start=1):
        is_fuller = later.n_filled > max(earlier.n_filled for earlier in fitting[:position])
        follows_gap = later.line > fitting[position - 1].line + 1
        if is_fuller and follows_gap and not later.n_numbers and later.line > header.line + 1:
            header = later
    # Rows that end in a separator, or begin with a row name, are one field wider than their header.
    above = [
        h for h in filled if (h.line, h.separator, len(h.fields)) == (header.line - 1, separator, width - 1)
    ]
    header = above[0] if above and (width > 2 or _is_mostly_numbers(header)) else header
    if _is_mostly_numbers(header):
        raise ValueError(
            f"Line {header.line + 1} of {source} holds numbers, not names. Add a header line, or "
            "name its columns with --columns."
        )
    return header


def find_header(readings: Sequence[Header], wanted: Sequence[str], source: str) -> Header:
    """The first of the `readings` that names every wanted column. That also settles the separator."""
    if not any(header.n_filled for header in readings):
        raise ValueError(f"{source} is empty. It needs a header line and at least one row.")
    if not wanted:
        return _first_full_line(readings, source)
    if found := next((header for header in readings if header.count_named(wanted) == len(wanted)), None):
        return found
    likely = max(readings, key=lambda h: (h.separator != " ", h.count_named(wanted), h.n_filled))
    missing = " or ".join([repr(name) for name in wanted if not likely.positions(name)][:20])
    names = ", ".join(repr(field[:30]) for field in likely.fields[:20])
    raise MissingColumnError(
        f"{source} has no column named {missing}. Line {likely.line + 1} has: {names}. "
        "Name the columns with the command's options, or correct the header line."
    )
