"""A progress bar on standard error."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(label: str, total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields what advances the bar. `show=None` shows it on a terminal and in a notebook with ipywidgets."""
    if show is None:
        has_widgets = "ipykernel" in sys.modules and importlib.util.find_spec("ipywidgets") is not None
        show = has_widgets or (sys.stderr is not None and sys.stderr.isatty())
    if not show:
        yield lambda done: None
        return

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=console.is_interactive, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)

        def advance(done: int) -> None:
            # A run that has to go on beyond its plan moves the end out.
            if (completed := bar.tasks[0].completed + done) > (bar.tasks[0].total or 0):
                bar.update(task, total=2 * (completed - done))
            bar.advance(task, done)

        yield advance
