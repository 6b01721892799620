import jax.numpy as jnp
import numpy as np
import pytest

from bmmjax import partitions

DRAWS = np.array([[0, 0, 1, 1, 2], [1, 1, 0, 0, 0], [2, 2, 2, 1, 1], [0, 0, 1, 1, 1]])


@pytest.mark.parametrize(
    "draws",
    [
        DRAWS.tolist(),
        jnp.asarray(DRAWS),
        DRAWS.reshape(2, 2, 5),
        np.asfortranarray(DRAWS),
        DRAWS.astype(float),
        DRAWS.astype(object),
        np.array([-128, 0, 127], np.int8)[DRAWS],
        np.array([-(2**63), 7, 2**63 - 1])[DRAWS],
        np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64)[DRAWS],
    ],
)
def test_forms_of_draws(draws):
    assert partitions.point_estimate(draws).tolist() == [1, 1, 0, 0, 0]
    np.testing.assert_array_equal(partitions.similarity(draws), (DRAWS[:, :, None] == DRAWS[:, None]).mean(0))


@pytest.mark.parametrize("n_labels", [255, 256, 257])
def test_labels_at_the_edge_of_a_byte(n_labels):
    labels = np.arange(n_labels)
    np.testing.assert_array_equal(partitions.point_estimate([labels, labels[::-1]]), labels)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ([], "draws is empty"),
        (np.zeros((0, 4), int), "draws is empty"),
        ([0, 1, 1], r"shape \(3,\). Give draws × items"),
        ([[0, 1], [0]], "rows of different lengths"),
        ([[0, 1], [0.5, 1]], r"draws\[1, 0\] is 0.5"),
        ([[0, np.nan]], r"draws\[0, 1\] is nan"),
        ([[np.inf, 0]], r"draws\[0, 0\] is inf"),
        ([["a", "b"]], "must be integers"),
        ([[0, None]], "must be integers"),
        (np.array([[0, 1], [0]], object), "Give draws × items"),
    ],
)
def test_bad_draws(draws, message):
    with pytest.raises(ValueError, match=message):
        partitions.point_estimate(draws)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: partitions.point_estimate(DRAWS, "ari"), "loss is 'ari'"),
        (lambda: partitions.point_estimate(DRAWS, max_clusters=0), "max_clusters is 0"),
        (lambda: partitions.point_estimate(DRAWS, effort=0.5), "effort is 0.5"),
        (lambda: partitions.point_estimate(DRAWS, random_state=-1), "random_state is -1"),
        (lambda: partitions.membership([0, 1], DRAWS), "labels has 2 items, but draws has 5"),
        (lambda: partitions.expected_loss(DRAWS, DRAWS), "labels has shape"),
        (lambda: partitions.credible_ball(DRAWS[0], DRAWS, level=95), "level is 95"),
        (lambda: partitions.adjusted_rand([0, 1], [0]), "a has 2 items, but b has 1"),
        (lambda: partitions.similarity(np.zeros((2, 10_001), int)), "at most 10,000.*use membership"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
