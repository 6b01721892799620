"""One reader for tables in every format: CSV and its relatives, Excel workbooks and Parquet."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bmmjax._runtime.wording import counted
from bmmjax.cli.readers import parquet
from bmmjax.cli.readers.delimited import read_delimited
from bmmjax.cli.readers.files import Reading, decode, display_name, read_bytes, split_sheet
from bmmjax.cli.readers.headers import Header, lacks_header
from bmmjax.cli.readers.summary_rows import refuse_footnote
from bmmjax.cli.readers.tables import Table, blank_rows


def _read_format(path: Path, wanted: Sequence[str], as_text: Sequence[str], reading: Reading) -> Table:
    if path.is_dir():
        return parquet.read_folder(path, wanted, reading)
    file, sheet = split_sheet(path)
    source, content = display_name(path), read_bytes(file)
    if content.startswith(b"PK\x03\x04"):
        from bmmjax.cli.readers.workbooks import read_workbook

        return read_workbook(content, sheet, wanted, source, reading)
    if content.startswith(b"PAR1\x15"):
        return parquet.read_file(content, wanted, source, reading)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(
            f"{source} is an old .xls workbook, or has a password. Save it as plain .xlsx or CSV."
        )
    text = decode(content, source, reading)
    if re.match(r".*\0[^\0\n]", text):
        raise ValueError(f"{source} is not a text file, or needs --encoding. Save it as CSV in UTF-8.")
    return read_delimited(text, wanted, as_text, source, reading)


def _check_header(table: Table, wanted: Sequence[str]) -> None:
    for name in wanted:
        if (count := len(table.header.positions(name))) > 1:
            raise ValueError(f"{table.source} has {count} columns named {name!r}. Rename all but one.")
    if table.first_rows and not wanted and lacks_header(table.first_rows, table.header_row):
        table.reading.suspect(
            f"{table.source} begins with numbers, not names. Add a header line, or name its columns with "
            "--columns."
        )
    if skipped := sum(map(any, table.first_rows[: table.header_row])):
        table.reading.notes.append(f"Skipped {counted(skipped, 'line')} above the header of {table.source}.")


def _rows_with_values(table: Table) -> pd.DataFrame:
    cells, notes = table.cells, table.reading.notes
    if (is_blank := blank_rows(cells)).any():
        notes.append(f"Skipped {counted(is_blank.sum(), 'empty row')} of {table.source}.")
        cells = cells[~is_blank]
    if cells.empty:
        raise ValueError(f"{table.source} has a header but no rows. It needs at least one.")
    # A line of dashes under the header is a rule, or says that the columns have no units.
    if min(cells.shape) > 1 and re.fullmatch(r"[-=:\s]+", "".join(map(str, cells.iloc[0].dropna()))):
        notes.append(f"Skipped the row of dashes below the header of {table.source}.")
        return cells.iloc[1:]
    return cells


def read_table(path: Path, wanted: Sequence[str], as_text: Sequence[str], reading: Reading) -> Table:
    """Read the table whose header names the `wanted` columns. What is skipped is noted in `reading`.

    The columns `as_text` keep their spelling, whereas plain numbers in the others may come as numbers.
    """
    table = _read_format(path, wanted, as_text, reading)
    _check_header(table, wanted)
    cells, fields = _rows_with_values(table), table.header.fields
    # Separators at the ends of lines leave columns with neither a name nor values.
    kept = [i for i, name in enumerate(fields) if name or not blank_rows(cells.iloc[:, [i]]).all()]
    table.header, table.cells = Header([fields[i] for i in kept]), cells.iloc[:, kept]
    refuse_footnote(table)
    return table
