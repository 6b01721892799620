import numpy as np
import pytest
from references import corpus
from scipy import sparse, stats

from bmmjax import BetaBinomialMixture, score_words
from bmmjax.betabinom.fitting import blocks


def test_scores_follow_their_definitions(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_SERIES", 8)
    counts, lengths = corpus(1, 300, 24)
    table = score_words(sparse.csr_matrix(counts), doc_lengths=lengths)
    for h, row in zip(counts.T, table.itertuples(), strict=True):
        if h.any():
            binomial = stats.binom.logpmf(h, lengths, h.sum() / lengths.sum()).sum()
            models = [
                BetaBinomialMixture(2, family="binomial"),
                BetaBinomialMixture(1),
                BetaBinomialMixture(2),
            ]
            expected = [model.fit(h, lengths).log_likelihood_ - binomial for model in models]
            np.testing.assert_allclose(
                [row.mixture, row.burstiness, row.bayesian_mixture], expected, atol=0.01
            )
            assert (row.doc_freq, row.total_count) == ((h > 0).sum(), h.sum())
            assert row.idf == pytest.approx(np.log2(300 / row.doc_freq))
            assert row.residual_idf == pytest.approx(row.idf + np.log2(stats.poisson.sf(0, h.sum() / 300)))
    assert (table.bayesian_mixture >= table[["mixture", "burstiness"]].max(axis=1) - 1e-5).all()


def test_rennie_and_jaakkolas_coins_and_a_word_that_never_occurs():
    table = score_words([[3, 0, 0], [0, 3, 0], [3, 0, 0], [0, 3, 0]], {"nan": 1, "null": 0, "NA": 2})
    assert table.word.tolist() == ["null", "nan", "NA"]
    np.testing.assert_allclose(table.mixture, [8 * np.log(2), 8 * np.log(2), 0], atol=1e-6)
    np.testing.assert_array_equal(table.idf, [1, 1, np.nan])


def test_narrow_integers_do_not_overflow():
    counts = sparse.csr_array(np.full((3, 2), 200, np.uint8))
    assert score_words(counts).total_count.tolist() == [600, 600]


def test_bad_input():
    with pytest.raises(ValueError, match="2 columns"):
        score_words([[1, 2]], ["one"])
    with pytest.raises(ValueError, match=r"row 0, column 1, the count is 0\.5"):
        score_words([[1, 0.5]])
    with pytest.raises(ValueError, match="more than the document's length"):
        score_words([[1, 5]], doc_lengths=[3])


def test_stop_words_get_no_row_and_still_count_toward_the_lengths():
    counts, words = np.random.default_rng(0).poisson(2, (30, 3)), ["The", "cat", "of"]
    everything = score_words(counts, words)
    for stop_words in ("english", {"the", "OF"}):
        table = score_words(counts, words, stop_words=stop_words)
        assert table.word.to_dict() == {1: "cat"}
        assert table.mixture[1] == pytest.approx(everything.mixture[1], abs=1e-6)
    with pytest.raises(ValueError, match="'english' or a list"):
        score_words(counts, words, stop_words="the")
