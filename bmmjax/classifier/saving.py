"""What a saved `DPMixtureClassifier` stores. Names in quotes are part of the file format (docs/saving.md)."""

from typing import Any

from bmmjax._persistence.models import State, Storage, check_size
from bmmjax._tables.encoding import Encoding
from bmmjax._tables.saving import SUMS, Section, encoding_from_format_1, read_encoding, write_encoding
from bmmjax.classifier.class_mixtures import ClassMixtures
from bmmjax.classifier.column_mixtures import ColumnMixtures
from bmmjax.classifier.density import Density
from bmmjax.classifier.ensemble import Classifier, Members
from bmmjax.classifier.estimator import DPMixtureClassifier
from bmmjax.classifier.local_mixture import LocalMixture, Ramps
from bmmjax.classifier.pool import Pool
from bmmjax.classifier.scales import Ranks
from bmmjax.mixtures import saving as shared

_RANKS = Section(Ranks, "starts values ranks scores variances")
_RAMPS = Section(Ramps, "column slope step height mean variance")
_LOCAL = Section(LocalMixture, "ramps log_weights ranks classes class_sizes")
_COLUMNS = Section(ColumnMixtures, "gaps strength counts")
_POOL = Section(Pool, "weights offsets log_shares least_observed")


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
    return {
        "ranks": _RANKS.write(members.ranks),
        "normal": _write_mixtures(members.smooth),
        "local": _LOCAL.write(members.local) | {"ramps": _RAMPS.write(members.local.ramps)},
        "columns": _COLUMNS.write(members.columns),
        "pool": _POOL.write(members.pool),
    }


def _read_members(state: State, encoding: Encoding, n_classes: int) -> Members:
    return Members(
        _RANKS.read(state["ranks"]),
        _read_mixtures(state["normal"], encoding, n_classes),
        _LOCAL.read(state["local"])._replace(ramps=_RAMPS.read(state["local"]["ramps"])),
        _COLUMNS.read(state["columns"]),
        _POOL.read(state["pool"]),
    )


def _write(model: DPMixtureClassifier) -> State:
    log_shares, density, members = model._classifier
    state = {
        "encoding": write_encoding(model._encoding),
        "seed": model._seed,
        "n_sweeps": model.n_iter_,
        "classes": model.classes_,
        "class_prior": model.class_prior_,
        "log_class_shares": log_shares,
        "row_components": model._components,
        "component_sums": SUMS.write(model._sums),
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


def _read(state: State, options: dict[str, Any]) -> DPMixtureClassifier:
    model, encoding = DPMixtureClassifier(**options), read_encoding(state["encoding"])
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
    model._components, model._sums = state["row_components"], SUMS.read(state["component_sums"])
    check_size("the components", n_classes * model.n_components_, len(model._sums.sizes))
    if model._components.max() >= len(model._sums.sizes):
        raise ValueError("it puts a row in a component that it does not have")
    left_out = state["leave_one_out"]
    model._label_left_out(left_out["rows"], left_out["probabilities"], left_out["confusion"])
    model.loo_accuracy_, model.loo_log_loss_ = left_out["accuracy"], left_out["log_loss"]
    return model


def _mixtures_from_format_1(old: dict[str, Any]) -> State:
    unchanged = {name: old[name] for name in ("kernel", "statistics", "mass")}
    return unchanged | {"hyperparameters": shared.arrays_from_format_1(old["hyper"])}


def _from_format_1(old: dict[str, Any]) -> State:
    state = {
        "encoding": encoding_from_format_1(old["_encoding"]),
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
        mixtures = _mixtures_from_format_1(density["mixtures"])
        state["density"] = mixtures | {"class_scales": density["standards"]}
    if members := old["_classifier"]["members"]:
        unchanged = {name: members[name] for name in ("ranks", "local", "columns", "pool")}
        state["members"] = unchanged | {"normal": _mixtures_from_format_1(members["smooth"])}
    return state


STORAGE = {
    "dp mixture classifier": Storage(
        DPMixtureClassifier, _write, _read, _from_format_1, shared.KERNELS_AND_PRIORS
    )
}
