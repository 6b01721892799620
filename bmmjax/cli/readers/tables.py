"""One reader and one writer for tables: CSV and its relatives, gzip, Excel workbooks and Parquet."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bmmjax._runtime.atomic_files import replacing
from bmmjax.cli.readers import parquet
from bmmjax.cli.readers.delimited import read_delimited
from bmmjax.cli.readers.files import decode, display_name, read_bytes, split_sheet
from bmmjax.cli.readers.grids import Column, Table, blank_rows

__all__ = ["Column", "Table", "check_table_name", "read_table", "write_table"]

# A spreadsheet would run such a cell as a formula. A number with a sign is safe, and so is a lone dash.
_FORMULA = r"{start}(?=\s*[=+\-@＝＋－＠]|[\t\r])(?! *(?:[+-][\d.,]*\d(?:[eE][+-]?\d+)?|[+-]) *{end})"
_IN_CELL, _IN_JOINED_CELLS = (re.compile(_FORMULA.format(start=a, end=b)) for a, b in (("^", r"\Z"), "\0\0"))
_PLAIN_NUMBER = r"(?!-?0\d|-?\d{16})-?\d+(\.\d+)?([eE][+-]?\d\d?)?"


def _read_any(path: Path, wanted: Sequence[str], repeating: Sequence[str]) -> Table:
    file, sheet = split_sheet(path)
    source, content = display_name(path), read_bytes(file)
    if content.startswith(b"PK\x03\x04"):
        from bmmjax.cli.readers.workbooks import read_workbook

        return read_workbook(content, sheet, wanted, source)
    if content.startswith(b"PAR1\x15"):
        return parquet.read_parquet(content, wanted, source)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(
            f"{source} is an old .xls workbook, or has a password. Save it as plain .xlsx or CSV."
        )
    return read_delimited(decode(content, source), wanted, repeating, source)


def read_table(path: Path, wanted: Sequence[str], repeating: Sequence[str] = ()) -> Table:
    """Read the table whose header names the `wanted` columns. Titles above it and blank rows are skipped.

    Those of them that are `repeating` have few different values, which makes them quicker to read.
    """
    source, header, cells, locate = _read_any(path, wanted, repeating)
    for name in wanted:
        if (count := len(header.positions(name))) > 1:
            raise ValueError(f"{source} has {count} columns named {name!r}. Rename all but one.")
    cells = cells[~blank_rows(cells)]
    # A line of dashes under the header is a rule, or says that the columns have no units.
    if len(cells) > 1 < len(header.fields) and re.fullmatch(
        r"[-=:\s]+", "".join(map(str, cells.iloc[0].dropna()))
    ):
        cells = cells.iloc[1:]
    if cells.empty:
        raise ValueError(f"{source} has a header but no rows. It needs at least one.")
    # Separators at the ends of lines leave columns with neither a name nor values.
    kept = [i for i, name in enumerate(header.fields) if name or not blank_rows(cells.iloc[:, [i]]).all()]
    return Table(
        source, header._replace(fields=[header.fields[i] for i in kept]), cells.iloc[:, kept], locate
    )


def _inert(value: object) -> object:
    return _IN_CELL.sub("'", value) if isinstance(value, str) else value


def _inert_column(column: pd.Series) -> pd.Series:
    """One search of all cells together clears nearly every column."""
    if column.dtype.kind in "biufM":
        return column
    joined = "\0".join(["", *map(str, column.tolist()), ""])
    is_clear = joined.count("\0") == len(column) + 1 and not _IN_JOINED_CELLS.search(joined)
    return column if is_clear else column.map(_inert)


def _typed(column: pd.Series) -> pd.Series:
    """Text that is all plain numbers, as numbers. Ids such as 007, and very long ones, stay text."""
    values = column.astype(object)
    if pd.api.types.infer_dtype(values) != "string":
        return column
    is_plain = values.dropna().str.fullmatch(_PLAIN_NUMBER).all()
    return pd.to_numeric(values) if is_plain else values


def _format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_table_name(path: Path) -> None:
    """Refuse, before any work is done, a name whose format cannot be written."""
    is_packed = path.suffix.lower() == ".gz"
    if _format_of(path) in (".xls", ".ods", ".json", *((".xlsx", ".parquet") if is_packed else ())):
        raise ValueError(f"{path} cannot be written. End the name in .csv, .tsv, .csv.gz, .xlsx or .parquet.")
    if _format_of(path) == ".parquet":
        parquet.require_pyarrow(str(path))


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write CSV, or what the name asks for. In text, what looks like a formula gets a leading apostrophe."""
    check_table_name(path)
    kind, columns = _format_of(path), [column for _, column in frame.items()]
    with replacing(path) as draft:
        if kind == ".xlsx":
            from bmmjax.cli.readers.workbooks import write_workbook

            write_workbook(pd.concat(map(_typed, columns), axis=1), draft)
        elif kind == ".parquet":
            parquet.write_parquet(pd.concat(map(_typed, columns), axis=1), draft)
        else:
            safe = pd.concat(map(_inert_column, columns), axis=1)
            safe.rename(columns=_inert).to_csv(draft, index=False, sep="\t" if kind == ".tsv" else ",")
