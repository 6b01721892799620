"""From the options of a mixture estimator to its kernel, prior and plan."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from bmmjax import mixtures
from bmmjax._runtime.options import choice, make_seed, positive, whole_number
from bmmjax._runtime.wording import counted
from bmmjax._tables.encoding import Encoding, learn_encoding, learn_encoding_as
from bmmjax.mixtures.chains import Plan
from bmmjax.mixtures.gibbs import Sampler

MAX_COMPONENTS = 256  # labels are stored in one byte
MAX_FULL_COLUMNS = 100
AUTO_FULL_COLUMNS = 50
_FEW_ROWS, _FEW_COLUMNS, MANY_ROWS = 2000, 12, 20_000
MAX_DRAW_BYTES = 8e9


def encoding_for(kernel: Any, frame: pd.DataFrame, by_name: bool, always_numeric: Any = None) -> Encoding:
    """A kernel object says how its columns are encoded. Otherwise the table does."""
    if not isinstance(kernel, mixtures.Kernel):
        return learn_encoding(frame, by_name, always_numeric)
    if kernel.width != frame.shape[1]:
        raise ValueError(
            f"The kernel takes {counted(kernel.width, 'column')}, but the data have {frame.shape[1]}: "
            f"{frame.columns.tolist()}. Give a kernel of that width."
        )
    is_category = [kind == "category" for kind in kernel.column_kinds]
    if is_category != sorted(is_category):
        raise ValueError("The kernel has categories before numbers. Put its Categorical part last.")
    encoding = learn_encoding_as(frame, by_name, kernel.column_kinds)
    expected = [count for factor in kernel.factors for count in getattr(factor, "levels", ())]
    for (name, levels), count in zip(encoding.levels.items(), expected, strict=False):
        if len(levels) != count:
            raise ValueError(f"Column {name!r} has {len(levels)} levels, but the kernel expects {count}.")
    return encoding


def _normal_kernel(name: str, variance: Any, encoding: Encoding) -> mixtures.Kernel:
    width = len(encoding.numeric)
    if name == "known variance":
        given = np.asarray(np.nan if variance is None else variance, float)
        if given.shape not in ((), (width,)) or not (np.isfinite(given) & (given > 0)).all():
            raise ValueError(
                f"variance is {variance!r}, but must be a positive number, or one for each of "
                f"{width} columns."
            )
        return mixtures.KnownVarianceNormal(width, tuple((given / encoding.scale**2).tolist()))
    if name == "diagonal" or (name == "auto" and width > AUTO_FULL_COLUMNS):
        return mixtures.DiagonalNormal(width)
    if width > MAX_FULL_COLUMNS:
        raise ValueError(
            f"kernel='full' takes at most {MAX_FULL_COLUMNS} numeric columns, not {width}. Use 'diagonal'."
        )
    return mixtures.FullNormal(width)


def make_kernel(name: Any, variance: Any, encoding: Encoding) -> mixtures.Kernel:
    if variance is not None and name != "known variance":
        raise ValueError(
            f"variance is given, but kernel is {name!r}. Set kernel='known variance', or drop variance."
        )
    if isinstance(name, mixtures.Kernel):
        return name
    name = choice(name, "kernel", ("auto", "full", "diagonal", "known variance"))
    parts = [_normal_kernel(name, variance, encoding)] if encoding.numeric else []
    if encoding.levels:
        parts.append(mixtures.Categorical(tuple(len(levels) for levels in encoding.levels.values())))
    return parts[0] if len(parts) == 1 else mixtures.Product(tuple(parts))


def positive_or_none(value: Any, name: str) -> float | None:
    return None if value is None else positive(value, name)


def make_prior(name: Any, concentration: Any, discount: Any, n_groups: int | None) -> mixtures.WeightPrior:
    if isinstance(name, mixtures.WeightPrior):
        if concentration is not None:
            raise ValueError("concentration is given beside a prior object. Set it in the prior instead.")
        if name.n_groups != (n_groups or 1) or isinstance(name, mixtures.OneMixtureAClass):
            raise ValueError(
                f"prior is {name!r}, but the data have {counted(n_groups or 1, 'group')}. Groups need a "
                "HierarchicalDirichletProcess of that many."
            )
        return name
    name = choice(name, "prior", ("dirichlet process", "pitman-yor", "finite", "mixture of finite mixtures"))
    concentration = positive_or_none(concentration, "concentration")
    if n_groups is not None and name != "dirichlet process":
        raise ValueError(f"prior is {name!r}, but groups need the 'dirichlet process'.")
    if name == "pitman-yor":
        if not (isinstance(discount, numbers.Real) and 0 <= float(discount) < 1):
            raise ValueError(f"discount is {discount!r}, but must be at least 0 and below 1.")
        return mixtures.PitmanYor(float(discount), concentration)
    if name == "finite":
        return mixtures.FiniteMixture(concentration or 1.0)
    if name == "mixture of finite mixtures":
        return mixtures.MixtureOfFiniteMixtures(concentration or 1.0)
    if n_groups is None:
        return mixtures.DirichletProcess(concentration)
    return mixtures.HierarchicalDirichletProcess(n_groups, concentration)


def is_finite(prior: Any) -> bool:
    """Whether the number of components is part of the model, and not a truncation that may grow."""
    return prior == "finite" or isinstance(prior, mixtures.FiniteMixture)


def _joins_components(options: dict[str, Any]) -> bool:
    return "n_clusters" in options and options["kernel"] == "auto"


def first_truncation(options: dict[str, Any], n_columns: int = 1) -> int:
    if options["n_components"] is not None:
        return whole_number(options["n_components"], "n_components", MAX_COMPONENTS)
    if is_finite(options.get("prior")):
        raise ValueError("A finite prior needs n_components, its number of components.")
    # Components cost NUTS and SVI more, a panel their square, and a wide table the cube of its columns.
    usual = 20 if _joins_components(options) and n_columns > _FEW_COLUMNS else 32
    usual = usual if options.get("method") == "gibbs" else 10
    return min(usual, whole_number(options["max_components"], "max_components", MAX_COMPONENTS))


def make_plan(options: dict[str, Any], n_rows: int, n_columns: int) -> Plan:
    """Small tables are cheap to sweep, and their posteriors are broad enough to need it."""
    is_small = n_rows <= _FEW_ROWS and n_columns <= _FEW_COLUMNS
    if not _joins_components(options):
        return plan_with_defaults(options, *((1000, 8, 250) if is_small else (400, 4, 50)))
    # The clusters settle long before the components do.
    if is_small:
        return plan_with_defaults(options, 600, 8, 100)
    n_sweeps = 400 if n_rows <= _FEW_ROWS else 200 if n_rows <= MANY_ROWS else 80
    return plan_with_defaults(options, n_sweeps, 1600 // n_sweeps, max(n_sweeps // 8, 25))


def plan_with_defaults(options: dict[str, Any], usual_sweeps: int, stretch: int, n_draws: int) -> Plan:
    n_sweeps, max_sweeps = options["n_sweeps"], options["max_sweeps"]
    n_sweeps = usual_sweeps if n_sweeps is None else whole_number(n_sweeps, "n_sweeps", smallest=8)
    return Plan(
        n_chains=whole_number(options["n_chains"], "n_chains", 64),
        n_sweeps=n_sweeps,
        max_sweeps=n_sweeps * stretch
        if max_sweeps is None
        else whole_number(max_sweeps, "max_sweeps", smallest=n_sweeps),
        n_draws=n_draws,
        max_components=0
        if is_finite(options.get("prior"))
        else whole_number(options["max_components"], "max_components", MAX_COMPONENTS),
        from_one=choice(options["start"], "start", ("many", "one")) == "one",
        seed=make_seed(options["random_state"]),
        progress=options["progress"],
        checkpoint=options["checkpoint"],
    )


def check_draws_fit(plan: Plan, bytes_per_draw: int, components: str, data: str, remedy: str) -> None:
    """Refuse at once a model whose draws could not fit in memory."""
    if (needed := plan.n_chains * plan.n_draws * bytes_per_draw) > MAX_DRAW_BYTES:
        raise ValueError(
            f"{plan.n_chains} chains of {components} components would keep {needed / 1e9:,.0f} GB of draws "
            f"for {data}, and the limit is {MAX_DRAW_BYTES / 1e9:g} GB. {remedy}."
        )


def check_mixture_fits(sampler: Sampler, plan: Plan, n_rows: int, can_grow: bool) -> None:
    """The limit holds for the largest truncation that the fit may grow to."""
    size, n_groups = max(sampler.n_components, plan.max_components * can_grow), sampler.prior.n_groups
    # A component has statistics, an atom of about twice their size, and a count and a weight in each group.
    per_draw = 8 * size * (3 * sampler.numbers_per_component + 2 * n_groups) + n_rows
    data = f"{n_rows:,} rows, {sampler.kernel.width:,} columns and {n_groups:,} groups"
    remedy = "Lower max_components, n_components or n_chains, use kernel='diagonal', or drop some columns"
    check_draws_fit(plan, per_draw, f"up to {size}", data, remedy)
