"""Values as JSON and arrays.

A value that JSON has no type for is an object with one key, which names its kind: {"$tuple": [1, 2]}.
"""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._persistence.archives import ARRAY_KINDS, check_shape
from bmmjax._persistence.labels import SPELLINGS, Spelling, zone_name, zone_named

_NULLABLE = re.compile(r"str|string|boolean|U?Int(8|16|32|64)|Float(32|64)")
# Keys become parts of the names of arrays, so a dictionary with any other key is stored as pairs.
_PLAIN_KEY = re.compile(r"[a-z0-9_]+(/[a-z0-9_]+)?")

Parts = tuple[str, Any]
"""The kind of a value, and the simpler values that it is made of."""


class UnknownContentError(ValueError):
    """A file holds something that only a later release knows."""


def _values_of(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _extension_parts(values: Any) -> Parts:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical", [values.codes, dtype.categories, bool(dtype.ordered)]
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = zone_name(dtype.tz, datetime.datetime(2000, 1, 1))
        return "zoned", [np.asarray(values.tz_convert(None)), zone]
    if isinstance(dtype, pd.PeriodDtype):
        return "periods", [values.asi8, values.freqstr]
    if isinstance(dtype, pd.IntervalDtype):
        return "intervals", [values.left, values.right, values.closed]
    if _NULLABLE.fullmatch(dtype.name):
        return "nullable", [values.to_numpy(object, na_value=None).tolist(), dtype.name]
    return "objects", [list(values), [len(values)]]


def _pandas_parts(value: Any) -> Parts | None:
    if isinstance(value, pd.MultiIndex):
        return "multi-index", [[value.get_level_values(level) for level in range(value.nlevels)]]
    if isinstance(value, pd.Index):
        return "range" if isinstance(value, pd.RangeIndex) else "index", [_values_of(value), value.name]
    if isinstance(value, pd.Series):
        return "series", [_values_of(value), value.index, value.name]
    if isinstance(value, pd.DataFrame):
        return "frame", [[_values_of(column) for _, column in value.items()], value.index, value.columns]
    return _extension_parts(value) if isinstance(value, pd.api.extensions.ExtensionArray) else None


def _parts(value: Any, spellings: Mapping[str, Spelling]) -> Parts:
    kind = type(value)
    for name, spelling in spellings.items():
        if kind is spelling.kind:
            return name, spelling.write(value)
    if kind is tuple:
        return "tuple", list(value)
    if kind is dict:
        return "dict", [[key, part] for key, part in value.items()]
    if isinstance(value, np.generic) and value.dtype.kind in "biufUMm":
        plain = value.astype(np.int64) if value.dtype.kind in "Mm" else value
        return "scalar", [plain.item(), "U" if value.dtype.kind == "U" else value.dtype.name]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return "objects", [value.ravel().tolist(), list(value.shape)]
    if parts := _pandas_parts(value):
        return parts
    raise ValueError(
        f"The model holds a {kind.__name__} ({value!r:.60}), which a saved model cannot. It can hold text, "
        "numbers, dates, and the kernels and priors that come with bmmjax. Fit with those, or use pickle."
    )


def encode(root: Any, classes: Mapping[str, Spelling]) -> tuple[Any, dict[str, NDArray]]:
    """`root` as JSON, and its arrays, each named by its place. It may hold instances of `classes`."""
    spellings, arrays = {**SPELLINGS, **classes}, {}

    def visit(value: Any, place: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [visit(item, f"{place}/{position}") for position, item in enumerate(value)]
        if kind is dict and all(type(key) is str and _PLAIN_KEY.fullmatch(key) for key in value):
            return {key: visit(part, f"{place}/{key}") for key, part in value.items()}
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return None  # the seed that the fit drew from it is stored
        if isinstance(value, jax.Array | np.ndarray) and value.dtype.kind in ARRAY_KINDS:
            name = f"{place.removeprefix('/')}.npy"
            arrays[name] = np.asarray(value)
            return {"$array": name}
        name, parts = _parts(value, spellings)
        return {f"${name}": visit(parts, place)}

    return visit(root, ""), arrays


def _read_objects(items: list[Any], shape: list[int]) -> NDArray:
    check_shape(shape, len(items))
    return np.fromiter(items, object, len(items)).reshape(shape)


def _read_scalar(value: Any, dtype: str) -> Any:
    if not re.fullmatch(r"U|bool|(u?int|float)\d+|(datetime|timedelta)64(\[\w+\])?", dtype):
        raise ValueError(f"a scalar has the type {dtype!r}")
    return np.array(value).astype(dtype)[()]


def _read_nullable(items: list[Any], dtype: str) -> Any:
    if not _NULLABLE.fullmatch(dtype):
        raise ValueError(f"a column has the type {dtype!r}")
    objects = _read_objects(items, [len(items)])
    # Before pandas 3, text was kept as objects.
    return objects if dtype == "str" and pd.__version__ < "3" else pd.array(objects, dtype=dtype)


def _read_range(values: NDArray, name: Any) -> pd.RangeIndex:
    start, step = int(values[0]) if len(values) else 0, int(values[1] - values[0]) if len(values) > 1 else 1
    return pd.RangeIndex(start, start + step * len(values), step, name=name)


def _read_series(values: Any, index: pd.Index, name: Any) -> pd.Series:
    return pd.Series(values, dtype=values.dtype, name=name).set_axis(index)


def _read_frame(columns: list[Any], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    if any(len(values) != len(index) for values in columns):
        raise ValueError("the columns of a frame differ in length")
    series = {position: pd.Series(values, dtype=values.dtype) for position, values in enumerate(columns)}
    return pd.DataFrame(series, pd.RangeIndex(len(index))).set_axis(index).set_axis(names, axis=1)


_READERS: dict[str, Callable[..., Any]] = {
    **{name: spelling.read for name, spelling in SPELLINGS.items()},
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "scalar": _read_scalar,
    "objects": _read_objects,
    "categorical": pd.Categorical.from_codes,
    "zoned": lambda values, zone: pd.DatetimeIndex(values, tz="UTC").tz_convert(zone_named(zone)).array,
    "periods": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq).array,
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "nullable": _read_nullable,
    "multi-index": pd.MultiIndex.from_arrays,
    "index": lambda values, name: pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False),
    "range": _read_range,
    "series": _read_series,
    "frame": _read_frame,
}


def decode(root: Any, array: Callable[[str], NDArray], classes: Mapping[str, Spelling]) -> Any:
    """The inverse of `encode`. It calls nothing but the readers above and those of `classes`."""
    readers = _READERS | {name: spelling.read for name, spelling in classes.items()}

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(visit, node))
        if not isinstance(node, dict):
            return node
        if not any(key.startswith("$") for key in node):
            return {key: visit(part) for key, part in node.items()}
        ((key, parts),) = node.items()
        if (kind := key[1:]) == "array":
            return array(parts)
        if kind not in readers:
            raise UnknownContentError(kind)
        return readers[kind](**visit(parts)) if isinstance(parts, dict) else readers[kind](*visit(parts))

    return visit(root)


def from_format_1(node: Any, classes: Mapping[str, Spelling]) -> Any:
    """The JSON of a value in format 1, respelled for `decode`.

    Format 1 numbered its arrays, and stored an object as a record of its class's name and its fields.
    The record of anything but a kernel or a prior becomes a plain dictionary of those fields.
    """
    if isinstance(node, list):
        return [from_format_1(item, classes) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, parts),) = node.items()
    if kind == "array":
        return {"$array": f"{parts}.npy"}
    if kind != "record":
        return {f"${kind}": from_format_1(parts, classes)}
    name, fields = parts
    fields = {field: from_format_1(part, classes) for field, part in fields.items()}
    return {f"${name}": fields} if name in classes else fields
