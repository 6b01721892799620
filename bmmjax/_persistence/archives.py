"""The container of a saved model: a zip archive of one JSON document and named NumPy arrays."""

import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bmmjax._runtime.atomic_files import replacing

DOCUMENT = "model.json"
ARRAY_KINDS = "biufcUSMm"
# Only this much is ever compressed, so that no file unpacks to much more than its own size.
_COMPRESSED_BYTES = 1 << 27
_LONGEST_EMPTY_AXIS = 1 << 24


def write_archive(path: Path, document: dict[str, Any], arrays: Mapping[str, NDArray]) -> None:
    """Write the archive so that the same content always gives the same bytes."""
    is_small = sum(array.nbytes + 1024 for array in arrays.values()) <= _COMPRESSED_BYTES
    method = zipfile.ZIP_DEFLATED if is_small else zipfile.ZIP_STORED
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    with (
        replacing(path) as temporary,
        temporary.open("wb") as file,
        zipfile.ZipFile(file, "w", method, compresslevel=1) as archive,
    ):
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=not is_small) as stream:
                np.lib.format.write_array(stream, array, version=(1, 0), allow_pickle=False)


def check_shape(shape: Sequence[int], n_values: int) -> None:
    """Refuse a false shape. Even an array without values could claim one too large to work with."""
    if math.prod(shape) != n_values or math.prod(filter(None, shape)) > max(n_values, _LONGEST_EMPTY_AXIS):
        raise ValueError(f"an array claims the shape {tuple(shape)} for {n_values:,} values")


class ArchiveReader:
    """Reads each entry at most once. It checks the size before reading, and the checksum after."""

    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        self._archive, self._unread = archive, {entry.filename: entry for entry in archive.infolist()}
        self._allowance = file_size + _COMPRESSED_BYTES

    def _take(self, name: str, methods: tuple[int, ...]) -> zipfile.ZipInfo:
        if (entry := self._unread.pop(name, None)) is None:
            raise ValueError(f"{name} is missing, or is used twice")
        self._allowance -= entry.file_size
        if entry.compress_type not in methods or self._allowance < 0:
            raise ValueError(f"{name} is packed more tightly than the format allows")
        return entry

    def document(self) -> Any:
        return json.loads(self._archive.read(self._take(DOCUMENT, (zipfile.ZIP_STORED,))))

    def array(self, name: str) -> NDArray:
        entry = self._take(name, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
        with self._archive.open(entry) as stream:
            if np.lib.format.read_magic(stream) != (1, 0):
                raise ValueError(f"{name} is not of version 1.0")
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
            if dtype.kind not in ARRAY_KINDS or not dtype.itemsize:
                raise ValueError(f"{name} holds values of type {dtype}")
            n_values, spare = divmod(entry.file_size - stream.tell(), dtype.itemsize)
            check_shape(shape, -1 if spare else n_values)
            stream.seek(0)
            array = np.lib.format.read_array(stream, allow_pickle=False)
        return array.astype(dtype.newbyteorder("="), copy=False)
