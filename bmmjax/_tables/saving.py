"""What a saved model stores of its table: how the columns are encoded, and the clusters' sums."""

from typing import Any

from bmmjax._tables.cluster_sums import ClusterSums
from bmmjax._tables.encoding import Encoding


def write_encoding(encoding: Encoding) -> dict[str, Any]:
    return {
        "columns": encoding.columns,
        "matched_by_name": encoding.by_name,
        "numeric": encoding.numeric,
        "centre": encoding.centre,
        "scale": encoding.scale,
        "rounding_variance": encoding.cell_variance,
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
        cell_variance=state["rounding_variance"],
        levels=state["levels"],
        constants=state["constants"],
    )


def encoding_from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    unchanged = {name: old[name] for name in ("columns", "numeric", "centre", "scale", "levels", "constants")}
    return unchanged | {"matched_by_name": old["by_name"], "rounding_variance": old["cell_variance"]}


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
