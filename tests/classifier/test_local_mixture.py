import numpy as np
import pytest

from bmmjax._runtime.devices import double_precision
from bmmjax.classifier import local_mixture
from bmmjax.classifier.local_mixture import fit_local_mixture
from bmmjax.classifier.training import Training

N_RAMPS, N_LEVELS = 12, 3


@pytest.fixture(autouse=True)
def as_in_a_fit():
    with double_precision():
        yield


def make_ranks(n_rows, seed, missing=0.0):
    rng = np.random.default_rng(seed)
    ranks = np.c_[rng.random((n_rows, 2)), rng.integers(N_LEVELS, size=n_rows)]
    return np.where(rng.random(ranks.shape) < missing, np.nan, ranks)


def fit(ranks, y):
    training = Training(ranks, y, (N_LEVELS,), np.zeros(3), np.arange(len(y)))
    return fit_local_mixture(training, ranks, np.random.default_rng(0))


def features(ranks):
    edges = np.linspace(0, 1, N_RAMPS + 1)
    ramps = [np.interp(x, edges[k : k + 2], [0, 0.5]) for x in ranks.T[:2] for k in range(N_RAMPS)]
    levels = [np.where(np.isnan(ranks[:, 2]), np.nan, ranks[:, 2] == k) / 2**0.5 for k in range(N_LEVELS)]
    return np.transpose(ramps + levels)


def probabilities(mixture, ranks, row_weights):
    """From all the differences. A component's gap stands for every value that its column has."""
    components, weights = features(mixture.ranks), np.exp(mixture.log_weights[: 2 * N_RAMPS + N_LEVELS])
    squares = (features(ranks)[:, None] - components) ** 2
    typical = np.nansum(squares, axis=1, keepdims=True) / (~np.isnan(components)).sum(axis=0)
    distances = np.nan_to_num(np.where(np.isnan(components), typical, squares)) @ weights
    closeness, sizes = (1 + distances) ** -8 * row_weights, mixture.class_sizes
    priors = (sizes + 1) / (sizes + 1).sum()
    joint = priors * np.transpose(
        [closeness[:, mixture.classes == c].mean(axis=1) for c in range(len(sizes))]
    )
    return 0.9999 * joint / joint.sum(axis=1, keepdims=True) + 0.0001 * priors


@pytest.mark.parametrize("missing", [0, 0.25])
def test_probabilities_match_the_formula(missing):
    ranks, rng = make_ranks(120, 0, missing), np.random.default_rng(1)
    mixture, _ = fit(ranks, rng.binomial(2, np.nan_to_num(ranks[:, 0], nan=0.5)))
    new, row_weights = make_ranks(700, 2, missing), rng.exponential(size=(2, 120))
    expected = [probabilities(mixture, new, weights) for weights in row_weights]
    np.testing.assert_allclose(np.exp(mixture.log_posteriors(new, row_weights)), expected, rtol=1e-8)


def test_a_left_out_component_counts_for_nothing_in_any_tile():
    ranks = make_ranks(600, 0)
    mixture, _ = fit(ranks[:120], np.arange(120) % 3)
    mixture = mixture._replace(ranks=ranks, classes=np.arange(600) % 3, class_sizes=np.array([200, 900, 200]))
    rows = np.array([599, 0, 255, 256, 7])
    queries = np.where(np.eye(5, 3, dtype=bool), np.nan, ranks[rows])  # gaps reorder the rows
    result = mixture.log_posteriors(queries, np.ones((1, 600)), rows)[0]
    expected = probabilities(mixture, queries, rows[:, None] != np.arange(600))
    np.testing.assert_allclose(np.exp(result), expected, rtol=1e-8)


def test_the_metric_finds_a_threshold_and_drops_the_other_columns():
    ranks, new = make_ranks(190, 0), make_ranks(500, 1)
    mixture, _ = fit(ranks, (ranks[:, 1] > 4.5 / N_RAMPS).astype(int))
    weights = np.exp(mixture.log_weights[: 2 * N_RAMPS + N_LEVELS])
    assert weights.argmax() == N_RAMPS + 4
    assert weights.max() > 10 * np.r_[weights[:N_RAMPS], weights[-N_LEVELS:]].max()
    predicted = mixture.log_posteriors(new, np.ones((1, 190)))[0].argmax(axis=1)
    assert np.mean(predicted == (new[:, 1] > 4.5 / N_RAMPS)) > 0.97


def test_left_out_predictions_of_random_labels_do_no_better_than_chance():
    ranks, y = make_ranks(190, 0), np.random.default_rng(1).integers(2, size=190)
    mixture, left_out = fit(ranks, y)
    fitted = mixture.log_posteriors(ranks, np.ones((1, 190)))[0]
    assert left_out[np.arange(190), y].mean() < np.log(0.5) + 0.01 < fitted[np.arange(190), y].mean()


def test_only_large_classes_lose_components(monkeypatch):
    monkeypatch.setattr(local_mixture, "_MOST_COMPONENTS", 65)
    mixture, _ = fit(make_ranks(120, 0), np.repeat([0, 1, 2], [75, 5, 40]))
    assert np.bincount(mixture.classes).tolist() == [30, 5, 30]
    assert mixture.class_sizes.tolist() == [75, 5, 40]
