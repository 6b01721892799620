import itertools

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import adjusted_rand_score, mutual_info_score

from bmmjax import partitions


def variation_of_information(a, b):
    entropies = sum(entropy(np.unique(x, return_counts=True)[1]) for x in (a, b))
    return (entropies - 2 * mutual_info_score(a, b)) / np.log(2)


def binder(a, b):
    pairs = itertools.combinations(range(len(a)), 2)
    return 2 * sum((a[i] == a[j]) != (b[i] == b[j]) for i, j in pairs) / len(a) ** 2


DISTANCES = {"vi": variation_of_information, "binder": binder}


@pytest.fixture(params=[3, 60], ids=["few clusters", "many clusters"])
def posterior(request):
    rng = np.random.default_rng(0)
    labels = rng.integers(request.param, size=90)
    strays = rng.integers(request.param + 5, size=(40, 90))
    return labels, np.where(rng.random(strays.shape) < rng.uniform(0, 0.3, (40, 1)), strays, labels)


def renamed(draws):
    rng = np.random.default_rng(1)
    return np.array([rng.permutation(draws.max() + 1)[draw] for draw in draws])


@pytest.mark.parametrize("loss", DISTANCES)
def test_expected_loss(posterior, loss):
    labels, draws = posterior
    expected = np.mean([DISTANCES[loss](labels, draw) for draw in draws])
    assert partitions.expected_loss(labels, draws, loss) == pytest.approx(expected, rel=1e-12)
    assert partitions.expected_loss(labels, renamed(np.tile(labels, (3, 1))), loss) == 0


def test_similarity(posterior):
    _, draws = posterior
    np.testing.assert_array_equal(partitions.similarity(draws), (draws[:, :, None] == draws[:, None]).mean(0))


@pytest.mark.parametrize("loss", DISTANCES)
@pytest.mark.parametrize(("level", "count"), [(0.95, 38), (0.51, 21), (1, 40)])
def test_credible_ball(posterior, loss, level, count):
    labels, draws = posterior
    ball = partitions.credible_ball(labels, draws, level, loss)
    distances = np.array([DISTANCES[loss](labels, draw) for draw in draws])
    assert ball.radius == pytest.approx(np.sort(distances)[count - 1])
    assert DISTANCES[loss](labels, ball.horizontal) == pytest.approx(ball.radius)
    inside, widths = distances <= ball.radius + 1e-9, np.array([len(set(draw)) for draw in draws])
    for bound, distance, width in [
        (ball.upper_vertical, ball.upper_distance, widths[inside].min()),
        (ball.lower_vertical, ball.lower_distance, widths[inside].max()),
    ]:
        assert len(set(bound)) == width
        assert distance == pytest.approx(distances[inside & (widths == width)].max())
        assert distance == pytest.approx(DISTANCES[loss](labels, bound))


def test_membership_recovers_the_frequencies_before_renaming():
    rng = np.random.default_rng(2)
    labels = rng.integers(4, size=300)
    draws = np.where(rng.random((50, 300)) < 0.2, rng.integers(4, size=(50, 300)), labels)
    expected = (draws[:, :, None] == np.arange(4)).mean(0)
    np.testing.assert_allclose(partitions.membership(10 * labels - 5, renamed(draws)), expected, atol=1e-12)


def test_membership_shares_a_merged_cluster_and_keeps_a_split_one():
    labels = [0, 0, 0, 1]
    np.testing.assert_allclose(partitions.membership(labels, [[0, 0, 0, 0]]), [[0.75, 0.25]] * 4)
    np.testing.assert_allclose(partitions.membership(labels, [[0, 0, 1, 2]]), np.eye(2)[labels])


def test_membership_is_a_probability_that_ignores_names(posterior):
    labels, draws = posterior
    probabilities = partitions.membership(labels, draws)
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_allclose(partitions.membership(labels, renamed(draws)), probabilities, atol=1e-12)
    own = probabilities[np.arange(len(labels)), np.unique(labels, return_inverse=True)[1]]
    np.testing.assert_allclose(partitions.item_uncertainty(labels, draws), 1 - own, atol=1e-12)


def test_adjusted_rand(posterior):
    labels, draws = posterior
    edges = itertools.product([np.zeros(5, int), np.arange(5), [0, 0, 1, 1, 2]], repeat=2)
    large = np.random.default_rng(3).integers(2, size=(2, 200_000))
    for a, b in [*((labels, draw) for draw in draws[:5]), *edges, ([1], [2]), large]:
        assert partitions.adjusted_rand(a, b) == pytest.approx(adjusted_rand_score(a, b), abs=1e-12)
