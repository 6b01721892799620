"""Refuse at once a mixture or a panel whose draws could not fit in memory."""

from typing import Any

from bmmjax._tables.encoding import Encoding
from bmmjax.mixtures import options
from bmmjax.mixtures.chains import Plan
from bmmjax.mixtures.draws import Sampler

MAX_DRAW_BYTES = 8e9


def _refuse_above_limit(plan: Plan, bytes_a_draw: int, components: str, data: str, remedy: str) -> None:
    if (needed := plan.n_chains * plan.n_draws * bytes_a_draw) > MAX_DRAW_BYTES:
        raise ValueError(
            f"{plan.n_chains} chains of {components} components would keep {needed / 1e9:,.0f} GB of draws "
            f"for {data}, and the limit is {MAX_DRAW_BYTES / 1e9:g} GB. {remedy}."
        )


def check_draws_fit(chosen: dict[str, Any], encoding: Encoding, n_rows: int, n_groups: int) -> None:
    """The limit holds for the largest truncation that the fit may grow to."""
    plan = options.make_plan(chosen, n_rows, len(encoding.used))
    first = options.first_truncation(chosen)
    size = max(first, plan.max_components) if chosen["method"] == "gibbs" else first
    n_features = options.make_kernel(chosen["kernel"], chosen["variance"], encoding).n_features
    # A component has statistics, an atom of about twice their size, and a count and a weight in each group.
    a_draw = 8 * size * (3 * n_features + 2 * n_groups) + n_rows
    data = f"{n_rows:,} rows, {len(encoding.used):,} columns and {n_groups:,} groups"
    remedy = (
        "Lower max_components, n_components or n_chains, use kernel='diagonal', or use fewer columns or "
        "groups"
    )
    _refuse_above_limit(plan, a_draw, f"up to {size}", data, remedy)


def check_panel_draws_fit(sampler: Sampler, plan: Plan, n_subjects: int, n_times: int) -> None:
    """At the first truncation, since the weights grow with its square and most panels never need more."""
    size = sampler.n_components
    a_draw = n_times * (8 * size * (2 * sampler.kernel.n_features + size) + n_subjects)
    data = f"{n_subjects:,} subjects, {n_times:,} times and {sampler.kernel.width:,} columns"
    remedy = (
        "Bin the times with period=, lower n_components or n_chains, use kernel='diagonal', or use fewer "
        "columns"
    )
    _refuse_above_limit(plan, a_draw, str(size), data, remedy)
