"""`bmmjax predict`: what a saved model says about new rows."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from bmmjax.cli import common
from bmmjax.cli.common import count_of, print_table, printable

if TYPE_CHECKING:
    import pandas as pd

    from bmmjax.io.count_tables import CountTable
    from bmmjax.io.feature_tables import FeatureTable
    from bmmjax.io.tables import Table

Answer = tuple["Table", "pd.DataFrame"]
"""The rows that were read, and one row of results for each."""

_COLUMNS_PRINTED = 4


class Request(NamedTuple):
    file: Path
    roles: dict[str, str]  # the file's columns, such as {"trials": "at_bats"}
    columns: list[str]  # the file's names for the model's features, if they differ
    decimal: str | None
    level: float


def _counts(request: Request) -> "CountTable":
    from bmmjax.io.count_tables import read_counts

    roles = {"successes": "h", "trials": "n"} | request.roles
    return read_counts(
        request.file, roles["successes"], roles["trials"], None, roles.get("by"), request.decimal
    )


def _count_mixture(model: Any, request: Request) -> Answer:
    from bmmjax.estimators.many import component_table

    h, n, _, _, table = _counts(request)
    return table, component_table(model.predict_proba(h, n)).join(model.shrink(h, n, request.level))


def _many_fits(fits: Any, request: Request) -> Answer:
    import numpy as np

    from bmmjax.io.feature_tables import match_levels

    if len(fits) == 1 and "by" not in request.roles:
        h, n, _, _, table = _counts(request)
        return table, fits.predict(h, n, fits.names.repeat(len(h)))
    h, n, _, groups, table = _counts(request._replace(roles={"by": str(fits.names.name)} | request.roles))
    assert groups is not None
    series = match_levels(groups, fits.names)
    if (unknown := np.flatnonzero(~series.isin(fits.names))).size:
        raise ValueError(
            f"{table.place(unknown[0])}, {groups.name} is {series[unknown[0]]!r}, which the model has no fit "
            "for. Remove the row, or fit that series too."
        )
    return table, fits.predict(h, n, series)


def _rows(model: Any, request: Request, first: int = 0) -> "FeatureTable":
    """The model's columns from the `first` on, and the rows' groups as the model knows them."""
    from bmmjax.io.feature_tables import match_levels, read_model_rows

    group = request.roles.get("group") or None
    rows = read_model_rows(request.file, model._encoding, first, request.columns, group, request.decimal)
    if rows.groups is None or model.groups_ is None:
        return rows
    return rows._replace(groups=match_levels(rows.groups, model.groups_))


def _clustering(model: Any, request: Request) -> Answer:
    import pandas as pd

    features, groups, _, table = _rows(model, request)
    probabilities = model.predict_proba(features, groups=groups)
    results = {
        "cluster": probabilities.argmax(axis=1),
        "probability": probabilities.max(axis=1),
        "log_density": model.score_samples(features, groups=groups),
    }
    return table, pd.DataFrame(results)


def _regression(model: Any, request: Request) -> Answer:
    import pandas as pd

    features, groups, _, table = _rows(model, request, first=1)
    tail = (1 - request.level) / 2
    low, high = model.predict_quantiles(features, [tail, 1 - tail], groups=groups).T
    return table, pd.DataFrame(
        {"prediction": model.predict(features, groups=groups), "low": low, "high": high}
    )


# By the model's stored name: how to apply it, and the options that go with it.
_USES: dict[str, tuple[Callable[[Any, Request], Answer], tuple[str, ...]]] = {
    "beta-binomial mixture": (_count_mixture, ("successes", "trials")),
    "mixture fits": (_many_fits, ("successes", "trials", "by")),
    "dp mixture": (_clustering, ("columns", "group")),
    "dp mixture regressor": (_regression, ("columns", "group")),
}


def _column(what: str) -> Any:
    return typer.Option(metavar="COL", help=f"{what} [default: as in the fit]")


def predict(
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from --save or from bmmjax.save.")],
    file: common.TableFile,
    further: common.FurtherColumns = None,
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
    level: Annotated[float, typer.Option(metavar="P", help="The level of the intervals.")] = 0.95,
    decimal: common.Decimal = None,
    output: common.Output = None,
    top: common.Top = 20,
) -> None:
    """Apply a saved model to the rows of a table."""
    from bmmjax.io.models import read_model
    from bmmjax.io.stored_classes import name_of
    from bmmjax.io.tables import write_table
    from bmmjax.numerics.checks import proportion

    proportion(level, "--level")
    names = common.column_names(columns, further)
    common.check_outputs([saved, file], output=output)
    model, roles = read_model(saved)
    apply, allowed = _USES[str(name_of(type(model)))]
    options = {"successes": successes, "trials": trials, "by": by, "group": group}
    given = {role: name for role, name in options.items() if name is not None}
    if stray := [option for option in [*given, *["columns"] * bool(names)] if option not in allowed]:
        raise ValueError(
            f"--{stray[0]} does not go with {saved}, which holds a {type(model).__name__}. Drop it."
        )

    common.start_jax()
    table, results = apply(model, Request(file, roles | given, names, decimal, level))
    whole = table.beside(results)
    if output is not None:
        write_table(whole, output)
    print(printable(f"Applied the {type(model).__name__} in {saved} to {count_of(len(whole), 'row')}") + "\n")
    width = len(table.header.fields)
    print_table(
        whole.iloc[:, [*range(min(width, _COLUMNS_PRINTED)), *range(width, whole.shape[1])]], top, output
    )
