"""Reading bytes and text, and checking where output may go."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

MAX_BYTES = 1 << 32
STANDARD_INPUT = Path("-")


def display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """`book.xlsx#Results` is one sheet of a workbook."""
    match = re.fullmatch(r"(?is)(.*?\.xls[xm])#(.+)", path.name)
    return (path.with_name(match[1]), match[2]) if match and not path.exists() else (path, None)


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped. The name - is standard input."""
    source = display_name(path)
    too_large = ValueError(f"{source} is larger than the limit of 4 GB. Split it, or use Python.")

    def read_all(stream: IO[bytes] | gzip.GzipFile) -> bytes:
        chunks, size = [], 0
        while chunk := stream.read(1 << 24):
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BYTES:
                raise too_large
        return b"".join(chunks)

    if path == STANDARD_INPUT:
        content = read_all(sys.stdin.buffer)
    elif path.is_file() and path.stat().st_size > MAX_BYTES:
        raise too_large
    else:
        with path.open("rb") as stream:
            content = read_all(stream)
    try:
        return read_all(gzip.GzipFile(fileobj=io.BytesIO(content))) if content[:2] == b"\x1f\x8b" else content
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{source} is not a whole gzip file ({error}). Copy or pack it again.") from error


def decode(content: bytes, source: str) -> str:
    """Text, in whatever encoding it was saved, with every line ending in a newline alone."""
    import chardet

    try:
        text = content.decode(chardet.detect(content, max_bytes=len(content) + 1)["encoding"] or "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not a text file. Save it as text or CSV, in UTF-8.") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    return decode(read_bytes(path), display_name(path))


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy an input."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Create it, or write somewhere else.")
    if path == STANDARD_INPUT:
        raise ValueError("- is standard input, and cannot be written. Name a file.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"{path} may not be written. Check the permissions, or write somewhere else.")
    files = (split_sheet(source)[0] for source in inputs)
    if path.is_file() and any(file.exists() and path.samefile(file) for file in files):
        raise ValueError(f"{path} is also an input, and would be overwritten. Choose another name.")


def check_output_folder(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """`check_output` for files in a folder that may not exist yet."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file. Name a folder to write to.")
    for path in [folder / name for name in names] if folder.is_dir() else [folder]:
        check_output(path, inputs)
