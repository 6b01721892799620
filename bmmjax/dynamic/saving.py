"""What a saved `DynamicClustering` stores. Names in quotes are part of the file format (docs/saving.md)."""

from typing import Any

import numpy as np
import pandas as pd

from bmmjax._persistence.models import State, Storage
from bmmjax._tables.saving import Section, encoding_from_format_1, read_encoding, write_encoding
from bmmjax.dynamic.estimator import DynamicClustering
from bmmjax.dynamic.gibbs import PanelSampler
from bmmjax.dynamic.inputs import Layout, PanelEncoding
from bmmjax.dynamic.predictive import HiddenMarkovDraws
from bmmjax.dynamic.prior import Telescopic
from bmmjax.mixtures import saving as shared

_LAYOUT = Section(Layout, "subject time period repeats")


def _write(model: DynamicClustering) -> State:
    chains = model._markov_draws
    return {
        "layout": _LAYOUT.write(model._layout),
        "left_out": model.left_out_,
        "encoding": write_encoding(model._encoding.columns),
        "time_centres": model._encoding.centres,
        "blur": model.blur_.to_numpy(),
        "tail_df": model.tail_df_,
        "chains": shared.write_chains(model),
        "prediction_draws": {
            "atoms": shared.with_stored_names(chains.atoms),
            "log_weights": chains.log_weights,
        },
        "subjects": model.labels_.index,
        "times": model.labels_.columns,
        "observed": model.observed_.to_numpy(),
        "labels": model.labels_.to_numpy(),
        # These three have one array per time.
        "cluster_numbers": model._names,
        "probabilities": model._probabilities,
        "component_shares": model._shares,
        "summary": model._clusters,
    }


def _read(state: State, options: dict[str, Any]) -> DynamicClustering:
    numbers = np.concatenate(state["cluster_numbers"])
    if max(numbers.max(), state["labels"].max()) >= len(numbers):  # tables get a column per number
        raise ValueError(f"it states a cluster number that its {len(numbers):,} clusters cannot have")
    model, columns = DynamicClustering(**options), read_encoding(state["encoding"])
    model._layout, drawn = _LAYOUT.read(state["layout"]), state["prediction_draws"]
    model._encoding, model.left_out_ = PanelEncoding(columns, state["time_centres"]), state["left_out"]
    model._record_columns(columns.columns)
    model.blur_, model.tail_df_ = pd.Series(state["blur"], columns.numeric), state["tail_df"]
    shared.read_chains(model, state["chains"], columns, PanelSampler)
    atoms = shared.with_names_in_code(drawn["atoms"])
    model._markov_draws = HiddenMarkovDraws(state["chains"]["kernel"], atoms, drawn["log_weights"])
    model.observed_ = pd.DataFrame(state["observed"], state["subjects"], state["times"])
    model.labels_ = pd.DataFrame(state["labels"], state["subjects"], state["times"])
    model._names, model._probabilities = state["cluster_numbers"], state["probabilities"]
    model._shares, model._clusters = state["component_shares"], state["summary"]
    return model


def _from_format_1(old: dict[str, Any]) -> State:
    return {
        "layout": old["_layout"],
        "left_out": old["left_out_"],
        "encoding": encoding_from_format_1(old["_encoding"]["columns"]),
        "time_centres": old["_encoding"]["centres"],
        "blur": old["blur_"].to_numpy(),
        "tail_df": old["tail_df_"],
        "chains": shared.chains_from_format_1(old),
        "prediction_draws": {
            "atoms": shared.arrays_from_format_1(old["_chains"]["atoms"]),
            "log_weights": old["_chains"]["log_weights"],
        },
        "subjects": old["labels_"].index,
        "times": old["labels_"].columns,
        "observed": old["observed_"].to_numpy(),
        "labels": old["labels_"].to_numpy(),
        "cluster_numbers": old["_names"],
        "probabilities": old["_probabilities"],
        "component_shares": old["_shares"],
        "summary": old["_clusters"],
    }


_CLASSES = shared.KERNELS_AND_PRIORS | {"telescopic process": shared.by_settings(Telescopic)}
STORAGE = {"dynamic clustering": Storage(DynamicClustering, _write, _read, _from_format_1, _CLASSES)}
