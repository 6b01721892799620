"""The `bmmjax` command. Commands import what they need when they run, so that `--help` is quick."""

import contextlib
import functools
import gc
import os
import re
import signal
import socket
import sys
import threading
import warnings
from typing import Annotated

import typer

import bmmjax
from bmmjax._runtime.atomic_files import remove_unfinished_files
from bmmjax.cli.classify import classify
from bmmjax.cli.clones import clones
from bmmjax.cli.cluster import cluster
from bmmjax.cli.compare import compare
from bmmjax.cli.context import until_the_end
from bmmjax.cli.fit import fit
from bmmjax.cli.predict import predict
from bmmjax.cli.printing import printable
from bmmjax.cli.track import track
from bmmjax.cli.variants import variants
from bmmjax.cli.words import words

_ARGUMENT = re.compile(r"(?<= )(?:max_components\b|max_sweeps\b|period=|(?:repeats|family)='[\w-]+')")
_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (fit, words, variants, clones, cluster, classify, track, predict):
    app.command()(command)
app.command("test")(compare)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"bmmjax {bmmjax.__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Bayesian mixture models in JAX."""


def _print_message(kind: str, message: object) -> None:
    """The library's remedies name its arguments, which are options here."""
    text = _ARGUMENT.sub(
        lambda match: "--" + re.sub("='?", " ", match[0]).strip("' ").replace("_", "-"), str(message)
    )
    print(f"{kind}: {printable(text)}", file=sys.stderr)


def _describe(error: Exception) -> str | None:
    """What to tell the user, or None for an error that is a fault in the program."""
    # XLA has no class for this error.
    is_exhausted = str(error).startswith("RESOURCE_EXHAUSTED") or (
        isinstance(error, RuntimeError) and "out of memory" in str(error).lower()
    )
    if is_exhausted or isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows, columns or components, or another --device."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error) if isinstance(error, ValueError | OSError) else None


def run(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one message and status 2."""
    with warnings.catch_warnings(), until_the_end:
        print_once = functools.cache(functools.partial(_print_message, "Warning"))
        warnings.showwarning = lambda message, *_: print_once(str(message))
        try:
            app(arguments, prog_name="bmmjax")
        except Exception as error:
            if (message := _describe(error)) is None:
                raise
            _print_message("Error", message)
            sys.exit(2)


def _end_on_signal(wakeups: socket.socket, _sender: socket.socket, ending: list[int]) -> None:
    while (number := wakeups.recv(1)[0]) not in ending:
        pass
    remove_unfinished_files()
    with contextlib.suppress(OSError):
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)
    os._exit(128 + number)


def end_promptly() -> None:
    """Make Ctrl-C end the process at once, even while JAX compiles, and leave no partial file.

    Python runs handlers only between the main thread's steps, and one compilation is one long step. So the
    handlers do nothing, and a separate thread hears of the signal through a socket.
    """
    wakeups, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # nohup and background jobs ignore some on purpose.
    ending = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    for number in ending:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_end_on_signal, args=(wakeups, sender, ending), daemon=True).start()


def main() -> None:
    """The whole process."""
    end_promptly()
    # Searching the libraries' objects for garbage would otherwise be much of a short run.
    gc.set_threshold(1_000_000)
    try:
        run()
    finally:
        gc.freeze()
