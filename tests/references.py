"""Independent answers, and data to compare them on."""

from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

mpmath.mp.dps = 70
EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return pd.read_csv(EXAMPLES / f"{name}.csv")


def exact_log_pmf(h, n, alpha, beta):
    h, n, a, b, lg = int(h), int(n), mpmath.mpf(float(alpha)), mpmath.mpf(float(beta)), mpmath.loggamma
    coefficient = lg(n + 1) - lg(h + 1) - lg(n - h + 1)
    return coefficient + lg(a + h) - lg(a) + lg(b + n - h) - lg(b) - lg(a + b + n) + lg(a + b)


def exact_log_gradient(h, n, alpha, beta):
    """The derivatives in ln α and ln β."""
    h, n, a, b, psi = int(h), int(n), mpmath.mpf(float(alpha)), mpmath.mpf(float(beta)), mpmath.digamma
    shared = psi(a + b) - psi(a + b + n)
    return float(a * (psi(a + h) - psi(a) + shared)), float(b * (psi(b + n - h) - psi(b) + shared))


def exact_log_likelihood(h, n, weights, alpha, beta, frequency=1):
    total = 0
    for hits, trials, count in zip(*np.broadcast_arrays(h, n, frequency), strict=True):
        terms = zip(weights, alpha, beta, strict=True)
        total += float(count) * mpmath.log(
            sum(float(w) * mpmath.exp(exact_log_pmf(hits, trials, a, b)) for w, a, b in terms)
        )
    return float(total)


def relative_error(got, true):
    return np.max(np.abs(np.asarray(got, float) - true) / np.maximum(1, np.abs(true)))


def scipy_log_likelihood(h, n, weights, mean, overdispersion):
    size = 1 / np.clip(overdispersion, 1e-7, 1 - 1e-7)[:, None] - 1
    mean, h, n = np.clip(mean, 1e-12, 1 - 1e-12)[:, None], *np.broadcast_arrays(h, n)
    terms = special.betaln(mean * size + h, (1 - mean) * size + n - h) - special.betaln(
        mean * size, (1 - mean) * size
    )
    return np.sum(special.logsumexp(terms, 0, np.asarray(weights)[:, None]) + np.log(special.comb(n, h)))


def scipy_maximum(function, bounds, starts=8):
    """The best of several bounded searches that use no gradient formula."""
    points = stats.qmc.scale(stats.qmc.Halton(len(bounds), rng=0).random(starts), *np.transpose(bounds))
    return -min(
        optimize.minimize(lambda x: -function(x), x, method="SLSQP", bounds=bounds, tol=1e-10).fun
        for x in points
    )


def simulate(seed, n, weights, mean, overdispersion):
    generator = np.random.default_rng(seed)
    component = generator.choice(len(weights), np.shape(n), p=weights)
    mean, size = np.array(mean)[component], 1 / np.maximum(overdispersion, 1e-13)[component] - 1
    return generator.binomial(n, generator.beta(mean * size, (1 - mean) * size))


def corpus(seed, documents, words):
    """Bursty word counts, and document lengths that are mostly distinct."""
    generator = np.random.default_rng(seed)
    lengths = np.ceil(generator.lognormal(5, 0.7, documents)).astype(int)
    alpha, mean = 10 ** generator.uniform(-1.7, 1, words), 10 ** generator.uniform(-4, -2, words)
    return generator.binomial(
        lengths[:, None], generator.beta(alpha, alpha / mean, (documents, words))
    ), lengths


def alleles():
    """40 variants × 50 cells. The first four mark 15, 6, 2 and 1 cells, and the last is hardly covered."""
    generator = np.random.default_rng(0)
    depth, rate = generator.integers(100, 300, (40, 50)), np.full((40, 50), 0.002)
    for variant, cells in enumerate([15, 6, 2, 1]):
        rate[variant, :cells] = 0.3
    depth[-1] = 3
    return generator.binomial(depth, rate), depth


def clone_reads(sizes, markers, others, precision=30):
    """Cells × variants at depth 200. A clone has a rate of 0.3 at its markers, and other cells 0.01."""
    generator, truth = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    marked = np.where(truth[:, None] == np.repeat(np.arange(len(sizes)), markers), 0.3, 0.01)
    rates = np.hstack([marked, np.full((len(truth), others), 0.1)])
    n = np.full(rates.shape, 200)
    return generator.binomial(n, generator.beta(precision * rates, precision * (1 - rates))), n, truth


def donor_reads(sizes, n_variants, mean_depth):
    generator, truth = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    genotypes = generator.binomial(2, generator.uniform(0.1, 0.5, n_variants), (len(sizes), n_variants))
    n = generator.poisson(mean_depth, (len(truth), n_variants))
    return generator.binomial(n, 0.01 + 0.49 * genotypes[truth]), n, truth
