"""Figures of fitted models. Each function draws on `ax`, or on a new figure, and returns the axes.

None changes a global setting or needs a display. Colours are safe for colour-blind readers, and whatever
they tell apart also differs in shape, line or place.
"""

from bmmjax.plots.classes import calibration, confusion, decision_regions
from bmmjax.plots.count_clusters import clones
from bmmjax.plots.count_rows import funnel, residual_trend
from bmmjax.plots.counts import components, residuals, series, shrinkage
from bmmjax.plots.mixtures import clusters, density, differences, regression, similarity, traces
from bmmjax.plots.panels import alluvial, trajectories
from bmmjax.plots.scores import variants, volcano, words

__all__ = [
    "alluvial",
    "calibration",
    "clones",
    "clusters",
    "components",
    "confusion",
    "decision_regions",
    "density",
    "differences",
    "funnel",
    "regression",
    "residual_trend",
    "residuals",
    "series",
    "shrinkage",
    "similarity",
    "traces",
    "trajectories",
    "variants",
    "volcano",
    "words",
]
