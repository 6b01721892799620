import numpy as np
import pytest
from scipy import optimize, special, stats

from bmmjax.mixtures.columns.family import N_FUNCTIONS, WarpFamily
from bmmjax.mixtures.columns.fitting import WarpLoss, fit_warps
from bmmjax.mixtures.columns.support import support_of
from bmmjax.mixtures.columns.table import WarpedTable, find_categories

NORMAL = np.random.default_rng(0).normal(size=3000)
IS_ZERO = np.random.default_rng(1).random(3000) < 0.6
COLUMNS = {
    "normal": 1e9 + NORMAL,
    "log-normal": np.exp(1.5 * NORMAL),
    "skewed to the left": 7 - np.exp(NORMAL),
    "uniform": special.ndtr(NORMAL),
    "capped": np.minimum(88 + 12 * NORMAL, 100),
    "rounded and censored": np.maximum(np.round(NORMAL, 1), -0.5),
    "few counts": stats.poisson.ppf(special.ndtr(NORMAL), 1),
    "uneven codes": np.array([1.0, 2, 5, 10, 20])[np.digitize(NORMAL, [-2, -1, 0, 1])],
    "many counts": stats.nbinom.ppf(special.ndtr(NORMAL), 2, 0.1),
    "zeros apart": np.where(IS_ZERO, 0, 10 + NORMAL),
}


def warp_of(column, labels=None):
    labels = np.zeros(len(column), int) if labels is None else labels
    return fit_warps([WarpFamily.of(column)], column[:, None], labels[None], 5.0)[0]


@pytest.mark.parametrize("name", COLUMNS)
def test_a_normal_score_gives_back_the_column(name):
    column, warp = COLUMNS[name], warp_of(COLUMNS[name])
    simulated = warp.inverse(special.ndtri((np.arange(20_000) + 0.5) / 20_000))
    assert stats.ks_2samp(simulated, column[column != warp.support.spike]).statistic < 0.03
    if warp.support.step:
        assert np.isin(simulated, column).mean() > 0.99


def test_a_normal_column_stays_as_it_is_and_a_gap_stays_open():
    assert np.corrcoef(warp_of(NORMAL).moments(NORMAL)[0], NORMAL)[0, 1] > 0.9995
    sides = np.arange(3000) % 2
    scores = warp_of(np.exp(NORMAL + 6 * sides), sides).moments(np.exp(NORMAL + 6 * sides))[0]
    np.testing.assert_allclose(
        (scores[1::2].mean() - scores[::2].mean()) / [scores[::2].std(), scores[1::2].std()], 6, rtol=0.15
    )


@pytest.mark.parametrize("name", ["rounded and censored", "few counts", "uneven codes", "many counts"])
def test_the_points_integrate_a_density_over_each_interval(name):
    warp, values = warp_of(COLUMNS[name]), np.unique(COLUMNS[name])
    found = np.zeros(len(values))
    for rows, points, log_weights in WarpedTable(np.array([0]), [warp], []).points(values[:, None]):
        found[rows] = np.exp(stats.norm.logpdf(points[..., 0], 0.3, 0.8) + log_weights).sum(axis=1)
    low, high = (stats.norm.cdf(warp.at(values, end)[0], 0.3, 0.8) for end in (0, 1))
    np.testing.assert_allclose(found * warp.support.width, high - low, atol=0.003)


def test_what_the_values_say_about_a_column():
    found = {name: support_of(column) for name, column in COLUMNS.items()}
    assert {name: s.limits.tolist() for name, s in found.items() if len(s.limits)} == {
        "capped": [100],
        "rounded and censored": [-0.5],
    }
    assert {name: s.spike for name, s in found.items() if np.isfinite(s.spike)} == {"zeros apart": 0}
    assert {name: s.step for name, s in found.items() if s.step} == {
        "rounded and censored": 0.1,
        "few counts": 1,
        "uneven codes": 1,
        "many counts": 1,
    }
    assert support_of(COLUMNS["rounded and censored"].astype(np.float32).astype(float)).step == 0.1
    assert found["uniform"].bounds[0] > 0
    assert found["uniform"].bounds[1] == 1


def test_a_value_within_the_interval_of_a_spike_counts_as_the_spike():
    column = np.append(500 * np.round(2 * COLUMNS["zeros apart"]), 18)
    scores = warp_of(column).moments(column)[0]
    np.testing.assert_array_equal(np.isnan(scores), column < 250)


def test_the_gradient_of_the_loss():
    generator = np.random.default_rng(2)
    x = np.column_stack([generator.permutation(COLUMNS[name])[:300] for name in list(COLUMNS)[1:]])
    x[generator.random(x.shape) < 0.1] = np.nan
    loss = WarpLoss([WarpFamily.of(column) for column in x.T], x, np.arange(300) % np.array([[3], [2]]), 7.0)
    point = generator.normal(size=x.shape[1] * N_FUNCTIONS)
    np.testing.assert_allclose(
        loss(point)[1], optimize.approx_fprime(point, lambda p: loss(p)[0], 1e-7), atol=1e-5
    )


@pytest.mark.parametrize(("first", "n_levels"), [(0, 4), (1, 4)], ids=["all dummies", "the first dropped"])
def test_dummies_are_one_category(first, n_levels):
    generator = np.random.default_rng(3)
    level, flags = generator.integers(4, size=200), generator.integers(2, size=(200, 2))
    x = np.c_[flags[:, 0], np.eye(4)[level][:, first:], flags[:, 1]]
    columns = range(x.shape[1])
    *plain, dummies = find_categories(x, dict.fromkeys(columns, 2), dict.fromkeys(columns, 1))
    assert [category.columns.tolist() for category in plain] == [[0], [x.shape[1] - 1]]
    assert dummies.n_levels == n_levels
    np.testing.assert_array_equal(dummies.codes(x), (level - first) % 4)
    np.testing.assert_array_equal(dummies.restore(dummies.codes(x)), x[:, 1:-1])
    odd = np.array([np.ones(x.shape[1]), np.zeros(x.shape[1]), np.full(x.shape[1], np.nan)])
    assert dummies.conflicts(odd).tolist() == [True, first == 0, False]
