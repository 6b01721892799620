"""Checks of the options that the count models share."""

import warnings
from typing import Any

from numpy.typing import NDArray

from bmmjax._runtime.options import make_seed, proportion, whole_number
from bmmjax._runtime.wording import counted
from bmmjax.betabinom.fitting.blocks import Settings
from bmmjax.betabinom.results import Model

MAX_COMPONENTS = 16
MAX_STARTS = 1000
FAMILIES = ("binomial", "beta-binomial")


def make_model(n_components: Any, family: str, name: str = "n_components") -> Model:
    if family not in FAMILIES:
        raise ValueError(f"family is {family!r}, but must be 'beta-binomial' or 'binomial'.")
    return Model(whole_number(n_components, name, MAX_COMPONENTS), family == "beta-binomial")


def models_within(largest: Model) -> list[Model]:
    """Every model that `largest` contains, itself included, with the binomial ones first."""
    models = [model for size in range(largest.n_components) for model in largest.nested(size + 1)]
    return sorted(models, key=lambda model: model.overdispersed)


def largest_model(n_components: Any, family: str, max_components: Any) -> tuple[Model, bool]:
    """The largest model that the options allow, and whether BIC is to choose among those within it."""
    if not isinstance(n_components, str):
        return make_model(n_components, family), False
    if n_components != "auto":
        raise ValueError(f"n_components is {n_components!r}, but must be a whole number or 'auto'.")
    limit = MAX_COMPONENTS if max_components is None else max_components
    return make_model(limit, family, "max_components"), True


def coverage(level: Any) -> float:
    if proportion(level, "level") <= 0.1:
        raise ValueError(
            f"level is {level!r}, which looks like an error rate. Give the coverage, such as 0.95."
        )
    return float(level)


def make_settings(
    random_state: Any,
    progress: bool | None,
    optimizer: Any = None,
    n_starts: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
) -> Settings:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(f"optimizer is {optimizer!r}, but must be an optax optimiser such as optax.lbfgs().")
    return Settings(
        optimizer,
        None if n_starts is None else whole_number(n_starts, "n_starts", MAX_STARTS),
        None if max_iter is None else whole_number(max_iter, "max_iter"),
        None if tol is None else proportion(tol, "tol"),
        make_seed(random_state),
        progress,
    )


def _warn(message: str) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=5)


def warn_if_unconverged(converged: NDArray) -> None:
    if not converged.all():
        which = "The fit" if converged.size == 1 else f"{(~converged).sum():,} of {converged.size:,} fits"
        _warn(f"{which} stopped short of an optimum. Raise max_iter, or use the default optimizer.")


def warn_if_at_limit(sizes: NDArray, limit: int) -> None:
    if count := int((sizes == limit).sum()):
        which = "" if sizes.size == 1 else f" for {count:,} of {sizes.size:,} series"
        remedy = (
            "Raise max_components, or leave it unset."
            if limit < MAX_COMPONENTS
            else "No more can be fitted. If the rates vary continuously, use family='beta-binomial'."
        )
        _warn(
            f"The search stopped at its limit of {counted(limit, 'component')}{which}, where BIC was still "
            f"improving, so more components may fit better. {remedy}"
        )
