"""A folder in which a long job keeps its work, so that it can go on after it was killed."""

import json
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

_MANIFEST = "checkpoint.json"


class Checkpoint:
    """Named lists of arrays. Each is written whole or not at all, and belongs to one job.

    The processes of a distributed job share the folder.
    """

    def __init__(self, folder: Any, data: Any, settings: Any) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ValueError(f"checkpoint is {folder!r}, but must be the path of a folder.")
        self.folder = Path(folder)
        if self.folder.is_file():
            raise ValueError(f"The checkpoint {self.folder} is a file. Name a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        job = {
            "version of bmmjax": bmmjax.__version__,
            "data": processes.gather(fingerprint(data)),
            "settings": processes.gather(fingerprint(settings)),
        }
        self._prefix = fingerprint(list(job.values()))[:12]
        if (self.folder / _MANIFEST).exists():
            self._check(job)
        else:
            with replacing(self.folder / _MANIFEST) as draft:
                draft.write_text(json.dumps(job), "utf-8")

    def _damaged(self, path: Path) -> ValueError:
        return ValueError(
            f"{path} is damaged, or is not part of a checkpoint. Remove it, or name another folder."
        )

    def _check(self, job: dict[str, Any]) -> None:
        try:
            stored = dict(json.loads((self.folder / _MANIFEST).read_text("utf-8")))
            different = [name for name, value in job.items() if stored[name] != value]
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(self.folder / _MANIFEST) from error
        if different:
            raise ValueError(
                f"The checkpoint in {self.folder} is from another job: it differs in its {different[0]}. "
                "Run that job again, with the same random_state and devices, or name another folder."
            )

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}-{self._prefix}.npz"

    def save(self, name: str, arrays: list[Any]) -> None:
        with replacing(self._path(name)) as draft:
            np.savez(draft, *arrays)

    def load(self, name: str) -> list[NDArray] | None:
        path = self._path(name)
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return [stored[f"arr_{number}"] for number in range(len(stored))]
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, TypeError) as error:
            raise self._damaged(path) from error
