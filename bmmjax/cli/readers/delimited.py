"""Tables of text, whose fields stand between separators."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

import pandas as pd

from bmmjax.cli.readers.grids import Table, blank_rows
from bmmjax.cli.readers.headers import HEADER_LINES, Header, find_header

# Any title can be split at its spaces, so that reading comes last.
_SEPARATORS = ((",", ";", "\t", "|"), (" ",))
MAX_CELLS = 500_000_000


def _records(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")


def _fields(line: str, separator: str) -> list[str]:
    try:
        return [field.strip() for field in next(_records([line], separator), [])]
    except csv.Error:  # a field that is far too long for a name
        return []


def _readings(text: str) -> list[Header]:
    """The first lines, split at each separator in turn."""
    lines = text[:10_000_000].split("\n", HEADER_LINES)[:HEADER_LINES]
    return [
        Header(number, separator, _fields(line, separator))
        for separators in _SEPARATORS
        for number, line in enumerate(lines)
        for separator in separators
    ]


def check_size(rows: int, columns: int, source: str, limit: int = MAX_CELLS) -> None:
    if rows * columns > limit:
        raise ValueError(
            f"{source} has {rows:,} rows of {columns:,} columns, and the limit is {limit:,} cells. "
            "Split it, or drop what is not needed."
        )


def _too_many_fields(place: str) -> ValueError:
    return ValueError(
        f"{place}, there are more fields than in the header. "
        "Put quotes round values that contain the separator, and name every column, row names too."
    )


def _parse(text: str, header: Header, repeating: Sequence[int], source: str) -> pd.DataFrame:
    """Every record below the header, with a spare column that catches a row with too many fields."""
    width = len(header.fields) + 1
    check_size(text.count("\n"), width - 1, source)
    try:
        return pd.read_csv(
            io.BytesIO(text.split("\n", header.line)[-1].encode()),
            sep=r"\s+" if header.separator == " " else header.separator,
            header=None,
            names=range(width),
            dtype={i: "category" if i in repeating or i == width - 1 else object for i in range(width)},
            na_values=[""],
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=header.separator != "\t",
        ).iloc[1:]
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_fields(f"In {source}, line {header.line + int(line[1])}") from error
        raise ValueError(
            f"{source} has a quotation mark that is never closed. Close or remove it."
        ) from error


def read_delimited(text: str, wanted: Sequence[str], repeating: Sequence[str], source: str) -> Table:
    header = find_header(_readings(text), wanted, source)

    def locate(record: int) -> str:
        reader = _records(text.split("\n")[header.line :], header.separator)
        try:
            for _ in itertools.islice(reader, record):
                pass
        except csv.Error:  # a field too long for this module to count its lines
            return f"row {record} below the header"
        return f"line {header.line + reader.line_num + 1}"  # type: ignore[attr-defined]

    cells = _parse(text, header, [header.positions(name)[0] for name in repeating], source)
    table = Table(source, header, cells.iloc[:, :-1], locate)
    if not (fits := blank_rows(cells.iloc[:, -1:])).all():
        raise _too_many_fields(table.place(int(fits.argmin())))
    return table
