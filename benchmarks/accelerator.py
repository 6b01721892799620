"""The largest jobs, which are sized for a GPU. They run on any device, once compiled."""

import numpy as np

import bmmjax
from benchmarks import datasets, harness
from benchmarks.dynamic import simulate
from benchmarks.mixtures import blobs, sweep_seconds
from bmmjax import dynamic, mixtures
from bmmjax._runtime.devices import using
from bmmjax.dynamic import gibbs as panel_gibbs
from bmmjax.dynamic.panel import make_panel
from bmmjax.mixtures import gibbs
from bmmjax.mixtures.rows import make_rows


def _fit(counts, lengths):
    bmmjax.fit_many(counts[:, :2000], lengths)
    return harness.timed(bmmjax.fit_many, counts, lengths)[0]


def _sweep(rows, sampler):
    return sweep_seconds(rows, sampler, sampler.n_components, warm_up=3, n_sweeps=3, repeats=3)


def newswire(data):
    counts, lengths = datasets.newswire(data)
    bmmjax.fit_many(counts, lengths)
    return harness.median_seconds(lambda: bmmjax.fit_many(counts, lengths), 3)


def corpus(_):
    """200,000 documents × 100,000 words, with 30 million non-zeros."""
    counts, lengths = datasets.simulated_corpus(200_000, 100_000, log_length=4.88)
    print(f"{counts.nnz:,} non-zeros")
    return _fit(counts, lengths)


def mixture_sweep(_):
    """1,000,000 × 16, with 32 diagonal components."""
    x = np.concatenate([blobs(100_000, 14, 16)[0]] * 10) + np.random.default_rng(0).normal(size=(10**6, 16))
    sampler = gibbs.Sampler(mixtures.DiagonalNormal(16), mixtures.DirichletProcess(), 32)
    return _sweep(make_rows((x - x.mean(axis=0)) / x.std(axis=0)), sampler)


def panel_sweep(_):
    """100,000 subjects × 20 times, with 20 components."""
    x = simulate(0, 100_000, 20, 4, 10)[0]
    sampler = panel_gibbs.PanelSampler(mixtures.DiagonalNormal(1), dynamic.Telescopic(), 20)
    return _sweep(make_panel((x - x.mean()) / x.std()), sampler)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (newswire, corpus, mixture_sweep, panel_sweep)}
    arguments = harness.parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    arguments.add_argument("--device")
    options = arguments.parse_args()
    harness.describe_machine()
    with using(options.device):
        harness.show("Seconds", [{"job": name, "seconds": jobs[name](options.data)} for name in options.only])
