"""The `bmmjax` command. Commands import what they need when they run, so that `--help` is quick."""

import gc
import sys
import warnings
from typing import Annotated

import typer

import bmmjax
from bmmjax.cli.classify import classify
from bmmjax.cli.cluster import cluster
from bmmjax.cli.context import until_the_end
from bmmjax.cli.fit import fit
from bmmjax.cli.interrupts import end_promptly
from bmmjax.cli.predict import predict
from bmmjax.cli.printing import printable
from bmmjax.cli.track import track
from bmmjax.cli.variants import variants
from bmmjax.cli.words import words

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (fit, words, variants, cluster, classify, track, predict):
    app.command()(command)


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


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows, columns or components."
    return str(error)


def run(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends it with one message and status 2."""
    with warnings.catch_warnings(), until_the_end:
        warnings.showwarning = lambda message, *_: print(
            f"Warning: {printable(str(message))}", file=sys.stderr
        )
        try:
            app(arguments, prog_name="bmmjax")
        except (ValueError, OSError, MemoryError) as error:
            print(f"Error: {printable(_describe(error))}", file=sys.stderr)
            sys.exit(2)


def main() -> None:
    """The whole process."""
    end_promptly()
    # Searching the libraries' objects for garbage would otherwise be much of a short run.
    gc.set_threshold(1_000_000)
    try:
        run()
    finally:
        gc.freeze()
