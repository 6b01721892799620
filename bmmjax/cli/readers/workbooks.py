"""Tables in Excel workbooks."""

import contextlib
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.utils import range_boundaries

from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.headers import SAMPLE_ROWS, Header, find_header, is_number
from bmmjax.cli.readers.tables import Table, as_text

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 20_000_000
MAX_ROWS = 1_048_576  # Excel's limit
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")

Rows = list[list[Any]]


class _Refusal(ValueError):
    """A message for the user, among the many errors that a damaged workbook causes in openpyxl."""


def _value(cell: Any) -> Any:
    """A number, text or None. A whole number with a format such as 000 is an id, and is read as shown."""
    value = cell.value
    if type(value) is int and value >= 0 and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value if value is None or type(value) in (int, float) else as_text(value)


def _cells(sheet: Any, source: str) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # programs often write them wrongly
    width = filled = 0
    for number, row in enumerate(sheet.iter_rows(), start=1):
        width, filled = max(width, len(row)), number if row else filled
        if number > MAX_ROWS or filled * width > MAX_CELLS:
            raise _Refusal(f"{source} has more than the limit of {MAX_CELLS:,} cells. Save it as CSV.")
        yield row


def _refuse_uncomputed(content: bytes, sheet: Any, source: str) -> None:
    """A program that writes formulas leaves their values out, and they would pass for missing."""
    with contextlib.closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True)) as book:
        for formulas, values in zip(_cells(book[sheet.title], source), _cells(sheet, source), strict=True):
            for formula, value in zip(formulas, values, strict=True):
                if formula.data_type == "f" and value.value is None and value.data_type == "n":
                    raise _Refusal(
                        f"In {source}, cell {formula.coordinate}, the formula has no stored value. "
                        "Open the workbook in a spreadsheet program and save it."
                    )


def _read_sheet(content: bytes, sheet: Any, source: str) -> Rows:
    rows = [[_value(cell) for cell in row] for row in _cells(sheet, source)]
    # The reader that streams a sheet tells neither of formulas nor of merged cells.
    xml = zipfile.ZipFile(io.BytesIO(content)).read(sheet._worksheet_path)
    if _FORMULA.search(xml):
        _refuse_uncomputed(content, sheet, source)
    budget = MAX_CELLS
    for reference in _MERGED.findall(xml):
        column, first, _, last = range_boundaries(reference.decode())
        top, *below = rows[first - 1 : last] or [[]]
        if (budget := budget - len(below)) < 0:
            raise _Refusal(f"{source} has merged cells that overlap. Save it as CSV.")
        for row in below if len(top) >= column else []:
            row.extend([None] * (column - len(row)))
            row[column - 1] = top[column - 1]
    return rows


def _read_sheets(content: bytes, chosen: str | None, source: str) -> dict[str, Rows]:
    """The chosen sheet, or all that are visible."""
    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise _Refusal(f"{source} is larger than the limit of 1 GB once unpacked. Save it as CSV.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = [
                s for s in book.worksheets if (s.title == chosen if chosen else s.sheet_state == "visible")
            ]
            if not sheets:
                names = ", ".join(map(repr, book.sheetnames))
                raise _Refusal(f"{source} has no such sheet. Choose one of {names}.")
            return {s.title: _read_sheet(content, s, f"{source}, sheet {s.title!r}") for s in sheets}
    except _Refusal:
        raise
    except Exception as error:
        raise ValueError(
            f"{source} is not a whole .xlsx workbook ({error}). Save it again, as .xlsx or CSV."
        ) from error


def _as_table(rows: Rows, wanted: Sequence[str], source: str, reading: Reading) -> Table:
    while rows and all(cell is None for cell in rows[-1]):
        rows.pop()
    grid = pd.DataFrame(dict(enumerate(itertools.zip_longest(*rows))), dtype=object).dropna(axis=1, how="all")
    top = grid.head(SAMPLE_ROWS).to_numpy(object, na_value=None)
    first_rows = [[as_text(cell).strip() for cell in row] for row in top]
    position = find_header(first_rows, wanted, source)
    cells = grid.iloc[position:].reset_index(drop=True).iloc[1:]
    table = Table(source, Header(first_rows[position]), cells, lambda i: f"row {position + i + 1}", reading)
    table.first_rows, table.header_row = first_rows, position
    return table


def _holds_data(table: Table) -> bool:
    """Notes and legends are narrow, or have hardly any numbers."""
    header, *rows = table.first_rows[table.header_row :]
    columns = zip(*rows, strict=True)
    return sum(map(bool, header)) > 1 and any(sum(map(is_number, column)) > 2 for column in columns)


def read_workbook(
    content: bytes, sheet: str | None, wanted: Sequence[str], source: str, reading: Reading
) -> Table:
    """The one sheet that holds the `wanted` columns or, with none wanted, the one that holds data."""
    sheets, tables, errors = _read_sheets(content, sheet, source), {}, []
    # Where no sheet will do, what is wrong with the longest is most likely what the user needs to hear.
    for title in sorted(sheets, key=lambda title: -len(sheets[title])):
        try:
            name = source if len(sheets) == 1 else f"{source}, sheet {title!r}"
            tables[title] = _as_table(sheets[title], wanted, name, reading)
        except ValueError as error:
            if not tables and not wanted:
                raise
            errors.append(error)
    if not tables:
        raise errors[0]
    titles = [title for title, table in tables.items() if wanted or _holds_data(table)] or list(tables)
    if len(titles) > 1:
        raise ValueError(
            f"{source} has such a table in the sheets {', '.join(map(repr, titles))}. "
            f"Choose one, as in '{source}#{titles[0]}'."
        )
    return tables[titles[0]]
