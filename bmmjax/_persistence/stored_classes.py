"""The only classes that a saved model can hold, under the names that files know them by.

A name never changes once it is released. A class may move or be renamed: then only its address changes.
To add an estimator, list it in MODELS, any new classes that it holds in PARTS, and its sizes in
stored_sizes.py.
"""

import dataclasses
import importlib
from typing import Any

MODELS = {
    "beta-binomial mixture": "betabinom.estimator:BetaBinomialMixture",
    "mixture fits": "betabinom.mixture_fits:MixtureFits",
    "dp mixture": "mixtures.estimator:DPMixture",
    "dp mixture regressor": "mixtures.regressor:DPMixtureRegressor",
    "dp mixture classifier": "classifier.estimator:DPMixtureClassifier",
    "dynamic clustering": "dynamic.estimator:DynamicClustering",
}
PARTS = {
    "count cells": "betabinom.cells:Cells",
    "count components": "betabinom.results:Components",
    "count model": "betabinom.results:Model",
    "count population": "betabinom.inference.population:Population",
    "count series": "betabinom.inference.uncertainty:FittedSeries",
    "diagnostics": "mixtures.draws:Diagnostics",
    "draws": "mixtures.draws:Draws",
    "encoding": "_tables.encoding:Encoding",
    "parameters": "mixtures.gibbs:Parameters",
    "predictive terms": "mixtures.terms:Terms",
    "run": "mixtures.draws:Run",
    "sampler": "mixtures.gibbs:Sampler",
    "class columns": "classifier.column_mixtures:ColumnMixtures",
    "class density": "classifier.density:Density",
    "class members": "classifier.ensemble:Members",
    "class mixtures": "classifier.class_mixtures:ClassMixtures",
    "class pool": "classifier.pool:Pool",
    "class ramps": "classifier.local_mixture:Ramps",
    "class ranks": "classifier.scales:Ranks",
    "cluster sums": "_tables.cluster_sums:ClusterSums",
    "classifier": "classifier.ensemble:Classifier",
    "local mixture": "classifier.local_mixture:LocalMixture",
    "panel chains": "dynamic.predictive:Chains",
    "panel encoding": "dynamic.inputs:PanelEncoding",
    "panel layout": "dynamic.inputs:Layout",
    "panel sampler": "dynamic.gibbs:Sampler",
    "telescopic process": "dynamic.prior:Telescopic",
    "diagonal student kernel": "mixtures.kernels.student:DiagonalStudent",
    "full student kernel": "mixtures.kernels.student:FullStudent",
    "categorical kernel": "mixtures.kernels.categorical:Categorical",
    "diagonal normal kernel": "mixtures.kernels.independent:DiagonalNormal",
    "full normal kernel": "mixtures.kernels.full:FullNormal",
    "known-variance normal kernel": "mixtures.kernels.independent:KnownVarianceNormal",
    "product kernel": "mixtures.kernels.product:Product",
    "dirichlet process": "mixtures.priors.dirichlet:DirichletProcess",
    "finite mixture": "mixtures.priors.dirichlet:FiniteMixture",
    "hierarchical dirichlet process": "mixtures.priors.hierarchical:HierarchicalDirichletProcess",
    "mixture of finite mixtures": "mixtures.priors.dirichlet:MixtureOfFiniteMixtures",
    "pitman-yor process": "mixtures.priors.pitman_yor:PitmanYor",
}
_ADDRESSES = MODELS | PARTS
_NAMES = {f"bmmjax.{address}": name for name, address in _ADDRESSES.items()}
# Options that belong to one machine, and Python's and scikit-learn's own bookkeeping.
_NOT_STORED = ("device", "checkpoint", "__", "_metadata_request", "_sklearn_", "_skl_", "_parent_callback")


class UnknownClassError(ValueError):
    """A file names a class that this release does not have."""


def name_of(kind: type) -> str | None:
    return _NAMES.get(f"{kind.__module__}:{kind.__qualname__}")


def class_named(name: str) -> Any:
    if name not in _ADDRESSES:
        raise UnknownClassError(name)
    module, attribute = _ADDRESSES[name].split(":")
    return getattr(importlib.import_module(f"bmmjax.{module}"), attribute)


def declared_fields(kind: Any) -> list[str] | None:
    """Those of a named tuple or a dataclass. An estimator declares none."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind._fields) if hasattr(kind, "_fields") else None


def _is_field(kind: type, name: str) -> bool:
    """Not a cached property's value, and nothing that would hide a method."""
    return not (hasattr(kind, name) or name.startswith(_NOT_STORED))


def fields_of(value: Any) -> dict[str, Any]:
    """An estimator stores what it would pickle."""
    if (names := declared_fields(type(value))) is not None:
        return {name: getattr(value, name) for name in names}
    return {name: part for name, part in value.__getstate__().items() if _is_field(type(value), name)}


def build(name: str, fields: dict[str, Any]) -> Any:
    kind = class_named(name)
    if (names := declared_fields(kind)) is not None:
        if set(names) != set(fields):
            raise ValueError(f"a {name} has the fields {sorted(fields)}, and not {sorted(names)}")
        return kind(**fields)
    if hiding := [field for field in fields if not _is_field(kind, field)]:
        raise ValueError(f"the field {hiding[0]!r} would replace a part of the class")
    estimator = kind()
    vars(estimator).update(fields)
    return estimator
