"""From the options of `DynamicClustering` to its sampler and plan."""

import numbers
from typing import Any

import numpy as np

from bmmjax import mixtures
from bmmjax._runtime.options import choice
from bmmjax._tables.encoding import Encoding
from bmmjax.dynamic.gibbs import PanelSampler
from bmmjax.dynamic.model import refuse_given_values
from bmmjax.mixtures.chains import Plan
from bmmjax.mixtures.options import check_draws_fit, make_kernel, plan_with_defaults

_FEW_VISITS = 5000


def make_panel_kernel(name: Any, tails: Any, encoding: Encoding) -> mixtures.Kernel:
    if isinstance(name, mixtures.Kernel):
        if tails != "auto":
            raise ValueError(
                "tails is given beside a kernel object. Choose the tails with the kernel instead."
            )
        refuse_given_values(name)
        return name
    name = choice(name, "kernel", ("auto", "full", "diagonal"))
    if isinstance(tails, str):
        tails = choice(tails, "tails", ("auto", "normal"))
    elif not (isinstance(tails, numbers.Real) and 0 < float(tails) < np.inf):
        raise ValueError(f"tails is {tails!r}, but must be 'auto', 'normal' or positive degrees of freedom.")
    # For one column the two kernels are one model, and the diagonal one is quicker.
    kernel = make_kernel("diagonal" if len(encoding.numeric) == 1 else name, None, encoding)

    def with_tails(part: mixtures.Kernel) -> mixtures.Kernel:
        if isinstance(part, mixtures.Product):
            return mixtures.Product(tuple(map(with_tails, part.parts)))
        if tails == "normal" or isinstance(part, mixtures.Categorical):
            return part
        heavy = mixtures.FullStudent if isinstance(part, mixtures.FullNormal) else mixtures.DiagonalStudent
        return heavy(part.width, None if tails == "auto" else float(tails))

    return with_tails(kernel)


def make_panel_plan(options: dict[str, Any], n_visits: int) -> Plan:
    return plan_with_defaults(options, *((600, 8, 100) if n_visits <= _FEW_VISITS else (300, 4, 50)))


def check_panel_fits(sampler: PanelSampler, plan: Plan, n_subjects: int, n_times: int) -> None:
    """At the first truncation, since the weights grow with its square and most panels never need more."""
    size = sampler.n_components
    per_draw = n_times * (8 * size * (2 * sampler.numbers_per_component + size) + n_subjects)
    data = f"{n_subjects:,} subjects, {n_times:,} times and {sampler.kernel.width:,} columns"
    remedy = "Bin the times with period=, lower n_components or n_chains, or use kernel='diagonal'"
    check_draws_fit(plan, per_draw, str(size), data, remedy)
