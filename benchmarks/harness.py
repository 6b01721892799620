"""Timing, fresh processes and printed tables."""

import argparse
import multiprocessing
import os
import platform
import resource
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pandas as pd


def parser(description, needs_data=True):
    arguments = argparse.ArgumentParser(description=description)
    if needs_data:
        arguments.add_argument("data", type=Path, help="the data folder that docs/benchmarks.md describes")
    return arguments


def describe_machine():
    import jax

    libraries = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy"))
    device = jax.devices()[0].device_kind
    print(f"{device}, {os.cpu_count()} cores, Python {platform.python_version()}, {libraries}")


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def median_seconds(function, repeats):
    return statistics.median(timed(function)[0] for _ in range(repeats))


def output_of(command, **environment):
    arguments = list(map(str, command))
    return subprocess.run(arguments, check=True, capture_output=True, env=os.environ | environment).stdout


def command_seconds(command, repeats, **environment):
    return median_seconds(lambda: output_of(command, **environment), repeats)


def _with_peak_memory(function, arguments):
    result = function(*arguments)
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would report the parent's peak, which a child inherits on Linux
        return result, int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**20
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30


def in_fresh_process(function, *arguments):
    """The result and the peak memory in GB, in a process that has compiled nothing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, arguments).result()


def show(title, rows):
    print(
        f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.4g}'.format, na_rep='')}",
        flush=True,
    )
