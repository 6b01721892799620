"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

_draft_folders: set[str] = set()
_drafting = threading.Lock()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. `path` gets the whole new content, or keeps its old one."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        yield path
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise ValueError(f"The folder {target.parent} does not exist. Create it, or write somewhere else.")
    with _drafting:
        _draft_folders.add(folder := tempfile.mkdtemp(dir=target.parent, prefix=".bmmjax-"))
    try:
        draft = Path(folder) / path.name
        yield draft
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())  # or a crash could leave the new name without the new content
        if target.exists():
            draft.chmod(target.stat().st_mode)
        with _drafting:
            os.replace(draft, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with _drafting:
            _draft_folders.discard(folder)


def abandon_drafts() -> None:
    """For a process that is about to be ended from another thread: remove its drafts, and allow no more."""
    _drafting.acquire()
    # The second pass is for a file that its writer made during the first.
    for folder in 2 * list(_draft_folders):
        shutil.rmtree(folder, ignore_errors=True)
