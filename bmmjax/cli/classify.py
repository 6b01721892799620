"""`bmmjax classify`: train a Bayes classifier, report on it, and label new rows."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_columns, print_reading, print_table, printable
from bmmjax.cli.readers.files import Reading, split_sheet

if TYPE_CHECKING:
    import pandas as pd

    from bmmjax.classifier.estimator import DPMixtureClassifier

_MOST_CLASSES_PRINTED = 30


def _labelled(probabilities: "pd.DataFrame") -> "pd.DataFrame":
    best = {"predicted": probabilities.idxmax(axis=1), "probability": probabilities.max(axis=1)}
    return probabilities.add_prefix("p_").assign(**best)[[*best, *probabilities.add_prefix("p_")]]


def classify_rows(model: "DPMixtureClassifier", features: "pd.DataFrame") -> "pd.DataFrame":
    """Each row's most probable class, its probability of every class, and its log-density."""
    import numpy as np
    import pandas as pd

    log_probabilities, log_density = model._classify(features)
    probabilities = pd.DataFrame(np.exp(log_probabilities), columns=model.classes_)
    return _labelled(probabilities).assign(log_density=log_density)


def _report(model: "DPMixtureClassifier", n_rows: int) -> None:
    n_scored = len(model.loo_probabilities_)
    sample = "" if n_scored == n_rows else f", on a sample of {n_scored:,} rows"
    print(
        f"Leave-one-out accuracy {model.loo_accuracy_:.4f} and log-loss {model.loo_log_loss_:.4f}{sample}\n"
    )
    print_table(model.summary().reset_index(), len(model.classes_), None)
    if len(model.classes_) <= _MOST_CLASSES_PRINTED:
        print("\nConfusion matrix: true classes down, leave-one-out predictions across\n")
        matrix = model.loo_confusion_.rename(columns=str).rename_axis(index="true", columns=None)
        print_table(matrix.reset_index(allow_duplicates=True), len(matrix), None)


def classify(
    file: options.TableFile,
    label: Annotated[str, typer.Option(metavar="COL", help="The column of classes.")],
    further: options.FurtherColumns = None,
    columns: options.Columns = None,
    predict: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of new rows to label.")
    ] = None,
    configuration: Annotated[
        Literal["pool", "mixture", "paper"], typer.Option(help="The calibrated pool, or one plain model.")
    ] = "pool",
    uniform_priors: Annotated[
        bool, typer.Option("--uniform-priors", help="Take all classes as equally likely.")
    ] = False,
    seed: options.Seed = 0,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    as_is: options.AsIs = False,
    output: options.Output = None,
    save: options.Save = None,
    plot: options.Plot = None,
    device: options.Device = None,
    top: options.Top = 20,
) -> None:
    """Train a classifier, estimate its accuracy, and label new rows.

    -o writes the new rows with their classes or, without --predict, the training rows with their
    leave-one-out predictions.
    """
    from bmmjax.classifier.estimator import DPMixtureClassifier
    from bmmjax.cli.readers.feature_tables import read_features
    from bmmjax.cli.readers.new_rows import read_model_rows
    from bmmjax.cli.writers import write_rows

    wanted = options.column_names(columns, further)
    if label in wanted:
        raise ValueError(
            f"{label!r} is the label, so it cannot be one of the columns. Take it out of --columns."
        )
    outputs.check_outputs([file, predict], output=output, save=save, plot=plot)
    if predict is not None and str(predict) != "-":
        split_sheet(predict)[0].stat()  # a wrong path should not wait for the fit
    reading = Reading(encoding, decimal, categorical=options.split_names(categorical), as_is=as_is)
    features, labels, table = read_features(file, wanted, label, reading, allow_na=False)

    context.start_jax(device)
    model = DPMixtureClassifier(
        configuration, priors="uniform" if uniform_priors else None, random_state=seed
    )
    if output is not None and predict is None:
        model.set_params(max_loo_rows=max(model.max_loo_rows, len(features)))
    with context.naming(file):
        model.fit(features, labels)
    outputs.save_model(model, save)
    panels = [
        lambda ax: bmmjax.plots.decision_regions(model, features, labels, ax=ax),
        lambda ax: bmmjax.plots.calibration(model, ax=ax),
        lambda ax: bmmjax.plots.confusion(model, ax=ax),
    ]
    outputs.save_plot(plot, *panels[0 if model._encoding.numeric else 1 :])
    if predict is None:
        rows, results = table, _labelled(model.loo_probabilities_)
    else:
        new = read_model_rows(predict, model._encoding, 0, [], None, dataclasses.replace(reading, notes=[]))
        rows, results = new.table, classify_rows(model, new.features)
    if output is not None:
        write_rows(rows, results, output)

    print(f"{counted(len(model.classes_), 'class', 'classes')} in {counted(len(features), 'row')}")
    print_columns(table, model._encoding)
    _report(model, len(features))
    if predict is not None:
        print(printable(f"Predictions for {predict}").join("\n\n"))
        print_reading(rows)
        shown = results[["predicted", "probability", "log_density"]].set_axis(results.index + 1)
        print_table(shown.reset_index(names="row"), top, output)
    elif output is not None:
        print(f"\nWrote each row with its leave-one-out prediction to {printable(str(output))}.")
    outputs.report_files(save, plot)
