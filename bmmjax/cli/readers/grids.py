"""A table as it stands in a file, whatever the file's format."""

import datetime
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.cli.readers.headers import Header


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


def as_text(value: Any) -> str:
    """What a spreadsheet's or a Parquet file's cell would be in a clean CSV file."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _as_column(name: str, values: pd.Series) -> Column:
    codes, found = pd.factorize(values)
    distinct = [
        (value if type(value) is str else as_text(value)).rstrip("\0").strip() for value in found.tolist()
    ]
    distinct += [""] if (codes < 0).any() else []
    return Column(name, pd.Series(distinct, dtype=object), codes % len(distinct))


class Table(NamedTuple):
    """The rows below a header."""

    source: str
    header: Header
    cells: pd.DataFrame  # one column a field; indexed by record, the header being record 0
    locate: Callable[[int], str]  # names the place of a record, such as "line 3"

    def _cells_of(self, name: str) -> tuple[str, pd.Series]:
        position = self.header.positions(name)[0]
        return self.header.fields[position], self.cells.iloc[:, position]

    def column(self, name: str) -> Column:
        return _as_column(*self._cells_of(name))

    def column_with_numbers(self, name: str) -> Column:
        """A cell that the file holds as a number has no decimal mark to doubt. Its text is just "0"."""
        field, values = self._cells_of(name)
        if self.header.separator:
            return _as_column(field, values)
        if isinstance(values.dtype, pd.CategoricalDtype):  # of text, or of numbers that came as such
            values = values if values.cat.categories.inferred_type == "string" else values.astype(object)
        if values.dtype.kind in "iuf":
            codes = values.isna().to_numpy().astype(int)
            texts = pd.Series(["0", ""][: 1 + codes.max()], dtype=object)
            return Column(field, texts, codes, values.to_numpy(float, na_value=np.nan))
        if values.dtype != object:
            return _as_column(field, values)
        is_number = values.notna() & values.map(type).isin([int, float])
        stored = values.where(is_number).to_numpy(float, na_value=np.nan)
        return _as_column(field, values.mask(is_number, "0"))._replace(stored=stored)

    def beside(self, results: pd.DataFrame) -> pd.DataFrame:
        """Every column as it was typed, and then `results`, renamed where their names are taken."""
        while results.columns.isin(self.header.fields).any():
            results = results.add_prefix("bmmjax_")
        typed = self.cells.set_axis(self.header.fields, axis=1).reset_index(drop=True)
        return pd.concat([typed, results.reset_index(drop=True)], axis=1)

    def place(self, row: int) -> str:
        """Names the place at which a row begins."""
        return f"In {self.source}, {self.locate(self.cells.index[row])}"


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
    for _, column in sorted(cells.items(), key=lambda item: item[1].dtype == object):
        blank[blank] = _blank_cells(column[blank])
    return blank
