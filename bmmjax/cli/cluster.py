"""`bmmjax cluster`: the clusters of a table's rows."""

from typing import Annotated, Literal

import typer

from bmmjax.cli.common import (
    Decimal,
    Output,
    TableFile,
    Top,
    count_of,
    naming,
    print_table,
    printable,
    start_jax,
)


def cluster(
    file: TableFile,
    further: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="COL ...", help="The columns to cluster on. [default: all but ids]"),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Groups that share clusters but not weights.")
    ] = None,
    kernel: Annotated[
        Literal["auto", "full", "diagonal"], typer.Option(help="The clusters' covariances.")
    ] = "auto",
    max_sweeps: Annotated[
        int | None, typer.Option(metavar="N", help="How long chains that disagree run.")
    ] = None,
    max_components: Annotated[int, typer.Option(metavar="N", help="The largest truncation.")] = 128,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed.")] = 0,
    decimal: Decimal = None,
    output: Output = None,
    top: Top = 20,
) -> None:
    """Cluster the rows of a table with a Dirichlet-process mixture."""
    import pandas as pd

    from bmmjax.estimators.dp_mixture import DPMixture
    from bmmjax.io.feature_tables import read_features
    from bmmjax.io.files import check_output
    from bmmjax.io.tables import write_table

    if further and not columns:
        raise ValueError(
            f"{further[0]!r} follows the file. Give one file, and put --columns before column names."
        )
    if output is not None:
        check_output(output, [file])
    wanted = [
        name.strip() for entry in [*(columns or []), *(further or [])] for name in entry.split(",") if name
    ]
    features, groups, left_out, table = read_features(file, wanted, group, decimal)

    start_jax()
    model = DPMixture(kernel=kernel, max_sweeps=max_sweeps, max_components=max_components, random_state=seed)
    with naming(file):
        model.fit(features, groups=groups)
    if output is not None:
        own = model.probabilities_[range(len(features)), model.labels_]
        write_table(table.beside(pd.DataFrame({"cluster": model.labels_, "probability": own})), output)

    state = "converged" if model.converged_ else "NOT converged"
    print(f"{count_of(model.n_clusters_, 'cluster')} in {count_of(len(features), 'row')}, {state}")
    print(printable(f"Columns: {', '.join(features.columns)}"))
    if left_out:
        print(printable(f"Left out, since they look like ids: {', '.join(map(repr, left_out))}"))
    print()
    summary = model.summary().reset_index()
    print_table(summary.loc[:, ~summary.columns.str.endswith(" sd")].head(top), top, None)
    if groups is not None:
        print("\nEach group's weights on the clusters\n")
        print_table(
            model.group_weights().rename(columns=str).rename_axis("group").reset_index().head(top), top, None
        )
    if output is not None:
        print(f"\nWrote each row with its cluster to {printable(str(output))}.")
