import numpy as np
from scipy import optimize, stats
from scipy.special import log_softmax

from bmmjax.classifier.pool import Pool, fit_pool, gather

LOG_SHARES = np.log([0.5, 0.3, 0.2])
TRUE = Pool(np.array([0.9, 0.3, 0.25, 0.0]), np.array([0.3, -0.3, 0.0]), LOG_SHARES)


def make_inputs(n_rows, rng):
    """Two members' log-posteriors, two columns' log-ratios, and rows with gaps."""
    members = list(log_softmax(rng.normal(0, 2, (2, n_rows, 3)), axis=2))
    x = np.where(rng.random((n_rows, 2)) < 0.2, np.nan, 0)
    return members, rng.normal(size=(n_rows, 2, 3)) * ~np.isnan(x)[..., None], x


def tempered(log_posterior):
    return 3 * np.arcsinh(log_posterior / 3) - 3 * np.arcsinh(LOG_SHARES / 3)


def formula(weights, offsets, members, columns, x):
    """The manual's formula, as (rows, classes)."""
    logits = LOG_SHARES + np.outer(np.isfinite(x).mean(axis=1), offsets)
    logits += weights[0] * tempered(members[0]) + weights[1] * tempered(members[1])
    return log_softmax(logits + weights[2] * columns[:, 0] + weights[3] * columns[:, 1], axis=1)


def simulate(n_rows):
    rng = np.random.default_rng(0)
    inputs = make_inputs(n_rows, rng)
    return inputs, (formula(*TRUE[:2], *inputs) + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)


def fit(inputs, y, row_weights, without=None):
    evidence = gather(*inputs, LOG_SHARES)
    without = without or (lambda _: evidence)
    return fit_pool(evidence, without, y, row_weights, LOG_SHARES, np.random.default_rng(0))


def test_probabilities_match_the_formula():
    inputs, _ = simulate(50)
    result = TRUE.log_probabilities(gather(*inputs, LOG_SHARES))
    np.testing.assert_allclose(result.T, formula(*TRUE[:2], *inputs))


def test_the_fit_is_the_mode_of_the_stated_posterior():
    (inputs, y), row_weights = simulate(150), np.linspace(0.1, 1.9, 150)

    def minus_log_posterior(point):
        weights = np.r_[np.exp(point[:2]) / 2, point[2:4]]
        log_prior = stats.norm.logpdf(point, 0, [0.7, 0.7, 0.15, 0.15, 1, 1, 1]).sum()
        return -log_prior - row_weights @ formula(weights, point[4:], *inputs)[np.arange(150), y]

    pool, _ = fit(inputs, y, row_weights)
    found = np.r_[np.log(2 * pool.weights[:2]), pool.weights[2:], pool.offsets]
    np.testing.assert_allclose(found, optimize.minimize(minus_log_posterior, np.zeros(7)).x, atol=0.02)


def test_many_rows_recover_the_true_pool():
    pool, _ = fit(*simulate(20_000), np.ones(20_000))
    np.testing.assert_allclose(pool.weights, TRUE.weights, atol=0.03)
    np.testing.assert_allclose(np.diff(pool.offsets), np.diff(TRUE.offsets), atol=0.06)


def test_a_row_is_scored_by_a_pool_that_saw_neither_it_nor_its_label():
    inputs, y = simulate(60)
    blind, folds = make_inputs(60, np.random.default_rng(1)), []

    def without(is_held):
        folds.append(is_held)
        return gather(*blind, LOG_SHARES)

    _, left_out = fit(inputs, y, np.ones(60), without)
    assert np.sum(folds, axis=0).tolist() == [1] * 60
    for is_held in folds:
        pool, _ = fit(blind, y, 1.0 - is_held)
        np.testing.assert_allclose(left_out[is_held], formula(*pool[:2], *blind)[is_held], atol=0.05)


def test_rows_emptier_than_the_training_rows_move_to_the_plain_mean():
    members, columns, _ = make_inputs(3, np.random.default_rng(0))
    x = np.array([[0, 0], [0, np.nan], [np.nan, np.nan]])
    result = TRUE._replace(least_observed=1.0).log_probabilities(gather(members, columns, x, LOG_SHARES)).T
    calibrated = formula(*TRUE[:2], members, columns, x)
    plain = formula([0.75, 0.25, 0, 0], np.zeros(3), members, columns, x)
    expected = [calibrated[0], log_softmax((calibrated[1] + plain[1]) / 2), plain[2]]
    np.testing.assert_allclose(result, expected)


def test_a_row_with_no_values_gets_the_class_shares():
    evidence = gather([LOG_SHARES[None]] * 2, np.zeros((1, 2, 3)), np.full((1, 2), np.nan), LOG_SHARES)
    np.testing.assert_allclose(TRUE.log_probabilities(evidence)[:, 0], LOG_SHARES)
