import numpy as np

from bmmjax.classifier.training import sample_weights, stratified_folds, stratified_sample, without_copies

Y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [7000, 2877, 120, 3]))


def test_folds_share_out_every_class_evenly():
    folds = stratified_folds(Y, 5, np.random.default_rng(0))
    table = np.histogram2d(Y, folds, [np.arange(5), np.arange(6)])[0]
    assert np.ptp(table, axis=1).max() == 1
    assert table.sum(axis=0).tolist() == [2000] * 5


def test_a_sample_keeps_rare_classes_and_its_weights_restore_their_shares():
    rows = stratified_sample(Y, 1000, np.random.default_rng(0))
    assert (np.diff(rows) > 0).all()
    assert np.bincount(Y[rows]).tolist() == [700, 287, 50, 3]
    weights = sample_weights(Y[rows], np.bincount(Y))
    np.testing.assert_allclose(np.bincount(Y[rows], weights) / len(rows), np.bincount(Y) / len(Y))


def test_copies_count_once_unless_their_classes_differ():
    x = np.random.default_rng(0).normal(size=(30, 3))
    x[4, 1] = np.nan
    order, y = np.r_[4, np.arange(30), 9, 9], np.r_[np.zeros(32, int), 1]
    kept, position = without_copies(x[order], y)
    assert np.setdiff1d(np.arange(33), kept).tolist() == [5, 31]
    np.testing.assert_array_equal(np.c_[x[order], y][kept][position], np.c_[x[order], y])


def test_ties_of_categories_are_not_copies():
    x = np.random.default_rng(0).integers(2, size=(300, 4)).astype(float)
    assert len(without_copies(x, np.arange(300) % 2)[0]) == 300
