"""Tables in Parquet files, which need the `parquet` extra."""

import contextlib
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bmmjax.cli.readers.files import Reading, check_bytes, read_bytes, require, visible_files
from bmmjax.cli.readers.headers import Header, find_header
from bmmjax.cli.readers.tables import Table, as_text, check_size


def require_pyarrow(source: str) -> None:
    require("pyarrow.parquet", source, "'bmmjax[parquet]'")


@contextlib.contextmanager
def _using_pyarrow(source: str) -> Iterator[Any]:
    require_pyarrow(source)
    import pyarrow

    try:
        yield pyarrow
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ValueError(
            f"{source} is not a whole Parquet table ({error}). Copy or write it again."
        ) from error


def _read_part(pyarrow: Any, content: bytes, source: str) -> Any:
    about = pyarrow.parquet.read_metadata(pyarrow.BufferReader(content))
    check_size(about.num_rows, about.num_columns, source)
    check_bytes(sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)), source)
    # Text that repeats stays stored once.
    columns = range(about.num_columns)
    return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), read_dictionary=columns).read()


def _as_cells(pyarrow: Any, values: Any) -> pd.Series:
    if pyarrow.types.is_decimal(values.type):
        values = values.cast("string").cast("float64") if values.type.scale else values.cast("string")
    if pyarrow.types.is_nested(values.type):
        return pd.Series([as_text(value) for value in values.to_pylist()], dtype=object)
    return values.to_pandas(integer_object_nulls=True)


def _as_table(pyarrow: Any, stored: Any, wanted: Sequence[str], source: str, reading: Reading) -> Table:
    header = Header([name.strip() for name in stored.column_names])
    find_header([header.fields], wanted, source)
    cells = pd.DataFrame({i: _as_cells(pyarrow, values) for i, values in enumerate(stored.columns)})
    return Table(source, header, cells.set_axis(cells.index + 1), "row {}".format, reading)


def read_file(content: bytes, wanted: Sequence[str], source: str, reading: Reading) -> Table:
    with _using_pyarrow(source) as pyarrow:
        return _as_table(pyarrow, _read_part(pyarrow, content, source), wanted, source, reading)


def read_folder(folder: Path, wanted: Sequence[str], reading: Reading) -> Table:
    """One table in several files, as Spark and pandas write it. Subfolders such as site=007 are columns."""
    files, source = visible_files(folder, "*.parquet"), str(folder)
    # Writers keep their logs and unfinished parts under names that begin with an underscore.
    files = [file for file in files if not any(part[0] == "_" for part in file.relative_to(folder).parts)]
    if not files:
        raise ValueError(f"{folder} is a folder without .parquet files. Name the file that holds the table.")
    parts = []
    with _using_pyarrow(source) as pyarrow:
        for file in files:
            part = _read_part(pyarrow, read_bytes(file), str(file))
            for subfolder in file.parent.relative_to(folder).parts:
                name, has_value, value = map(urllib.parse.unquote, subfolder.partition("="))
                if has_value and name not in part.column_names:
                    value = value.replace("__HIVE_DEFAULT_PARTITION__", "")
                    part = part.append_column(name, pyarrow.repeat(value, len(part)))
            parts.append(part)
            if set(part.column_names) != set(parts[0].column_names):
                raise ValueError(f"{file} and {files[0]} have different columns. Name one file to read.")
            check_bytes(sum(part.nbytes for part in parts), source)
        stored = pyarrow.concat_tables(parts, promote_options="permissive")
        return _as_table(pyarrow, stored, wanted, source, reading)
