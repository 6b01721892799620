"""Sampling a panel, and blurring it if that is what keeps its chains apart."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bmmjax._runtime import processes
from bmmjax.dynamic.coarsening import lasting_variance
from bmmjax.dynamic.panel import make_panel
from bmmjax.mixtures.chains import Plan, run_gibbs
from bmmjax.mixtures.draws import Run, Sampler


def run_coarsened(
    x: NDArray, cell_variance: NDArray, n_blurred: int, sampler: Sampler, plan: Plan
) -> tuple[Run, NDArray]:
    """The run, and the variance that was added to each of the first `n_blurred` columns."""
    run = run_gibbs(make_panel(x, cell_variance), sampler, plan._replace(patient=not n_blurred))
    blur = np.zeros(x.shape[2])
    if run.diagnostics.partitions_agree or not n_blurred:
        return run, blur
    labels = run.draws.labels[:, -1][..., processes.local_part(len(x))]
    blur[:n_blurred] = np.mean(
        processes.gather([lasting_variance(own, labels) for own in x.T[:n_blurred]]), 0
    )
    if not blur.any() and 2 * run.sweeps > plan.max_sweeps:
        return run, blur
    folder = None if plan.checkpoint is None else Path(plan.checkpoint) / "second"
    plan = plan._replace(n_sweeps=min(2 * run.sweeps, plan.max_sweeps), checkpoint=folder)
    return run_gibbs(make_panel(x, cell_variance + blur), run.sampler, plan), blur
