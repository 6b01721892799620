"""Dynamic clustering: accuracy beside per-time mixtures and a hidden Markov model, stability and speed.

python -m benchmarks.dynamic DATA [accuracy] [fresh] [real] [speed] [scale]
"""

import logging
import time
import warnings

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bmmjax
from benchmarks import harness
from bmmjax.partitions import adjusted_rand

SCENARIOS = ("1", "2", "A", "B", "C", "drift")
# Times, the distance between the two means, and the subjects of 200 who move at each step.
DESIGNS = {"1": (10, 4, 10), "2": (100, 3, 4)}


def read_panel(path, columns):
    frame = pd.read_csv(path)
    return np.stack([frame.pivot(index="subject", columns="time", values=name) for name in columns], axis=-1)


def read_scenario(data, name):
    path = data / "panels" / f"scenario_{name}.csv"
    return read_panel(path, pd.read_csv(path, nrows=0).filter(regex="^x")), read_panel(
        path, ["true_cluster"]
    )[..., 0]


def mean_ari(labels, truth, x):
    """Over the times, on the visits that took place."""
    times = zip(np.asarray(labels).T, np.asarray(truth).T, ~np.isnan(x).all(axis=2).T, strict=True)
    return np.mean([adjusted_rand(a[seen], b[seen]) for a, b, seen in times])


def ours(x, **options):
    return bmmjax.DynamicClustering(progress=False, **options).fit(x).labels_.to_numpy()


def mixture_a_time(x):
    from sklearn.mixture import GaussianMixture

    labels = np.zeros(x.shape[:2], int)
    for t, seen in enumerate(~np.isnan(x).any(axis=2).T):
        fits = [GaussianMixture(k, random_state=0).fit(x[seen, t]) for k in range(1, 7)]
        labels[seen, t] = min(fits, key=lambda fit: fit.bic(x[seen, t])).predict(x[seen, t])
    return labels


def pooled_markov_model(x, truth):
    """With the best number of states, and the likelier of two starts. It skips missed visits."""
    from hmmlearn.hmm import GaussianHMM

    seen = ~np.isnan(x).any(axis=2)
    visits = x[seen], seen.sum(axis=1)[seen.any(axis=1)]

    def with_states(size):
        options, labels = {"transmat_prior": 1.01, "n_iter": 50}, np.zeros(x.shape[:2], int)
        fits = [GaussianHMM(size, "full", random_state=seed, **options).fit(*visits) for seed in range(2)]
        labels[seen] = max(fits, key=lambda fit: fit.score(*visits)).predict_proba(*visits).argmax(axis=1)
        return labels

    most = max(len(np.unique(own)) for own in truth.T)
    return max(map(with_states, range(2, most + 2)), key=lambda labels: mean_ari(labels, truth, x))


def accuracy(data, seeds):
    panels = {name: read_scenario(data, name) for name in SCENARIOS}
    x, truth = panels["drift"]
    panels["drift, 20% missed"] = (
        np.where(np.random.default_rng(0).random(truth.shape)[..., None] < 0.2, np.nan, x),
        truth,
    )
    rows = []
    for name, (x, truth) in panels.items():
        scores = [mean_ari(ours(x, random_state=seed), truth, x) for seed in range(seeds)]
        with threadpool_limits(1):
            peers = {"mixture a time": mixture_a_time(x), "pooled HMM": pooled_markov_model(x, truth)}
        peers["independent=True"] = ours(x, independent=True)
        own = {"panel": name, "bmmjax": np.mean(scores), "worst seed": min(scores)}
        rows.append(own | {peer: mean_ari(labels, truth, x) for peer, labels in peers.items()})
    harness.show(f"Mean ARI over time; bmmjax over {seeds} seeds", rows)


