import pickle

import numpy as np
import pandas as pd
import pytest
from references import simulate
from scipy import special, stats

from bmmjax import BetaBinomialMixture


def grid_posterior(h, n):
    """Weights and shapes on a grid that is uniform under the prior of one component."""
    levels = (np.arange(150) + 0.5) / 150
    mean, rho = (
        x.ravel() for x in np.meshgrid(np.sin(np.pi / 2 * levels) ** 2, np.expm1(levels * np.log1p(n)) / n)
    )
    alpha, beta = mean * (1 / rho - 1), (1 - mean) * (1 / rho - 1)
    return (
        special.softmax(stats.betabinom.logpmf(np.array(h)[:, None], n, alpha, beta).sum(axis=0)),
        alpha,
        beta,
    )


@pytest.mark.parametrize(
    "h", [[4, 5, 5, 5, 6, 5], [0, 1, 7, 3, 2, 9, 4, 0, 5, 2, 1, 3]], ids=["binomial", "spread"]
)
def test_answers_match_a_quadrature_of_the_posterior(h):
    model, new, (weights, alpha, beta) = (
        BetaBinomialMixture(1).fit(h, 10),
        np.array([1, 5, 8]),
        grid_posterior(h, 10),
    )
    counts = stats.betabinom(10, alpha, beta).pmf(np.arange(11)[:, None]) * weights
    share, rate = (
        counts[new] / counts[new].sum(axis=1, keepdims=True),
        stats.beta(alpha + new[:, None], beta + 10 - new[:, None]),
    )

    table = model.shrink(new, 10, new=True)
    np.testing.assert_allclose(table.estimate, (share * rate.mean()).sum(axis=1), atol=0.01)
    for end, level in ((table.low, 0.025), (table.high, 0.975)):
        np.testing.assert_allclose((share * rate.cdf(end.to_numpy()[:, None])).sum(axis=1), level, atol=0.007)
    np.testing.assert_allclose(
        model.prob_above(new, 10, 0.45, new=True), (share * rate.sf(0.45)).sum(axis=1), atol=0.025
    )
    tails, pmf = model.tail_probabilities(new, 10), counts.sum(axis=1)
    np.testing.assert_allclose(tails.lower, pmf.cumsum()[new], atol=0.012)
    np.testing.assert_allclose(tails.upper, pmf[::-1].cumsum()[::-1][new], atol=0.012)


@pytest.fixture(scope="module")
def large():
    n = np.random.default_rng(0).integers(5, 300, 30_000)
    return BetaBinomialMixture().fit(simulate(0, n, [0.3, 0.7], [0.1, 0.3], [0.02, 0.01]), n)


def test_with_much_data_the_answers_are_the_plug_in_ones(large):
    h, n = np.array([0, 3, 20, 70])[:, None], np.array([4, 12, 100, 150])[:, None]
    joint = large.weights_ * stats.betabinom.pmf(h, n, large.alpha_, large.beta_)
    share = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(large.predict_proba(h, n, plug_in=True), share, rtol=1e-8)
    np.testing.assert_allclose(large.predict_proba(h, n), share, atol=0.003)
    assert large.predict(h, n).tolist() == share.argmax(axis=1).tolist()
    np.testing.assert_allclose(large.score_samples(h, n), np.log(joint.sum(axis=1)))
    estimate = (share * (large.alpha_ + h) / (large.alpha_ + large.beta_ + n)).sum(axis=1)
    np.testing.assert_allclose(large.shrink(h, n).estimate, estimate, atol=5e-4)


def test_residuals_of_a_sample_are_standard_normal(large):
    n = np.tile([1, 3, 40, 500], 1500)
    h = large.sample(n)
    assert stats.kstest(large.residuals(h, n), "norm").pvalue > 0.001
    assert stats.kstest(large.residuals(n // 4, n), "norm").pvalue < 1e-9
    assert 10 < large.residuals([500], [500])[0] < 40


def test_samples_follow_the_fit_and_the_seed(large):
    draws = large.sample([8, 0], size=50_000, random_state=1)
    pmf = stats.betabinom.pmf(np.arange(9)[:, None], 8, large.alpha_, large.beta_) @ large.weights_
    np.testing.assert_allclose(np.bincount(draws[:, 0], minlength=9) / 50_000, pmf, atol=0.007)
    assert not draws[:, 1].any()
    assert (large.sample([8, 0], 50_000, 1) == draws).all()
    assert (large.sample([8, 0], 50_000, 2) != draws).any()


@pytest.mark.parametrize(
    ("h", "n", "options"),
    [
        ([5] * 30, 10, {}),
        ([5] * 30, 10, {"n_components": 1, "family": "binomial"}),
        ([0] * 30, 10, {}),
        ([0, 0, 0, 10, 10, 10], 10, {}),
        ([0, 0], 0, {}),
    ],
)
def test_boundary_fits_give_intervals_of_some_width(h, n, options):
    model = BetaBinomialMixture(**options).fit(h, n)
    table = model.shrink([0, 0, 5, 10], [0, 10, 10, 10])
    assert (table.high - table.low > 1e-3).all()
    assert table.stack().between(0, 1).all()
    assert not model.predict_proba([3], [10])[0, model.weights_ == 0].any()


def test_answers_keep_row_labels_and_do_not_depend_on_other_rows_or_a_pickle():
    h = pd.Series([1, 9, 4, 4, 0, 7], index=list("uvwxyz"))
    model = BetaBinomialMixture().fit(h, 10)
    copy = pickle.loads(pickle.dumps(model))
    pd.testing.assert_frame_equal(model.shrink(h, 10).loc[["v", "y"]], copy.shrink(h[["v", "y"]], 10))
    assert model.fit([9, 9, 10, 8], 10).shrink([0], [0]).estimate[0] > 0.75


def test_bad_levels_and_rows(large):
    with pytest.raises(ValueError, match="level is 95"):
        large.shrink([1], [2], level=95)
    with pytest.raises(ValueError, match="row 0, h is 3"):
        large.prob_above([3], [2], 0.5)


def test_a_row_far_outside_the_population_follows_its_own_counts():
    model = BetaBinomialMixture(1).fit(np.random.default_rng(0).binomial(1000, 0.1, 200), 1000)
    table = model.shrink([300, 900], 1000)
    assert (table.low < [0.3, 0.9]).all()
    assert (table.high > [0.3, 0.9]).all()
    assert model.prob_above([900], [1000], 0.8)[0] > 0.999


def test_a_binomial_chosen_by_bic_keeps_its_doubt_about_overdispersion():
    h = [2, 3, 4, 3, 2, 4, 3, 3, 5, 1]
    model = BetaBinomialMixture("auto").fit(h, 10)
    assert model.family_ == "binomial"
    pd.testing.assert_frame_equal(
        model.shrink(h, 10), BetaBinomialMixture(1).fit(h, 10).shrink(h, 10), atol=0.01
    )
    assert model.confidence_intervals().loc[(0, "overdispersion"), "high"] > 0.02
