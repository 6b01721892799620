"""Delimited tables, as people really save them."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.io.files import display_name, read_text, replacing

_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_LINES = 100
# A spreadsheet would run such a cell as a formula. A plain negative number is safe.
_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r])(?![+-]?\d+(\.\d+)?$)")


class MissingColumnError(ValueError):
    """No line of a file names the wanted columns."""


class _Header(NamedTuple):
    line: int  # from 0
    separator: str
    fields: list[str]


class Column(NamedTuple):
    """A column's text, as its distinct values and each row's position among them."""

    name: str
    distinct: pd.Series
    codes: NDArray


class Table(NamedTuple):
    """The rows of a file that are not blank."""

    source: str
    text: str
    header: _Header
    cells: pd.DataFrame  # indexed by record, the header being record 0

    def column(self, name: str) -> Column:
        position = _positions(self.header.fields, name)[0]
        values = self.cells[position].astype("category").cat
        distinct = pd.Series([*values.categories, ""], dtype=object).str.strip()
        used, codes = np.unique(values.codes.to_numpy() % len(distinct), return_inverse=True)
        return Column(self.header.fields[position], distinct[used].reset_index(drop=True), codes)

    def beside(self, results: pd.DataFrame) -> pd.DataFrame:
        """Every column as it was typed, and then `results`, renamed where their names are taken."""
        while results.columns.isin(self.header.fields).any():
            results = results.add_prefix("bmmjax_")
        return pd.concat([self._as_typed(), results], axis=1)

    def _as_typed(self) -> pd.DataFrame:
        return (
            self.cells.iloc[:, :-1].astype(object).set_axis(self.header.fields, axis=1).reset_index(drop=True)
        )

    def place(self, row: int) -> str:
        """Names the line on which a row begins."""
        reader = _records(self.text.split("\n")[self.header.line :], self.header.separator)
        for _ in itertools.islice(reader, self.cells.index[row]):
            pass
        return f"In {self.source}, line {self.header.line + reader.line_num + 1}"  # type: ignore[attr-defined]


def _records(lines: Sequence[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")


def _simplify(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def _positions(fields: Sequence[str], name: str) -> list[int]:
    """Where `name` stands: as typed or, failing that, apart from case and spacing."""
    exact = [i for i, field in enumerate(fields) if field == name]
    return exact or [i for i, field in enumerate(fields) if _simplify(field) == _simplify(name)]


def _is_mostly_numbers(fields: Sequence[str]) -> bool:
    numbers = sum(bool(re.fullmatch(r"[\d.,eE+-]*\d", field)) for field in fields)
    return 2 * numbers >= sum(map(bool, fields))


def _first_full_line(headers: Sequence[_Header], source: str) -> _Header:
    """With no names to look for: the first line that fills the width which most lines share."""
    filled = [header for header in headers if any(header.fields)]
    shapes = collections.Counter((header.separator, len(header.fields)) for header in filled)
    lines = len({header.line for header in filled})
    usual = [shape for shape, count in shapes.most_common() if shape[1] > 1 and 2 * count > lines]
    # Decimal commas split most lines too, so a comma only counts where nothing else does.
    separator, width = min(usual, key=lambda shape: ";\t|, ".index(shape[0]), default=("\t", 1))
    candidates = [header for header in filled if (header.separator, len(header.fields)) == (separator, width)]
    header = next((h for h in candidates if sum(map(bool, h.fields)) > width / 2), (candidates or filled)[0])
    # Rows that end in a separator, or begin with a row name, are one field wider than their header.
    above = [
        h for h in filled if (h.line, h.separator, len(h.fields)) == (header.line - 1, separator, width - 1)
    ]
    header = above[0] if above and (width > 2 or _is_mostly_numbers(header.fields)) else header
    if _is_mostly_numbers(header.fields):
        raise ValueError(
            f"Line {header.line + 1} of {source} holds numbers, not names. Add a header line, or "
            "name its columns with --columns."
        )
    return header


def _find_header(text: str, wanted: Sequence[str], source: str) -> _Header:
    """The first line that names every wanted column. That also settles the separator."""
    headers = [
        _Header(number, separator, [field.strip() for field in next(_records([line], separator), [])])
        for number, line in enumerate(text[:1_000_000].split("\n")[:_HEADER_LINES])
        for separator in _SEPARATORS
        if len(line) < csv.field_size_limit()
    ]
    # Any title can be split at its spaces, so that reading comes last.
    headers.sort(key=lambda header: header.separator == " ")
    found = [sum(bool(_positions(header.fields, name)) for name in wanted) for header in headers]
    if not any(any(header.fields) for header in headers):
        raise ValueError(f"{source} is empty. It needs a header line and at least one row.")
    if not wanted:
        return _first_full_line(headers, source)
    if len(wanted) in found:
        return headers[found.index(len(wanted))]

    likely = max(
        zip(found, headers, strict=True), key=lambda x: (x[1].separator != " ", x[0], len(x[1].fields))
    )[1]
    missing = " or ".join(repr(name) for name in wanted if not _positions(likely.fields, name))
    names = ", ".join(repr(field[:30]) for field in likely.fields[:20])
    raise MissingColumnError(
        f"{source} has no column named {missing}. Line {likely.line + 1} has: {names}. "
        "Name the columns with the command's options, or add a header line."
    )


def _parse(text: str, header: _Header, repeating: Sequence[int], source: str) -> pd.DataFrame:
    """Every record from the header on, with a spare column that catches a row with too many fields."""
    width = len(header.fields) + 1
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


def _too_many_fields(place: str) -> ValueError:
    return ValueError(
        f"{place}, there are more fields than in the header. "
        "Put quotes round values that contain the separator, and name every column, row names too."
    )


def _is_blank(cells: pd.DataFrame) -> NDArray:
    blank = np.ones(len(cells), bool)
    # The categorical columns are quick, and leave few rows for the others.
    for _, column in sorted(cells.items(), key=lambda item: item[1].dtype == object):
        codes, distinct = pd.factorize(column[blank])
        blank[blank] = np.array([*(not str(cell).strip() for cell in distinct), True])[codes]
    return blank


def read_table(path: Path, wanted: Sequence[str]) -> Table:
    """Read the table whose header names the `wanted` columns. Titles above it and blank rows are skipped."""
    source, text = display_name(path), read_text(path)
    header = _find_header(text, wanted, source)
    positions = [_positions(header.fields, name) for name in wanted]
    for name, places in zip(wanted, positions, strict=True):
        if len(places) > 1:
            raise ValueError(f"{source} has {len(places)} columns named {name!r}. Rename all but one.")
    cells = _parse(text, header, [places[0] for places in positions], source)
    table = Table(source, text, header, cells[~_is_blank(cells)])
    if table.cells.empty:
        raise ValueError(f"{source} has a header but no rows. It needs at least one.")
    if not (fits := _is_blank(table.cells.iloc[:, -1:])).all():
        raise _too_many_fields(table.place(int(fits.argmin())))
    return table


def _inert(value: object) -> object:
    return _FORMULA.sub("'", value) if isinstance(value, str) else value


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write CSV, or TSV for a name with .tsv. Text that looks like a formula gets a leading apostrophe."""
    safe = pd.concat([x if x.dtype.kind in "biuf" else x.map(_inert) for _, x in frame.items()], axis=1)
    with replacing(path) as draft:
        safe.rename(columns=_inert).to_csv(draft, index=False, sep="\t" if ".tsv" in path.suffixes else ",")
