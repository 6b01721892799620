"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

_temporary_folders: set[str] = set()
_lock = threading.Lock()


def check_writable(path: Path) -> None:
    target = path.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {target.parent} does not exist. Create it, or write somewhere else.")
    # Renaming onto a file ignores its permissions, and so does `os.access` for the superuser.
    if target.is_file() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise ValueError(f"{path} is read-only. Make it writable, or write somewhere else.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. `path` gets the whole new content, or keeps its old one."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        yield path
        return
    check_writable(path)
    target = path.resolve()
    with _lock:
        _temporary_folders.add(folder := tempfile.mkdtemp(dir=target.parent, prefix=".bmmjax-"))
    try:
        temporary = Path(folder) / path.name
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())  # or a crash could leave the new name without the new content
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        with _lock:
            os.replace(temporary, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with _lock:
            _temporary_folders.discard(folder)


def remove_unfinished_files() -> None:
    """For a process that another thread is about to end. No file can be started or finished afterwards."""
    _lock.acquire()
    # The second pass is for a file that its writer made during the first.
    for folder in 2 * list(_temporary_folders):
        shutil.rmtree(folder, ignore_errors=True)
