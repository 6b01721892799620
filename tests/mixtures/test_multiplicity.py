import numpy as np
import pytest

from bmmjax.mixtures.multiplicity import select_rows

FINE = np.random.default_rng(0).normal(size=(40, 2))
COARSE = np.random.default_rng(0).poisson(2, (300, 2)).astype(float)


def counted_rows(x, weights=None):
    selection = select_rows(x, weights, x.shape[1])
    np.testing.assert_array_equal(x[selection.source[selection.stand_in]], x)
    assert selection.weights.sum() == pytest.approx(len(x) if weights is None else weights.sum())
    rows = x[selection.source[selection.counted]]
    return rows[np.lexsort(rows.T)]


@pytest.mark.parametrize("x", [FINE, FINE[:, :1], FINE.round(1)], ids=["two columns", "one", "rounded"])
def test_copies_of_measurements_count_once(x):
    assert len(counted_rows(np.tile(x, (5, 1)))) == len(np.unique(x, axis=0))


@pytest.mark.parametrize("x", [COARSE, np.log1p(COARSE), COARSE[:, :1]], ids=["counts", "logarithms", "one"])
def test_rows_that_are_equal_by_chance_all_count(x):
    distinct, counts = np.unique(x, axis=0, return_counts=True)
    assert len(counted_rows(x)) == 300
    np.testing.assert_array_equal(counted_rows(distinct, counts.astype(float)), counted_rows(x))


def test_a_weight_is_the_same_as_copies():
    weights = 1.0 + np.arange(40) % 3
    np.testing.assert_array_equal(
        counted_rows(FINE, weights), counted_rows(FINE.repeat(weights.astype(int), axis=0))
    )
    np.testing.assert_array_equal(counted_rows(FINE, 1.0 * (np.arange(40) < 30)), counted_rows(FINE[:30]))


def test_one_heavy_row_does_not_crowd_out_the_others():
    assert len(np.unique(counted_rows(FINE, np.r_[1e6, np.ones(39)]), axis=0)) > 34
