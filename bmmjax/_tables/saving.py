"""What a saved model stores of its table: how the columns are encoded, and the clusters' sums."""

from typing import Any, NamedTuple

import pandas as pd

from bmmjax._tables.cluster_sums import ClusterSums
from bmmjax._tables.encoding import Encoding


class Section(NamedTuple):
    """A named tuple that is stored field by field. `names` are the stored names, in the fields' order."""

    kind: Any
    names: str

    def write(self, value: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self.names.split(), value, strict=True))

    def read(self, state: dict[str, Any]) -> Any:
        return self.kind(*(state[name] for name in self.names.split()))


_ENCODING = Section(
    Encoding, "columns matched_by_name numeric centre scale rounding_variance levels constants"
)
write_encoding, read_encoding = _ENCODING.write, _ENCODING.read
SUMS = Section(ClusterSums, "sizes counts means squares levels")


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
