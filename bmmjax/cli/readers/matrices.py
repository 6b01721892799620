"""Matrix Market files, and the lists that label their rows and columns."""

import codecs
import contextlib
import io
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from bmmjax.cli.readers.files import Reading, display_name, read_bytes, read_text, split_sheet
from bmmjax.cli.readers.formats import read_table
from bmmjax.cli.readers.headers import HEADER_ROWS, MissingColumnError

MAX_SIDE = 50_000_000
# Each row and column costs memory even when it is empty, so a longer side needs entries to match.
MAX_EMPTY_SIDE = 1_000_000
_HEADER = re.compile(rb"(?:\s*%.*\n)*")
_RUN_ON = re.compile(rb"\.\d*\.|[\d.][+-]")
_NUMBER_BYTES = b"0123456789.eE+- \t\r\n"


def is_matrix_file(path: Path) -> bool:
    return bool({".mtx", ".mm"} & {suffix.lower() for suffix in path.suffixes[-2:]})


def _check_entries(content: bytes, numbers: int) -> None:
    """SciPy reads as much of each line as makes a number, so it would take 1,250 or 1 250 for 1."""
    start = _HEADER.match(content).end()  # type: ignore[union-attr]
    if content[start:].translate(None, _NUMBER_BYTES):
        position = re.compile(b"[^" + re.escape(_NUMBER_BYTES) + b"]").search(content, start).start()  # type: ignore[union-attr]
        raise ValueError("Line {} is not made of plain numbers".format(content.count(b"\n", 0, position) + 1))
    if any(content.find(mark, start) >= 0 for mark in b".+-") and (run_on := _RUN_ON.search(content, start)):
        raise ValueError("Line {} has a malformed number".format(content.count(b"\n", 0, run_on.start()) + 1))
    is_filled = np.frombuffer(content, np.uint8)[start - 1 :] > ord(" ")
    if (found := np.count_nonzero(is_filled[1:] > is_filled[:-1])) > numbers:
        raise ValueError(f"it has {found:,} numbers where its header announces {numbers:,}")


def read_matrix(path: Path) -> Any:
    """A sparse or dense matrix. A header that claims more than the file can hold is refused at once."""
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    banner, _, body = content.partition(b"\n")
    # Read as real numbers: the integer reader would cut 2.5 down to 2 without a word.
    content = b"\n".join([re.sub(b"(?i)(unsigned-)?integer", b"real", banner), body, b""])
    try:
        rows, columns, entries, layout, field, _ = scipy.io.mminfo(io.BytesIO(content))
        if field in ("pattern", "complex"):
            raise ValueError(f"its entries are of type {field}, not counts")
        if max(rows, columns) > MAX_SIDE:
            raise ValueError(
                f"it claims {rows:,} × {columns:,} entries, and the limit is {MAX_SIDE:,} per side"
            )
        if entries > len(content):
            raise ValueError(f"it claims {entries:,} entries in {len(content):,} bytes")
        if max(rows, columns) > MAX_EMPTY_SIDE + 10 * entries:
            raise ValueError(
                f"it claims {rows:,} × {columns:,} for only {entries:,} entries, and the limit for a side is "
                f"{MAX_EMPTY_SIDE:,} and 10 more for each entry"
            )
        _check_entries(content, 3 * entries + 3 if layout == "coordinate" else entries + 2)
        return scipy.io.mmread(io.BytesIO(content), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{path} cannot be read as a Matrix Market file of counts: {str(error).rstrip('.')}. "
            "Check that it is the right file, and whole."
        ) from error


def _column_of(path: Path, name: str, reading: Reading) -> list[str]:
    table = read_table(path, [name], [name], reading)
    column = table.column(name)
    reading.notes.append(f"Read each {name} from the column {column.name!r} of {table.source}.")
    return column.distinct[column.codes].tolist()


def _listed_or_column(path: Path, column: str, lengths: tuple[int, ...], reading: Reading) -> list[str]:
    entries = [line.strip() for line in read_text(path, reading).split("\n") if line.strip()]
    # A plain list can have the column's name among its entries, so there its length decides.
    name = rf"(?im)^\W*{column}\W*[,;\t|]|[,;\t|]\W*{column}\b"
    heads_a_table = re.search(name, "\n".join(entries[:HEADER_ROWS]))
    has_lone_header = len(entries) == lengths[0] + 1 and entries[0].strip('"').lower() == column
    if heads_a_table or has_lone_header or len(entries) not in lengths:
        with contextlib.suppress(MissingColumnError):
            return _column_of(path, column, reading)
    reading.notes.append(f"Read each line of {display_name(path)} as one {column}.")
    return entries


def read_list(path: Path, column: str, lengths: tuple[int, ...], reading: Reading) -> list[str]:
    """One entry per line, or the `column` of a table. There must be as many as one of `lengths`."""
    is_text = split_sheet(path)[0].suffix.lower() not in (".xlsx", ".parquet")
    entries = (
        _listed_or_column(path, column, lengths, reading) if is_text else _column_of(path, column, reading)
    )
    if len(entries) not in lengths:
        raise ValueError(
            f"{path} has {len(entries):,} entries, but the matrix needs {lengths[0]:,}. "
            f"Give one per line, or a table with a column named {column!r}."
        )
    return [unicodedata.normalize("NFC", entry) for entry in entries]
