"""The speed and memory of fitting, beside SciPy and plain JAX."""

import numpy as np

import bmmjax
from benchmarks import datasets, harness, peers


def _fit_corpus(counts, lengths):
    fit_many = bmmjax.fit_many
    first, fits = harness.timed(fit_many, counts, lengths)
    return first, harness.median_seconds(lambda: fit_many(counts, lengths), 5), fits.log_likelihood


def vocabulary(name, counts, lengths, sample, plain_sample):
    """K = 2 on every word. The peers are timed on random words, and scaled up."""
    (first, compiled, ours), memory = harness.in_fresh_process(_fit_corpus, counts, lengths)
    words = np.random.default_rng(0).choice(counts.shape[1], sample, replace=False)
    dense = counts[:, words].toarray()
    seconds, theirs = harness.timed(lambda: np.array([peers.scipy_fit(h, lengths) for h in dense.T]))
    baseline = seconds * counts.shape[1] / sample

    plain_fit, few = peers.make_plain_jax_fit(), dense[:, :plain_sample]
    plain_fit(0 * few, lengths)
    seconds, plain = harness.timed(plain_fit, few, lengths)
    best = np.maximum(ours[words], theirs)
    results = [
        ("SciPy baseline", baseline, theirs, np.nan),
        ("plain JAX, compiled", seconds * counts.shape[1] / plain_sample, plain, np.nan),
        ("bmmjax, first call", first, ours[words], memory),
        ("bmmjax, compiled", compiled, ours[words], memory),
    ]
    rows = [
        {"method": method, "seconds": time, "speed": baseline / time, "peak GB": peak}
        | {"misses over 0.1": f"{(best[: len(found)] - found > 0.1).sum()} of {len(found)}"}
        for method, time, found, peak in results
    ]
    harness.show(f"{name}: {counts.shape[0]:,} documents × {counts.shape[1]:,} words, K = 2", rows)


def single_series(data):
    rows = []
    for name, repeats in (("rat_tumours", 40), ("low_iron_litters", 40), ("batting_career", 3)):
        table = datasets.table(data, name)

        def fit(table=table):
            return bmmjax.BetaBinomialMixture().fit(table.h, table.n)

        fit()
        ours = harness.median_seconds(fit, 40)
        theirs = harness.median_seconds(lambda table=table: peers.scipy_fit(table.h, table.n), repeats)
        rows.append(
            {"series": name, "SciPy ms": 1e3 * theirs, "bmmjax ms": 1e3 * ours, "speed": theirs / ours}
        )
    harness.show("One series, K = 2, compiled", rows)


def _fit_simulated_corpus(documents, words):
    counts, lengths = datasets.simulated_corpus(documents, words)
    bmmjax.fit_many(counts[:, :100], lengths)
    return counts.nnz, harness.median_seconds(lambda: bmmjax.fit_many(counts, lengths), 2)


def scaling():
    rows = []
    for documents, words in ((2_000, 5_000), (20_000, 5_000), (20_000, 50_000), (200_000, 5_000)):
        (entries, seconds), memory = harness.in_fresh_process(_fit_simulated_corpus, documents, words)
        rows.append(
            {
                "documents": documents,
                "words": words,
                "non-zeros": entries,
                "seconds": seconds,
                "peak GB": memory,
            }
        )
    harness.show("Simulated corpora, K = 2, compiled", rows)


def _fit_long_series(rows, deepest):
    generator = np.random.default_rng(0)
    n = generator.integers(1, deepest, rows, endpoint=True)
    h = datasets.draw(generator, n, [0.3, 0.7], [0.1, 0.3], [0.02, 0.005])[0]
    return harness.timed(bmmjax.BetaBinomialMixture().fit, h, n)[0]


def long_series():
    rows = []
    for count, deepest in ((10**6, 200), (10**7, 200), (10**7, 100_000)):
        seconds, memory = harness.in_fresh_process(_fit_long_series, count, deepest)
        rows.append({"rows": count, "largest n": deepest, "seconds": seconds, "peak GB": memory})
    harness.show("One long series, K = 2, first call", rows)


if __name__ == "__main__":
    arguments = harness.parser(__doc__)
    arguments.add_argument("--sample", type=int, default=200, help="words on which SciPy is timed")
    arguments.add_argument("--plain-sample", type=int, default=16, help="words on which plain JAX is timed")
    options = arguments.parse_args()
    harness.describe_machine()
    single_series(options.data)
    vocabulary("Newswire", *datasets.newswire(options.data), options.sample, options.plain_sample)
    vocabulary("Docstrings", *datasets.docstrings(), options.sample, options.plain_sample)
    scaling()
    long_series()
