"""The sampler against the exact posterior of four subjects at three times."""

import itertools

import enumeration as exact
import jax
import numpy as np
import pytest
from scipy import special, stats

from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import double_precision
from bmmjax.dynamic import Telescopic, gibbs
from bmmjax.dynamic.panel import make_panel
from bmmjax.mixtures import KnownVarianceNormal

GAMMA, ALPHA, K = 1.5, 0.8, 4
X = np.array([[-1.0, -0.6, 0.9], [-0.7, 0.2, 1.1], [0.5, -0.3, -0.4], [0.9, 1.0, -0.2]])
# One subject enters late, one misses a visit, and one drops out.
GAPS = np.where([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], np.nan, X)
LABELINGS = np.array(list(itertools.product(range(K), repeat=4)))
PARTITIONS, POSITION = np.unique(exact.canonical(LABELINGS), axis=0, return_inverse=True)


def prior_after(before):
    """The probability of each partition, given the one before."""
    counts = np.einsum("lik,ig->lgk", np.eye(K, dtype=int)[LABELINGS], np.eye(K, dtype=int)[before])
    each = exact.hierarchical(counts, GAMMA, ALPHA) / special.poch(ALPHA, np.bincount(before)).prod()
    return np.bincount(POSITION.ravel(), each)


def likelihood(x, partition):
    clusters = (x[(partition == k) & ~np.isnan(x)] for k in range(K))
    return np.prod(
        [stats.multivariate_normal(cov=0.2 * np.eye(len(c)) + 1).pdf(c) for c in clusters if len(c)]
    )


def exact_posterior(x, independent):
    steps = np.array([prior_after(0 * before if independent else before) for before in PARTITIONS])
    np.testing.assert_allclose(steps.sum(axis=1), 1)
    fits = [[likelihood(value, partition) for partition in PARTITIONS] for value in x.T]
    joint = np.einsum("a,ab,bc,a,b,c->abc", steps[0], steps, steps, *fits)
    return joint / joint.sum()


def sampled_posterior(x, independent, split_merge, sweeps):
    sampler = gibbs.PanelSampler(
        KnownVarianceNormal(1, 0.2), Telescopic(GAMMA, ALPHA, independent), K, split_merge
    )
    with double_precision():
        panel = jax.device_put(make_panel(x[..., None]))

        def step(state, _):
            state = sampler.sweep(state, panel, 0)
            return state, state.partition.labels[0, :, :4]

        start = sampler.init(jax.random.key(0), np.zeros(panel.present.shape, int), panel)
        run = jax.jit(
            lambda state: jax.lax.scan(step, state, length=sweeps), compiler_options=SHORT_LOOP_OPTIONS
        )
        draws = np.array(run(start)[1])[100:]
    joint = np.zeros((len(PARTITIONS),) * 3)
    np.add.at(joint, tuple(POSITION.ravel()[draws @ K ** np.arange(4)[::-1]].T), 1 / len(draws))
    return joint


def assert_matches(x, independent=False, split_merge=True, sweeps=60_000):
    """The joint law of the partitions at every two times, in total variation, and each pair's ties."""
    found, expected = sampled_posterior(x, independent, split_merge, sweeps), exact_posterior(x, independent)
    ties = (PARTITIONS[:, None] == PARTITIONS[..., None]).reshape(len(PARTITIONS), -1).astype(float)
    for time in range(3):
        error = (found - expected).sum(axis=time)
        assert np.abs(error).sum() / 2 < 0.045
        assert np.abs(ties.T @ error @ ties).max() < 0.02


@pytest.mark.parametrize("split_merge", [True, False], ids=["split-merge", "paths alone"])
def test_a_panel_with_gaps(split_merge):
    assert_matches(GAPS, split_merge=split_merge)


@pytest.mark.slow
def test_split_merge_is_exact_without_the_paths(monkeypatch):
    def keep_labels(stream, kernel, parameters, panel, labels):
        return labels, jax.numpy.zeros(())

    monkeypatch.setattr(gibbs, "draw_labels", keep_labels)
    assert_matches(np.where([True, True, False], GAPS, X), sweeps=200_000)


@pytest.mark.slow
def test_independent_partitions():
    assert_matches(X, independent=True)
    assert np.abs(exact_posterior(X, True) - exact_posterior(X, False)).sum(axis=0).sum() / 2 > 0.2
