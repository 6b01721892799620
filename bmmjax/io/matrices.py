"""Matrix Market files, and the lists that label their rows and columns."""

import io
from pathlib import Path
from typing import Any

import scipy.io
import scipy.sparse

from bmmjax.io.files import read_bytes, read_text, replacing
from bmmjax.io.tables import MissingColumnError, read_table

MAX_SIDE = 50_000_000


def is_matrix_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".mtx", ".mm"))


def read_matrix(path: Path) -> Any:
    """A sparse or dense matrix. A header that claims more than the file can hold is refused at once."""
    content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    try:
        rows, columns, entries, _, field, _ = scipy.io.mminfo(io.BytesIO(content))
        if field in ("pattern", "complex"):
            raise ValueError(f"its entries are of type {field}, not counts")
        if max(rows, columns) > MAX_SIDE:
            raise ValueError(f"it claims {rows:,} × {columns:,} entries, and the limit is {MAX_SIDE:,} a side")
        if entries > len(content):
            raise ValueError(f"it claims {entries:,} entries in {len(content):,} bytes")
        # Read as real numbers: the integer reader would cut 2.5 down to 2 without a word.
        banner, _, body = content.partition(b"\n")
        banner = banner.replace(b"unsigned-integer", b"real").replace(b"integer", b"real")
        return scipy.io.mmread(io.BytesIO(b"\n".join([banner, body, b""])), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{path} cannot be read as a Matrix Market file of counts: {str(error).rstrip('.')}. "
            "Check that it is the right file, and whole."
        ) from error


def write_matrix(matrix: Any, path: Path) -> None:
    with replacing(path) as draft, draft.open("wb") as stream:
        scipy.io.mmwrite(stream, scipy.sparse.coo_array(matrix, dtype="int64"), field="integer", symmetry="general")


def read_labels(path: Path, column: str, lengths: tuple[int, ...]) -> list[str]:
    """One label a line, or the `column` of a table. There must be as many as one of `lengths`."""
    lines = [line.strip() for line in read_text(path).rstrip().split("\n")]
    # A plain list can hold the column's own name as a label, so its length decides.
    if len(lines) in lengths:
        return lines
    try:
        _, distinct, codes = read_table(path, [column]).column(column)
    except MissingColumnError:
        labels = [line for line in lines if line]
    else:
        labels = distinct[codes].tolist()
    if len(labels) not in lengths:
        raise ValueError(
            f"{path} has {len(labels):,} entries, but the matrix needs {lengths[0]:,}. "
            f"Give one a line, or a table with a column named {column!r}."
        )
    return labels
