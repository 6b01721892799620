import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from references import clone_reads
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import bmmjax


@functools.cache
def example():
    """Three clones with two markers each, four other columns and one with no reads.

    The last items are a doublet of the first two clones, one without reads, and one with a single read.
    """
    h, n, truth = clone_reads([70, 40, 20], markers=2, others=4)
    lone = np.eye(10, dtype=int)[0]
    h, n = np.vstack([h, h[0] + h[70], 0 * lone, 0 * lone]), np.vstack([n, n[0] + n[70], 0 * lone, lone])
    h, n = (pd.DataFrame(x, columns=list("abcdefghij")).assign(k=0) for x in (h, n))
    return h, n, truth, bmmjax.DPCountMixture(n_sweeps=100).fit(h, n)


def test_labels_doublets_and_items_with_too_few_reads():
    h, n, truth, model = example()
    assert model.labels_[:130].tolist() == truth.tolist()
    assert np.flatnonzero(model.doublets_).tolist() == [130]
    assert model.labels_[131:].tolist() == [-1, -1]
    assert model.summary()["size"].tolist() == [70, 40, 20]
    assert model.n_clusters_posterior_.idxmax() == model.n_clusters_ == 3
    np.testing.assert_allclose(model.probabilities_[131], np.array([70, 40, 20]) / 130, atol=0.01)
    np.testing.assert_array_equal(model.predict(h, n), model.labels_)
    np.testing.assert_array_equal(model.predict_doublets(h, n) > 0.5, model.doublets_)


def test_rates_intervals_and_markers():
    model, rates = example()[-1], np.full((3, 10), 0.1)
    rates[:, :6] = np.where(np.arange(6) // 2 == np.arange(3)[:, None], 0.3, 0.01)
    low, high = (x[:, :10] for x in model.rate_intervals())
    assert np.mean((low < rates) & (rates < high)) > 0.8
    # The variance of an item's share of 200 reads, at a precision of 30.
    error = np.sqrt(0.21 * (1 + 199 / 31) / 200 / np.repeat([70, 40, 20], 2))
    np.testing.assert_allclose((high - low)[rates == 0.3], 2 * 1.96 * error, rtol=0.4)
    assert np.median(model.overdispersions_[0, :10]) == pytest.approx(1 / 31, rel=0.25)
    assert (model.differs_ > 0.5).tolist() == [True] * 6 + [False] * 5
    raised = model.markers().query("score > 0").groupby("cluster")["column"].agg(set)
    assert raised.tolist() == [set("ab"), set("cd"), set("ef")]


def test_sparse_input_gives_the_same_and_compiles_nothing(compilations):
    h, n, _, model = example()
    compilations.clear()
    again = clone(model).fit(scipy.sparse.coo_array(h), scipy.sparse.csr_matrix(n))
    np.testing.assert_array_equal(again.rates_, model.rates_)
    assert not compilations


def test_new_items_are_matched_by_their_columns_names():
    h, n, _, model = example()
    np.testing.assert_allclose(
        model.predict_proba(h.iloc[:, ::-1], n.iloc[:, ::-1]), model.predict_proba(h, n)
    )
    assert model.predict(h[131:132], n[131:132]).tolist() == [-1]
    with pytest.raises(ValueError, match="other column names"):
        model.predict(h.add_prefix("x"), n.add_prefix("x"))
    with pytest.raises(ValueError, match="h has 3 columns, but the model was fitted to 11"):
        model.predict([[1, 2, 3]], 5)


def test_the_heat_map_shows_each_clone_at_its_markers():
    from matplotlib.figure import Figure

    h, n, _, model = example()
    ax = bmmjax.plots.clones(model, h, n, ax=Figure().subplots())
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert [set(names[k : k + 2]) for k in (0, 2, 4)] == [set("ab"), set("cd"), set("ef")]
    assert [x.get_text() for x in ax.get_xticklabels()] == ["0", "1", "2", "doublets", "unassigned"]
    np.testing.assert_allclose(ax.collections[0].get_array()[:, :131], (h / n)[names][:131].T)


@pytest.mark.slow
def test_one_overdispersed_population_is_one_cluster():
    h, n, _ = clone_reads([150], markers=0, others=3, precision=4)
    model = bmmjax.DPCountMixture().fit(h, n)
    assert model.labels_.tolist() == [0] * 150
    assert model.n_clusters_posterior_.idxmax() == 1
    assert model.markers().empty
    np.testing.assert_allclose(model.overdispersions_, 1 / 5, rtol=0.3)


@pytest.mark.slow
def test_documents_by_words():
    generator, truth = np.random.default_rng(0), np.arange(150) % 3
    topics = generator.gamma(0.5, size=(3, 120))
    lengths = generator.integers(20, 200, 150)
    h = scipy.sparse.csr_array(generator.multinomial(lengths, (topics / topics.sum(1, keepdims=True))[truth]))
    model = bmmjax.DPCountMixture().fit(h[:120], lengths[:120])
    assert adjusted_rand_score(truth, np.r_[model.labels_, model.predict(h[120:], lengths[120:])]) == 1
    np.testing.assert_allclose(model.rates_.sum(1), 1, atol=0.05)


@pytest.mark.parametrize(
    ("h", "n", "message"),
    [
        ([[1, 2], [3, 9]], [[5, 5], [5, 5]], "In item 1, column 1, h is 9. That is more than n"),
        ([[1, 2], [3, 4]], [5, 3], "In item 1, column 1, h is 4. That is more than n"),
        ([[1, 2], [3, 4]], np.full((3, 2), 5), "n has 3 and 2, so item 2 is in only one"),
        ([[1, 2], [3, 4]], np.full((2, 3), 5), "so column 2 is in only one"),
        ([[1, 2], [3, 4]], [5, 5, 5], "n has 3 values for 2 rows"),
        ([[1, 2.5], [3, 4]], 5, "In item 0, column 1, h is 2.5"),
        ([[0, 5], [0, 5]], 5, "nothing can tell the items apart"),
    ],
)
def test_bad_counts_are_named(h, n, message):
    with pytest.raises(ValueError, match=message):
        bmmjax.DPCountMixture().fit(h, n)
