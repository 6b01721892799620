"""From the options of a mixture estimator to its kernel, prior and plan."""

import numbers
from typing import Any

import numpy as np

from bmmjax import mixtures
from bmmjax.estimators.table_encoding import Encoding
from bmmjax.numerics.checks import choice, make_seed, whole_number
from bmmjax.runs.chains import Plan

MAX_COMPONENTS = 256  # labels are stored in one byte
MAX_FULL_COLUMNS = 100
_AUTO_FULL_COLUMNS = 50
_FEW_ROWS, _FEW_COLUMNS = 2000, 12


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


def make_prior(name: Any, concentration: Any, discount: Any, n_groups: int | None) -> mixtures.WeightPrior:
    name = choice(name, "prior", ("dirichlet process", "pitman-yor", "finite", "mixture of finite mixtures"))
    if concentration is not None and not (
        isinstance(concentration, numbers.Real) and 0 < float(concentration) < np.inf
    ):
        raise ValueError(f"concentration is {concentration!r}, but must be a positive number, or None.")
    concentration = None if concentration is None else float(concentration)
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
    if options["prior"] == "finite":
        raise ValueError("prior='finite' needs n_components, its number of components.")
    usual = 10 if options["method"] != "gibbs" else 32
    return min(usual, whole_number(options["max_components"], "max_components", MAX_COMPONENTS))


def make_plan(options: dict[str, Any], n_rows: int, n_columns: int) -> Plan:
    """Small tables are cheap to sweep, and their posteriors are broad enough to need it."""
    is_small = n_rows <= _FEW_ROWS and n_columns <= _FEW_COLUMNS
    n_sweeps, max_sweeps = options["n_sweeps"], options["max_sweeps"]
    n_sweeps = (
        (1000 if is_small else 400) if n_sweeps is None else whole_number(n_sweeps, "n_sweeps", smallest=8)
    )
    return Plan(
        n_chains=whole_number(options["n_chains"], "n_chains", 64),
        n_sweeps=n_sweeps,
        max_sweeps=n_sweeps * (8 if is_small else 4)
        if max_sweeps is None
        else whole_number(max_sweeps, "max_sweeps", smallest=n_sweeps),
        n_draws=250 if is_small else 50,
        max_components=0
        if options["prior"] == "finite"
        else whole_number(options["max_components"], "max_components", MAX_COMPONENTS),
        from_one=choice(options["start"], "start", ("many", "one")) == "one",
        seed=make_seed(options["random_state"]),
        progress=options["progress"],
    )
