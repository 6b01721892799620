"""What the saved mixtures store. Names in quotes are part of the file format (docs/saving.md).

The classifier and the panel model store their kernels and chains with the functions here.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bmmjax import mixtures
from bmmjax._persistence.labels import Spelling
from bmmjax._persistence.models import State, Storage, check_size
from bmmjax._persistence.values import UnknownContentError
from bmmjax._tables.encoding import Encoding
from bmmjax._tables.saving import encoding_from_format_1, read_encoding, write_encoding
from bmmjax.mixtures.base_estimator import MixtureEstimator
from bmmjax.mixtures.columns.table import Category, WarpedTable
from bmmjax.mixtures.columns.warps import Support, Warp
from bmmjax.mixtures.components import predictive_mixture
from bmmjax.mixtures.draws import Draws, Run
from bmmjax.mixtures.estimator import DPMixture
from bmmjax.mixtures.gibbs import Parameters, Sampler
from bmmjax.mixtures.regressor import DPMixtureRegressor
from bmmjax.mixtures.sampled_estimator import SampledEstimator

# The settings and arrays of kernels and priors are stored under their names in the code, apart from
# these. To rename one in the code, list its new name here beside the stored one.
_STORED_NAMES = {"df": "wishart_df", "strength": "mean_strength", "root": "precision_root"}
_NAMES_IN_CODE = {stored: name for name, stored in _STORED_NAMES.items()}


def _renamed(parts: Mapping[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """A product kernel's names have a prefix, which is "0." in the code and "0/" in a file."""
    divider = "." if names is _NAMES_IN_CODE else "/"
    return {
        divider.join(names.get(word, word) for word in re.split("[./]", key)): part
        for key, part in parts.items()
    }


def with_stored_names(parts: Mapping[str, Any]) -> State:
    return _renamed(parts, _STORED_NAMES)


def with_names_in_code(state: State) -> dict[str, Any]:
    return _renamed(state, _NAMES_IN_CODE)


def by_settings(frozen_class: Any) -> Spelling:
    """Store a kernel or a prior as the fields of its dataclass. One that a file lacks takes its default."""
    names = [field.name for field in dataclasses.fields(frozen_class)]

    def read(**stored: Any) -> Any:
        settings = with_names_in_code(stored)
        if unknown := settings.keys() - names:
            raise UnknownContentError(min(unknown))
        return frozen_class(**settings)

    return Spelling(frozen_class, lambda part: with_stored_names({x: getattr(part, x) for x in names}), read)


KERNELS_AND_PRIORS = {
    "adaptive student kernel": by_settings(mixtures.AdaptiveStudent),
    "beta-binomial kernel": by_settings(mixtures.BetaBinomial),
    "categorical kernel": by_settings(mixtures.Categorical),
    "diagonal normal kernel": by_settings(mixtures.DiagonalNormal),
    "diagonal student kernel": by_settings(mixtures.DiagonalStudent),
    "full normal kernel": by_settings(mixtures.FullNormal),
    "full student kernel": by_settings(mixtures.FullStudent),
    "known-variance normal kernel": by_settings(mixtures.KnownVarianceNormal),
    "product kernel": by_settings(mixtures.Product),
    "dirichlet process": by_settings(mixtures.DirichletProcess),
    "finite mixture": by_settings(mixtures.FiniteMixture),
    "hierarchical dirichlet process": by_settings(mixtures.HierarchicalDirichletProcess),
    "mixture of finite mixtures": by_settings(mixtures.MixtureOfFiniteMixtures),
    "pitman-yor process": by_settings(mixtures.PitmanYor),
}


def check_kernel(kernel: mixtures.Kernel, columns: Encoding | WarpedTable) -> None:
    if isinstance(columns, WarpedTable):
        n_numeric, expected = len(columns.warps), list(columns.levels)
    else:
        n_numeric, expected = len(columns.numeric), [len(known) for known in columns.levels.values()]
    check_size("the columns", sum(abs(factor.width) for factor in kernel.factors), n_numeric + len(expected))
    check_size(
        "the levels",
        [count for factor in kernel.factors for count in getattr(factor, "levels", ())],
        expected,
    )


def write_chains(model: SampledEstimator) -> State:
    """The arrays in "draws" have the chain and the draw as their first axes."""
    run = model._run
    draws, parameters = run.draws, run.draws.parameters
    return {
        "kernel": run.sampler.kernel,
        "prior": run.sampler.prior,
        "n_sweeps": run.sweeps,
        "converged": model.converged_,
        "truncation_filled": run.is_full,
        "draws": {
            "hyperparameters": with_stored_names(parameters.hyper),
            "atoms": with_stored_names(parameters.atoms),
            "prior": with_stored_names(parameters.prior_state),
            "log_weights": parameters.log_weights,
            "statistics": draws.statistics,
            "counts": draws.counts,
            "labels": draws.labels,
            "log_likelihood": draws.log_likelihood,
            "clusters": draws.clusters,
        },
        # These two would take a search for point estimates to compute again.
        "agreement_between_halves": run.diagnostics.between_halves,
        "cluster_counts_agree": run.diagnostics.counts_agree,
    }


