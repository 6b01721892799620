"""A classifier's tables: its leave-one-out report, and the description of its sub-clusters."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._tables.cluster_sums import ClusterSums
from bmmjax._tables.encoding import Encoding


def confusion(classes: NDArray, y: NDArray, predicted: NDArray) -> pd.DataFrame:
    counts = np.bincount(y * len(classes) + predicted, minlength=len(classes) ** 2).reshape(len(classes), -1)
    return pd.DataFrame(counts, pd.Index(classes, name="true"), pd.Index(classes, name="predicted"))


def describe_subclusters(
    sums: ClusterSums, encoding: Encoding, classes: NDArray, subclusters: NDArray
) -> pd.DataFrame:
    """`subclusters` is (classes, components)."""
    destination = (subclusters + subclusters.shape[1] * np.arange(len(classes))[:, None]).ravel()
    table = sums.merged(destination, len(destination)).describe(encoding).query("size > 0")
    owner, number = np.divmod(table.index, subclusters.shape[1])
    table["share"] = table["size"] / np.bincount(owner, table["size"])[owner]
    return table.set_axis(pd.MultiIndex.from_arrays([classes[owner], number], names=["class", "subcluster"]))
