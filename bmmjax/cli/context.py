"""What surrounds a command's work: its device and cache, and the files that its errors name."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

until_the_end = contextlib.ExitStack()
"""Settings that last as long as one command."""


def start_jax(device: str | None) -> None:
    """Choose the device, and turn the compilation cache on. A command works without a cache, too."""
    from bmmjax._runtime.compilation import enable_compilation_cache
    from bmmjax._runtime.devices import using

    with contextlib.suppress(OSError):
        enable_compilation_cache()
    until_the_end.enter_context(using(device))


@contextlib.contextmanager
def naming(*files: Path) -> Iterator[None]:
    """Put the files in front of an error about their content."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{' and '.join(map(str, files))}: {error}") from error
