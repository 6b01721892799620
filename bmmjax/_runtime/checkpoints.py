"""A folder in which a long job keeps its work, so that it can go on after it was killed."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bmmjax
from bmmjax._runtime import processes
from bmmjax._runtime.atomic_files import replacing
from bmmjax._runtime.fingerprints import fingerprint


class Checkpoint:
    """Named lists of arrays, each written whole or not at all.

    A file's name has a fingerprint of the job's data and settings. So any number of jobs can share a folder,
    as the folds of a cross-validation do, and each finds only the files that it wrote.
    """

    def __init__(self, folder: Any, data: Any, settings: Any) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ValueError(f"checkpoint is {folder!r}, but must be the path of a folder.")
        self.folder = Path(folder).expanduser()
        if self.folder.is_file():
            raise ValueError(f"The checkpoint {self.folder} is a file. Name a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._job = fingerprint(processes.gather(fingerprint([bmmjax.__version__, data, settings])))[:16]

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}-{self._job}.npz"

    def save(self, name: str, arrays: list[Any]) -> None:
        with replacing(self._path(name)) as temporary:
            np.savez(temporary, *arrays)

    def load(self, name: str) -> list[NDArray] | None:
        path = self._path(name)
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return [stored[f"arr_{number}"] for number in range(len(stored))]
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, TypeError) as error:
            raise ValueError(f"{path} is damaged. Remove it, or name another folder.") from error
