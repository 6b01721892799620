"""Clusters from components whose labels are known."""

import numpy as np
import pytest

from bmmjax.mixtures import geometry, merging


def clusters_of(centres, sizes, n_clusters=None, columns=3, scales=1, seed=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    x = (
        np.random.default_rng(seed).normal(size=(len(labels), columns))
        * np.resize(scales, len(sizes))[labels, None]
    )
    x[:, 0] += np.array(centres)[labels]
    features = geometry.make_features(x, np.zeros(x.shape), (), np.ones(len(x)))
    (names,) = merging.merge_components(
        geometry.robust(features, labels[None]), labels[None], len(sizes), n_clusters
    )
    return np.unique(names, return_inverse=True)[1].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_components_are_one_cluster_unless_a_valley_parts_them(seed):
    assert clusters_of([0, 2], [300, 300], seed=seed) == [0, 0]
    assert clusters_of([0, 4], [300, 300], seed=seed) == [0, 1]
    assert clusters_of([0, 0], [300, 300], scales=[1, 6], seed=seed) == [0, 0]
    assert clusters_of([0, 2, 4, 6, 8, 14], [1000] * 6, seed=seed) == [0, 0, 0, 0, 0, 1]


def test_a_small_group_must_stand_further_apart():
    assert clusters_of([0, 12], [500, 6], columns=10) == [0, 1]
    assert clusters_of([0, 4], [500, 6], columns=10) == [0, 0]
    assert clusters_of([0, 10, 100], [500, 500, 2]) == [0, 1, 1]


def test_the_number_of_clusters_can_be_fixed():
    centres, sizes = [0, 1.5, 8, 30], [200] * 4
    found = [clusters_of(centres, sizes, count) for count in (1, 2, 3, 4)]
    assert found == [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 2], [0, 1, 2, 3]]


@pytest.mark.parametrize(("n_agreeing", "n_clusters"), [(1, 1), (4, 2)])
def test_one_category_alone_makes_no_cluster(n_agreeing, n_clusters):
    labels = np.arange(400) % 2
    rows = np.c_[np.random.default_rng(0).normal(size=400), np.tile(labels, (n_agreeing, 1)).T]
    features = geometry.make_features(rows, np.zeros(rows.shape), (2,) * n_agreeing, np.ones(400))
    assert len(set(merging.merge_components(features, labels[None], 2, None)[0])) == n_clusters
