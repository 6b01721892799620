import numpy as np
from scipy import stats

from bmmjax.classifier.scales import compress, expand, learn_ranks


def test_compression_has_the_stated_slope_and_an_inverse():
    scores = np.array([-1e30, -50, -8.5, -3, 0, 7.9, 9, 1e6])
    values, log_slopes = compress(scores)
    step = 1e-6 * np.maximum(np.abs(scores), 1)
    slopes = (compress(scores + step)[0] - compress(scores - step)[0]) / (2 * step)
    np.testing.assert_allclose(np.exp(log_slopes), slopes, rtol=1e-6)
    np.testing.assert_allclose(expand(values), scores)
    np.testing.assert_array_equal(values[3:6], scores[3:6])


def test_ranks_and_scores_of_ties_match_scipy():
    values = np.random.default_rng(0).poisson(2.0, 60).astype(float)
    x = np.c_[np.r_[values, np.nan], np.arange(61)]  # the second column stands for a category
    scale = learn_ranks(x[:, :1])
    bounds = stats.rankdata(values, "min") - 1, stats.rankdata(values, "max")
    tied = stats.truncnorm(*stats.norm.ppf((np.array(bounds) + 0.5) / 61))
    expected = (stats.rankdata(values) - 0.5) / 60, tied.mean(), tied.var()
    for table, column in zip((*scale.ranks_and_scores(x), scale.score_variances(x)), expected, strict=True):
        np.testing.assert_allclose(table, np.c_[np.r_[column, np.nan], x[:, 1]], atol=1e-12)


def test_new_values_are_interpolated_and_clamped():
    scale = learn_ranks(np.array([[0.0], [10], [20], [100]]))
    ranks, _ = scale.ranks_and_scores(np.array([[-5.0], [5], [60], [1e9]]))
    np.testing.assert_allclose(ranks[:, 0], [0.125, 0.25, 0.75, 0.875])


def test_a_long_column_keeps_few_knots_and_close_ranks():
    x = np.random.default_rng(0).lognormal(0, 2, (20_000, 1))
    scale = learn_ranks(x)
    assert len(scale.values) <= 1024
    np.testing.assert_allclose(scale.ranks_and_scores(x)[0], stats.rankdata(x, axis=0) / len(x), atol=1e-3)
