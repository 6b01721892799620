"""The fitted mixtures of many series."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from bmmjax._runtime.devices import using
from bmmjax._tables.row_labels import check_same_order, find_labels, row_namer
from bmmjax.betabinom.count_checks import check_series
from bmmjax.betabinom.pmf import log_joint

_SHOWN = ("family", "n_components", "n_observations", "log_likelihood", "converged")
PER_SERIES = (*_SHOWN, "n_iter")
PER_COMPONENT = ("weights", "mean", "overdispersion", "alpha", "beta", "boundary")


def component_table(probabilities: NDArray) -> pd.DataFrame:
    """Each observation's likeliest `component`, counted from 0, and its `probability`."""
    return pd.DataFrame({"component": probabilities.argmax(axis=1), "probability": probabilities.max(axis=1)})


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class MixtureFits:
    """The result of `fit_many`. Components are in the order of their means.

    `weights`, `mean`, `overdispersion`, `alpha`, `beta` and `boundary` have shape (series, K), and the
    other arrays have one value per series.
    """

    names: pd.Index
    family: NDArray
    n_components: NDArray
    n_observations: NDArray
    log_likelihood: NDArray
    converged: NDArray
    n_iter: NDArray
    weights: NDArray
    mean: NDArray
    overdispersion: NDArray
    alpha: NDArray
    beta: NDArray
    boundary: NDArray
    device: str | None = None  # where `predict` computes

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        size = self.weights.shape[1]
        return f"MixtureFits({len(self):,} series, {size} components, {self.converged.sum():,} converged)"

    def record(self, position: int) -> dict[str, Any]:
        """One series' fit in plain Python types."""
        return {name: getattr(self, name)[position].tolist() for name in (*_SHOWN, *PER_COMPONENT)}

    def components(self, position: int) -> pd.DataFrame:
        """One series' fit, with one row per component."""
        columns = {name.removesuffix("s"): getattr(self, name)[position] for name in PER_COMPONENT}
        return pd.DataFrame(columns, index=pd.RangeIndex(self.weights.shape[1], name="component"))

    def to_frame(self) -> pd.DataFrame:
        """One row per series. Each component has the columns `weight_0`, `mean_0` and so on."""
        columns = {name: getattr(self, name) for name in _SHOWN}
        for k in range(self.weights.shape[1]):
            for name in PER_COMPONENT:
                columns[f"{name.removesuffix('s')}_{k}"] = getattr(self, name)[:, k]
        return pd.DataFrame(columns, index=self.names)

    def summary(self) -> pd.DataFrame:
        """`to_frame` without the shapes α and β."""
        table = self.to_frame()
        return table.loc[:, ~table.columns.str.match("alpha_|beta_")]

    def predict(self, h: Any, n: Any, by: Any) -> pd.DataFrame:
        """For observations of the series `by`: the likeliest `component`, its `probability`, and the rate.

        The `estimate` of the rate is its posterior mean, with the fitted parameters taken as known.

        >>> from bmmjax import fit_many
        >>> fits = fit_many([0, 1, 9, 10, 4, 6], 10, by=list("aaaabb"))
        >>> fits.predict([0, 10], 10, by=["a", "a"]).component.tolist()
        [0, 1]
        """
        check_same_order(h, by, ("h", "by"))
        successes, trials, _ = check_series(h, n)
        labels = pd.Series(by if isinstance(by, list) else np.asarray(by))
        if len(labels) != len(successes):
            raise ValueError(f"by has {len(labels):,} labels for {len(successes):,} rows. Give one per row.")
        if not self.names.is_unique:
            raise ValueError(
                "Two series have the same name, so by cannot tell them apart. Rename one, and refit."
            )
        if ((series := find_labels(self.names, labels)) < 0).any():
            row = int(series.argmin())
            raise ValueError(
                f"{row_namer(h)(row)}, by is {labels.tolist()[row]!r}, which has no fit. Drop the row."
            )
        alpha, beta = self.alpha[series], self.beta[series]
        with using(self.device):
            probabilities = softmax(log_joint(successes, trials, self.weights[series], alpha, beta), axis=1)
        rates = (alpha + successes[:, None]) / (alpha + beta + trials[:, None])
        table = component_table(probabilities).assign(estimate=(probabilities * rates).sum(axis=1))
        return table.set_axis(h.index) if isinstance(h, pd.Series) else table
