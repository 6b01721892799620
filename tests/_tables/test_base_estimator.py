import copy
import inspect
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bmmjax

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

KINDS = [
    bmmjax.BetaBinomialMixture,
    bmmjax.DPMixture,
    bmmjax.DPMixtureRegressor,
    bmmjax.DPMixtureClassifier,
    bmmjax.DynamicClustering,
]
BRIEF = {"n_components": 4, "max_components": 4, "n_chains": 2, "n_sweeps": 24, "max_sweeps": 24}
GROUPS = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 1))
Y = X[:, 0] + 20 * (GROUPS > 0) + np.random.default_rng(1).normal(0, 0.1, 60)


@pytest.mark.parametrize("kind", KINDS)
def test_constructors_only_store_their_arguments(kind):
    arguments = {name: object() for name in inspect.signature(kind).parameters}
    assert vars(kind(**arguments)) == arguments


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("container", [next, list, tuple])
def test_copies_keep_jax_devices(kind, container):
    device = container(iter(jax.devices("cpu")))
    model = kind(random_state=3).set_params(device=device)
    for twin in (clone(model), copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert vars(twin) == vars(model)
    assert model.device is device


def test_a_pickle_opens_on_a_machine_without_its_device():
    content = pickle.dumps(bmmjax.DPMixture(device=jax.devices("cpu")[0]))
    assert pickle.loads(content.replace(b"cpu:0", b"cpu:9")).device == "cpu:9"


def test_the_regressor_scores_with_groups_and_weights():
    model, weights = bmmjax.DPMixtureRegressor(**BRIEF).fit(X, Y, groups=GROUPS), np.arange(60)
    expected = r2_score(Y, model.predict(X, groups=GROUPS), sample_weight=weights)
    assert model.score(X, Y, weights, groups=GROUPS) == expected > 0.9 > model.score(X, Y)
    with pytest.raises(ValueError, match="X and y share labels"):
        model.score(pd.DataFrame(X), pd.Series(Y)[::-1])


def test_groups_are_routed_through_a_pipeline_and_a_search():
    with sklearn.config_context(enable_metadata_routing=True):
        model = bmmjax.DPMixtureRegressor(**BRIEF, device=jax.devices("cpu")[0])
        model.set_fit_request(groups=True).set_predict_request(groups=True)
        model.set_score_request(groups=True)
        grid = {"dpmixtureregressor__random_state": [0, 1]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2, error_score="raise")
        assert search.fit(X, Y, groups=GROUPS).best_score_ > 0.8
        assert r2_score(Y, search.best_estimator_.predict(X, groups=GROUPS)) > 0.9
        clusters = bmmjax.DPMixture(**BRIEF).set_fit_request(groups=True).set_score_request(groups=True)
        pipeline = make_pipeline(StandardScaler(), clusters).fit(Y[:, None], groups=GROUPS)
        assert pipeline.score(Y[:, None], groups=GROUPS) > pipeline.score(Y[:, None]) + 0.4


@pytest.mark.slow
def test_other_processes_get_every_option():
    model = bmmjax.DPMixtureRegressor(**BRIEF, device=jax.devices("cpu")[0])
    here, there = (
        cross_validate(model, X, Y, groups=GROUPS, cv=GroupKFold(2), n_jobs=jobs, return_estimator=True)
        for jobs in (1, 2)
    )
    np.testing.assert_allclose(there["test_score"], here["test_score"])
    assert there["estimator"][0].get_params() == model.get_params()


VECTORS = dict.fromkeys(["check_fit1d", "check_fit2d_predict1d"], "A vector is read as one column.")
WEIGHTS = {
    "check_sample_weight_equivalence_on_dense_data": "Weighted and repeated rows get other random numbers."
}
PANELS = {
    **dict.fromkeys(
        ["check_n_features_in", "check_n_features_in_after_fitting"],
        "A matrix is subjects × times, so it has one feature.",
    ),
    **dict.fromkeys(
        ["check_estimators_empty_data_messages", "check_fit2d_1sample", "check_fit2d_predict1d"],
        "The input is refused, but the message speaks of subjects and times.",
    ),
    **dict.fromkeys(
        ["check_estimator_sparse_tag", "check_estimator_sparse_array", "check_estimator_sparse_matrix"],
        "A sparse matrix is refused, but as an array of the wrong shape.",
    ),
    "check_methods_sample_order_invariance": "predict_proba has one row per subject and time.",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "exemptions"),
    [
        (bmmjax.DPMixture(**BRIEF, kernel="diagonal"), VECTORS | WEIGHTS),
        (
            bmmjax.DPMixtureRegressor(**BRIEF),
            VECTORS | {"check_complex_data": "A complex y is refused in other words."},
        ),
        (bmmjax.DPMixtureClassifier(n_components=4, n_sweeps=8), {}),
        (bmmjax.DynamicClustering(**BRIEF, tails="normal", coarsen=False), PANELS),
    ],
    ids=["mixture", "regressor", "classifier", "panel"],
)
def test_scikit_learns_checks(model, exemptions):
    results = check_estimator(model, on_skip=None, on_fail=None)
    failures = {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    }
    assert failures.keys() == exemptions.keys(), failures
    assert sum(result["status"] == "passed" for result in results) > 25
