"""What the saved count models store. Names in quotes are part of the file format (docs/saving.md)."""

from typing import Any

import numpy as np

from bmmjax._persistence.models import State, Storage, check_size
from bmmjax._runtime.options import whole_number
from bmmjax.betabinom.count_options import MAX_COMPONENTS
from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.estimator import BetaBinomialMixture
from bmmjax.betabinom.inference.population import Population
from bmmjax.betabinom.mixture_fits import PER_COMPONENT, PER_SERIES, MixtureFits

_ARRAYS = ("names", *PER_SERIES, *PER_COMPONENT)  # public attributes, stored under the same names


def _write_fits(fits: MixtureFits) -> State:
    return {name: getattr(fits, name) for name in _ARRAYS}


def _read_fits(state: State, _: Any = None) -> MixtureFits:
    shape = state["weights"].shape
    check_size("the series", {state[name].shape for name in ("names", *PER_SERIES)}, {shape[:1]})
    check_size("the components", {state[name].shape for name in PER_COMPONENT}, {shape})
    return MixtureFits(**{name: state[name] for name in _ARRAYS})


def _write_mixture(model: BetaBinomialMixture) -> State:
    series, posterior = model._series, model._posterior
    pairs = series.pairs
    state = {
        "fit": _write_fits(model._fits),
        "data": {"successes": pairs.successes, "trials": pairs.trials, "frequency": pairs.frequency},
        "allows_overdispersion": series.model.overdispersed,
        "seed": series.seed,
    }
    if posterior is not None:  # it takes seconds to draw again
        state["posterior"] = dict(zip(("component", "weights", "alpha", "beta"), posterior, strict=True))
    return state


def _read_mixture(state: State, options: dict[str, Any]) -> BetaBinomialMixture:
    model, fits, data = BetaBinomialMixture(**options), _read_fits(state["fit"]), state["data"]
    size = int(fits.n_components[0])
    check_size("the components", (1, size), fits.weights.shape)
    whole_number(size, "the number of components", MAX_COMPONENTS)
    pairs = CountPairs(
        data["successes"], data["trials"], data["frequency"], np.array([0, len(data["trials"])])
    )
    model._adopt(fits, pairs, state["allows_overdispersion"], state["seed"])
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
