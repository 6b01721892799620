"""Checks of the options that the count models share."""

import warnings
from typing import Any

from numpy.typing import NDArray

from bmmjax._runtime.options import make_seed, proportion, whole_number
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
    """Every model that `largest` contains, itself included."""
    families = (False, True) if largest.overdispersed else (False,)
    return [Model(size, family) for family in families for size in range(1, largest.n_components + 1)]


def candidate_models(n_components: Any, family: str, max_components: Any) -> list[Model]:
    if isinstance(n_components, str) and n_components == "auto":
        return models_within(make_model(max_components, family, "max_components"))
    return [make_model(n_components, family)]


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


def warn_if_unconverged(converged: NDArray) -> None:
    if not converged.all():
        from sklearn.exceptions import ConvergenceWarning

        which = "The fit" if converged.size == 1 else f"{(~converged).sum():,} of {converged.size:,} fits"
        message = f"{which} stopped short of an optimum. Raise max_iter, or use the default optimizer."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
