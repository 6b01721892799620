import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bmmjax import BetaBinomialMixture, fit_many


@pytest.mark.parametrize(
    ("h", "n", "weight", "message"),
    [
        ([1, 2.5], [5, 5], None, r"row 1, h is 2\.5.*whole"),
        ([1, -1], [5, 5], None, "row 1, h is -1.*negative"),
        ([1, 1, 6], 5, None, "row 2, h is 6.*more than n, which is 5"),
        ([1, np.nan], 5, None, "row 1, h is missing"),
        ([1, None], 5, None, "row 1, h is missing"),
        (pd.Series([1, None], dtype="Int64"), 5, None, "row 1, h is missing"),
        (np.ma.array([1, 2], mask=[0, 1]), 5, None, "row 1, h is missing"),
        (pd.Series([1, 9], ["a", "b"]), 5, None, r"row 1 \(label 'b'\)"),
        ([1, 2], [5, np.inf], None, "row 1, n is inf"),
        ([1, 2], [5, 10**11], None, "row 1, n .*limit"),
        ([1, "x"], 5, None, "row 1, h is 'x'"),
        ([1, 2], [5, 5, 5], None, "n has 3 values for 2 rows"),
        ([[1, 2], [3, 4]], 5, None, "fit_many"),
        ([], [], None, "empty"),
        ([1, 2], 5, [1, -1], "row 1, sample_weight is -1"),
        ([1, 2], 5, [1], "sample_weight has 1 values"),
        (pd.Series([1, 2]), pd.Series([5, 9], [1, 0]), None, "another order"),
    ],
)
def test_bad_series(h, n, weight, message):
    with pytest.raises(ValueError, match=message):
        BetaBinomialMixture().fit(h, n, weight)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0},
        {"n_components": 1.5},
        {"n_components": 10**6},
        {"family": "poisson"},
        {"optimizer": "adam"},
        {"n_starts": 0},
        {"tol": -1},
        {"random_state": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} is .* but must"):
        BetaBinomialMixture(**options).fit([1], [2])


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array, sparse.coo_matrix, pd.DataFrame])
@pytest.mark.parametrize(
    ("value", "cause"), [(0.5, "whole"), (-2, "negative"), (np.nan, "missing"), (9, "more than n")]
)
def test_a_bad_entry_is_located(layout, value, cause):
    h = np.zeros((4, 3))
    h[2, 1] = value
    for n in (np.full(4, 5), layout(np.full((4, 3), 5))):
        with pytest.raises(ValueError, match=f"row 2, column 1, h .*{cause}"):
            fit_many(layout(h), n)


def test_successes_where_sparse_trials_have_no_entry():
    with pytest.raises(ValueError, match=r"row 0, column 1.*which is 0"):
        fit_many(sparse.csc_array([[0, 1], [0, 0]]), sparse.csc_array([[3, 0], [3, 3]]))


def test_bad_shapes_and_labels():
    with pytest.raises(ValueError, match=r"\(4, 3\).*n has shape \(3,\)"):
        fit_many(np.zeros((4, 3)), np.ones(3))
    with pytest.raises(ValueError, match="at least one row"):
        fit_many(np.zeros((0, 3)), [])
    with pytest.raises(ValueError, match="row 1, by is missing"):
        fit_many([1, 2], 5, by=["a", None])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counts_that_were_computed_from_rates_are_whole(dtype):
    h = np.arange(100)
    computed = (h / 100).astype(dtype) * dtype(100)
    assert (computed < h).any()
    exact = BetaBinomialMixture(1).fit(h, 100).log_likelihood_
    assert BetaBinomialMixture(1).fit(computed, 0.07 * 100 / 0.07).log_likelihood_ == exact
    for matrix in (computed[:, None], sparse.csc_array(computed[:, None])):
        assert fit_many(matrix, np.full(100, 100 - 1e-14), 1).log_likelihood == pytest.approx([exact])
        assert (matrix != h[:, None]).sum() > 0  # the caller's matrix is left alone
    with pytest.raises(ValueError, match=r"h is 28\.9999\. Counts must be whole"):
        BetaBinomialMixture().fit([28.9999], 100)
