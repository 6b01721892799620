"""The files that commands write."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bmmjax.cli.printing import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def check_outputs(
    inputs: Sequence[Path | None],
    save: Path | None = None,
    plot: Path | None = None,
    new_folder: Path | None = None,
    **tables: Path | None,
) -> None:
    """Refuse, before any work is done, what could not be written. Tables go by their options' names.

    `new_folder` is one that the command will make first.
    """
    from bmmjax.cli.readers.files import check_output
    from bmmjax.cli.readers.tables import check_table_name

    options: dict[Path, str] = {}
    for option, path in {**tables, "save": save, "plot": plot}.items():
        if path is None:
            continue
        if new_folder is None or path.parent.resolve() != new_folder.resolve():
            check_output(path, filter(None, inputs))
        if option in tables:
            check_table_name(path)
        if (earlier := options.setdefault(path.resolve(), option)) != option:
            raise ValueError(f"--{earlier} and --{option} both name {path}. Give each a file of its own.")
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
