"""`bmmjax predict`: what a saved model says about new rows."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_reading, print_table, printable
from bmmjax.cli.readers.files import Reading

_COLUMNS_PRINTED = 4


def _column(what: str) -> Any:
    return typer.Option(metavar="COL", help=f"{what} [default: as in the fit]")


def predict(
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from --save or from bmmjax.save.")],
    file: options.TableFile,
    further: options.FurtherColumns = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL ...", help="The model's columns in order, if the file names them otherwise."
        ),
    ] = None,
    successes: Annotated[str | None, _column("The column of successes.")] = None,
    trials: Annotated[str | None, _column("The column of trials.")] = None,
    by: Annotated[str | None, _column("The column that names each row's series.")] = None,
    group: Annotated[str | None, _column("The column of groups, or '' for none.")] = None,
    subject: Annotated[str | None, _column("The column of subjects.")] = None,
    time: Annotated[str | None, _column("The column of times.")] = None,
    level: Annotated[float, typer.Option(metavar="P", help="The level of the intervals.")] = 0.95,
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    as_is: options.AsIs = False,
    output: options.Output = None,
    device: options.Device = None,
    top: options.Top = 20,
) -> None:
    """Apply a saved model to the rows of a table."""
    from bmmjax._persistence.models import read_model
    from bmmjax._runtime.options import proportion
    from bmmjax.cli.predictions import PREDICTORS, Request
    from bmmjax.cli.writers import beside, write_rows

    proportion(level, "--level")
    names = options.column_names(columns, further)
    outputs.check_outputs([saved, file], output=output)
    model, roles = read_model(saved)
    if type(model).__name__ not in PREDICTORS:
        raise ValueError(
            f"{saved} holds a {type(model).__name__}, which takes matrices and not a table. "
            "In Python, call bmmjax.load(path).predict(h, n)."
        )
    apply, allowed = PREDICTORS[type(model).__name__]
    named = {
        "successes": successes,
        "trials": trials,
        "by": by,
        "group": group,
        "subject": subject,
        "time": time,
    }
    given = {role: name for role, name in named.items() if name is not None}
    if stray := [option for option in [*given, *["columns"] * bool(names)] if option not in allowed]:
        raise ValueError(
            f"--{stray[0]} does not go with {saved}, which holds a {type(model).__name__}. Drop it."
        )

    context.start_jax(device)
    reading = Reading(encoding, decimal, date_order, as_is=as_is)
    table, results = apply(model, Request(file, roles | given, names, reading, level))
    if output is not None:
        write_rows(table, results, output)
    print(
        printable(f"Applied the {type(model).__name__} in {saved} to {counted(len(results), 'row')}") + "\n"
    )
    print_reading(table)
    print_table(beside(table.as_typed().iloc[:, :_COLUMNS_PRINTED], results), top, output)
