import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_softmax

from bmmjax import DPMixtureClassifier
from bmmjax._runtime.devices import double_precision

RNG = np.random.default_rng(0)
Y = (RNG.random(900) < 0.4).astype(int)
NOISE = RNG.normal(size=(900, 2))
X = np.c_[NOISE[:, 0] + Y, NOISE[:, 1] + (1 - 1.5 * Y) * NOISE[:, 0]]


def fit(x):
    return DPMixtureClassifier(n_components=4, n_sweeps=8).fit(x, Y)


def predictions_of_members(model, x):
    """The smooth member's log-densities, and what the other two give the pool."""
    scale, smooth, local, columns, _ = model._classifier.members
    ranks, scores = scale.ranks_and_scores(model._encoding.encode(pd.DataFrame(x)))
    with double_precision():
        posteriors = local.log_posteriors(ranks, np.ones((1, len(Y))))[0]
        return smooth.log_densities(scores), posteriors, columns.log_ratios(ranks)


@pytest.fixture(scope="module")
def model():
    return fit(X)


def test_the_smooth_member_is_a_normal_on_normal_scores(model):
    scores = stats.norm.ppf(stats.rankdata(X, axis=0) / 901)
    normals = [
        stats.multivariate_normal(scores[c == Y].mean(axis=0), np.cov(scores[c == Y].T)) for c in (0, 1)
    ]
    expected = np.transpose([normal.logpdf(scores) for normal in normals])
    is_typical = expected > -4
    np.testing.assert_allclose(
        predictions_of_members(model, X)[0][is_typical], expected[is_typical], atol=0.06
    )


def test_a_monotone_change_of_the_columns_leaves_the_members_as_they_were(model):
    skewed = np.c_[np.exp(X[:, 0]), X[:, 1] ** 3]
    after = predictions_of_members(fit(skewed), skewed)
    for first, second in zip(predictions_of_members(model, X), after, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-9)


def test_probabilities_are_the_manuals_formula_of_the_members(model):
    smooth, local, ratios = predictions_of_members(model, X)
    weights, offsets, *_ = model._classifier.members.pool
    log_shares = np.log((np.bincount(Y) + 1) / 902)
    posteriors = [*log_softmax(np.add([model.class_log_densities(X), smooth], log_shares), axis=2), local]
    tempered = 3 * np.arcsinh(np.divide(posteriors, 3)) - 3 * np.arcsinh(log_shares / 3)
    logits = log_shares + offsets + np.einsum("m,mrc->rc", weights[:3], tempered) + weights[3:] @ ratios
    np.testing.assert_allclose(model.predict_log_proba(X), log_softmax(logits, axis=1), atol=1e-9)


def test_every_span_of_rows_gets_the_same_draws(model):
    draws = model.predict_proba_draws(np.tile(X, (3, 1)), 2)
    np.testing.assert_allclose(draws[:, -900:], draws[:, :900], atol=1e-9)
    assert np.abs(draws[0] - draws[1]).mean() > 0.003
