import numpy as np
import pytest
from scipy import stats

from bmmjax.betabinom.count_pairs import CountPairs
from bmmjax.betabinom.inference.bootstrap import draw_non_zeros
from bmmjax.betabinom.results import Components


@pytest.mark.parametrize(("alpha", "beta"), [([0.05, 2], [8, 150]), ([0.1, 4], [30, 3])])
def test_thinned_draws_follow_the_pmf(alpha, beta):
    rows, n, weights = 400_000, 20, np.array([0.7, 0.3])
    design = CountPairs(np.zeros(1), np.array([float(n)]), np.array([float(rows)]), np.array([0, 1]))
    _, h = draw_non_zeros(
        np.random.default_rng(0), design, Components(*np.array([weights, alpha, beta])[:, None])
    )
    observed = np.bincount(h, minlength=n + 1)
    observed[0] = rows - len(h)
    expected = rows * stats.betabinom.pmf(np.arange(n + 1)[:, None], n, alpha, beta) @ weights
    common = expected > 10
    assert (
        stats.chi2.sf(np.sum((observed - expected)[common] ** 2 / expected[common]), common.sum() - 1) > 0.001
    )
