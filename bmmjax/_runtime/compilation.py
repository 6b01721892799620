"""The compiler's options, and the keeping of compiled programs in memory and on disk."""

import contextlib
import gc
import importlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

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
_JITTED: Any = type(jax.jit(lambda: None))


def make_room_for_programs() -> None:
    """Drop bmmjax's compiled programs if the process is near Linux's limit on memory mappings.

    A sampler takes over a thousand on a CPU, and JAX keeps one for every shape of table. A process that
    reaches the limit is killed, which would happen after some dozens of tables. The user's programs stay.
    """
    if not _MAPPING_LIMIT.exists():
        return
    if Path("/proc/self/maps").read_bytes().count(b"\n") > 2 * int(_MAPPING_LIMIT.read_text()) // 3:
        for function in gc.get_objects():
            if type(function) is _JITTED and str(function.__module__).startswith("bmmjax."):
                function.clear_cache()
        gc.collect()


def _is_whole(content: bytes) -> bool:
    """JAX compresses an entry with Zstandard where that is installed, and otherwise with zlib."""
    zstandard = "compression.zstd" if sys.version_info >= (3, 14) else "zstandard"
    try:
        importlib.import_module("zlib" if content.startswith(b"x") else zstandard).decompress(content)
    except Exception:  # each library has an error class of its own
        return False
    return True


def _repair_cache(folder: Path) -> None:
    """Remove entries that were cut short, and give the others a time of last use if they lack one.

    JAX never rewrites an entry. With a size limit, it writes nothing at all once one entry lacks that time,
    as after Ctrl-C, or where it had no limit before. Only entries since the last repair are read.
    """
    from filelock import FileLock

    marker, lock = folder / ".repaired", FileLock(folder / ".lockfile")  # the lock that JAX takes
    last_repair = marker.stat().st_mtime if marker.exists() else 0
    started = time.time() - 2  # some file systems round times down by this much
    for entry in folder.glob("*-cache"):
        last_use = folder / f"{entry.name.removesuffix('-cache')}-atime"
        with contextlib.suppress(FileNotFoundError):  # another process has just evicted it
            if last_use.exists() and entry.stat().st_mtime < last_repair:
                continue
            with lock:
                if not _is_whole(entry.read_bytes()):
                    entry.unlink()
                    last_use.unlink()
                elif not last_use.exists():
                    last_use.write_bytes(entry.stat().st_mtime_ns.to_bytes(8, "little"))
    marker.touch()
    os.utime(marker, (started, started))


def enable_compilation_cache(folder: str | os.PathLike[str] | None = None) -> Path:
    """Keep compiled programs on disk, so that later processes start faster. Returns the folder.

    Without a `folder`, a cache that JAX was already given stays as it is, and otherwise the cache is a
    private per-user folder. It holds at most 512 MB, and entries that were cut short are removed. This
    changes JAX's global settings, so the library never calls it unasked.
    """
    from platformdirs import user_cache_path

    path = user_cache_path("bmmjax") / "jax" if folder is None else Path(folder).expanduser()
    if folder is None and (chosen := jax.config.values["jax_compilation_cache_dir"]) and Path(chosen) != path:
        return Path(chosen)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    _repair_cache(path)
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    reset_cache()  # or JAX would go on using a folder that it has already opened
    return path
