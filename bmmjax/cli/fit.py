"""`bmmjax fit`: a count mixture for one series, or for each group of a long table."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bmmjax.cli.common import Output, Top, count_of, print_table, start_jax

if TYPE_CHECKING:
    from bmmjax.estimators.many import MixtureFits


def _headline(fits: "MixtureFits", is_chosen: bool) -> str:
    fit = fits.record(0)
    return (
        f"{count_of(fit['n_components'], fit['family'] + ' component')}{', chosen by BIC,' if is_chosen else ''} "
        f"fitted to {count_of(fit['n_observations'], 'observation')}\n"
        f"Log-likelihood {fit['log_likelihood']:.4f}, {'converged' if fit['converged'] else 'NOT converged'}\n"
    )


def fit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or TSV table, gzipped or not, or - for stdin.")],
    successes: Annotated[str, typer.Option(metavar="COL", help="The column of successes.")] = "h",
    trials: Annotated[str, typer.Option(metavar="COL", help="The column of trials.")] = "n",
    weight: Annotated[str | None, typer.Option(metavar="COL", help="A column of frequency weights.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COL", help="Fit each value of this column apart.")] = None,
    components: Annotated[
        str, typer.Option("--components", "-k", metavar="N|auto", help="Components, or auto to choose by BIC.")
    ] = "2",
    max_components: Annotated[int, typer.Option(metavar="N", help="The most components that auto tries.")] = 3,
    family: Annotated[Literal["beta-binomial", "binomial"], typer.Option(help="The components.")] = "beta-binomial",
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The file's decimal mark.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")] = False,
    output: Output = None,
    top: Top = 20,
) -> None:
    """Fit a beta-binomial mixture to successes out of trials."""
    from bmmjax.estimators.count_options import MAX_COMPONENTS, whole_number
    from bmmjax.estimators.many import fit_many
    from bmmjax.io.count_tables import read_counts
    from bmmjax.io.files import check_output
    from bmmjax.io.tables import write_table

    size = int(components) if components.isdecimal() else components
    if size != "auto":
        whole_number(size, "-k", MAX_COMPONENTS)
    if output is not None:
        check_output(output, [file])
    h, n, frequency, groups = read_counts(file, successes, trials, weight, by, decimal)
    start_jax()
    fits = fit_many(h, n, size, by=groups, sample_weight=frequency, family=family, max_components=max_components)

    table = fits.components(0).reset_index() if by is None else fits.to_frame().reset_index(allow_duplicates=True)
    if output is not None:
        write_table(table, output)
    if as_json:
        many = ({"series": name} | fits.record(i) for i, name in enumerate(fits.names))
        print(json.dumps(fits.record(0) if by is None else list(many), indent=2))
    elif by is None:
        print(_headline(fits, size == "auto"))
        print_table(table, len(table), output)
    else:
        print(f"Fitted {len(fits):,} series, of which {fits.converged.sum():,} converged\n")
        hidden = table.columns[1:].str.fullmatch(r"(alpha|beta|overdispersion)_\d+|converged")
        hidden |= table.columns[1:].isin(() if size == "auto" else ("family", "n_components"))
        print_table(table.loc[:, [True, *~hidden]], top, output)
