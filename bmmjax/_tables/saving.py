"""What a saved model stores of its table: how the columns are encoded, and the clusters' sums."""

from typing import Any

import pandas as pd

from bmmjax._tables.cluster_sums import ClusterSums
from bmmjax._tables.encoding import Encoding


def write_encoding(encoding: Encoding) -> dict[str, Any]:
    return {
        "columns": encoding.columns,
        "matched_by_name": encoding.by_name,
        "numeric": encoding.numeric,
        "centre": encoding.centre,
        "scale": encoding.scale,
        "rounding_variance": encoding.rounding_variance,
        "levels": encoding.levels,
        "constants": encoding.constants,
    }


def read_encoding(state: dict[str, Any]) -> Encoding:
    return Encoding(
        columns=state["columns"],
        by_name=state["matched_by_name"],
        numeric=state["numeric"],
        centre=state["centre"],
        scale=state["scale"],
        rounding_variance=state["rounding_variance"],
        levels=state["levels"],
        constants=state["constants"],
    )


def _are_two_numbers(levels: pd.Index) -> bool:
    return len(levels) == 2 and levels.inferred_type in ("integer", "floating", "mixed-integer-float")


def encoding_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    unchanged = {name: old[name] for name in ("columns", "numeric", "centre", "scale", "constants")}
    # Format 1 does not tell a two-valued numeric column from a category with two numbers as its levels.
    levels = {
        name: known.infer_objects() if _are_two_numbers(known) else known
        for name, known in old["levels"].items()
    }
    renamed = {"matched_by_name": old["by_name"], "rounding_variance": old["cell_variance"]}
    return unchanged | renamed | {"levels": levels}


def write_sums(sums: ClusterSums) -> dict[str, Any]:
    return {
        "sizes": sums.sizes,
        "counts": sums.counts,
        "means": sums.means,
        "squares": sums.squares,
        "levels": sums.levels,
    }


def read_sums(state: dict[str, Any]) -> ClusterSums:
    return ClusterSums(state["sizes"], state["counts"], state["means"], state["squares"], state["levels"])
