"""A table as it stands in a file, whatever the file's format."""

import dataclasses
import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.headers import Header, Rows

MAX_CELLS = 500_000_000


def check_size(rows: int, columns: int, source: str, limit: int = MAX_CELLS) -> None:
    if rows * columns > limit:
        raise ValueError(
            f"{source} has {rows:,} rows of {columns:,} columns, and the limit is {limit:,} cells. "
            "Split it, or drop what is not needed."
        )


def as_text(value: Any) -> str:
    """What a spreadsheet's or a Parquet file's cell would be in a clean CSV file."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


class Column(NamedTuple):
    """A column's text, as its distinct values and each row's position among them."""

    name: str
    distinct: pd.Series
    codes: NDArray
    stored: NDArray | None = None  # each row's value where the file holds a number and not text, else NaN

    def first_row(self, is_chosen: Any) -> int:
        """The first row that holds one of the chosen distinct values."""
        return int(np.asarray(is_chosen)[self.codes].argmax())

    def text(self, row: int) -> str:
        return self.distinct[self.codes[row]][:40]


def _as_column(name: str, values: pd.Series) -> Column:
    codes, found = pd.factorize(values)
    distinct = [
        (value if type(value) is str else as_text(value)).rstrip("\0").strip() for value in found.tolist()
    ]
    distinct += [""] if (codes < 0).any() else []
    return Column(name, pd.Series(distinct, dtype=object), codes % len(distinct))


class Meaning(NamedTuple):
    """How a command read a column, for its report and for the table that it writes."""

    kind: str  # such as "numbers" or "categories"
    detail: str = ""
    numbers: NDArray | None = None


@dataclasses.dataclass
class Table:
    """The rows below a header."""

    source: str
    header: Header
    cells: pd.DataFrame  # indexed by record, where the header is record 0; the columns are numbered
    locate: Callable[[int], str]  # names the place of a record, such as "line 3"
    reading: Reading
    separator: str = ""  # of a text file
    first_rows: Rows = ()  # as text, from the top of the file
    header_row: int = 0  # the header's position among them
    read_as_text: Callable[[], pd.DataFrame] | None = None  # the cells of a text file, with none as numbers
    meanings: dict[str, Meaning] = dataclasses.field(default_factory=dict)

    def field(self, name: str) -> str:
        """A column's name as the file spells it."""
        return self.header.fields[self.header.positions(name)[0]]

    def _cells_of(self, name: str) -> pd.Series:
        return self.cells.iloc[:, self.header.positions(name)[0]]

    def column(self, name: str, n_rows: int | None = None) -> Column:
        return _as_column(self.field(name), self._cells_of(name).iloc[:n_rows])

    def column_with_numbers(self, name: str) -> Column:
        """A cell that is already a number has no decimal mark to doubt. Its text is just "0"."""
        field, values = self.field(name), self._cells_of(name)
        if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.inferred_type != "string":
            values = values.astype(object)
        if values.dtype.kind in "iuf":
            codes = values.isna().to_numpy().astype(int)
            texts = pd.Series(["0", ""][: 1 + codes.max()], dtype=object)
            return Column(field, texts, codes, values.to_numpy(float, na_value=np.nan))
        if self.separator or values.dtype != object:
            return _as_column(field, values)
        is_number = values.notna() & values.map(type).isin([int, float])
        stored = values.where(is_number).to_numpy(float, na_value=np.nan)
        return _as_column(field, values.mask(is_number, "0"))._replace(stored=stored)

    def as_typed(self) -> pd.DataFrame:
        """Every column as it stands in the file."""
        cells = (
            self.read_as_text().loc[self.cells.index, self.cells.columns] if self.read_as_text else self.cells
        )
        return cells.set_axis(self.header.fields, axis=1).reset_index(drop=True)

    def place(self, row: int) -> str:
        """Names the place at which a row begins."""
        return f"In {self.source}, {self.locate(self.cells.index[row])}"

    def quote(self, column: Column, is_chosen: Any) -> str:
        """Begins a message about the first cell that holds one of the chosen distinct values."""
        row = column.first_row(is_chosen)
        return f"{self.place(row)}, {column.name} is {column.text(row)!r}"


def _blank_cells(column: pd.Series) -> NDArray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.append(_blank_cells(column.cat.categories.to_series()), True)[column.cat.codes]
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    spaces = [type(cell) is str and not cell.strip() for cell in column.tolist()]
    return column.isna().to_numpy() | np.array(spaces, bool)


def blank_rows(cells: pd.DataFrame) -> NDArray:
    blank = np.ones(len(cells), bool)
    # Numbers and categories are quick, and leave few rows for the text.
    for _, column in sorted(cells.items(), key=lambda item: item[1].dtype.kind == "O"):
        if blank.any():
            blank[blank] = _blank_cells(column[blank])
    return blank
