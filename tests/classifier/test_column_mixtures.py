import itertools

import numpy as np
import pytest

from bmmjax.classifier.column_mixtures import fit_column_mixtures
from bmmjax.classifier.training import Training

NOBODY = np.array([], int)


def make_table(missing):
    """Noise, a column in which the classes alternate in stripes, a smooth trend, and a category."""
    rng = np.random.default_rng(0)
    y = rng.choice(3, 90, p=[0.5, 0.3, 0.2])
    stripes = (3 * rng.integers(3, size=90) + y + rng.random(90)) / 9
    ranks = np.c_[rng.random(90), stripes, rng.beta(1 + y, 3 - y), rng.binomial(3, 0.2 + 0.3 * y)]
    ranks[rng.random(ranks.shape) < missing] = np.nan
    ranks[0, :3] = [0, 1, 1]
    return Training(ranks, y, (4,), np.zeros(4), np.arange(90))


def log_ratio(value, values, y, n_intervals, strength):
    """ln P(class | value) / P(class), by comparing the value with every row."""
    if np.isnan(value):
        return np.zeros(3)
    values, y = values[~np.isnan(values)], y[~np.isnan(values)]
    triangles = np.maximum(1 - np.abs(np.r_[value, values][:, None] * n_intervals - np.arange(33)), 0)
    near = np.bincount(y, triangles[1:] @ triangles[0], 3)
    shares = (np.bincount(y, minlength=3) + 1) / (len(y) + 3)
    return np.log((near + strength * shares) / (near.sum() + strength) / shares)


def left_out(values, y, *settings):
    others = ~np.eye(len(y), dtype=bool)
    return np.array([log_ratio(values[i], values[rest], y[rest], *settings) for i, rest in enumerate(others)])


@pytest.mark.parametrize("missing", [0, 0.3])
def test_predictions_and_left_out_rows_match_sums_over_the_rows(missing):
    training = make_table(missing)
    mixtures, ratios = fit_column_mixtures(training, training.x, NOBODY)
    new = np.array([[0.31, 0.5, 0.999, 3], [np.nan, 0, 1, 0], [1, np.nan, 0.2, np.nan]])
    for column, settings in enumerate(zip(mixtures.n_intervals, mixtures.strength, strict=True)):
        values = training.x[:, column]
        expected = [log_ratio(value, values, training.y, *settings) for value in new[:, column]]
        np.testing.assert_allclose(mixtures.log_ratios(new)[:, column], expected, atol=1e-12)
        np.testing.assert_allclose(ratios[:, column], left_out(values, training.y, *settings), atol=1e-12)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_each_column_takes_the_settings_that_predict_left_out_rows_best(missing):
    training = make_table(missing)
    mixtures, ratios = fit_column_mixtures(training, training.x, NOBODY)
    truth = np.arange(90), training.y
    for column, values in enumerate(training.x.T):
        candidates = itertools.product([1, 2, 4, 8, 16, 32] if column < 3 else [1], [1, 4, 16, 64])
        best = max(left_out(values, training.y, *settings)[truth].sum() for settings in candidates)
        assert ratios[:, column][truth].sum() == pytest.approx(best)
    assert mixtures.n_intervals[1] >= 16 > mixtures.n_intervals[2]


def test_the_labels_of_hidden_rows_change_nothing():
    training, hidden = make_table(0.1), np.arange(0, 90, 4)
    relabelled = training.y.copy()
    relabelled[hidden] = (relabelled[hidden] + 1) % 3
    first, second = (
        fit_column_mixtures(training._replace(y=y), training.x, hidden)[1] for y in (training.y, relabelled)
    )
    np.testing.assert_array_equal(first, second)


def test_redrawn_counts_are_those_of_the_bayesian_bootstrap():
    training, rng = make_table(0), np.random.default_rng(1)
    mixtures, _ = fit_column_mixtures(training, training.x, NOBODY)
    drawn = np.array([mixtures.redrawn(rng).counts[3, :4] for _ in range(2000)])
    counts = np.histogram2d(training.x[:, 3], training.y, [np.arange(5), np.arange(4)])[0]
    np.testing.assert_allclose([drawn.mean(axis=0), drawn.var(axis=0)], [counts, counts], rtol=0.2)
