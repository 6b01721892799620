import os
from pathlib import Path

import jax
import pytest

import bmmjax

jax.config.update("jax_numpy_rank_promotion", "raise")
# The tests, and the commands that they start, keep their caches in the checkout and not in the user's home.
# Setting JAX_COMPILATION_CACHE_DIR for a test run chooses another folder for compiled programs.
_CACHES = Path(__file__).parents[1] / ".cache"
os.environ["XDG_CACHE_HOME"] = str(_CACHES)
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    bmmjax.enable_compilation_cache(_CACHES / "jax")
    for _name in (
        "compilation_cache_dir",
        "compilation_cache_max_size",
        "persistent_cache_min_compile_time_secs",
    ):
        os.environ[f"JAX_{_name.upper()}"] = str(jax.config.values[f"jax_{_name}"])


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry whenever JAX lowers a program, even one that is in the disk cache."""
    events = []

    def listen(name, seconds, **_):
        if name.endswith("jaxpr_to_mlir_module_duration"):
            events.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
