"""The real and simulated counts that the benchmarks use."""

import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse


def matrix(data, name):
    return scipy.io.mmread(data / "counts" / f"{name}.mtx.gz", spmatrix=False).tocsc()


def table(data, name):
    return pd.read_csv(data / "counts" / f"{name}.csv", keep_default_na=False)


def newswire(data):
    counts = matrix(data, "ap_counts")
    return counts, counts.sum(axis=1)


def deep_cells(data, name, min_depth):
    """Cells × variants, without the cells that are too shallow."""
    ad, dp = (matrix(data, f"{name}_{field}").toarray().T for field in ("AD", "DP"))
    return ad * (dp >= min_depth), dp * (dp >= min_depth)


def docstrings():
    """A corpus that every Python has: the docstrings of its standard library, one document each."""
    from sklearn.feature_extraction.text import CountVectorizer

    files = sorted(
        path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts
    )
    texts = [
        text
        for path in files
        for text in path.read_text(errors="ignore").split('"""')[1::2]
        if len(text) > 200
    ]
    counts = scipy.sparse.csc_array(CountVectorizer().fit_transform(texts))
    return counts[:, np.diff(counts.indptr) >= 3], counts.sum(axis=1)


def simulated_corpus(documents, words, seed=0, log_length=4.6):
    """Zipf's law, log-normal lengths, and words that come in bursts."""
    generator = np.random.default_rng(seed)
    bursts = np.ceil(generator.lognormal(log_length, 0.6, documents)).astype(int)
    frequency = 1 / (np.arange(words) + 30)
    word = generator.choice(words, bursts.sum(), p=frequency / frequency.sum())
    size = generator.geometric(generator.uniform(0.5, 1, words)[word])
    counts = scipy.sparse.csc_array(
        (size, (np.repeat(np.arange(documents), bursts), word)), (documents, words)
    )
    return counts, counts.sum(axis=1)


def draw(generator, n, weights, mean, overdispersion):
    """Successes and true rates from a mixture. An overdispersion of 0 is a binomial."""
    component = generator.choice(len(weights), np.shape(n), p=weights)
    mean, size = np.array(mean)[component], 1 / np.maximum(overdispersion, 1e-12)[component] - 1
    rate = generator.beta(mean * size, (1 - mean) * size)
    return generator.binomial(n, rate), rate


def simulated_table(rows, series, depth, seed):
    """Each series from a three-component mixture of its own."""
    generator = np.random.default_rng(seed)
    n = np.ceil(depth * generator.lognormal(0, generator.uniform(0, 1, series), (rows, series))).astype(int)
    columns = []
    for trials in n.T:
        logits = generator.normal(0, 1.5) + generator.normal(0, generator.uniform(0, 1.5), 3)
        mixture = (
            generator.dirichlet([0.6] * 3),
            1 / (1 + np.exp(-logits)),
            10 ** generator.uniform(-4, -0.3, 3),
        )
        columns.append(draw(generator, trials, *mixture)[0])
    return np.transpose(columns), n
