"""Point estimates against R's salso, and their cost as items grow: python -m benchmarks.partitions RSCRIPT"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from bmmjax import partitions


def mixture_draws(n_items, n_draws, n_clusters, spacing, merging=0.0, seed=0):
    """Label draws of a Gaussian mixture in the plane, whose centres lie `spacing` deviations apart.

    Each draw jitters the centres, merges each of some neighbours with probability up to `merging`, opens a
    few tiny clusters, and renames its labels.
    """
    rng = np.random.default_rng(seed)
    side = int(np.ceil(np.sqrt(n_clusters)))
    grid = np.column_stack(np.divmod(np.arange(n_clusters), side))
    centres = spacing * (grid + rng.uniform(-0.15, 0.15, grid.shape))
    weights = rng.dirichlet(np.full(n_clusters, 4.0))
    points = centres[rng.choice(n_clusters, n_items, p=weights)] + rng.normal(size=(n_items, 2))
    near = np.argsort(((points[:, None] - centres) ** 2).sum(2), axis=1)[:, :6].T
    merge_rates = merging * rng.random(n_clusters // 2)
    draws = np.empty((n_draws, n_items), np.int16)
    for draw in draws:
        drawn = centres + rng.normal(size=centres.shape) / np.sqrt(1 + n_items * weights[:, None])
        logits = np.log(weights)[near] - sum((points[:, d] - drawn[near, d]) ** 2 for d in range(2)) / 2
        names = rng.permutation(n_clusters + 3)
        merged = 2 * np.flatnonzero(rng.random(len(merge_rates)) < merge_rates)
        names[merged + 1] = names[merged]
        draw[:] = names[near[(logits + rng.gumbel(size=logits.shape)).argmax(0), np.arange(n_items)]]
        for name in names[n_clusters:][: rng.poisson(1)]:
            draw[rng.integers(n_items, size=rng.integers(1, 4))] = name
    return draws


POSTERIORS = {
    "sharp": {"n_clusters": 5, "spacing": 6},
    "overlapping": {"n_clusters": 8, "spacing": 3},
    "diffuse": {"n_clusters": 9, "spacing": 2},
    "merging": {"n_clusters": 12, "spacing": 4, "merging": 0.9},
    "many small": {"n_clusters": 50, "spacing": 4, "merging": 0.6},
}


def run_salso(rscript, draws, loss):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "draws"
        draws.astype(np.int32).tofile(path)
        command = [rscript, Path(__file__).with_suffix(".R"), path, str(len(draws)), loss]
        seconds, reported, *labels = subprocess.run(command, check=True, capture_output=True).stdout.split()
    labels = np.array(labels, int)
    assert np.isclose(partitions.expected_loss(labels, draws, loss), float(reported), rtol=1e-9)
    return float(seconds), labels


def against_salso(rscript, seed):
    for name, shape in POSTERIORS.items():
        draws = mixture_draws(2000, 1000, **shape, seed=seed)
        salso_limit = max(len(np.unique(draw)) for draw in draws)
        for loss in ("vi", "binder"):
            results = {
                "salso": run_salso(rscript, draws, loss),
                "bmmjax": harness.timed(partitions.point_estimate, draws, loss),
                "same limit": harness.timed(partitions.point_estimate, draws, loss, max_clusters=salso_limit),
            }
            row = {"posterior": name, "loss": loss}
            for method, (seconds, labels) in results.items():
                value = f"{partitions.expected_loss(labels, draws, loss):.7f}"
                row |= {f"{method} s": seconds, method: value, f"{method} K": len(np.unique(labels))}
            yield row


def summarise(draws):
    first, labels = harness.timed(partitions.point_estimate, draws)
    return first, harness.timed(partitions.membership, labels, draws)[0]


def as_items_grow(seed):
    for n_items, n_draws, n_clusters, spacing in [
        (150, 200, 3, 4),
        (150, 1000, 3, 4),
        (10_000, 200, 10, 6),
        (100_000, 200, 10, 6),
        (100_000, 200, 57, 6),
        (100_000, 200, 10, 4),
    ]:
        draws = mixture_draws(n_items, n_draws, n_clusters, spacing, seed=seed)
        (estimate, membership), peak = harness.in_fresh_process(summarise, draws)
        shape = {"items": n_items, "draws": n_draws, "clusters": n_clusters, "spacing": spacing}
        yield shape | {"point_estimate s": estimate, "membership s": membership, "process peak GB": peak}


def main():
    parser = harness.parser(__doc__, needs_data=False)
    parser.add_argument("rscript", nargs="?", help="an Rscript that has salso; without it, salso is skipped")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the simulated posteriors")
    options = parser.parse_args()
    harness.describe_machine()
    if options.rscript:
        title = "1,000 draws of 2,000 items: seconds, expected loss and clusters. salso uses every core."
        harness.show(title, against_salso(options.rscript, options.seed))
    harness.show("VI estimate and membership, first call in a process", as_items_grow(options.seed))


if __name__ == "__main__":
    main()