def simulate(seed, n_subjects, n_times, gap, moves):
    """A panel of two normal clusters, its labels, and those of the oracle who knows the parameters."""
    generator, rate = np.random.default_rng(seed), moves / 200
    flips = [generator.permutation(n_subjects) < round(rate * n_subjects) for _ in range(n_times - 1)]
    truth = np.cumsum([np.arange(n_subjects) % 2, *flips], axis=0) % 2
    x, step = generator.normal(gap * truth), np.array([[1 - rate, rate], [rate, 1 - rate]])
    fits = np.exp(-0.5 * (x[..., None] - [0, gap]) ** 2)
    earlier, later = np.ones_like(fits), np.ones_like(fits)
    for messages, own in ((earlier, fits), (later[::-1], fits[::-1])):
        for t in range(1, n_times):
            passed = (messages[t - 1] * own[t - 1]) @ step
            messages[t] = passed / passed.sum(axis=1, keepdims=True)
    return x.T[..., None], truth.T, (earlier * fits * later).argmax(axis=2).T


def fresh(data, seeds):
    rows = []
    for name, design in DESIGNS.items():
        panels = [simulate(seed, 200, *design) for seed in range(seeds)]
        own, best = np.transpose(
            [[mean_ari(a, truth, x) for a in (ours(x), oracle)] for x, truth, oracle in panels]
        )
        rows.append(
            {"scenario": name, "bmmjax": own.mean(), "oracle": best.mean(), "widest gap": max(best - own)}
        )
    harness.show(f"Mean ARI on {seeds} freshly simulated panels", rows)


def real(data, seeds):
    gapminder = read_panel(data / "panels" / "gapminder.csv", ["life_exp", "gdp_per_cap"])
    gapminder[..., 1] = np.log(gapminder[..., 1])
    rows = []
    for name, x in {
        "gapminder": gapminder,
        "PM10": read_panel(data / "panels" / "pm10_germany_2005.csv", ["pm10"]),
    }.items():
        fits = [bmmjax.DynamicClustering(random_state=seed, progress=False).fit(x) for seed in range(seeds)]
        pairs = [mean_ari(a.labels_, b.labels_, x) for i, a in enumerate(fits) for b in fits[:i]]
        converged = sum(fit.converged_ for fit in fits)
        rows.append({"panel": name, "mean": np.mean(pairs), "worst pair": min(pairs), "converged": converged})
    harness.show(f"Agreement between {seeds} seeds", rows)


def _speed(x, truth):
    """In a fresh process, so that the first fit compiles."""
    from benchmarks.mixtures import sweep_seconds
    from bmmjax.dynamic.panel import make_panel

    model = bmmjax.DynamicClustering(progress=False)
    cold, _ = harness.timed(model.fit, x)
    start = time.process_time()
    warm, _ = harness.timed(model.fit, x)
    row = {"compile s": cold - warm, "fit s": warm, "fit CPU s": time.process_time() - start}
    panel = make_panel(model._encode(x)[0])
    seconds = sweep_seconds(panel, model._run.sampler, 1, warm_up=60, n_sweeps=20, repeats=5)
    return row | {
        "sweeps": model.n_iter_,
        "sweep ms": 1000 * seconds,
        "ARI": mean_ari(model.labels_, truth, x),
    }


def _show_speeds(title, panels):
    rows = []
    for name, (x, truth, *_) in panels.items():
        row, peak = harness.in_fresh_process(_speed, x, truth)
        rows.append({"panel": name} | row | {"peak GB": peak})
    harness.show(title, rows)


def speed(data, seeds):
    _show_speeds(
        "Default fits, and a sweep of one chain", {name: read_scenario(data, name) for name in DESIGNS}
    )


def scale(data, seeds):
    _show_speeds(
        "Scenario 1 at 20 times", {f"{n:,} subjects": simulate(0, n, 20, 4, 10) for n in (300, 2000, 20_000)}
    )


def main():
    parts = {part.__name__: part for part in (accuracy, fresh, real, speed, scale)}
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    harness.describe_machine()
    bmmjax.enable_compilation_cache()
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for name in arguments.parts or parts:
        parts[name](arguments.data, arguments.seeds)


if __name__ == "__main__":
    main()
