"""Word counts from texts, or from a matrix and its vocabulary."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax.betabinom.count_input import Axes, as_matrix, check_matrix
from bmmjax.cli.readers.files import Reading, display_name, read_text, visible_files
from bmmjax.cli.readers.matrices import read_list, read_matrix

AXES = Axes("document", "word", origin=1)


class Corpus(NamedTuple):
    counts: Any  # documents × words, as `as_matrix` gives it
    words: NDArray
    lengths: NDArray

    def without_rare(self, min_documents: int) -> "Corpus":
        """Drop the words of fewer documents. The lengths still count them."""
        kept = np.flatnonzero((self.counts != 0).sum(axis=0) >= min_documents)
        if len(kept) == 0:
            raise ValueError(
                f"No word occurs in {min_documents} or more documents. Lower --min-df, or add texts."
            )
        return self._replace(counts=as_matrix(self.counts[:, kept], "counts"), words=self.words[kept])


def _text_files(folder: Path, pattern: str) -> list[Path]:
    if not (files := visible_files(folder, pattern)):
        raise ValueError(
            f"{folder} has no files that match {pattern}. Choose another folder, or another --pattern."
        )
    return files


def _documents(path: Path, pattern: str, reading: Reading) -> Iterator[str]:
    if path.is_dir():
        return (read_text(file, reading) for file in _text_files(path, pattern))
    text = read_text(path, reading)
    if text.startswith("%%MatrixMarket"):
        raise ValueError(f"{display_name(path)} is a Matrix Market file. Give it a name that ends in .mtx.")
    return (line for line in text.split("\n") if line.strip())


def read_texts(path: Path, pattern: str, reading: Reading) -> Corpus:
    """A folder with one document per file, or a file with one document per line."""
    from sklearn.feature_extraction.text import CountVectorizer

    vectorizer = CountVectorizer()
    try:
        counts = vectorizer.fit_transform(
            unicodedata.normalize("NFC", text) for text in _documents(path, pattern, reading)
        )
    except ValueError as error:
        if "empty vocabulary" not in str(error):
            raise
        raise ValueError(
            f"{display_name(path)} has no words. A word is two or more letters or digits."
        ) from error
    if counts.shape[0] < 2:
        raise ValueError(
            f"{display_name(path)} holds one document. Give one document per line, or a folder of texts."
        )
    matrix = as_matrix(counts.sorted_indices(), "counts")
    return Corpus(matrix, vectorizer.get_feature_names_out(), matrix.sum(axis=1))


def read_stop_words(path: Path, reading: Reading) -> list[str]:
    """Words between spaces, commas or lines. Published lists begin a comment with # or |."""
    text = re.sub(r"[#|].*", "", unicodedata.normalize("NFC", read_text(path, reading)))
    if not (listed := re.findall(r'[^\s,;"]+', text)):
        raise ValueError(f"{path} has no words. Give one stop word per line.")
    # Texts are split at apostrophes, so "don't" also has to stop "don".
    return [*listed, *(part for word in listed if re.search("['’]", word) for part in re.split("['’]", word))]


def _read_lengths(path: Path, documents: int, reading: Reading) -> NDArray:
    entries = pd.Series(read_list(path, "length", (documents,), reading), dtype=object)
    digits = entries.str.normalize("NFKC")
    # Lengths are whole, so 1.200 has a thousands separator. If all end in .000, those are decimals.
    if not digits.str.fullmatch(r"\d+\.000").all():
        is_grouped = digits.str.fullmatch(r"[1-9]\d{0,2}([.,\s'’]\d{3})+")
        digits = digits.mask(is_grouped, digits.str.replace(r"\D", "", regex=True))
    lengths = pd.to_numeric(digits.str.replace(",", "."), errors="coerce").to_numpy(float)
    if (is_bad := ~np.isfinite(lengths) | (lengths < 0) | (lengths != np.floor(lengths))).any():
        row = int(is_bad.argmax())
        raise ValueError(
            f"In {path}, length number {row + 1} is {entries[row]!r}. Write it in digits, as in 1200."
        )
    return lengths


def read_count_matrix(path: Path, vocabulary: Path | None, lengths: Path | None, reading: Reading) -> Corpus:
    """Documents × words, or its transpose where only that fits the vocabulary."""
    stored = read_matrix(path)
    words = np.arange(1, stored.shape[1] + 1)
    if vocabulary is not None:
        words = np.array(read_list(vocabulary, "word", stored.shape[::-1], reading), dtype=object)
    is_transposed = len(words) != stored.shape[1]
    reading.notes.append(f"Read each column of {path} as a {'document' if is_transposed else 'word'}.")
    matrix = as_matrix(stored, str(path), transpose=is_transposed)
    check_matrix(matrix, f"the count in {path}", AXES)
    if lengths is None:
        return Corpus(matrix, words, matrix.sum(axis=1))
    return Corpus(matrix, words, _read_lengths(lengths, matrix.shape[0], reading))
