"""`bmmjax cluster`: the clusters of a table's rows."""

from typing import Annotated

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_columns, print_table, printable
from bmmjax.cli.readers.files import Reading

_COLUMNS_SHOWN = 3


def cluster(
    file: options.TableFile,
    further: options.FurtherColumns = None,
    columns: options.Columns = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Groups that share clusters but not weights.")
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COL", help="How much each row counts.")] = None,
    clusters: Annotated[
        int | None,
        typer.Option("--clusters", "-k", min=1, metavar="N", help="The number of clusters, if you know it."),
    ] = None,
    kernel: options.Covariances = "auto",
    max_sweeps: options.MaxSweeps = None,
    max_components: options.MaxComponents = 128,
    seed: options.Seed = 0,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    as_is: options.AsIs = False,
    output: options.Output = None,
    save: options.Save = None,
    plot: options.Plot = None,
    device: options.Device = None,
    checkpoint: options.Checkpoint = None,
    top: options.Top = 20,
) -> None:
    """Cluster the rows of a table with a Dirichlet-process mixture."""
    import pandas as pd

    from bmmjax.cli.readers import labels, numbers
    from bmmjax.cli.readers.feature_tables import features_of, read_feature_table
    from bmmjax.cli.writers import write_rows
    from bmmjax.mixtures.estimator import DPMixture

    wanted = options.column_names(columns, further)
    outputs.check_outputs([file], output=output, save=save, plot=plot)
    reading = Reading(encoding, decimal, categorical=options.split_names(categorical), as_is=as_is)
    roles = [name for name in (group, weight) if name is not None]
    table = read_feature_table(file, wanted, roles, reading)
    features, weights = features_of(table, wanted, roles), None
    groups = None if group is None else labels.read_labels(table, group, allow_na=True)
    if weight is not None:
        (weights,) = numbers.read_numbers(table, [], [numbers.number_column(table, weight)])
        if not (is_valid := weights >= 0).all():
            raise ValueError(
                f"{table.place(int(is_valid.argmin()))}, {weight} is missing or negative. Correct it."
            )

    context.start_jax(device)
    model = DPMixture(
        n_clusters=clusters,
        kernel=kernel,
        max_sweeps=max_sweeps,
        max_components=max_components,
        random_state=seed,
        checkpoint=checkpoint,
    )
    with context.naming(file):
        model.fit(features, sample_weight=weights, groups=groups)
    if output is not None:
        probability = model.probabilities_[range(len(features)), model.labels_]
        write_rows(
            table,
            pd.DataFrame({"cluster": model.labels_, "probability": probability, "outlier": model.outliers_}),
            output,
        )
    outputs.save_model(model, save, group=group)
    outputs.save_plot(
        plot,
        lambda ax: bmmjax.plots.clusters(model, features, ax=ax),
        lambda ax: bmmjax.plots.differences(model, ax=ax),
        lambda ax: bmmjax.plots.similarity(model, ax=ax),
    )

    state = "converged" if model.converged_ else "NOT converged"
    print(f"{counted(model.n_clusters_, 'cluster')} in {counted(len(features), 'row')}, {state}")
    print_columns(table, model._encoding)
    summary = model.summary().reset_index().drop(columns="distinguished by")
    print_table(summary.loc[:, ~summary.columns.str.endswith(" sd")].head(top), top, None)
    if model.n_clusters_ > 1:
        print("\nWhat sets each cluster apart: the share of rows with these values, inside it and outside\n")
        best = (
            model.distinguishing_columns().groupby("cluster").head(_COLUMNS_SHOWN).drop(columns="difference")
        )
        print_table(best[best["cluster"] < top].round(2), _COLUMNS_SHOWN * top, None)
    if len(outliers := model.outliers_.nonzero()[0]):
        first = printable(table.place(int(outliers[0])))
        print(f"\n{first}, the row is far from every cluster. Such outliers in all: {len(outliers):,}.")
    if groups is not None:
        print("\nEach group's weights on the clusters\n")
        print_table(
            model.group_weights().rename(columns=str).rename_axis("group").reset_index().head(top), top, None
        )
    if output is not None:
        print(f"\nWrote each row with its cluster to {printable(str(output))}.")
    outputs.report_files(save, plot)
