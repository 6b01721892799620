"""What the saved count models store. Names in quotes are part of the file format (docs/saving.md)."""

from typing import Any

import numpy as np

from bmmjax._persistence.models import State, Storage, check_size
from bmmjax._runtime.options import whole_number
from bmmjax.betabinom.cells import Cells
from bmmjax.betabinom.count_options import MAX_COMPONENTS
from bmmjax.betabinom.estimator import BetaBinomialMixture
from bmmjax.betabinom.inference.population import Population
from bmmjax.betabinom.inference.uncertainty import FittedSeries
from bmmjax.betabinom.mixture_fits import MixtureFits
from bmmjax.betabinom.results import Components, Model

# Public attributes of MixtureFits, which are stored under the same names.
_PER_SERIES = ("names", "family", "n_components", "n_observations", "log_likelihood", "converged", "n_iter")
_PER_COMPONENT = ("weights", "mean", "overdispersion", "alpha", "beta", "boundary")


def _write_fits(fits: MixtureFits) -> State:
    return {name: getattr(fits, name) for name in _PER_SERIES + _PER_COMPONENT}


def _read_fits(state: State, _: Any = None) -> MixtureFits:
    shape = state["weights"].shape
    check_size("the series", {state[name].shape for name in _PER_SERIES}, {shape[:1]})
    check_size("the components", {state[name].shape for name in _PER_COMPONENT}, {shape})
    return MixtureFits(**{name: state[name] for name in _PER_SERIES + _PER_COMPONENT})


def _write_mixture(model: BetaBinomialMixture) -> State:
    series, posterior = model._series, model._posterior
    pairs = series.cells
    state = {
        "fit": _write_fits(model._fits),
        "data": {"successes": pairs.successes, "trials": pairs.trials, "frequency": pairs.count},
        "allows_overdispersion": series.model.overdispersed,
        "seed": series.seed,
    }
    if posterior is not None:  # it takes seconds to draw again
        state["posterior"] = {
            "component": posterior.component,
            "weights": posterior.weights,
            "alpha": posterior.alpha,
            "beta": posterior.beta,
        }
    return state


def _read_mixture(state: State, options: dict[str, Any]) -> BetaBinomialMixture:
    model, fits, data = BetaBinomialMixture(**options), _read_fits(state["fit"]), state["data"]
    size = int(fits.n_components[0])
    check_size("the components", (1, size), fits.weights.shape)
    whole_number(size, "the number of components", MAX_COMPONENTS)
    model.weights_, model.mean_, model.overdispersion_ = fits.weights[0], fits.mean[0], fits.overdispersion[0]
    model.alpha_, model.beta_, model.boundary_ = fits.alpha[0], fits.beta[0], fits.boundary[0]
    model.n_components_, model.family_ = size, str(fits.family[0])
    model.log_likelihood_ = float(fits.log_likelihood[0])
    model.n_observations_ = float(fits.n_observations[0])
    model.converged_, model.n_iter_ = bool(fits.converged[0]), int(fits.n_iter[0])
    model._fits, model._posterior = fits, None
    model._series = FittedSeries(
        Cells(data["successes"], data["trials"], data["frequency"], np.array([0, len(data["trials"])])),
        Model(size, state["allows_overdispersion"]),
        Components(fits.weights, fits.alpha, fits.beta),
        model.boundary_,
        model.log_likelihood_,
        state["seed"],
    )
    if drawn := state.get("posterior"):
        model._posterior = Population(drawn["component"], drawn["weights"], drawn["alpha"], drawn["beta"])
    return model


def _mixture_from_format_1(old: dict[str, Any]) -> State:
    series, pairs = old["_series"], old["_series"]["cells"]
    state = {
        "fit": old["_fits"],
        "data": {"successes": pairs["successes"], "trials": pairs["trials"], "frequency": pairs["count"]},
        "allows_overdispersion": series["model"]["overdispersed"],
        "seed": series["seed"],
    }
    return state | ({"posterior": old["_posterior"]} if old["_posterior"] else {})


STORAGE = {
    "beta-binomial mixture": Storage(
        BetaBinomialMixture, _write_mixture, _read_mixture, _mixture_from_format_1
    ),
    "mixture fits": Storage(MixtureFits, _write_fits, _read_fits, from_format_1=dict),  # the same names
}
