"""Fits that the tests run on several devices, in several processes, and to be killed.

python jobs.py OUTPUT DEVICE JOB... [--process N --port P] [--checkpoint FOLDER --kill-after SAVES]
"""

import argparse
import os
import pickle
import signal
import subprocess
import sys
import warnings

import jax
import numpy as np
import pandas as pd

import bmmjax


def part(size, process):
    """Two unequal parts of sorted data, so that neither is like the whole."""
    return {None: slice(None), 0: slice(size // 4), 1: slice(size // 4, None)}[process]


def series(process, **options):
    generator = np.random.default_rng(0)
    h = generator.binomial(30, generator.beta(2, 2, (2, 60))[generator.integers(2, size=80)])
    fits = bmmjax.fit_many(h[:, part(60, process)], 30, **options)
    return fits.to_frame()


def table(n=2600):
    generator = np.random.default_rng(1)
    truth = np.sort(generator.choice(3, n, p=[0.2, 0.3, 0.5]))
    frame = pd.DataFrame(
        generator.normal(size=(n, 2)) + np.array([[0, 0], [9, 0], [9, 3]])[truth], columns=list("ab")
    )
    frame["kind"] = np.where(truth == 0, "only here", generator.choice(["x", "y"], n))
    frame.loc[n - 20 :, "b"] = np.nan
    return frame, np.array(["north", "south", "west"])[np.arange(n) * 3 // n]


def mixture(process, **options):
    (frame, groups), own = table(), part(2600, process)
    model = bmmjax.DPMixture(8, n_chains=2, n_sweeps=300, max_sweeps=300, **options)
    model.fit(frame[own], groups=groups[own])
    densities = model.score_samples(frame[::50], groups=groups[::50])
    return model.labels_, model.summary(), densities, model.posterior_.to_dataframe()


def growing(process, **options):
    """Its truncation fills, and its chains go on beyond their plan."""
    x = np.random.default_rng(2).normal(size=(120, 1)) + np.arange(120)[:, None] % 5 * 12
    model = bmmjax.DPMixture(
        3, kernel="diagonal", n_chains=2, n_sweeps=16, max_sweeps=64, max_components=6, **options
    )
    return model.fit(x).label_draws_, model.posterior_.to_dataframe(), model.n_components_, model.n_iter_


def panel(process, **options):
    generator = np.random.default_rng(3)
    paths = np.cumsum(generator.random((400, 4)) < 0.1, axis=1) + np.arange(400)[:, None] // 150
    subject, time = np.divmod(np.arange(1600), 4)
    x = 4 * (paths % 2).ravel() + generator.standard_t(6, 1600)
    frame = pd.DataFrame({"subject": [f"s{399 - i:03}" for i in subject], "time": 2000 + time, "x": x})
    model = bmmjax.DynamicClustering(6, n_chains=2, n_sweeps=400, max_sweeps=400, **options)
    model.fit(frame[part(1600, process)])
    return model.labels_, model.summary(), model.score_samples(frame), model.posterior_.to_dataframe()


def copies(process, **options):
    try:
        series(None, **options)
    except ValueError as error:
        return str(error)


def start(output, *arguments, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen([sys.executable, __file__, *map(str, [output, *arguments])], env=environment)


def finish(*processes):
    try:
        return [process.wait(500) for process in processes]
    finally:
        for process in processes:
            process.kill()


def save_often_and_die(after):
    from bmmjax._runtime import checkpoints
    from bmmjax.betabinom.fitting import blocks
    from bmmjax.mixtures import chains

    save, saves = checkpoints.Checkpoint.save, []
    chains._SECONDS_BETWEEN_SAVES = chains._WORK_FOR_EACH_SAVE = 0
    blocks._BLOCK_SERIES = 8

    def save_and_count(*arguments):
        save(*arguments)
        saves.append(arguments[1])
        if 0 < after <= len(saves):
            os.kill(os.getpid(), signal.SIGKILL)

    checkpoints.Checkpoint.save = save_and_count
    return saves


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("output")
    parser.add_argument("device")
    parser.add_argument("jobs", nargs="+")
    parser.add_argument("--checkpoint")
    for name in ("--process", "--port", "--kill-after"):
        parser.add_argument(name, type=int)
    given = parser.parse_args()
    if given.process is not None:
        address = f"127.0.0.1:{given.port}"
        jax.distributed.initialize(
            address, 2, given.process, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    bmmjax.enable_compilation_cache()
    warnings.simplefilter("ignore")
    results = {} if given.kill_after is None else {"saves": save_often_and_die(given.kill_after)}
    for job in given.jobs:
        results[job] = globals()[job](given.process, device=given.device, checkpoint=given.checkpoint)
    with open(given.output, "wb") as file:
        pickle.dump(results, file)
