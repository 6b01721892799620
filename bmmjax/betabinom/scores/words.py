"""How informative each word of a vocabulary is."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._tables.row_labels import check_same_order
from bmmjax.betabinom.count_checks import Names
from bmmjax.betabinom.count_input import Axes, as_matrix, check_matrix, shared_trials
from bmmjax.betabinom.fitting.sources import SharedTrials
from bmmjax.betabinom.scores.four_models import fit_four_models, gain


def _word_list(vocabulary: Any, counts: Any, n_words: int) -> NDArray:
    if vocabulary is None:
        return np.asarray(counts.columns) if isinstance(counts, pd.DataFrame) else np.arange(n_words)
    if (
        isinstance(vocabulary, pd.Series)
        and vocabulary.index.inferred_type == "string"
        and vocabulary.dtype.kind in "iu"
    ):
        vocabulary = vocabulary.to_dict()
    if isinstance(vocabulary, Mapping):
        if sorted(vocabulary.values()) != list(range(len(vocabulary))):
            raise ValueError("vocabulary must map its words to the columns 0, 1, 2 and so on, each once.")
        vocabulary = sorted(vocabulary, key=vocabulary.__getitem__)
    words = np.asarray(vocabulary, dtype=object)
    if words.shape != (n_words,):
        raise ValueError(
            f"vocabulary has shape {words.shape}, but counts has {n_words:,} columns. "
            "Give one word per column, and one document per row."
        )
    return words


def _is_stop_word(words: NDArray, stop_words: Any) -> NDArray:
    if isinstance(stop_words, str) and stop_words == "english":
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        stop_words = ENGLISH_STOP_WORDS
    if isinstance(stop_words, str) or not isinstance(stop_words, Iterable):
        raise ValueError(f"stop_words is {stop_words!r}, but must be 'english' or a list of words.")
    if words.dtype.kind in "iu":
        raise ValueError("A stop list needs the words of the columns. Give the vocabulary.")
    listed = {str(word).casefold() for word in stop_words}
    is_listed = np.array([str(word).casefold() in listed for word in words])
    if is_listed.all():
        raise ValueError("Every word is on the stop list. Give a shorter list.")
    return is_listed


def word_table(
    matrix: Any,
    words: NDArray,
    doc_lengths: Any,
    axes: Axes,
    stop_words: Any = None,
    random_state: Any = 0,
    progress: bool | None = None,
    device: Any = None,
) -> pd.DataFrame:
    """`score_words` for a matrix from `as_matrix`, with errors in the terms of `axes`."""
    if doc_lengths is None:
        check_matrix(matrix, "the count", axes)
        doc_lengths = matrix.sum(axis=1, dtype=float)
    source = shared_trials(matrix, doc_lengths, Names("the count", "the document's length"), axes)
    kept = np.arange(len(words))
    if stop_words is not None:
        kept = np.flatnonzero(~_is_stop_word(words, stop_words))
        matrix, words = source.successes[:, kept], words[kept]
        source = SharedTrials(matrix, source.trials)
    models = fit_four_models(source, random_state, progress, device)

    documents = matrix.shape[0]
    doc_freq, total = (np.asarray(x.sum(axis=0, dtype=np.int64)) for x in (matrix != 0, matrix))
    idf = np.log2(documents / np.where(total > 0, doc_freq, np.nan))
    columns = {
        "word": words,
        "doc_freq": doc_freq,
        "total_count": total,
        "idf": idf,
        "residual_idf": idf + np.log2(-np.expm1(-np.maximum(total, 1) / documents)),
        "mixture": gain(models.two_binomials, models.one_binomial),
        "burstiness": gain(models.one_beta_binomial, models.one_binomial),
        "bayesian_mixture": gain(models.two_beta_binomials, models.one_binomial),
        "best_model": models.best_by_bic(),
    }
    return pd.DataFrame(columns, index=None if stop_words is None else kept)


def score_words(
    counts: Any,
    vocabulary: Any = None,
    *,
    doc_lengths: Any = None,
    stop_words: Any = None,
    random_state: Any = 0,
    progress: bool | None = None,
    device: Any = None,
) -> pd.DataFrame:
    """Score every word by how unevenly it occurs in the documents.

    Args:
        counts: a documents × words matrix, dense, `scipy.sparse` or a data frame.
        vocabulary: the word of each column, or a mapping from word to column as scikit-learn makes it.
        doc_lengths: each document's number of tokens. The default is the row sums, so give it when
            words have been dropped from the matrix.
        stop_words: "english" for scikit-learn's list, or the words to leave out, in any case. They get no
            row, but still count toward the lengths.

    Returns:
        One row per word, in the order of the columns. With D documents, a word in d of them and f times
        in all, and ℓ a maximised log-likelihood in nats:

        word, doc_freq, total_count   the word, d and f
        idf                           log₂(D/d), NaN for a word that never occurs
        residual_idf                  idf + log₂(1 − exp(−f/D))
        mixture                       ℓ(two binomials) − ℓ(one binomial)
        burstiness                    ℓ(one beta-binomial) − ℓ(one binomial)
        bayesian_mixture              ℓ(two beta-binomials) − ℓ(one binomial)
        best_model                    the one of those four models with the lowest BIC

    >>> scores = score_words([[3, 0], [0, 3], [3, 0], [0, 3]], ["heads", "tails"])
    >>> scores.mixture.round(4).tolist()  # 8 ln 2
    [5.5452, 5.5452]

    The mixture score is that of Rennie and Jaakkola (2005).
    """
    check_same_order(counts, doc_lengths, ("counts", "doc_lengths"))
    matrix = as_matrix(counts, "counts")
    words = _word_list(vocabulary, counts, matrix.shape[1])
    return word_table(
        matrix, words, doc_lengths, Axes("row", "column"), stop_words, random_state, progress, device
    )
