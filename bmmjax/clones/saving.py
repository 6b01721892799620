"""What a saved `DPCountMixture` stores. Names in quotes are part of the file format (docs/saving.md)."""

from typing import Any

import numpy as np

from bmmjax._persistence.models import State, Storage, check_size
from bmmjax.clones.estimator import DPCountMixture, Items
from bmmjax.clones.laplace import Mode
from bmmjax.clones.posterior import ColumnSummary


def _write(model: DPCountMixture) -> State:
    return {
        "items": {
            "labels": model.labels_,
            "probabilities": model.probabilities_,
            "doublet_probabilities": model.doublet_probabilities_,
        },
        "columns": {
            "names": model._columns,
            "rates": model.rates_,
            "rate_variances": model._rate_variances,
            "overdispersions": model.overdispersions_,
            "differs": model.differs_,
        },
        "prediction": {
            "columns": model._used,
            "logits": model._mode.logit,
            "levels": model._mode.level,
            "slopes": model._mode.slope,
            "weights": model.weights_,
            "doublet_rate": model._doublet_rate,
        },
        "chains": {
            "n_clusters": model.n_clusters_posterior_,
            "n_sweeps": model.n_iter_,
            "converged": model.converged_,
        },
    }


def _read(state: State, options: dict[str, Any]) -> DPCountMixture:
    model = DPCountMixture(**options)
    items, columns, prediction, chains = (state[x] for x in ("items", "columns", "prediction", "chains"))
    model._record_items(Items(items["labels"], items["probabilities"], items["doublet_probabilities"]))
    model._record_columns(
        ColumnSummary(*(columns[x] for x in ("rates", "rate_variances", "overdispersions", "differs")))
    )
    model._columns, model._used = columns["names"], prediction["columns"]
    model._mode = Mode(prediction["logits"], prediction["levels"], prediction["slopes"])
    model.weights_, model._doublet_rate = prediction["weights"], prediction["doublet_rate"]
    model.n_clusters_posterior_ = chains["n_clusters"]
    model.n_iter_, model.converged_ = chains["n_sweeps"], chains["converged"]
    check_size("the clusters", len(model.weights_), max(model.n_clusters_, int(np.max(model.labels_)) + 1))
    check_size("the rates", (len(model.weights_), model.n_features_in_), model.rates_.shape)
    check_size("the logits", (model.n_clusters_, len(model._used)), model._mode.logit.shape)
    return model


STORAGE = {"dp count mixture": Storage(DPCountMixture, _write, _read)}
