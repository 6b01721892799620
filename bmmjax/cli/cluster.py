"""`bmmjax cluster`: the clusters of a table's rows."""

from typing import Annotated

import typer

import bmmjax
from bmmjax.cli import common
from bmmjax.cli.common import count_of, print_table, printable


def cluster(
    file: common.TableFile,
    further: common.FurtherColumns = None,
    columns: common.Columns = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Groups that share clusters but not weights.")
    ] = None,
    kernel: common.Covariances = "auto",
    max_sweeps: common.MaxSweeps = None,
    max_components: common.MaxComponents = 128,
    seed: common.Seed = 0,
    decimal: common.Decimal = None,
    output: common.Output = None,
    save: common.Save = None,
    plot: common.Plot = None,
    device: common.Device = None,
    checkpoint: common.Checkpoint = None,
    top: common.Top = 20,
) -> None:
    """Cluster the rows of a table with a Dirichlet-process mixture."""
    import pandas as pd

    from bmmjax.estimators.dp_mixture import DPMixture
    from bmmjax.io.feature_tables import read_features
    from bmmjax.io.tables import write_table

    wanted = common.column_names(columns, further)
    common.check_outputs([file], output=output, save=save, plot=plot)
    features, groups, left_out, table = read_features(file, wanted, group, decimal)

    common.start_jax(device)
    model = DPMixture(
        kernel=kernel,
        max_sweeps=max_sweeps,
        max_components=max_components,
        random_state=seed,
        checkpoint=checkpoint,
    )
    with common.naming(file):
        model.fit(features, groups=groups)
    if output is not None:
        own = model.probabilities_[range(len(features)), model.labels_]
        write_table(table.beside(pd.DataFrame({"cluster": model.labels_, "probability": own})), output)
    common.save_model(model, save, group=group)
    common.save_plot(
        plot,
        lambda ax: bmmjax.plots.clusters(model, features, ax=ax),
        lambda ax: bmmjax.plots.similarity(model, ax=ax),
    )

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
    common.report_files(save, plot)
