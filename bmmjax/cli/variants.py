"""`bmmjax variants`: the variants that mark groups of cells."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_table, printable

if TYPE_CHECKING:
    import pandas as pd


def _headline(table: "pd.DataFrame", min_depth: int, min_cells: int) -> str:
    text = (
        f"{table['passed'].sum():,} of {counted(len(table), 'variant')} passed, with delta_bic above "
        f"{table.attrs['cutoff']:.4g} and at least {counted(min_cells, 'cell')} in the minor component\n"
    )
    if uncovered := (table["n_cells"] == 0).sum():
        text += (
            f"At {counted(uncovered, 'variant')}, no cell reaches the minimum depth of {min_depth}. "
            "For shallow data, lower --min-depth.\n"
        )
    return text


def variants(
    ad: Annotated[
        Path, typer.Argument(metavar="AD", help="Alternative counts (.mtx, .mtx.gz), or a cellSNP folder.")
    ],
    dp: Annotated[Path | None, typer.Argument(metavar="[DP]", help="Depths, also variants by cells.")] = None,
    names: Annotated[
        Path | None,
        typer.Option("--names", "--variants", metavar="FILE", help="A VCF, a list, or a column 'variant'."),
    ] = None,
    min_depth: Annotated[
        int, typer.Option(min=1, metavar="N", help="Reads that a cell needs at a variant.")
    ] = 10,
    min_cells: Annotated[
        int, typer.Option(min=0, metavar="N", help="Cells that the minor component needs.")
    ] = 2,
    cutoff: Annotated[
        float | None, typer.Option(metavar="X", help="The delta_bic to exceed. [default: knee]")
    ] = None,
    passed: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write the passed variants' matrices and names there."),
    ] = None,
    output: options.Output = None,
    plot: options.Plot = None,
    device: options.Device = None,
    top: options.Top = 20,
) -> None:
    """Screen single-cell variants for those that mark clones."""
    from bmmjax.betabinom.scores.variants import score_variants
    from bmmjax.cli.readers import alleles
    from bmmjax.cli.readers.files import check_output_folder
    from bmmjax.cli.readers.tables import write_table

    if ad.is_dir() == (dp is not None):
        raise ValueError(
            f"Give a cellSNP folder alone, or the AD and the DP file. {ad} is {'a' if dp else 'no'} folder."
        )
    files = alleles.find_in_cellsnp_folder(ad) if dp is None else alleles.AlleleFiles(ad, dp, None)
    files = files._replace(names=names or files.names)
    inputs = [file for file in files if file is not None]
    if passed is not None:
        check_output_folder(passed, alleles.PASSED_FILES, inputs)
    # Files may go into the folder that --passed is about to make.
    coming = passed if passed is not None and not passed.exists() else None
    outputs.check_outputs(inputs, output=output, plot=plot, new_folder=coming)
    if output and passed and output.resolve() in [(passed / name).resolve() for name in alleles.PASSED_FILES]:
        raise ValueError(f"--passed also writes {output}. Give -o another name.")
    counts = alleles.read_alleles(files)

    context.start_jax(device)
    with context.naming(files.ad, files.dp):
        table = score_variants(*counts, min_depth=min_depth, min_cells=min_cells, cutoff=cutoff, origin=1)
    table = table.sort_values("delta_bic", ascending=False, kind="stable")
    if passed is not None:
        chosen = table[table["passed"]]
        alleles.write_passed(counts, chosen.index.to_numpy(), chosen["variant"].to_numpy(), passed)
    if output is not None:
        write_table(table, output)
    outputs.save_plot(plot, lambda ax: bmmjax.plots.variants(table, ax=ax))
    print(_headline(table, min_depth, min_cells))
    print_table(table.drop(columns="delta_bic_beta_binomial"), top, output)
    if passed is not None:
        print(f"Wrote the passed variants' matrices to {printable(str(passed))}.")
    outputs.report_files(plot=plot)
