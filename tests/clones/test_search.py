"""The parts that need no chains: the list of count pairs, the evidence, the search and the doublets."""

import numpy as np
import pytest
import scipy.sparse
from references import clone_reads, donor_reads
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

from bmmjax.clones import evidence, laplace, search
from bmmjax.clones.entries import check_counts


def entries_of(h, n):
    return check_counts(h, n).entries(np.arange(h.shape[1]))


def searched(h, n):
    return search.search(evidence.Problem.of(entries_of(h, n)), np.random.default_rng(0), 48, True)


@pytest.mark.parametrize("lengths", ["matrix", "few", "many"])
def test_scores_are_those_of_the_dense_matrix(lengths):
    generator = np.random.default_rng(0)
    n = {
        "matrix": generator.poisson(1.5, (60, 9)),
        "few": generator.choice([0, 1, 40], (60, 1)),
        "many": np.geomspace(1, 3000, 60).astype(int)[:, None],
    }[lengths]
    h = generator.binomial(n, np.geomspace(1e-3, 0.3, 9))
    mode = laplace.Mode(generator.normal(-3, 1, (2, 9)), generator.normal(3, 1, 9), generator.random(9))
    rate = special.expit(mode.logit)
    size = np.exp(mode.level) / (4 * rate * (1 - rate)) ** mode.slope
    logs = stats.betabinom.logpmf(h[:, None], n[:, None], size * rate, size * (1 - rate))
    log_coefficients = -np.log(n + 1) - special.betaln(h + 1, n - h + 1)
    expected = (logs - log_coefficients[:, None]).sum(-1)
    entries = entries_of(scipy.sparse.coo_array(h), n)
    np.testing.assert_allclose(evidence.scores_at(entries, mode), expected, atol=1e-4)
    np.testing.assert_allclose(
        evidence.scores_at(entries.of_items([50, 3]), mode), expected[[50, 3]], atol=1e-4
    )


def test_a_huge_empty_matrix_is_never_made_dense():
    places = [0, 5, 5, 999_999], [7, 7, 999_999, 999_999]
    h, n = (scipy.sparse.coo_array((x, places), (10**6, 10**6)) for x in ([0, 2, 1, 1], [3, 2, 4, 4]))
    counts = check_counts(h, n)
    entries = counts.entries(counts.varying_columns())
    assert sorted(zip(*entries.pairs, strict=True)) == [(0, 0, 3), (0, 2, 2), (1, 1, 4)]
    assert entries.by_item(entries.pairs.h)[[0, 5, 999_999]].tolist() == [0, 3, 1]


def test_single_trials_have_the_exact_left_out_scores():
    generator, labels = np.random.default_rng(0), np.arange(200) % 2
    n = generator.binomial(1, 0.5, (200, 6))
    h = generator.binomial(n, np.where(labels[:, None], 0.9, 0.1))
    problem = evidence.Problem.of(entries_of(h, n))
    scores = evidence.left_out_scores(problem, evidence.fit_labels(problem, labels))
    for item, cluster in np.ndindex(4, 2):
        others = (labels == cluster) & (np.arange(200) != item)
        alpha, beta = problem.prior.shapes()[:, 0] + [h[others].sum(0), (n - h)[others].sum(0)]
        assert scores[item, cluster] == pytest.approx(
            stats.betabinom.logpmf(h[item], n[item], alpha, beta).sum()
        )


@pytest.mark.parametrize(
    "simulate",
    [
        pytest.param(lambda: clone_reads([90, 50, 30, 20, 10], markers=3, others=10), id="clones"),
        pytest.param(lambda: clone_reads([110, 10], markers=1, others=150), id="one marker among many"),
        pytest.param(lambda: clone_reads([200], markers=0, others=20, precision=4), id="one population"),
        pytest.param(lambda: donor_reads([60, 60, 60], 600, 0.1), id="donors"),
        pytest.param(lambda: donor_reads([300], 1000, 0.03), id="one donor"),
        pytest.param(lambda: donor_reads([20] * 15, 200, 0.6), id="more donors than first parts"),
    ],
)
def test_the_search_finds_the_clusters(simulate):
    h, n, truth = simulate()
    items, _, found = searched(h, n).singles
    assert len(items) > 0.98 * len(truth)
    assert found.n_clusters == truth.max() + 1
    assert adjusted_rand_score(truth[items], found.fit.labels) > 0.97


def test_doublets_are_kept_from_forming_a_cluster():
    h, n, truth = clone_reads([130, 130, 60], markers=4, others=5)
    pairs = np.r_[0:30], np.r_[130:160]
    h, n = (np.vstack([x[30:130], x[160:], x[pairs[0]] + x[pairs[1]]]) for x in (h, n))
    whole, (items, _, found) = searched(h, n)
    assert whole.n_clusters == 4
    assert items.tolist() == list(range(260))
    assert adjusted_rand_score(np.r_[truth[30:130], truth[160:]], found.fit.labels) == 1


@pytest.mark.parametrize(
    "rates",
    [[[0.05], [0.45], [0.25]], [[0.3, 0.01, 0.01], [0.01, 0.3, 0.01], [0.3, 0.01, 0.2]]],
    ids=["a large cluster between two", "a small subclone"],
)
def test_real_clusters_are_not_taken_for_doublets(rates):
    truth = np.repeat([0, 1, 2], [80, 80, 70 if len(rates[0]) == 1 else 12])
    h = np.random.default_rng(0).binomial(300, np.array(rates)[truth])
    items, _, found = searched(h, 300).singles
    assert len(items) >= len(truth) - 2
    assert adjusted_rand_score(truth[items], found.fit.labels) == 1
