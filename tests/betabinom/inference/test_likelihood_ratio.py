import itertools

import numpy as np
import pytest
from references import corpus, example, simulate
from scipy import sparse, special, stats

from bmmjax import likelihood_ratio_test


def test_the_p_value_matches_enumeration():
    # With two trials a beta-binomial fits any overdispersed table exactly, so the statistic is known.
    def statistic(table):
        rate = (table[1] + 2 * table[2]) / 24
        expected = 12 * stats.binom.pmf([0, 1, 2], 2, rate)
        return 2 * special.rel_entr(table, expected).sum() if table[1] < expected[1] else 0

    observed = np.array([6, 3, 3])
    tables = [np.array([a, b, 12 - a - b]) for a, b in itertools.product(range(13), repeat=2) if a + b <= 12]
    null = stats.multinomial(12, stats.binom.pmf([0, 1, 2], 2, 9 / 24))
    exact = sum(null.pmf(table) for table in tables if statistic(table) > statistic(observed) - 1e-9)

    test = likelihood_ratio_test(
        [0, 1, 2], 2, sample_weight=observed, against="overdispersion", n_replicates=9999
    )
    assert test.statistic == pytest.approx(statistic(observed), abs=1e-5)
    assert test.p_value == pytest.approx(exact, abs=4 * np.sqrt(exact / 9999))
    assert test.n_replicates == 9999


def test_two_against_one_on_the_rats():
    rats = example("rat_tumours")
    test = likelihood_ratio_test(rats.h, rats.n, n_replicates=199)
    assert test.statistic == pytest.approx(2 * (156.568930 - 153.494158), abs=1e-4)
    assert test.equals(likelihood_ratio_test(rats.h, rats.n, n_replicates=199))


def test_many_series_stop_early_and_control_false_discoveries():
    null = simulate(0, np.full((40, 200), 20), [1], [0.3], [0.05])
    real = simulate(1, np.full((40, 5), 20), [0.5, 0.5], [0.1, 0.8], [0, 0])
    table = likelihood_ratio_test(np.hstack([real, null]), 20, n_replicates=999)
    assert (table.p_value[:5] == 0.001).all()
    assert table.n_replicates[5:].mean() < 150
    assert 0.005 < (table.p_value[5:] <= 0.05).mean() < 0.1
    assert 0.35 < (table.p_value[5:] <= 0.5).mean() < 0.6
    ranks = stats.rankdata(table.p_value, "max")
    expected = [min((205 * table.p_value / ranks)[table.p_value >= p]) for p in table.p_value]
    np.testing.assert_allclose(table.q_value, expected)


def test_sparse_words_agree_with_listed_trials():
    counts, lengths = corpus(3, 150, 12)
    options = {"against": "overdispersion", "n_replicates": 299}
    shared = likelihood_ratio_test(sparse.csc_array(counts), lengths, **options)
    listed = likelihood_ratio_test(counts, np.broadcast_to(lengths[:, None], counts.shape), **options)
    np.testing.assert_allclose(shared.statistic, listed.statistic, atol=1e-4)
    np.testing.assert_allclose(np.log(shared.p_value + 0.02), np.log(listed.p_value + 0.02), atol=0.8)
    assert shared.p_value.min() < 0.01
    assert shared.p_value.max() == 1


def test_bad_arguments():
    with pytest.raises(ValueError, match="against is 'x'"):
        likelihood_ratio_test([1], [2], against="x")
    with pytest.raises(ValueError, match="fractions"):
        likelihood_ratio_test([1, 0], 2, sample_weight=[0.5, 1])
