"""By simulation: the size and power of the bootstrap test, and the coverage of intervals."""

import numpy as np

import bmmjax
from benchmarks import datasets, harness

# Each is the rows, the trials, and the weights, means and overdispersions.
_TESTS = [
    ("size", "overdispersion", 32, 12, ([1], [0.3], [0])),
    ("size", "overdispersion", 300, 100, ([1], [0.001], [0])),
    ("power", "overdispersion", 32, 12, ([1], [0.3], [0.05])),
    ("size", "more components", 32, 12, ([1], [0.3], [0])),
    ("size", "more components", 50, 20, ([1], [0.3], [0.1])),
    ("size", "more components", 300, 100, ([1], [0.002], [0.01])),
    ("power", "more components", 50, 20, ([0.7, 0.3], [0.15, 0.55], [0.02, 0.02])),
]
_INTERVALS = [
    ("inside", 200, 30, ([1], [0.3], [0.1])),
    ("inside", 32, 12, ([1], [0.3], [0.2])),
    ("inside", 300, 60, ([0.6, 0.4], [0.15, 0.6], [0.04, 0.04])),
    ("few rows", 10, 20, ([1], [0.3], [0.2])),
    ("near binomial", 32, 12, ([1], [0.3], [0.02])),
    ("binomial", 32, 12, ([1], [0.3], [0])),
    ("rare", 200, 100, ([1], [0.002], [0.01])),
    ("overlapping", 100, 20, ([0.5, 0.5], [0.2, 0.5], [0.03, 0.03])),
    ("small component", 80, 100, ([0.95, 0.05], [0.05, 0.4], [0, 0.05])),
]
_RATES = [
    (size, 32, 12, ([1], [mean], [overdispersion]))
    for size, mean in ((1, 0.3), (1, 0.85), (2, 0.3))
    for overdispersion in (0.02, 0.05)
] + [(1, 32, 12, ([1], [0.3], [0.2])), (2, 100, 20, ([0.7, 0.3], [0.15, 0.55], [0.02, 0.02]))]


def _setting(rows, trials, mixture):
    return {"rows": rows, "n": trials, **dict(zip(("weights", "mean", "ρ"), map(str, mixture), strict=True))}


def tests(repeats):
    results = []
    for seed, (kind, against, rows, trials, mixture) in enumerate(_TESTS):
        h = datasets.draw(np.random.default_rng(seed), np.full((rows, repeats), trials), *mixture)[0]
        seconds, table = harness.timed(
            bmmjax.likelihood_ratio_test, h, trials, against=against, n_replicates=199
        )
        outcome = {kind: (table.p_value <= 0.05).mean(), "seconds": seconds}
        results.append({"against": against, **_setting(rows, trials, mixture), **outcome})
    harness.show(f"Rejections at 5%, of {repeats} data sets each", results)


def parameter_intervals(repeats):
    results = []
    for seed, (name, rows, trials, mixture) in enumerate(_INTERVALS):
        generator, truth, covered = np.random.default_rng(seed), np.ravel(mixture, order="F"), []
        for _ in range(repeats):
            h = datasets.draw(generator, np.full(rows, trials), *mixture)[0]
            table = bmmjax.BetaBinomialMixture(len(mixture[0])).fit(h, trials).confidence_intervals()
            covered.append((table.low <= truth) & (truth <= table.high))
        coverage = np.mean(covered, axis=0).reshape(-1, 3).T
        cells = {
            f"covers {n}": " ".join(f"{x:.3f}" for x in c)
            for n, c in zip(("w", "mean", "ρ"), coverage, strict=True)
        }
        results.append({"case": name, **_setting(rows, trials, mixture), **cells})
    harness.show(f"Coverage of 95% parameter intervals, of {repeats} data sets each", results)


def rate_intervals(repeats):
    results = []
    for seed, (size, rows, trials, mixture) in enumerate(_RATES):
        generator, covered = np.random.default_rng(seed), []
        for _ in range(repeats):
            h, rate = datasets.draw(generator, np.full(rows, trials), *mixture)
            table = bmmjax.BetaBinomialMixture(size).fit(h, trials).shrink(h, trials)
            covered.append(np.mean((table.low <= rate) & (rate <= table.high)))
        error = np.std(covered) / np.sqrt(repeats)
        results.append(
            {"K": size, **_setting(rows, trials, mixture), "coverage": np.mean(covered), "±": error}
        )
    harness.show(f"Coverage of shrink's 95% intervals, of {repeats} data sets each", results)


if __name__ == "__main__":
    arguments = harness.parser(__doc__, needs_data=False)
    arguments.add_argument("--repeats", type=int, default=1000)
    count = arguments.parse_args().repeats
    rate_intervals(count // 4)
    parameter_intervals(count)
    tests(count)
