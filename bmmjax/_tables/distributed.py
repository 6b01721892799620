"""What the processes of a distributed job must agree on before each encodes its own rows."""

import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._runtime import processes
from bmmjax._runtime.devices import is_distributed
from bmmjax._tables.encoding import MAX_LEVELS

_ROWS_SHARED = 50_000


def _for_json(values: Any) -> list[Any]:
    column = pd.Series(values).astype(object)
    listed = [x.item() if isinstance(x, np.generic) else x for x in column.where(column.notna(), None)]
    try:
        json.dumps(listed)
    except TypeError as error:
        raise ValueError(
            f"{column.name or 'A label'!r} holds values that processes cannot exchange ({error}). "
            "Make them numbers or text."
        ) from error
    return listed


def all_labels(local: Any) -> pd.Index:
    """Every process's labels, one process after another."""
    if not is_distributed():
        return local
    return pd.Index([label for part in processes.gather(_for_json(local)) for label in part], name=local.name)


def all_rows(local: pd.DataFrame) -> pd.DataFrame:
    """Every process's rows, one process after another."""
    if not is_distributed():
        return local
    if len({str(names) for names in processes.gather(list(map(str, local.columns)))}) > 1:
        raise ValueError("The processes have different columns. Give each the same ones, in the same order.")
    columns = {name: pd.Series(all_labels(column)) for name, column in local.items()}
    is_category = np.any(processes.gather([kind.name == "category" for kind in local.dtypes]), axis=0)
    return pd.DataFrame(columns).astype(dict.fromkeys(local.columns[is_category], "category"))


def representatives(frame: pd.DataFrame, units: NDArray | None = None) -> NDArray | slice:
    """The rows from which the encoding is learned: all, or in a distributed job a sample of whole `units`.

    The sample has every level of every category, and two values of every column that varies.
    """
    if not is_distributed():
        return slice(None)
    units = np.arange(len(frame)) if units is None else units
    share = _ROWS_SHARED / sum(processes.gather(len(frame)))
    is_chosen = np.random.default_rng(0).random(units.max() + 1) < share
    for _, column in frame.items():
        is_chosen[units[np.flatnonzero(~column.duplicated())[: MAX_LEVELS + 2]]] = True
    return is_chosen[units]


def gaps_anywhere(x: NDArray) -> NDArray:
    """Rows that miss a column if any process's rows do."""
    return processes.concatenate(x.sum(axis=0, keepdims=True))
