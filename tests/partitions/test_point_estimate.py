import itertools
import tracemalloc

import numpy as np
import pytest

from bmmjax import partitions

LOSSES = ["vi", "binder"]


def all_partitions(n_items):
    found = [[0]]
    for _ in range(n_items - 1):
        found = [[*labels, new] for labels in found for new in range(max(labels) + 2)]
    return np.array(found)


def losses_by_pairs(candidates, draws, loss):
    """Each candidate's expected loss from items × items matrices, which the library never builds."""
    own, drawn = ((x[:, :, None] == x[:, None]).astype(float) for x in (candidates, draws))
    shared = np.einsum("cij,sij->csi", own, drawn, optimize=True)
    own, drawn = own.sum(2)[:, None], drawn.sum(2)[None]
    if loss == "vi":
        return np.log2(own * drawn / shared**2).mean((1, 2))
    return (own + drawn - 2 * shared).mean((1, 2)) / draws.shape[1]


def noisy(truth, n_draws, noise, rng):
    """Copies of `truth` with strays, each under its own label names."""
    n_labels = truth.max() + 2
    strays = rng.integers(n_labels, size=(n_draws, len(truth)))
    draws = np.where(rng.random(strays.shape) < noise, strays, truth)
    return np.array([rng.permutation(n_labels)[draw] for draw in draws])


def small_posterior(seed):
    rng = np.random.default_rng(seed)
    modes = rng.integers(rng.integers(2, 6), size=(rng.integers(1, 4), 7))
    return np.concatenate([noisy(mode, rng.integers(2, 12), rng.uniform(0, 0.6), rng) for mode in modes])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("max_clusters", [None, 2])
def test_matches_enumeration_of_seven_items(loss, max_clusters):
    candidates = all_partitions(7)
    candidates = candidates[candidates.max(1) < (max_clusters or 7)]
    for seed in range(15):
        draws = small_posterior(seed)
        labels = partitions.point_estimate(draws, loss, max_clusters=max_clusters)
        lowest = losses_by_pairs(candidates, draws, loss).min()
        assert losses_by_pairs(labels[None], draws, loss)[0] == pytest.approx(lowest, abs=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("n_clusters", "noise"), [(3, 0.45), (30, 0.15)])
def test_no_single_move_or_draw_is_better(loss, n_clusters, noise):
    rng = np.random.default_rng(1)
    draws = noisy(rng.integers(n_clusters, size=60), 12, noise, rng)
    labels = partitions.point_estimate(draws, loss, max_clusters=60)
    moves = itertools.product(range(60), range(labels.max() + 2))
    rivals = np.array([*draws, *(np.where(np.arange(60) == item, to, labels) for item, to in moves)])
    assert losses_by_pairs(labels[None], draws, loss)[0] <= losses_by_pairs(rivals, draws, loss).min() + 1e-12


@pytest.mark.parametrize("loss", LOSSES)
def test_separates_clusters_that_every_draw_partly_merges(loss):
    rng = np.random.default_rng(2)
    truth = np.repeat(np.arange(80), 5)
    merged = (rng.random((100, 40)) < 0.3)[:, truth // 2]
    draws = np.where(merged, truth // 2 * 2, truth)
    np.testing.assert_array_equal(partitions.point_estimate(draws, loss), truth)


def test_may_have_more_clusters_than_any_draw():
    assert partitions.point_estimate([[0, 0, 1], [0, 1, 0], [1, 0, 0]], "binder").tolist() == [0, 1, 2]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        ([5], [0]),
        ([3, 3, 3], [0, 0, 0]),
        ([9, 4, 6], [0, 1, 2]),
        ([8, 5, 1, 1, 5, 2, 2, 2], [3, 1, 2, 2, 1, 0, 0, 0]),
    ],
)
def test_a_single_draw_comes_back_numbered_by_size_then_first_item(draw, expected, loss):
    assert partitions.point_estimate([draw], loss).tolist() == expected


def test_reruns_agree_and_limits_hold():
    draws = np.random.default_rng(3).integers(6, size=(20, 200))
    first, second = (partitions.point_estimate(draws, "binder", max_clusters=4) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.max() == 3
    assert not partitions.point_estimate(draws, "binder", max_clusters=1).any()


def test_many_items_take_little_memory():
    rng = np.random.default_rng(4)
    truth = rng.integers(6, size=30_000)
    draws = noisy(truth, 40, 0.02, rng).astype(np.int8)
    tracemalloc.start()
    labels = partitions.point_estimate(draws)
    probabilities = partitions.membership(labels, draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert partitions.adjusted_rand(labels, truth) == 1
    np.testing.assert_array_equal(probabilities.argmax(1), labels)
    assert peak < 50e6
