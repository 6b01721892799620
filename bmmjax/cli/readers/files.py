"""Reading bytes and text, and the options that say how."""

import bz2
import dataclasses
import functools
import gzip
import importlib
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

MAX_BYTES = 1 << 32
STANDARD_INPUT = Path("-")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@dataclasses.dataclass
class Reading:
    """What the user said about a command's files, and notes for the report on what the readers assumed."""

    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    time_order: Sequence[str] = ()
    categorical: Sequence[str] = ()
    as_is: bool = False  # what looks like a mistake, such as a row of totals, is meant
    notes: list[str] = dataclasses.field(default_factory=list)

    def suspect(self, message: str) -> None:
        """Refuse what is probably a mistake, unless the user said that it is meant."""
        if not self.as_is:
            raise ValueError(f"{message} If it is meant, add --as-is.")


def display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """`book.xlsx#Results` is one sheet of a workbook."""
    match = re.fullmatch(r"(?is)(.*?\.xls[xm])#(.+)", path.name)
    return (path.with_name(match[1]), match[2]) if match and not path.exists() else (path, None)


def visible_files(folder: Path, pattern: str = "*") -> list[Path]:
    """The files in and below `folder` that match, apart from hidden ones."""
    files = (path for path in sorted(folder.rglob(pattern)) if path.is_file())
    return [path for path in files if not any(part[0] == "." for part in path.relative_to(folder).parts)]


def require(module: str, source: str, package: str) -> None:
    """Import an optional module that a file's format needs."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ValueError(
            f"{source} is in a format that needs {module}. Run: pip install {package}"
        ) from error


def check_bytes(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{source} is larger than the limit of 4 GB. Split it, or use Python.")


def _read_all(stream: Any, source: str) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(1 << 24):
        chunks.append(chunk)
        check_bytes(size := size + len(chunk), source)
    return b"".join(chunks)


@functools.lru_cache(maxsize=1)
def read_once(stream: Any) -> bytes:
    """The content of standard input, which cannot be read a second time."""
    return _read_all(stream, "standard input")


def _open_zip(stream: io.BytesIO) -> Any:
    """The only file of a zip archive. A workbook is a zip archive too, and stays whole."""
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    return archive.open(names[0]) if len(names) == 1 else io.BytesIO(stream.getvalue())


_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    ".xlsx or zip": (rb"PK\x03\x04", _open_zip),
}
_OTHER_ARCHIVES = re.compile(rb"(?s)\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \0]+0")


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is compressed. The name - is standard input."""
    source = display_name(path)
    if path == STANDARD_INPUT:
        content = read_once(sys.stdin.buffer)
    else:
        check_bytes(path.stat().st_size, source)
        with path.open("rb") as stream:
            content = _read_all(stream, source)
    for kind, (signature, unpack) in _COMPRESSIONS.items():
        if re.match(signature, content):
            try:
                content = _read_all(unpack(io.BytesIO(content)), source)
            except (EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
                raise ValueError(
                    f"{source} is not a whole {kind} file ({error}). Copy or save it again."
                ) from error
    if _OTHER_ARCHIVES.match(content):
        raise ValueError(f"{source} is packed with zstd, lz4, 7z, rar or tar. Unpack it first.")
    return content


def decode(content: bytes, source: str, reading: Reading) -> str:
    """Text in which every line ends in a newline alone."""
    import chardet

    # Without the line ends, a last byte such as é would pass for the start of a UTF-8 character.
    ended = content + b"\n\n"
    encoding = reading.encoding or (
        chardet.detect(ended, max_bytes=len(ended), include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    )
    try:
        text = content.decode(encoding)
    except LookupError as error:
        raise ValueError(f"--encoding is {encoding!r}. Give a name such as cp1251 or shift_jis.") from error
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(
            f"{source} is not a text file in the encoding {encoding}: line {line} cannot be decoded. "
            "Name its encoding with --encoding, or save it as UTF-8."
        ) from error
    if reading.encoding is None and not encoding.lower().startswith("utf") and not content.isascii():
        reading.notes.append(
            f"{source} is not Unicode, and was read as Windows-1252 (cp1252). If its letters look wrong, "
            "give --encoding."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, reading: Reading) -> str:
    return decode(read_bytes(path), display_name(path), reading)
