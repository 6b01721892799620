import jax
import pytest

import bmmjax

jax.config.update("jax_numpy_rank_promotion", "raise")
bmmjax.enable_compilation_cache()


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
