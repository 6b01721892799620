"""Tables in Parquet files, which need the `parquet` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bmmjax.cli.readers.delimited import check_size
from bmmjax.cli.readers.files import MAX_BYTES
from bmmjax.cli.readers.grids import Table, as_text
from bmmjax.cli.readers.headers import Header, find_header


def require_pyarrow(source: str) -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ValueError(
            f"{source} is a Parquet file, which needs pyarrow. Run: pip install 'bmmjax[parquet]'"
        ) from error
    return pyarrow


def _as_cells(pyarrow: Any, values: Any) -> pd.Series:
    if pyarrow.types.is_decimal(values.type):
        values = values.cast("string").cast("float64") if values.type.scale else values.cast("string")
    if pyarrow.types.is_nested(values.type):
        return pd.Series([as_text(value) for value in values.to_pylist()], dtype=object)
    return values.to_pandas(integer_object_nulls=True)


def read_parquet(content: bytes, wanted: Sequence[str], source: str) -> Table:
    pyarrow = require_pyarrow(source)
    try:
        about = pyarrow.parquet.read_metadata(pyarrow.BufferReader(content))
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(about.num_rows, about.num_columns, source)
        if unpacked > MAX_BYTES:
            raise ValueError(f"{source} is larger than the limit of 4 GB once unpacked. Split it.")
        # Text that repeats stays stored once.
        stored = pyarrow.parquet.ParquetFile(
            pyarrow.BufferReader(content), read_dictionary=range(about.num_columns)
        ).read()
        cells = pd.DataFrame({i: _as_cells(pyarrow, values) for i, values in enumerate(stored.columns)})
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ValueError(
            f"{source} is not a whole Parquet file ({error}). Copy or write it again."
        ) from error
    header = Header(0, "", [name.strip() for name in stored.column_names])
    if wanted:
        find_header([header], wanted, source)
    return Table(source, header, cells.set_axis(cells.index + 1), lambda record: f"row {record}")


def write_parquet(frame: pd.DataFrame, path: Path) -> None:
    """A column that mixes kinds of value is written as text."""
    mixed = [name for name, x in frame.items() if pd.api.types.infer_dtype(x) in ("mixed", "mixed-integer")]
    texts = {name: frame[name].map(as_text, na_action="ignore") for name in mixed}
    frame.assign(**texts).rename(columns=str).to_parquet(path, index=False)
