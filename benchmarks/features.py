"""Time every public feature through Python and the command line, on a small and a large input.

Cold is a new process with an empty compilation cache, warm one with a full cache, and compiled a second
call in that process. Python's times leave out imports and inputs; a command's are those of the whole process.
"""

import functools
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import bmmjax
from benchmarks import harness
from benchmarks.feature_inputs import Inputs
from benchmarks.feature_list import FEATURES

SMALL, TENTH, LARGE = 1, 10, 100


def _loaded(name, folder, scale):
    warnings.simplefilter("ignore")  # convergence is not the subject
    inputs = Inputs(folder, scale)
    for need in FEATURES[name].needs.split():
        inputs.file(need) if "." in need else getattr(inputs, need)
    return inputs


def _calls(name, folder, scale, count, cache):
    bmmjax.enable_compilation_cache(cache)
    inputs = _loaded(name, folder, scale)
    for public in bmmjax.__all__:
        getattr(bmmjax, public)
    return [harness.timed(FEATURES[name].call, inputs)[0] for _ in range(count)]


def _prepare(name, folder, scale):
    """Make the inputs, and return the command's arguments."""
    inputs = _loaded(name, folder, scale)

    def path(match):
        return str(inputs.folder if match[1] == "out" else inputs.file(match[1]))

    return [re.sub(r"\{(.*?)\}", path, word) for word in (FEATURES[name].command or "").split()]


def measure(name, folder, scale, is_quick):
    feature, cache, arguments = FEATURES[name], folder / "cache", _prepare(name, folder, scale)
    run = functools.partial(harness.in_fresh_process, _calls, name, folder, scale)
    shutil.rmtree(cache, ignore_errors=True)
    if is_quick or scale == TENTH:
        (cold, compiled), memory = run(2, cache)
        row = {"cold": cold}
    else:
        # Memory is always that of a process that compiles, so that the sizes compare.
        ((cold,), memory), ((warm, compiled), _) = run(1, cache), run(2, cache)
        row = {"cold": cold, "warm": warm}
    row |= {"compiled": compiled, "GB": memory}
    if feature.peer and scale != TENTH:
        row |= {"peer": feature.peer_name, "peer s": feature.peer(_loaded(name, folder, scale))}
    if arguments and scale != TENTH and not is_quick:
        shutil.rmtree(cache)
        settings = {
            "JAX_COMPILATION_CACHE_DIR": str(cache),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
        }
        for state in ("command cold", "command warm"):
            row[state] = harness.command_seconds([sys.executable, "-m", "bmmjax", *arguments], 1, **settings)
    return row


def main():
    arguments = harness.parser(__doc__, needs_data=False)
    arguments.add_argument("--only", default="", metavar="PATTERN", help="the features whose names match")
    arguments.add_argument("--quick", action="store_true", help="only the large input, and only in Python")
    arguments.add_argument("--inputs", type=Path, help="a folder that keeps the inputs between runs")
    options = arguments.parse_args()
    harness.describe_machine()
    rows = {SMALL: [], LARGE: []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.inputs or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in filter(re.compile(options.only).search, FEATURES):
            scales = [LARGE] if options.quick else [SMALL, TENTH, LARGE]
            found = {
                scale: {"feature": name} | measure(name, folder, scale, options.quick) for scale in scales
            }
            if not options.quick:
                rows[SMALL].append(found[SMALL])
                found[LARGE] |= {
                    f"10× {key}": found[LARGE][key] / found[TENTH][key] for key in ("compiled", "GB")
                }
            rows[LARGE].append(found[LARGE])
            for row in found.values():
                print(
                    {key: float(f"{x:.3g}") if isinstance(x, float) else x for key, x in row.items()},
                    file=sys.stderr,
                )
    for scale, title in ((SMALL, "Small inputs, in seconds"), (LARGE, "Large inputs, slowest first")):
        if rows[scale]:
            harness.show(title, sorted(rows[scale], key=lambda row: -row["compiled"]))


if __name__ == "__main__":
    main()
