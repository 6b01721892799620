"""The files that commands write."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bmmjax._runtime.atomic_files import check_writable
from bmmjax.cli.printing import printable
from bmmjax.cli.readers.files import STANDARD_INPUT, read_once, split_sheet, visible_files

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def check_file_name(path: Path) -> None:
    if path == STANDARD_INPUT:
        raise ValueError("- is standard input, and cannot be written. Name a file.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a file to write.")
    check_writable(path)
    is_pipe_or_device = path.exists() and not path.is_file()
    if not is_pipe_or_device and not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"The folder of {path} is read-only. Make it writable, or write somewhere else.")


def _is_standard_input(path: Path) -> bool:
    """A pipe does not say where its content came from, so the content is compared too."""
    with contextlib.suppress(OSError):
        if os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat()):
            return True
    content = read_once(sys.stdin.buffer)
    return len(content) == path.stat().st_size and content == path.read_bytes()


def _check_against_input(path: Path, source: Path, pattern: str) -> None:
    files = visible_files(source, pattern) if source.is_dir() else [split_sheet(source)[0]]
    for file in files if path.is_file() else []:
        if _is_standard_input(path) if file == STANDARD_INPUT else path.samefile(file):
            raise ValueError(f"{path} is also an input, and would be overwritten. Choose another name.")
    if source.is_dir() and path.resolve().is_relative_to(source.resolve()) and path.match(pattern):
        raise ValueError(f"{path} would be read as a part of {source} next time. Write it somewhere else.")


def check_outputs(
    inputs: Sequence[Path | None],
    save: Path | None = None,
    plot: Path | None = None,
    pattern: str = "*.parquet",
    new_folder: Path | None = None,
    **tables: Path | None,
) -> None:
    """Refuse, before any work is done, what could not be written or would destroy an input.

    Tables go by their options' names. `pattern` matches the files that are read from an input that is a
    folder. `new_folder` is one that the command will make first.
    """
    from bmmjax.cli.writers import check_table_name

    options: dict[Path, str] = {}
    for option, path in {**tables, "save": save, "plot": plot}.items():
        if path is None:
            continue
        if new_folder is None or path.parent.resolve() != new_folder.resolve():
            check_file_name(path)
        for source in filter(None, inputs):
            _check_against_input(path, source, pattern)
        if option in tables:
            check_table_name(path)
        if (earlier := options.setdefault(path.resolve(), option)) != option:
            raise ValueError(f"--{earlier} and --{option} both name {path}. Give each a separate file.")
    if plot is not None and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{plot} does not say what kind of figure to draw. End it in .png, .pdf or .svg.")


def save_model(model: Any, path: Path | None, **columns: str | None) -> None:
    """For --save. `columns` are the names that `predict` will look for, as in group="site"."""
    if path is not None:
        from bmmjax._persistence.models import write_model

        write_model(model, path, {role: name for role, name in columns.items() if name is not None})


def save_plot(path: Path | None, *panels: Callable[["Axes"], Any]) -> None:
    """For --plot. Each panel draws on the axes that it is given."""
    if path is not None:
        from bmmjax.plots.figures import write_figure

        write_figure(path, panels)


def report_files(save: Path | None = None, plot: Path | None = None) -> None:
    for path, done in ((save, "Saved the model"), (plot, "Wrote the figure")):
        if path is not None:
            print(f"{done} to {printable(str(path))}.")
