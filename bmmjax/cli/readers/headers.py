"""Which of a table's first rows is its header."""

import collections
import functools
import itertools
import re
import statistics
import unicodedata
from collections.abc import Sequence

HEADER_ROWS = 100
SAMPLE_ROWS = 300  # enough to show the shape of the data, even below a long preamble

Rows = Sequence[Sequence[str]]


class MissingColumnError(ValueError):
    """No row of a file names the wanted columns."""


def _simplify(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


class Header:
    """The names of a table's columns."""

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = list(fields)

    @functools.cached_property
    def _by_simple_name(self) -> dict[str, list[int]]:
        found = collections.defaultdict(list)
        for position, field in enumerate(self.fields):
            found[_simplify(field)].append(position)
        return found

    def positions(self, name: str) -> list[int]:
        """Where `name` stands: as typed or, failing that, apart from case and spacing."""
        similar = self._by_simple_name.get(_simplify(name), [])
        return [position for position in similar if self.fields[position] == name] or similar

    def lacks(self, wanted: Sequence[str]) -> list[str]:
        return [name for name in wanted if not self.positions(name)]


def is_number(field: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[\d.,]*\d(?:[eE][+-]?\d+)?", field))


def _n_filled(fields: Sequence[str]) -> int:
    return sum(map(bool, fields))


def usual_width(rows: Rows) -> int:
    """The number of fields that most rows have."""
    return max(statistics.multimode(len(row) for row in rows if any(row)), default=0)


def _above_numbers(rows: Rows, position: int) -> list[str]:
    """The fields of one row that stand above columns of numbers, unless they are missing values."""
    below = [row for row in rows[position + 1 : position + 21] if any(row)]
    columns = zip(rows[position], itertools.zip_longest(*below, fillvalue=""), strict=False)
    fields = [field for field, column in columns if 2 * sum(map(is_number, column)) > _n_filled(column)]
    return [field for field in fields if field not in ("", "NA", "NaN", "nan")]


def _holds_data(rows: Rows, position: int) -> bool:
    fields = _above_numbers(rows, position)
    return bool(fields) and all(map(is_number, fields))


def _are_numbered_names(fields: Sequence[str], below: Rows) -> bool:
    """Whether the numbers in a row are years, pandas' 0, 1, 2, or rising numbers unlike the rows `below`."""
    texts = [field for field in fields if is_number(field)]
    if not all(text.isdecimal() for text in texts):
        return False
    numbers = list(map(int, texts))
    steps = {later - earlier for earlier, later in itertools.pairwise(numbers)}
    is_ordered = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    are_years = is_ordered and all(1800 <= number <= 2100 for number in numbers)
    values = [field for row in below for field in row if is_number(field)]
    has_fractions = 2 * sum(bool(re.search(r"[.,]\d*[1-9]", value)) for value in values) > len(values)
    is_unlike = has_fractions or (len(steps) == 1 and len(numbers) < len(fields))
    are_steps = len(numbers) > 2 and min(steps) > 0 and is_unlike
    return are_years or are_steps or numbers == list(range(len(numbers)))


def _first_full_row(rows: Rows) -> int:
    """The first row that fills most of the width which the rows share."""
    width, filled = usual_width(rows), [i for i, row in enumerate(rows[:HEADER_ROWS]) if any(row)]
    # R and pandas leave the first name blank, above the row names.
    full = [i for i in filled if len(rows[i]) >= width and 1 + _n_filled(rows[i][1:]) > width / 2] or filled
    # Comments can be as wide as the table. The last is the header only if data follows it.
    plain = [i for i in full if not rows[i][0].startswith("#")] or full
    if _above_numbers(rows, plain[0]) and not _holds_data(rows, plain[0]):
        full = plain
    header = full[0]
    # Export details can fill most of a narrow table, but then a gap and a fuller row of names follow.
    for position, later in enumerate(full[1:20], start=1):
        is_fuller = _n_filled(rows[later]) > max(_n_filled(rows[i]) for i in full[:position])
        if is_fuller and not any(rows[later - 1]) and not any(map(is_number, rows[later])):
            header = later
    # Rows that begin with a row name, or end in a separator, are one field wider than their header.
    is_wider = header and any(rows[header - 1]) and len(rows[header - 1]) == width - 1
    if is_wider and (_holds_data(rows, header) or (width > 2 and not _above_numbers(rows, header))):
        return header - 1
    return header


def find_header(rows: Rows, wanted: Sequence[str], source: str) -> int:
    """The position of the header among the first `rows`. It must name every wanted column."""
    if not any(map(any, rows[:HEADER_ROWS])):
        raise ValueError(f"{source} is empty. It needs a header line and at least one row.")
    candidates = [_first_full_row(rows), *range(min(len(rows), HEADER_ROWS))]
    if not wanted:
        return candidates[0]
    naming = [i for i in candidates if not Header(rows[i]).lacks(wanted)]
    if naming:
        return naming[0]
    likely = Header(rows[min(candidates, key=lambda i: len(Header(rows[i]).lacks(wanted)))])
    raise MissingColumnError(
        f"{source} has no column named {' or '.join(map(repr, likely.lacks(wanted)[:20]))}. "
        f"Its header has: {', '.join(repr(field[:30]) for field in likely.fields[:20])}. "
        "Name the columns with the command's options, or correct the header line."
    )


def lacks_header(rows: Rows, position: int) -> bool:
    """Whether the row that was taken for the header is more likely the first row of data."""
    return _holds_data(rows, position) and not _are_numbered_names(rows[position], rows[position + 1 :][:20])
