"""Dirichlet-process mixtures beside scikit-learn's BayesianGaussianMixture with 20 components."""

import functools
import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture
from sklearn.model_selection import train_test_split

import bmmjax
from benchmarks import harness
from bmmjax import mixtures
from bmmjax._runtime.devices import double_precision, job_devices
from bmmjax.mixtures import gibbs
from bmmjax.mixtures.rows import make_rows
from bmmjax.mixtures.sharding import ShardedRows


def blobs(rows, clusters, columns=8, seed=0):
    """Normal clusters of unequal sizes and shapes, whose centres are many standard deviations apart."""
    generator = np.random.default_rng(seed)
    truth = generator.choice(clusters, rows, p=generator.dirichlet(np.full(clusters, 20)))
    shapes = np.eye(columns) + 0.2 * generator.normal(size=(clusters, columns, columns))
    noise = np.einsum("nij,nj->ni", shapes[truth], generator.normal(size=(rows, columns)))
    return 8 * generator.normal(size=(clusters, columns))[truth] + noise, truth


def peer(**options):
    return BayesianGaussianMixture(**{"n_components": 20, "max_iter": 5000, "random_state": 0} | options)


def sweep_seconds(rows, sampler, n_clusters, warm_up, n_sweeps, repeats):
    """The time of one sweep of one chain, which starts from `n_clusters`."""
    with double_precision():
        sharded = ShardedRows(rows, job_devices())
        labels = sampler.initial_labels(np.random.default_rng(0), sharded.local, n_clusters)
        state = sharded.advance(sampler, sharded.init(sampler, 0, labels), warm_up, warm_up)
        return (
            harness.median_seconds(lambda: sharded.advance(sampler, state, n_sweeps, 0), repeats) / n_sweeps
        )


def sweeps():
    x, results = blobs(10_000, 14)[0], []
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    for name, kernel in (("diag", mixtures.DiagonalNormal(8)), ("full", mixtures.FullNormal(8))):
        sampler = gibbs.Sampler(kernel, mixtures.DirichletProcess(), 20)
        ours = 100 * sweep_seconds(make_rows(x), sampler, 1, warm_up=50, n_sweeps=100, repeats=7)
        models = [peer(covariance_type=name, max_iter=count, tol=0) for count in (5, 105)]
        short, long = (harness.median_seconds(functools.partial(model.fit, x), 3) for model in models)
        theirs = long - short
        results.append(
            {"kernel": name, "bmmjax ms": 10 * ours, "peer ms": 10 * theirs, "speed": theirs / ours}
        )
    harness.show("One sweep of one chain with split-merge, 10,000 × 8, 20 components", results)


def held_out(data):
    results = []
    for name in ("iris", "penguins", "glass", "ionosphere", "vehicle", "credit"):
        table = (
            pd.read_csv(data / "tables" / f"{name}.csv")
            .drop(columns="label")
            .select_dtypes("number")
            .dropna()
        )
        train, test = train_test_split(table.loc[:, table.nunique() > 1], test_size=0.25, random_state=0)
        seconds, model = harness.timed(bmmjax.DPMixture().fit, train)
        # The peer is given standard scores, which suit it, and its density is put back in the table's units.
        centre, scale = train.mean(), train.std()
        theirs = peer().fit((train - centre) / scale).score((test - centre) / scale) - np.log(scale).sum()
        row = {"table": name, "shape": table.shape, "bmmjax": model.score(test), "peer": theirs}
        results.append(row | {"seconds": seconds, "sweeps": model.n_iter_, "converged": model.converged_})
    harness.show("Mean held-out log-density of the numeric columns", results)


def recovery():
    results = []
    for seed, (rows, clusters) in enumerate(
        [(200, 2), (200, 10), (200, 25), (3000, 5), (3000, 25), (100_000, 2), (100_000, 25)]
    ):
        x, truth = blobs(rows, clusters, seed=seed)
        for start in ("one", "many"):
            seconds, model = harness.timed(bmmjax.DPMixture(start=start).fit, x)
            row = {"rows": rows, "clusters": len(set(truth)), "start": start, "found": model.n_clusters_}
            row |= {
                "ARI": adjusted_rand_score(truth, model.labels_),
                "converged": model.converged_,
                "seconds": seconds,
            }
            results.append(row)
    harness.show("Recovery of separate clusters in 8 columns", results)


def _large_fit(rows):
    warnings.simplefilter("ignore")
    x, truth = blobs(rows, 14)
    bmmjax.DPMixture(n_sweeps=8, max_sweeps=8).fit(x)
    seconds, model = harness.timed(bmmjax.DPMixture().fit, x)
    return seconds, model.converged_, adjusted_rand_score(truth, model.labels_)


def large():
    results = []
    for rows in (10_000, 100_000):
        (seconds, converged, ari), memory = harness.in_fresh_process(_large_fit, rows)
        theirs, model = harness.timed(peer().fit, blobs(rows, 14)[0])
        row = {"rows": rows, "seconds": seconds, "converged": converged, "ARI": ari, "peak GB": memory}
        results.append(row | {"peer seconds": theirs, "peer iterations": model.n_iter_})
    harness.show("A default fit of 14 clusters in 8 columns, compiled", results)


_FIRST_FIT = """
import time, jax, bmmjax, sklearn.datasets
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
bmmjax.DPMixture().fit(sklearn.datasets.load_iris().data)
print(sum(name.endswith("backend_compile_duration") for name in events))
"""


def first_fit():
    imports = harness.command_seconds([sys.executable, "-c", "import jax, optax, numpyro, sklearn.base"], 3)
    seconds, output = harness.timed(harness.output_of, [sys.executable, "-c", _FIRST_FIT])
    row = {
        "whole process s": seconds,
        "imports s": imports,
        "ratio": seconds / imports,
        "compilations": int(output),
    }
    harness.show("The first fit of iris, with no cache", [row])


if __name__ == "__main__":
    jobs = ["sweeps", "first_fit", "large", "held_out", "recovery"]
    arguments = harness.parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    options = arguments.parse_args()
    warnings.simplefilter("ignore")  # convergence is in the tables
    harness.describe_machine()
    for job in options.only:
        globals()[job](*[options.data] * (job == "held_out"))
