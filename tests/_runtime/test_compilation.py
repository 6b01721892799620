import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import bmmjax
from bmmjax._runtime import compilation

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
BRIEF = {"n_components": 4, "max_components": 4, "n_chains": 2, "n_sweeps": 24, "max_sweeps": 24}

# JAX warns of every entry that it cannot read or write, and here a warning is an error.
USE_CACHE = """
import sys, warnings
import jax, numpy, bmmjax

warnings.simplefilter("error")
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("/cache_hits")))
if sys.argv[2] == "plain":
    jax.config.update("jax_compilation_cache_dir", sys.argv[1])
else:
    bmmjax.enable_compilation_cache(sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for size in range(int(sys.argv[3])):
    assert float(jax.jit(jax.numpy.sum)(numpy.ones(size + 2))) == size + 2
print(sum(hits))
"""


def count_hits(folder, how, n_programs):
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    command = [sys.executable, "-c", USE_CACHE, folder, how, str(n_programs)]
    return int(subprocess.check_output(command, env=environment))


def test_a_cache_heals_after_plain_jax_and_after_interruptions(tmp_path):
    assert count_hits(tmp_path, "plain", 4) == 0
    assert count_hits(tmp_path, "bmmjax", 5) == 4
    entries = sorted(tmp_path.glob("*-cache"))
    for entry, length in zip(entries, [0, 100, -1], strict=False):
        entry.write_bytes(entry.read_bytes()[:length])
    for entry in entries[2:4]:
        Path(str(entry).removesuffix("cache") + "atime").unlink()
    assert count_hits(tmp_path, "bmmjax", 6) == 2
    assert count_hits(tmp_path, "bmmjax", 6) == 6


def test_the_tests_keep_out_of_the_users_cache():
    expected = os.environ["JAX_COMPILATION_CACHE_DIR"]
    assert str(bmmjax.enable_compilation_cache()) == jax.config.jax_compilation_cache_dir == expected


@pytest.mark.skipif(not compilation._MAPPING_LIMIT.exists(), reason="only Linux limits memory mappings")
def test_near_the_limit_on_mappings_only_our_programs_are_dropped(tmp_path, monkeypatch, compilations):
    def count_mappings():
        return len(Path("/proc/self/maps").read_bytes().splitlines())

    rows = np.random.default_rng(0).normal(size=(60, 1))
    users_program = jax.jit(lambda x: x + 1)
    users_program(rows)
    bmmjax.DPMixture(**BRIEF).fit(rows).predict(rows)
    before = count_mappings()
    compilation.make_room_for_programs()
    assert count_mappings() > before - 100

    (limit := tmp_path / "limit").write_text(str(before))
    monkeypatch.setattr(compilation, "_MAPPING_LIMIT", limit)
    compilation.make_room_for_programs()
    assert jax.default_backend() != "cpu" or count_mappings() < before - 300
    compilations.clear()
    users_program(rows + 1)
    assert not compilations
