"""Reading bytes and text, and writing files whole."""

import contextlib
import gzip
import os
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

MAX_BYTES = 1 << 32
STANDARD_INPUT = Path("-")


def display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if its name ends in .gz. The name - is standard input."""
    if path == STANDARD_INPUT:
        opened = contextlib.nullcontext(sys.stdin.buffer)
    else:
        opened = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb")  # type: ignore[assignment]
    too_large = ValueError(f"{display_name(path)} is larger than the limit of 4 GB. Split it, or use Python.")
    with opened as stream:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise too_large
        chunks, size = [], 0
        try:
            while chunk := stream.read(1 << 24):
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_BYTES:
                    raise too_large
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a whole gzip file ({error}). Copy or pack it again.") from error
    return b"".join(chunks)


def read_text(path: Path) -> str:
    """A file's text, in whatever encoding it was saved, with every line ending in a newline alone."""
    import chardet

    content = read_bytes(path)
    try:
        text = content.decode(chardet.detect(content, max_bytes=len(content) + 1)["encoding"] or "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{display_name(path)} is not a text file. Save it as text or CSV, in UTF-8."
        ) from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy an input."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise ValueError(f"The folder {path.parent} does not exist. Create it, or write somewhere else.")
    if path.is_file() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is also an input, and would be overwritten. Choose another name.")


def check_output_folder(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """`check_output` for files in a folder that may not exist yet."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file. Name a folder to write to.")
    for path in [folder / name for name in names] if folder.is_dir() else [folder]:
        check_output(path, inputs)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. `path` gets the whole new content, or keeps its old one."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        yield path
        return
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".bmmjax-") as folder:
        draft = Path(folder) / path.name
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
