"""DPCountMixture against vireo's BinomMixtureVB: python -m benchmarks.clones DATA [PART ...]"""

import time

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
from sklearn.metrics import adjusted_rand_score

import bmmjax
from benchmarks import harness

N_VARIANTS = 9  # of the mitochondrial ones, by delta_bic
VIREO_CHOICES = range(1, 9)


def read(data, name):
    """Cells × variants."""
    files = (data / "counts" / f"{name}_{kind}.mtx.gz" for kind in ("AD", "DP"))
    return [scipy.sparse.csr_array(scipy.io.mmread(file).T) for file in files]


def vireo(h, n, n_clusters):
    """Its labels and its evidence lower bound, from its default of ten starts."""
    from vireoSNP import BinomMixtureVB

    model = BinomMixtureVB(n_cell=h.shape[0], n_var=h.shape[1], n_donor=n_clusters)
    model.fit(scipy.sparse.csc_matrix(h.T), scipy.sparse.csc_matrix(n.T), random_seed=0, verbose=False)
    return model.ID_prob.argmax(1), model.ELBO_iters[-1]


def vireo_labels(h, n, n_clusters):
    return vireo(h, n, n_clusters)[0]


def vireo_choice(h, n):
    """The labels with the highest bound."""
    return max((vireo(h, n, size) for size in VIREO_CHOICES), key=lambda result: result[1])[0]


def ours(h, n):
    return bmmjax.DPCountMixture().fit(h, n).labels_


def count(labels):
    return len(set(labels) - {-1})


def timed_row(method, truth, function, *arguments):
    """Items whose truth is negative are not scored."""
    start = time.process_time()
    seconds, labels = harness.timed(function, *arguments)
    times = {"seconds": seconds, "CPU seconds": time.process_time() - start}
    agreement = adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])
    return {"method": method, "clusters": count(labels), "ARI": agreement} | times


def pooled(data):
    """Four pooled donors, against the labels of vireo's genotype model."""
    h, n = read(data, "pooled")
    truth = pd.read_csv(data / "counts" / "pooled_donors.csv")["donor"].fillna(-1).to_numpy()
    yield timed_row("bmmjax, first call", truth, ours, h, n)
    for _ in range(3):
        yield timed_row("bmmjax, compiled", truth, ours, h, n)
        yield timed_row("vireo, told 4", truth, vireo_labels, h, n, 4)


def thinned(data):
    """Mitochondrial variants thinned to depth 20: each method's ARI against its answer at full depth."""
    h, n = read(data, "mito")
    best = bmmjax.score_variants(h.T, n.T).nlargest(N_VARIANTS, "delta_bic").index
    h, n = (x[:, best].toarray().astype(int) for x in (h, n))
    has_reads = n.sum(1) > 0
    full = {"bmmjax": ours(h, n)[has_reads], "vireo, told 3": vireo_labels(h, n, 3)[has_reads]}
    for seed in range(10):
        fewer = np.minimum(n, 20)
        kept = np.random.default_rng(seed).hypergeometric(h, n - h, fewer)
        thin = {"bmmjax": ours(kept, fewer), "vireo, told 3": vireo_labels(kept, fewer, 3)}
        yield {"seed": seed} | {
            name: adjusted_rand_score(x, thin[name][has_reads]) for name, x in full.items()
        }


def overdispersed_cells(seed, shares, n_cells=400, markers=3, others=30, precision=20):
    """At depth 200. A clone's markers have rates of 5% to 45% in it, and of 0.5% elsewhere."""
    generator = np.random.default_rng(seed)
    truth = generator.choice(len(shares), n_cells, p=shares)
    marked = np.repeat(np.eye(len(shares), dtype=bool), markers, axis=1)
    rates = np.where(marked, generator.uniform(0.05, 0.45, marked.shape), 0.005)[truth]
    rates = np.hstack([rates, np.tile(generator.uniform(0.002, 0.2, others), (n_cells, 1))])
    n = generator.poisson(200, rates.shape)
    return generator.binomial(n, generator.beta(precision * rates, precision * (1 - rates))), n, truth


def overdispersed(_):
    """Simulated overdispersed cells. vireo is told the number of clones, or chooses it from 1 to 8."""
    for shares in ([0.45, 0.25, 0.15, 0.1, 0.05], [1.0]):
        for seed in range(5):
            h, n, truth = overdispersed_cells(seed, shares)
            found = {"bmmjax": ours(h, n), "vireo told": vireo_labels(h, n, len(shares))}
            row = {"clones": len(shares), "seed": seed}
            for name, labels in (found | {"vireo choosing": vireo_choice(h, n)}).items():
                row |= {f"{name} K": count(labels), f"{name} ARI": adjusted_rand_score(truth, labels)}
            yield row


def many_cells(size=20_000, n_donors=8):
    """2% of the entries have reads, and 5% of the cells are doublets, whose truth is −1."""
    generator = np.random.default_rng(0)
    genotypes = generator.binomial(2, generator.uniform(0.05, 0.5, size), (n_donors, size))
    first, second = generator.integers(n_donors, size=(2, size))
    second = np.where(generator.random(size) < 0.05, second, first)
    cell, variant = scipy.sparse.random_array((size, size), density=0.02, rng=generator).coords
    n = 1 + generator.poisson(0.5, len(cell))
    h = generator.binomial(
        n, 0.01 + 0.245 * (genotypes[first[cell], variant] + genotypes[second[cell], variant])
    )
    h, n = (scipy.sparse.csr_array((x, (cell, variant)), (size, size)) for x in (h, n))
    h.eliminate_zeros()
    return h, n, np.where(first == second, first, -1)


def _large_fits(is_ours):
    h, n, truth = many_cells()
    if is_ours:
        return [timed_row(f"bmmjax, {call}", truth, ours, h, n) for call in ("first call", "compiled")]
    return [timed_row("vireo, told 8", truth, vireo_labels, h, n, 8)]


def large(_):
    """20,000 cells × 20,000 variants of 8 donors. Each method has a fresh process, which makes the data."""
    for is_ours in (True, False):
        rows, peak = harness.in_fresh_process(_large_fits, is_ours)
        yield from (row | {"process peak GB": peak} for row in rows)


def main():
    parts = {part.__name__: part for part in (pooled, thinned, overdispersed, large)}
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; all by default")
    options = parser.parse_args()
    harness.describe_machine()
    for name in options.parts or parts:
        harness.show(parts[name].__doc__, parts[name](options.data))


if __name__ == "__main__":
    main()
