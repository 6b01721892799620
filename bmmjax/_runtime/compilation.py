"""The compiler's options, and the keeping of compiled programs in memory and on disk."""

import gc
import os
from pathlib import Path

import jax

# For programs that are many short loops and are run from several threads. A GPU ignores these.
SHORT_LOOP_OPTIONS = {
    # XLA otherwise leaves half of an AVX-512 register idle.
    "xla_cpu_prefer_vector_width": 512,
    # Handing a loop of a few microseconds to another core costs more than the loop.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# XLA's older code generator, which later releases lack, compiles in two thirds of the time. It suits programs
# that are mostly matrix products. It slows the other sweeps by half.
QUICK_COMPILE_OPTIONS = SHORT_LOOP_OPTIONS | (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)

_CACHE_BYTES = 1 << 29
_MAPPING_LIMIT = Path("/proc/sys/vm/max_map_count")


def make_room_for_programs() -> None:
    """Drop JAX's compiled programs if they come near Linux's limit on a process's memory mappings.

    A sampler takes over a thousand on a CPU, and JAX keeps one for every shape of table. A process that
    reaches the limit is killed, which would happen after some dozens of tables.
    """
    if _MAPPING_LIMIT.exists():
        in_use = Path("/proc/self/maps").read_bytes().count(b"\n")
        if in_use > 2 * int(_MAPPING_LIMIT.read_text()) // 3:
            jax.clear_caches()
            gc.collect()


def enable_compilation_cache(folder: str | os.PathLike[str] | None = None) -> Path:
    """Keep compiled programs on disk, so that later processes start faster. Returns the folder.

    Without a `folder`, a cache that JAX was already given stays as it is. Otherwise the cache is a
    private per-user folder of at most 512 MB. This changes JAX's global settings, so the library
    never calls it unasked.
    """
    if folder is None and (chosen := jax.config.values["jax_compilation_cache_dir"]):
        return Path(chosen)
    from platformdirs import user_cache_path

    path = user_cache_path("bmmjax") / "jax" if folder is None else Path(folder)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    return path
