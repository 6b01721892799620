"""Names and events of partitions that are given, and the summaries of label draws."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from bmmjax import partitions
from bmmjax.dynamic import lineage
from bmmjax.dynamic.estimates import estimate
from bmmjax.partitions.agreement import paired_adjusted_rand


def follow(*times):
    """Each letter is ten subjects. A dot is ten who are not in the study then."""
    letters = np.repeat([list(time) for time in times], 10, axis=1)
    known = letters != "."
    labels = np.array(
        [
            np.unique(np.where(seen, own, own[seen][0]), return_inverse=True)[1]
            for own, seen in zip(letters, known, strict=True)
        ]
    )
    named = np.array(
        [names[own] for names, own in zip(lineage.name_clusters(labels, known), labels, strict=True)]
    )
    return ["".join(map(str, own[::10])) for own in named], list(lineage.events(named, known))


def test_a_cluster_keeps_its_name_whatever_its_label():
    assert follow("aaabb", "bbbaa", "aabbb") == (["00011", "00011", "00111"], [])


def test_the_larger_part_keeps_the_name_through_a_split_and_a_merge():
    names, events = follow("aaabb", "bbacc", "aabbb")
    assert names == ["00011", "00211", "00111"]
    assert events == [(1, "split", (0,), (0, 2), 30), (2, "merge", (1, 2), (1,), 30)]


def test_a_cluster_that_comes_back_gets_its_name_back():
    assert follow("aaabb", "aaaaa", "bbbaa")[0] == ["00011", "00000", "00011"]


def test_newcomers_are_a_birth_and_dropouts_a_death():
    assert follow("aabb..", "aa..bb")[1] == [(1, "birth", (), (2,), 20), (1, "death", (1,), (), 20)]


def test_a_cluster_drawn_from_all_others_is_born_and_dies():
    events = follow("aaabbbccc", "aadbbdccd", "aaabbbccc")[1]
    assert events == [(1, "birth", (), (3,), 30), (2, "death", (3,), (), 30)]


def test_a_subject_between_clusters_is_no_cluster_and_an_absent_one_follows_its_company():
    draws = np.tile(np.append(np.repeat([0, 1], 30), [0, 1]), (100, 1))
    draws[:42, 60] = 1
    draws[42:54, 60] = 2
    draws[:20, 61] = 0
    seen = np.arange(62) < 61
    assert partitions.point_estimate(draws[:, seen]).max() == 2
    labels, probabilities, _ = estimate(draws, seen, np.arange(100), 3)
    assert labels.tolist() == [0] * 30 + [1] * 30 + [0, 1]
    np.testing.assert_allclose(probabilities[60:], [[0.58, 0.42], [0.2, 0.8]], atol=0.02)


def test_paired_adjusted_rand():
    a, b = np.random.default_rng(0).integers(0, [[[[3]]], [[[200]]]], (2, 2, 3, 40)).astype(np.uint8)
    b[0, 0], a[1, 1], b[1, 1] = a[0, 0], 0, 0
    expected = [adjusted_rand_score(*pair) for pair in zip(a.reshape(6, -1), b.reshape(6, -1), strict=True)]
    assert paired_adjusted_rand(a, b).ravel() == pytest.approx(expected)
