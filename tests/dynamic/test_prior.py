"""Conditional partial exchangeability (Franzolini, 2024, section 2), by simulating the numpyro model."""

import itertools

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from scipy import stats

from bmmjax._runtime.devices import double_precision
from bmmjax.dynamic import Telescopic, telescopic_model, tie_probabilities
from bmmjax.mixtures import KnownVarianceNormal

GAMMA, ALPHA, K = 1.5, 0.7, 6


def simulate(prior):
    draw = Predictive(telescopic_model, num_samples=60_000, parallel=True, return_sites=["labels", "x"])
    with double_precision():
        run = jax.jit(lambda key: draw(key, None, KnownVarianceNormal(1), prior, K, n_subjects=5, n_times=2))
        sites = jax.device_get(run(jax.random.key(0)))
    return sites["labels"][..., 0], sites["labels"][..., 1], sites["x"][:, :, 1, 0]


@pytest.fixture(scope="module")
def panels():
    return simulate(Telescopic(GAMMA, ALPHA))


def given(before, pattern):
    """The simulations in which the first subjects were partitioned like the letters of `pattern`."""
    pairs = itertools.combinations(range(len(pattern)), 2)
    return np.all([(before[:, i] == before[:, j]) == (pattern[i] == pattern[j]) for i, j in pairs], axis=0)


def same_law(x, one, other):
    """The least p-value of some projections of two sets of subjects, taken from separate simulations."""
    directions = np.array([[1, 0, 0], [1, -1, 0], [0, 1, -1], [1, 0, -1], [1, 2, -3]])[:, : len(one)]
    return min(stats.ks_2samp(x[::2, one] @ w, x[1::2, other] @ w).pvalue for w in directions if w.any())


def test_permutations_within_earlier_clusters_keep_the_law(panels):
    before, _, x = panels
    x = x[given(before, "aab")]
    assert same_law(x, [0, 1, 2], [1, 0, 2]) > 1e-3
    assert same_law(x, [0, 1, 2], [0, 2, 1]) < 1e-6


def test_subjects_of_one_earlier_cluster_have_the_law_of_those_of_another(panels):
    before, _, x = panels
    x = x[given(before[:, :4], "aabb") | given(before, "aabbb")]
    assert len(x) > 1500
    assert same_law(x, [0, 1], [2, 3]) > 1e-3
    assert same_law(x, [0, 1], [1, 2]) < 1e-6


@pytest.mark.parametrize("interval", [(-np.inf, 0), (-0.5, 0.5), (0.8, np.inf)])
def test_those_who_were_together_are_strictly_more_alike(panels, interval):
    before, _, x = panels
    inside = ((interval[0] < x) & (x < interval[1]))[given(before, "aab")]
    gain = inside[:, 0] * (1.0 * inside[:, 1] - inside[:, 2])
    assert gain.mean() > 4 * stats.sem(gain)


def test_tie_probabilities_match_the_closed_forms(panels):
    before, after, _ = panels
    was, now = before[:, 0] == before[:, 1], after[:, 0] == after[:, 1]
    together, apart = tie_probabilities(GAMMA, ALPHA, K)
    np.testing.assert_allclose(
        [now[was].mean(), now[~was].mean(), was.mean()], [together, apart, together], atol=0.012
    )
    limit = (1 + ALPHA + GAMMA) / ((1 + ALPHA) * (1 + GAMMA)), 1 / (1 + GAMMA)
    np.testing.assert_allclose(tie_probabilities(GAMMA, ALPHA), limit)


def test_independent_partitions_forget_who_was_with_whom():
    before, after, x = simulate(Telescopic(GAMMA, ALPHA, independent=True))
    was, now = before[:, 0] == before[:, 1], after[:, 0] == after[:, 1]
    assert now[was].mean() == pytest.approx(now[~was].mean(), abs=0.015)
    assert same_law(x[given(before, "aab")], [0, 1, 2], [0, 2, 1]) > 1e-3
