"""From the options of a mixture estimator to its kernel, prior and plan."""

import numbers
from typing import Any

import numpy as np

from bmmjax import mixtures
from bmmjax._runtime.options import choice, make_seed, positive, whole_number
from bmmjax._tables.encoding import Encoding
from bmmjax.mixtures.chains import Plan

MAX_COMPONENTS = 256  # labels are stored in one byte
MAX_FULL_COLUMNS = 100
_AUTO_FULL_COLUMNS = 50
_FEW_ROWS, _FEW_COLUMNS, _FEW_VISITS = 2000, 12, 5000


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
    if name == "diagonal" or (name == "auto" and width > _AUTO_FULL_COLUMNS):
        return mixtures.DiagonalNormal(width)
    if width > MAX_FULL_COLUMNS:
        raise ValueError(
            f"kernel='full' takes at most {MAX_FULL_COLUMNS} numeric columns, not {width}. Use 'diagonal'."
        )
    return mixtures.FullNormal(width)


def make_kernel(name: Any, variance: Any, encoding: Encoding) -> mixtures.Kernel:
    name = choice(name, "kernel", ("auto", "full", "diagonal", "known variance"))
    if variance is not None and name != "known variance":
        raise ValueError(
            f"variance is given, but kernel is {name!r}. Set kernel='known variance', or drop variance."
        )
    parts = [_normal_kernel(name, variance, encoding)] if encoding.numeric else []
    if encoding.levels:
        parts.append(mixtures.Categorical(tuple(len(levels) for levels in encoding.levels.values())))
    return parts[0] if len(parts) == 1 else mixtures.Product(tuple(parts))


def make_panel_kernel(name: Any, tails: Any, encoding: Encoding) -> mixtures.Kernel:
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


def positive_or_none(value: Any, name: str) -> float | None:
    return None if value is None else positive(value, name)


def make_prior(name: Any, concentration: Any, discount: Any, n_groups: int | None) -> mixtures.WeightPrior:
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


def first_truncation(options: dict[str, Any]) -> int:
    if options["n_components"] is not None:
        return whole_number(options["n_components"], "n_components", MAX_COMPONENTS)
    if options.get("prior") == "finite":
        raise ValueError("prior='finite' needs n_components, its number of components.")
    # Components cost NUTS and SVI more, and a panel their square.
    usual = 32 if options.get("method") == "gibbs" else 10
    return min(usual, whole_number(options["max_components"], "max_components", MAX_COMPONENTS))


def make_plan(options: dict[str, Any], n_rows: int, n_columns: int) -> Plan:
    """Small tables are cheap to sweep, and their posteriors are broad enough to need it."""
    is_small = n_rows <= _FEW_ROWS and n_columns <= _FEW_COLUMNS
    return _plan(options, *((1000, 8, 250) if is_small else (400, 4, 50)))


def make_panel_plan(options: dict[str, Any], n_visits: int) -> Plan:
    return _plan(options, *((600, 8, 100) if n_visits <= _FEW_VISITS else (300, 4, 50)))


def _plan(options: dict[str, Any], usual_sweeps: int, stretch: int, n_draws: int) -> Plan:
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
        if options.get("prior") == "finite"
        else whole_number(options["max_components"], "max_components", MAX_COMPONENTS),
        from_one=choice(options["start"], "start", ("many", "one")) == "one",
        seed=make_seed(options["random_state"]),
        progress=options["progress"],
        checkpoint=options["checkpoint"],
    )
