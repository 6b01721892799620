"""Plots of many series: word scores, variant scores and tests."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bmmjax._runtime.options import choice, proportion, whole_number
from bmmjax.plots import style

_SCORES = {
    "mixture": "mixture score (nats)",
    "burstiness": "burstiness (nats)",
    "bayesian_mixture": "Bayesian mixture score (nats)",
    "residual_idf": "residual IDF (bits)",
    "idf": "IDF (bits)",
}


def _require(table: pd.DataFrame, columns: list[str], maker: str) -> None:
    if absent := [name for name in columns if name not in getattr(table, "columns", ())]:
        raise ValueError(f"The table has no column {absent[0]!r}. Give the table that {maker} returns.")


def words(
    scores: pd.DataFrame, score: str = "mixture", n_labels: int = 15, *, ax: Axes | None = None
) -> Axes:
    """Each word's `score` against how often it occurs, with the highest named."""
    _require(scores, ["word", "total_count", choice(score, "score", tuple(_SCORES))], "score_words")
    seen = scores[scores["total_count"] > 0]
    top = seen.nlargest(whole_number(n_labels, "n_labels", smallest=0), score)
    ax = style.prepare(ax, "Word scores against frequency", "occurrences in the corpus", _SCORES[score])
    ax.scatter(seen["total_count"], seen[score], color=style.GREY, **style.dots(len(seen)))
    ax.scatter(top["total_count"], top[score], color=style.colour(0), s=20, linewidths=0)
    ax.set_xscale("log")
    ax.margins(0.08)
    style.name_points(ax, top["total_count"].to_numpy(), top[score].to_numpy(), top["word"].tolist())
    style.plain_numbers(ax.xaxis)
    return ax


def variants(scores: pd.DataFrame, n_labels: int = 5, *, ax: Axes | None = None) -> Axes:
    """The variants' `delta_bic` from the highest down, with the cutoff and those that passed."""
    _require(scores, ["variant", "delta_bic", "passed"], "score_variants")
    ranked = scores.dropna(subset="delta_bic").sort_values("delta_bic", ascending=False, kind="stable")
    rank, delta = np.arange(1, len(ranked) + 1), ranked["delta_bic"].to_numpy()
    passed, look = ranked["passed"].to_numpy(bool), style.dots(len(ranked))
    ax = style.prepare(ax, "Variant screening", "rank", "ΔBIC of two binomials against one")
    others = ax.scatter(rank[~passed], delta[~passed], color=style.GREY, **look)
    chosen = ax.scatter(rank[passed], delta[passed], color=style.colour(0), marker="D", s=18, linewidths=0)
    entries = [(chosen, f"passed ({passed.sum():,})"), (others, f"others ({(~passed).sum():,})")]
    ax.set_xscale("log")
    ax.set_yscale("symlog", linthresh=10)
    if (cutoff := scores.attrs.get("cutoff")) is not None:
        line = ax.axhline(cutoff, color=style.DARK_GREY, linestyle="--", linewidth=1)
        entries.append((line, f"cutoff ({cutoff:,.5g})"))  # type: ignore[arg-type]
    ax.margins(0.1)
    names = ranked["variant"][passed].head(whole_number(n_labels, "n_labels", smallest=0)).tolist()
    style.name_points(ax, rank[passed], delta[passed], names, sides=(1,))
    style.plain_numbers(ax.xaxis)
    style.plain_numbers(ax.yaxis)
    style.legend(ax, entries)
    return ax


def volcano(tests: pd.DataFrame, fdr: float = 0.05, n_labels: int = 10, *, ax: Axes | None = None) -> Axes:
    """The p-values of `regress_many` against its estimates. Those with a q-value up to `fdr` stand out."""
    _require(tests, ["estimate", "p_value", "q_value"], "regress_many")
    ranked = tests.dropna(subset=["estimate", "p_value"]).sort_values("p_value", kind="stable")
    x, y = ranked["estimate"].to_numpy(), -np.log10(np.maximum(ranked["p_value"].to_numpy(), 1e-300))
    found, look = ranked["q_value"].to_numpy() <= proportion(fdr, "fdr"), style.dots(len(ranked))
    ax = style.prepare(ax, "Effects and their evidence", "estimate (log odds ratio)", "−log₁₀ p")
    others = ax.scatter(x[~found], y[~found], color=style.GREY, **look)
    chosen = ax.scatter(x[found], y[found], color=style.colour(0), marker="D", **look)
    ax.axvline(0, color=style.LIGHT_GREY, linewidth=1, zorder=0)
    ax.margins(0.1)
    style.name_points(
        ax,
        x[found][:200],
        y[found][:200],
        ranked.index[found][: whole_number(n_labels, "n_labels", smallest=0)].tolist(),
    )
    style.legend(ax, [(chosen, f"q ≤ {fdr:g} ({found.sum():,})"), (others, f"others ({(~found).sum():,})")])
    return ax
