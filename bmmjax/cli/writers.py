"""Tables as CSV, workbooks and Parquet, in which users' text stays text."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bmmjax._runtime.atomic_files import replacing
from bmmjax.cli.readers.feature_tables import ID_NAME
from bmmjax.cli.readers.files import require
from bmmjax.cli.readers.parquet import require_pyarrow
from bmmjax.cli.readers.tables import Meaning, Table, as_text, check_size

_COMPRESSED = (".gz", ".bz2", ".xz", ".zip", ".zst")
_WITH_TYPES = (".xlsx", ".parquet")
_UNWRITABLE = (".xls", ".xlsm", ".ods", ".json", ".feather", ".tar", ".tgz", ".lz4", ".7z", ".rar")
# A spreadsheet would run such a cell as a formula. A number with a sign is safe, and so is a lone dash.
_FORMULA = r"{start}(?=\s*[=+\-@＝＋－＠]|[\t\r])(?! *(?:[+-][\d.,]*\d(?:[eE][+-]?\d+)?|[+-]) *{end})"
_IN_CELL, _IN_JOINED_CELLS = (re.compile(_FORMULA.format(start=a, end=b)) for a, b in (("^", r"\Z"), "\0\0"))
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_UNCHANGED_AS_NUMBER = r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?"  # unlike 007, 1.10 and 12E3
_MAX_COLUMNS, _MAX_TEXT, _MAX_WHOLE_NUMBER = 16_384, 32_767, 10**15  # Excel's limits


def _format_of(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() in _COMPRESSED else path.name).suffix.lower()


def check_table_name(path: Path) -> None:
    """Refuse, before any work is done, a name whose format cannot be written."""
    kind = _format_of(path)
    if kind in _UNWRITABLE or (kind in _WITH_TYPES and path.suffix.lower() in _COMPRESSED):
        raise ValueError(f"{path} cannot be written. End the name in .csv, .tsv, .csv.gz, .xlsx or .parquet.")
    if kind == ".parquet":
        require_pyarrow(str(path))
    if path.suffix.lower() == ".zst":
        require("zstandard", str(path), "zstandard")


def _without_formula(value: object) -> object:
    return _IN_CELL.sub("'", value) if isinstance(value, str) else value


def _without_formulas(column: pd.Series) -> pd.Series:
    """One search of all cells together clears nearly every column."""
    if column.dtype.kind in "biufM":
        return column
    joined = "\0".join(["", *map(str, column.tolist()), ""])
    is_clear = joined.count("\0") == len(column) + 1 and not _IN_JOINED_CELLS.search(joined)
    return column if is_clear else column.map(_without_formula)


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    import openpyxl

    from bmmjax.cli.readers.workbooks import MAX_ROWS

    check_size(len(frame) + 1, 1, "The table for the workbook", MAX_ROWS)
    check_size(1, frame.shape[1], "The table for the workbook", _MAX_COLUMNS)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("bmmjax")

    def as_cell(value: Any) -> Any:
        limit = _MAX_WHOLE_NUMBER if isinstance(value, int) else 1e308
        if value is None or (isinstance(value, int | float) and abs(value) < limit):
            return value
        text = _NOT_IN_XML.sub(lambda match: repr(match[0])[1:-1], as_text(value))
        if len(text) > _MAX_TEXT:
            raise ValueError(f"A cell has {len(text):,} characters, too many for a workbook. Write CSV.")
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # and so never a formula
        return cell

    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    # openpyxl begins a temporary file with the first row. Beside ours, it is removed with ours.
    usual, tempfile.tempdir = tempfile.tempdir, None if path.exists() else str(path.parent)
    try:
        sheet.append([as_cell(str(name)) for name in frame.columns])
    finally:
        tempfile.tempdir = usual
    for row in rows:
        sheet.append([as_cell(value) for value in row])
    book.save(path)


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    """A column that mixes kinds of value is written as text."""
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"Parquet cannot hold two columns named {name!r}. Rename one, or write CSV.")
    mixed = [name for name, x in frame.items() if pd.api.types.infer_dtype(x) in ("mixed", "mixed-integer")]
    texts = {name: frame[name].map(as_text, na_action="ignore") for name in mixed}
    frame.assign(**texts).rename(columns=str).to_parquet(path, index=False)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write CSV, or what the name asks for. In text, what looks like a formula gets a leading apostrophe."""
    kind = _format_of(path)
    with replacing(path) as temporary:
        if kind == ".xlsx":
            _write_workbook(frame, temporary)
        elif kind == ".parquet":
            _write_parquet(frame, temporary)
        else:
            safe = pd.concat([_without_formulas(column) for _, column in frame.items()], axis=1)
            safe.rename(columns=_without_formula).to_csv(
                temporary, index=False, sep="\t" if kind == ".tsv" else ","
            )


def _with_type(column: pd.Series, meaning: Meaning | None) -> pd.Series:
    """Numbers for text that was read as numbers, or that was not read and loses nothing by it."""
    if meaning is not None and meaning.numbers is not None:
        numbers = pd.Series(meaning.numbers, name=column.name)
        if not (numbers.abs() >= _MAX_WHOLE_NUMBER).any():
            return numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers
    texts = column.astype(object)
    if pd.api.types.infer_dtype(texts) != "string":
        return column
    if meaning is None and not ID_NAME.fullmatch(str(column.name)):
        distinct = pd.Series(texts.dropna().unique(), dtype=object)
        if distinct.str.fullmatch(_UNCHANGED_AS_NUMBER).all() and distinct.astype(float).is_unique:
            return (
                texts.astype(float)
                if distinct.str.contains(".", regex=False).any()
                else texts.astype("Int64")
            )
    return texts


def beside(rows: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """`rows` and then `results`, which are renamed if their names are taken."""
    while results.columns.isin(rows.columns).any():
        results = results.add_prefix("bmmjax_")
    return pd.concat([rows, results.reset_index(drop=True)], axis=1)


def write_rows(table: Table, results: pd.DataFrame, path: Path) -> None:
    """Write every row of `table` as it was typed, with its `results`."""
    rows = table.as_typed()
    if _format_of(path) in _WITH_TYPES:
        rows = pd.concat([_with_type(x, table.meanings.get(name)) for name, x in rows.items()], axis=1)
    write_table(beside(rows, results), path)