def read_chains(
    model: SampledEstimator, state: State, columns: Encoding | WarpedTable, sampler_class: Any
) -> None:
    stored = state["draws"]
    check_kernel(state["kernel"], columns)
    check_size("the type of the labels", "uint8", stored["labels"].dtype.name)
    parameters = Parameters(
        hyper=with_names_in_code(stored["hyperparameters"]),
        atoms=with_names_in_code(stored["atoms"]),
        prior_state=with_names_in_code(stored["prior"]),
        log_weights=stored["log_weights"],
    )
    draws = Draws(
        parameters,
        stored["statistics"],
        stored["counts"],
        stored["labels"],
        stored["log_likelihood"],
        stored.get("clusters"),
    )
    sampler = sampler_class(state["kernel"], state["prior"], n_components=draws.counts.shape[-1])
    diagnostics = draws.diagnose()._replace(
        between_halves=state.get("agreement_between_halves"),
        counts_agree=state.get("cluster_counts_agree", True),
    )
    model._run = Run(sampler, draws, diagnostics, state["n_sweeps"], state["truncation_filled"])
    model.n_components_, model.n_iter_ = sampler.n_components, state["n_sweeps"]
    model.converged_ = state["converged"]


def _write_shared(model: DPMixture | DPMixtureRegressor) -> State:
    return {
        "encoding": write_encoding(model._encoding),
        "groups": model.groups_,
        "seed": model._seed,
        "chains": write_chains(model),
        "summary": model._clusters,
    }


def _read_shared(model: MixtureEstimator, state: State, table: WarpedTable | None = None) -> None:
    model._encoding = read_encoding(state["encoding"])
    model.groups_, model._seed = state["groups"], state["seed"]
    read_chains(model, state["chains"], table or model._encoding, Sampler)
    run = model._run
    check_size("the groups", run.sampler.prior.n_groups, run.draws.counts.shape[-2])
    if run.sampler.kernel.is_conjugate:
        check_size("the statistics", run.sampler.kernel.n_statistics, run.draws.statistics.shape[-1])
    model._mixture = predictive_mixture(run)


_SUPPORT = "rounding_width", "limits", "spike", "shared_width", "grid_step", "bounds", "choices"


def _write_table(table: WarpedTable) -> State:
    return {
        "warped_columns": table.warped,
        "warps": [
            dict(zip(_SUPPORT, support, strict=True), knots=knots, scores=scores)
            for support, knots, scores in table.warps
        ],
        "categories": [
            {"columns": columns, "n_levels": n, "on_codes": on} for columns, n, on in table.categories
        ],
    }


def _read_table(state: State) -> WarpedTable:
    warps = [
        Warp(Support._make(warp[name] for name in _SUPPORT), warp["knots"], warp["scores"])
        for warp in state["warps"]
    ]
    categories = [
        Category(part["columns"], part["n_levels"], part["on_codes"]) for part in state["categories"]
    ]
    return WarpedTable(state["warped_columns"], warps, categories)


def _write_clustering(model: DPMixture) -> State:
    return _write_shared(model) | {
        "warped_table": None if model._table is None else _write_table(model._table),
        "labels": model.labels_,
        "probabilities": model.probabilities_,
        "outliers": model.outliers_,
        "distinguishing_columns": model._contrasts,
    }


def _read_clustering(state: State, options: dict[str, Any]) -> DPMixture:
    model = DPMixture(**options)
    model._table = _read_table(state["warped_table"]) if state.get("warped_table") else None
    _read_shared(model, state, model._table)
    model.outliers_ = state.get("outliers", np.zeros(len(state["labels"]), bool))
    model._contrasts = state.get("distinguishing_columns")
    model._record_columns(model._encoding.columns)
    model.labels_, model.probabilities_ = state["labels"], state["probabilities"]
    model.n_clusters_ = int(np.max(model.labels_)) + 1
    check_size("the clusters", (len(model.labels_), model.n_clusters_), model.probabilities_.shape)
    model._clusters, model._shares = state["summary"], model._cluster_shares()
    return model


def _read_regression(state: State, options: dict[str, Any]) -> DPMixtureRegressor:
    model = DPMixtureRegressor(**options)
    _read_shared(model, state)
    model._record_columns(model._encoding.columns[1:])  # the target is the first
    model._clusters = state["summary"]
    return model


def arrays_from_format_1(old: dict[str, Any]) -> State:
    """A kernel's atoms or hyperparameters."""
    return _renamed(old, {"df": "wishart_df", "strength": "mean_strength", "root": "precision_root"})


def chains_from_format_1(old: dict[str, Any]) -> State:
    run = old["_run"]
    draws, parameters = run["draws"], run["draws"]["parameters"]
    return {
        "kernel": run["sampler"]["kernel"],
        "prior": run["sampler"]["prior"],
        "n_sweeps": run["sweeps"],
        "converged": old["converged_"],
        "truncation_filled": run["is_full"],
        "draws": {
            "hyperparameters": arrays_from_format_1(parameters["hyper"]),
            "atoms": arrays_from_format_1(parameters["atoms"]),
            "prior": parameters["prior_state"],
            "log_weights": parameters["log_weights"],
            **{name: draws[name] for name in ("statistics", "counts", "labels", "log_likelihood")},
        },
    }


def _shared_from_format_1(old: dict[str, Any]) -> State:
    return {
        "encoding": encoding_from_format_1(old["_encoding"]),
        "groups": old["groups_"],
        "seed": old["_seed"],
        "chains": chains_from_format_1(old),
        "summary": old["_clusters"],
    }


def _clustering_from_format_1(old: dict[str, Any]) -> State:
    return _shared_from_format_1(old) | {"labels": old["labels_"], "probabilities": old["probabilities_"]}


STORAGE = {
    "dp mixture": Storage(
        DPMixture, _write_clustering, _read_clustering, _clustering_from_format_1, KERNELS_AND_PRIORS
    ),
    "dp mixture regressor": Storage(
        DPMixtureRegressor, _write_shared, _read_regression, _shared_from_format_1, KERNELS_AND_PRIORS
    ),
}
