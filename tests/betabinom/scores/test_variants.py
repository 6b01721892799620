import numpy as np
import pytest
from references import alleles
from scipy import sparse, stats

from bmmjax import BetaBinomialMixture, score_variants

AD, DP = alleles()


def test_planted_clones_pass_and_nothing_else():
    table = score_variants(sparse.csr_array(AD), sparse.coo_array(DP))
    assert table.passed.tolist() == [True, True, True] + [False] * 37
    np.testing.assert_allclose(table.minor_cells[:4], [15, 6, 2, 1], atol=0.02)
    np.testing.assert_allclose(table.minor_rate[:3], 0.3, atol=0.04)
    assert table.delta_bic[3] > table.attrs["cutoff"]
    assert table.iloc[-1].n_cells == 0
    assert np.isnan(table.iloc[-1].delta_bic)


def test_delta_bic_uses_only_the_deep_cells():
    table = score_variants(AD, DP, min_depth=150)
    for i in (0, 10):
        h, n = AD[i, DP[i] >= 150], DP[i, DP[i] >= 150]
        two = BetaBinomialMixture(family="binomial").fit(h, n).log_likelihood_
        one = stats.binom.logpmf(h, n, h.sum() / n.sum()).sum()
        assert table.n_cells[i] == len(h) < 50
        assert table.delta_bic[i] == pytest.approx(2 * (two - one) - 2 * np.log(len(h)), abs=1e-3)
        gain = np.diff([BetaBinomialMixture(size).fit(h, n).log_likelihood_ for size in (1, 2)])[0]
        assert table.delta_bic_beta_binomial[i] == pytest.approx(2 * gain - 3 * np.log(len(h)), abs=0.02)


def test_noise_alone_passes_nothing_and_a_cutoff_can_be_set():
    assert not score_variants(AD[4:], DP[4:]).passed.any()
    assert score_variants(AD, DP, cutoff=100, min_cells=1).passed.sum() == 4


def test_bad_input():
    with pytest.raises(ValueError, match=r"No cell reaches the minimum depth of 10.*deepest has 3"):
        score_variants(np.ones((2, 3)), np.full((2, 3), 3))
    with pytest.raises(ValueError, match="cell 2, variant 1, AD is 30"):
        score_variants([[0, 0, 0], [0, 0, 30]], np.full((2, 3), 20))
    with pytest.raises(ValueError, match="variants × cells"):
        score_variants(AD, DP.T)
    with pytest.raises(ValueError, match="1 variant names for 40 rows"):
        score_variants(AD, DP, ["a"])
