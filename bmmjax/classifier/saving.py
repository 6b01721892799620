"""What a saved `DPMixtureClassifier` stores. Names in quotes are part of the file format (docs/saving.md)."""

from typing import Any

import pandas as pd

from bmmjax._persistence.models import State, Storage, check_size
from bmmjax._tables import saving as tables
from bmmjax._tables.encoding import Encoding
from bmmjax.classifier.class_mixtures import ClassMixtures
from bmmjax.classifier.column_mixtures import ColumnMixtures
from bmmjax.classifier.density import Density
from bmmjax.classifier.ensemble import Classifier, Members
from bmmjax.classifier.estimator import DPMixtureClassifier
from bmmjax.classifier.local_mixture import LocalMixture, Ramps
from bmmjax.classifier.pool import Pool
from bmmjax.classifier.scales import Ranks
from bmmjax.mixtures import saving as shared

# The sections that are stored field by field. Each lists its stored names in the order of the fields.
_RANKS = ("starts", "values", "ranks", "scores", "variances")
_RAMPS = ("column", "slope", "step", "height", "mean", "variance")
_COLUMNS = ("gaps", "strength", "counts")
_POOL = ("weights", "offsets", "log_shares", "least_observed")


def _section(names: tuple[str, ...], fields: tuple[Any, ...]) -> State:
    return dict(zip(names, fields, strict=True))


def _fields(names: tuple[str, ...], section: State) -> list[Any]:
    return [section[name] for name in names]


def _write_mixtures(mixtures: ClassMixtures) -> State:
    return {
        "kernel": mixtures.kernel,
        "statistics": mixtures.statistics,
        "hyperparameters": shared.with_stored_names(mixtures.hyper),
        "mass": mixtures.mass,
    }


def _read_mixtures(state: State, encoding: Encoding, n_classes: int) -> ClassMixtures:
    shared.check_kernel(state["kernel"], encoding)
    check_size("the classes", n_classes, state["mass"].shape[1])
    hyper = shared.with_names_in_code(state["hyperparameters"])
    return ClassMixtures(state["kernel"], state["statistics"], hyper, state["mass"])


def _write_members(members: Members) -> State:
    local = members.local
    return {
        "ranks": _section(_RANKS, members.ranks),
        "normal": _write_mixtures(members.smooth),
        "local": {
            "ramps": _section(_RAMPS, local.ramps),
            "log_weights": local.log_weights,
            "ranks": local.ranks,
            "classes": local.classes,
            "class_sizes": local.class_sizes,
        },
        "columns": _section(_COLUMNS, members.columns),
        "pool": _section(_POOL, members.pool),
    }


def _read_members(state: State, encoding: Encoding, n_classes: int) -> Members:
    local = state["local"]
    ramps = Ramps(*_fields(_RAMPS, local["ramps"]))
    return Members(
        Ranks(*_fields(_RANKS, state["ranks"])),
        _read_mixtures(state["normal"], encoding, n_classes),
        LocalMixture(ramps, local["log_weights"], local["ranks"], local["classes"], local["class_sizes"]),
        ColumnMixtures(*_fields(_COLUMNS, state["columns"])),
        Pool(*_fields(_POOL, state["pool"])),
    )


def _write(model: DPMixtureClassifier) -> State:
    log_shares, density, members = model._classifier
    state = {
        "encoding": tables.write_encoding(model._encoding),
        "seed": model._seed,
        "n_sweeps": model.n_iter_,
        "classes": model.classes_,
        "class_prior": model.class_prior_,
        "log_class_shares": log_shares,
        "row_components": model._components,
        "component_sums": tables.write_sums(model._sums),
        "leave_one_out": {
            "rows": model.loo_probabilities_.index.to_numpy(),
            "probabilities": model.loo_probabilities_.to_numpy(),
            "confusion": model.loo_confusion_.to_numpy(),
            "accuracy": model.loo_accuracy_,
            "log_loss": model.loo_log_loss_,
        },
    }
    if density is not None:
        state["density"] = _write_mixtures(density.mixtures) | {"class_scales": density.class_scales}
    if members is not None:
        state["members"] = _write_members(members)
    return state


def _read_leave_one_out(model: DPMixtureClassifier, state: State) -> None:
    rows, classes = pd.Index(state["rows"], name="row"), pd.Index(model.classes_)
    model.loo_probabilities_ = pd.DataFrame(state["probabilities"], rows, classes)
    model.loo_confusion_ = pd.DataFrame(
        state["confusion"], classes.rename("true"), classes.rename("predicted")
    )
    model.loo_accuracy_, model.loo_log_loss_ = state["accuracy"], state["log_loss"]


def _read(state: State, options: dict[str, Any]) -> DPMixtureClassifier:
    model, encoding = DPMixtureClassifier(**options), tables.read_encoding(state["encoding"])
    n_classes, density, members = len(state["classes"]), None, None
    if "density" in state:
        mixtures = _read_mixtures(state["density"], encoding, n_classes)
        density = Density(mixtures, len(encoding.numeric), state["density"]["class_scales"])
    if "members" in state:
        members = _read_members(state["members"], encoding, n_classes)
    model._classifier = Classifier(state["log_class_shares"], density, members)
    model._encoding, model._seed, model.n_iter_ = encoding, state["seed"], state["n_sweeps"]
    model._record_columns(encoding.columns)
    model.classes_, model.class_prior_ = state["classes"], state["class_prior"]
    model.n_components_ = 1 if density is None else density.mixtures.mass.shape[2]
    model._components, model._sums = state["row_components"], tables.read_sums(state["component_sums"])
    check_size("the components", n_classes * model.n_components_, len(model._sums.sizes))
    if model._components.max() >= len(model._sums.sizes):
        raise ValueError("it puts a row in a component that it does not have")
    _read_leave_one_out(model, state["leave_one_out"])
    return model


def _mixtures_from_format_1(old: dict[str, Any]) -> State:
    unchanged = {name: old[name] for name in ("kernel", "statistics", "mass")}
    return unchanged | {"hyperparameters": shared.arrays_from_format_1(old["hyper"])}


def _from_format_1(old: dict[str, Any]) -> State:
    state = {
        "encoding": tables.encoding_from_format_1(old["_encoding"]),
        "seed": old["_seed"],
        "n_sweeps": old["n_iter_"],
        "classes": old["classes_"],
        "class_prior": old["class_prior_"],
        "log_class_shares": old["_classifier"]["log_shares"],
        "row_components": old["_components"],
        "component_sums": old["_sums"],
        "leave_one_out": {
            "rows": old["loo_probabilities_"].index.to_numpy(),
            "probabilities": old["loo_probabilities_"].to_numpy(),
            "confusion": old["loo_confusion_"].to_numpy(),
            "accuracy": old["loo_accuracy_"],
            "log_loss": old["loo_log_loss_"],
        },
    }
    if density := old["_classifier"]["density"]:
        state["density"] = _mixtures_from_format_1(density["mixtures"]) | {
            "class_scales": density["standards"]
        }
    if members := old["_classifier"]["members"]:
        unchanged = {name: members[name] for name in ("ranks", "local", "columns", "pool")}
        state["members"] = unchanged | {"normal": _mixtures_from_format_1(members["smooth"])}
    return state


STORAGE = {
    "dp mixture classifier": Storage(
        DPMixtureClassifier, _write, _read, _from_format_1, shared.KERNELS_AND_PRIORS
    )
}
