"""`bmmjax clones`: the clones or the donors of single cells."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_notes, print_table, printable
from bmmjax.cli.readers.files import Reading

if TYPE_CHECKING:
    import pandas as pd

    from bmmjax.clones.entries import Counts
    from bmmjax.clones.estimator import DPCountMixture

_DEEP, _CARRIER_READS, _CARRIER_SHARE, _FEWEST_CARRIERS = 20, 3, 0.01, 2
_MARKERS_PRINTED = 3


def _screened(counts: "Counts", reading: Reading) -> "Counts":
    """Deep counts without the reads of variants that never rise above sequencing errors.

    Cells differ in their rates of error, and thousands of deep variants would cluster them by that.
    """
    import numpy as np

    if not counts.n.nnz or np.median(counts.n.data) < _DEEP:
        return counts
    successes, trials = counts.column_totals()
    depth, variant = counts.n.data, np.repeat(np.arange(len(trials)), np.diff(counts.n.indptr))
    alternative = counts.successes_at_trials()
    rarer = np.where((2 * successes > trials)[variant], depth - alternative, alternative)
    is_carrier = rarer >= np.maximum(_CARRIER_READS, _CARRIER_SHARE * depth)
    is_kept = np.bincount(variant, is_carrier, len(trials)) >= _FEWEST_CARRIERS
    if is_kept.all() or not is_kept.any():
        return counts
    reading.notes.append(
        f"Used the {is_kept.sum():,} of {len(is_kept):,} variants at which {_FEWEST_CARRIERS} or more cells "
        f"have the rarer allele in at least {_CARRIER_READS} reads and {_CARRIER_SHARE:.0%} of their reads. "
        "--no-screen uses all."
    )
    return counts._replace(h=counts.h * is_kept, n=counts.n * is_kept)


def _cell_table(model: "DPCountMixture", counts: "Counts", cells: Any) -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    is_assigned = model.labels_ >= 0
    return pd.DataFrame(
        {
            "cell": np.arange(len(is_assigned)) + 1 if cells is None else cells,
            "clone": pd.Series(model.labels_, dtype="Int64").where(is_assigned),
            "probability": np.where(is_assigned, model.probabilities_.max(1), np.nan),
            "status": np.select([model.doublets_, is_assigned], ["doublet", "assigned"], "unassigned"),
            "doublet_probability": model.doublet_probabilities_,
            "reads": counts.item_trials().astype(int),
        }
    )


def _print_clones(model: "DPCountMixture", markers: "pd.DataFrame", top: int) -> None:
    n_cells, n_unassigned = len(model.labels_), int((model.labels_ < 0).sum())
    print(
        f"{counted(model.n_clusters_, 'clone')} in {counted(n_cells, 'cell')}, with "
        f"{counted(int(model.doublets_.sum()), 'doublet')} and {n_unassigned:,} unassigned"
        f"{'' if model.converged_ else ', NOT converged'}\n"
    )
    raised = markers[markers["score"] > 0].groupby("clone")["variant"]
    clearest = raised.agg(lambda names: ", ".join(map(str, names.head(_MARKERS_PRINTED))))
    summary = model.summary().rename(columns={"size": "cells"}).assign(clearest=clearest)
    print_table(summary.rename_axis("clone").reset_index().head(top), top, None)
    print()


def clones(
    ad: Annotated[
        Path,
        typer.Argument(
            metavar="AD",
            help="Alternative counts (.mtx, .mtx.gz), a cellSNP folder, or that of `variants --passed`.",
        ),
    ],
    dp: Annotated[Path | None, typer.Argument(metavar="[DP]", help="Depths, also variants by cells.")] = None,
    names: Annotated[
        Path | None,
        typer.Option("--names", "--variants", metavar="FILE", help="A VCF, a list, or a column 'variant'."),
    ] = None,
    cells: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cells' names: a list, or a column 'cell'.")
    ] = None,
    screen: Annotated[bool, typer.Option(help="In deep data, drop variants that show only errors.")] = True,
    doublets: Annotated[bool, typer.Option(help="Flag cells that look like a mix of two clones.")] = True,
    n_sweeps: Annotated[
        int | None, typer.Option(min=8, metavar="N", help="The chains' length. [default: by the data's size]")
    ] = None,
    max_components: options.MaxComponents = 64,
    seed: options.Seed = 0,
    encoding: options.Encoding = None,
    output: options.Output = None,
    markers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a table of the variants that mark each clone.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the model, for bmmjax.load.")
    ] = None,
    plot: options.Plot = None,
    device: options.Device = None,
    top: options.Top = 20,
) -> None:
    """Find the clones or the donors of single cells, and their number."""
    import pandas as pd

    from bmmjax.betabinom.count_checks import Names
    from bmmjax.betabinom.count_input import Axes
    from bmmjax.cli.readers import alleles
    from bmmjax.cli.readers.matrices import read_list
    from bmmjax.cli.writers import write_table
    from bmmjax.clones.entries import check_matrices
    from bmmjax.clones.estimator import DPCountMixture

    files = alleles.find_files(ad, dp, names)
    cells = cells or alleles.find_cell_names(ad)
    outputs.check_outputs([*files, cells], output=output, markers=markers, save=save, plot=plot)
    reading = Reading(encoding, notes=[f"Read each column of {files.ad} and {files.dp} as a cell."])
    alternative, depth, variants = alleles.read_alleles(files, reading)
    with context.naming(files.ad, files.dp):
        counts = check_matrices(alternative.T, depth.T, Names("AD", "DP"), Axes("cell", "variant", 1))
    cell_names = None if cells is None else read_list(cells, "cell", counts.h.shape[:1], reading)
    used = _screened(counts, reading) if screen and files.ad.name not in alleles.PASSED_FILES else counts

    context.start_jax(device)
    model = DPCountMixture(
        doublets=doublets, n_sweeps=n_sweeps, max_components=max_components, random_state=seed
    )
    with context.naming(files.ad, files.dp):
        model.fit(*used)
    model._columns = pd.RangeIndex(1, model.n_features_in_ + 1) if variants is None else pd.Index(variants)
    found = model.markers().rename(columns={"cluster": "clone", "column": "variant"})
    if output is not None:
        write_table(_cell_table(model, counts, cell_names), output)
    if markers is not None:
        write_table(found, markers)
    outputs.save_model(model, save)
    outputs.save_plot(plot, lambda ax: bmmjax.plots.clones(model, *used, ax=ax).set(xlabel="cells, by clone"))

    _print_clones(model, found, top)
    print_notes(reading)
    for path, what in ((output, "each cell with its clone"), (markers, "the clones' markers")):
        if path is not None:
            print(f"Wrote {what} to {printable(str(path))}.")
    outputs.report_files(save, plot)
