import pickle
import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from references import corpus, exact_log_likelihood, example, simulate
from scipy import sparse, special

from bmmjax import BetaBinomialMixture, compare_models, fit_many
from bmmjax.betabinom import mixture_fits
from bmmjax.betabinom.fitting import blocks

COUNTS, LENGTHS = corpus(0, 400, 40)


@pytest.fixture(scope="module")
def fits():
    return fit_many(sparse.csr_array(COUNTS), LENGTHS)


def test_each_series_matches_its_own_fit_and_exact_arithmetic(fits):
    alone = [BetaBinomialMixture().fit(h, LENGTHS).log_likelihood_ for h in COUNTS.T]
    np.testing.assert_allclose(fits.log_likelihood, alone, atol=0.01, rtol=0)
    assert fits.converged.all()
    for i in range(0, 40, 8):
        exact = exact_log_likelihood(COUNTS[:, i], LENGTHS, fits.weights[i], fits.alpha[i], fits.beta[i])
        assert fits.log_likelihood[i] == pytest.approx(exact, abs=1e-7)
    assert (fits.log_likelihood > fit_many(COUNTS, LENGTHS, 1).log_likelihood - 1e-6).all()


def test_every_layout_gives_the_same_fits(fits):
    trials = np.broadcast_to(LENGTHS[:, None], COUNTS.shape)
    rows, columns = np.nonzero(COUNTS)
    repeats = COUNTS[rows, columns]
    repeated = sparse.coo_matrix(
        (np.ones(repeats.sum(), bool), (rows.repeat(repeats), columns.repeat(repeats))), COUNTS.shape
    )
    layouts = [
        fit_many(COUNTS.astype(np.float32), LENGTHS[:, None]),
        fit_many(repeated, pd.Series(LENGTHS)),
        fit_many(sparse.csc_array(COUNTS), sparse.csr_matrix(trials)),
        fit_many(pd.DataFrame(COUNTS), trials),
        fit_many(COUNTS.ravel(), trials.ravel(), by=np.tile(np.arange(40), 400)),
    ]
    for other in layouts:
        np.testing.assert_allclose(other.log_likelihood, fits.log_likelihood, atol=2e-3, rtol=0)
    assert repeated.nnz == repeats.sum()


def test_blocks_do_not_change_the_result(monkeypatch):
    whole = compare_models(COUNTS, LENGTHS, 2)
    monkeypatch.setattr(blocks, "_BLOCK_SERIES", 7)
    np.testing.assert_allclose(
        compare_models(COUNTS, LENGTHS, 2).log_likelihood, whole.log_likelihood, atol=2e-3, rtol=0
    )


def test_reruns_are_identical(fits):
    assert fit_many(sparse.csr_array(COUNTS), LENGTHS).to_frame().equals(fits.to_frame())


def test_degenerate_series_are_named_and_spoil_nothing():
    rats = example("rat_tumours")
    h = pd.DataFrame({"zero": 0 * rats.h, "rats": rats.h, "unseen": 0 * rats.h})
    frame = fit_many(h, pd.DataFrame({"zero": rats.n, "rats": rats.n, "unseen": 0})).to_frame()
    assert frame.boundary_0.to_dict() == {"zero": "zero", "rats": "interior", "unseen": "empty"}
    np.testing.assert_allclose(frame.log_likelihood, [0, -153.494158, 0], atol=1e-6)
    assert frame.converged.all()
    assert np.isfinite(frame.select_dtypes("number")).all(axis=None)


def test_a_sparse_matrix_is_never_made_dense():
    documents, words = 1_000_000, 2_000  # 16 GB as a dense matrix
    h = sparse.csc_array((np.ones(words), (np.arange(words) * 7, np.arange(words))), (documents, words))
    tracemalloc.start()
    found = fit_many(h, np.full(documents, 10), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e9
    np.testing.assert_allclose(found.mean, 1e-7, rtol=1e-2)


def test_lbfgs_runs_on_many_series(fits):
    found = fit_many(COUNTS, LENGTHS, 1, optimizer=optax.lbfgs())
    np.testing.assert_allclose(
        found.log_likelihood, fit_many(COUNTS, LENGTHS, 1).log_likelihood, atol=1e-3, rtol=0
    )


def test_progress_goes_to_standard_error_on_request(capsys):
    fit_many(COUNTS, LENGTHS)
    assert capsys.readouterr() == ("", "")
    fit_many(COUNTS, LENGTHS, progress=True)
    assert "40/40" in capsys.readouterr().err


def test_criteria_follow_their_definitions():
    saxony = example("saxony")
    table = compare_models(saxony.h, saxony.n, 2, sample_weight=saxony.weight)
    assert table.n_parameters.tolist() == [1, 3, 2, 5]
    np.testing.assert_allclose(
        table.log_likelihood, [-12534.172148, -12492.406222, -12492.871359, -12491.573939], atol=1e-5, rtol=0
    )
    np.testing.assert_allclose(table.aic, 2 * table.n_parameters - 2 * table.log_likelihood)
    np.testing.assert_allclose(table.bic, np.log(6115) * table.n_parameters - 2 * table.log_likelihood)
    model = BetaBinomialMixture(family="binomial").fit(saxony.h, saxony.n, saxony.weight)
    entropy = saxony.weight @ special.entr(model.predict_proba(saxony.h, saxony.n, plug_in=True)).sum(axis=1)
    np.testing.assert_allclose((table.icl - table.bic)[:3], [0, 2 * entropy, 0], rtol=1e-3, atol=1e-9)
    assert table.best.tolist() == [False, False, True, False]


def test_auto_finds_each_series_true_model():
    truths = [
        ([1], [0.3], [0]),
        ([1], [0.3], [0.1]),
        ([0.5, 0.5], [0.1, 0.7], [0.05, 0.05]),
        ([0.3, 0.3, 0.4], [0.1, 0.5, 0.9], [0] * 3),
    ]
    h = np.transpose([simulate(seed, np.full(400, 60), *truth) for seed, truth in enumerate(truths)])
    found = fit_many(h, 60, "auto")
    assert found.n_components.tolist() == [1, 1, 2, 3]
    assert found.family.tolist() == ["binomial", "beta-binomial", "beta-binomial", "binomial"]
    np.testing.assert_allclose(found.weights.sum(axis=1), 1)
    np.testing.assert_allclose(found.log_likelihood, compare_models(h, 60).query("best").log_likelihood)
    assert BetaBinomialMixture("auto").fit(h[:, 2], 60).weights_.shape == (2,)


def test_predictions_run_on_the_device_of_the_fit(monkeypatch):
    fits, chosen = fit_many([1, 2, 8], 10, 1, by=list("aab"), device=jax.devices()[-1]), []
    monkeypatch.setattr(
        mixture_fits, "log_joint", lambda *_: chosen.append(jax.default_device.value) or [[0]]
    )
    pickle.loads(pickle.dumps(fits)).predict([1], 10, ["a"])
    assert chosen == [jax.devices()[-1]]
