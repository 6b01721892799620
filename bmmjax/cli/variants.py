"""`bmmjax variants`: the variants that mark groups of cells."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bmmjax
from bmmjax._runtime.atomic_files import replacing
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_notes, print_table, printable
from bmmjax.cli.readers.files import Reading

if TYPE_CHECKING:
    import pandas as pd

    from bmmjax.cli.readers.alleles import AlleleFiles, Alleles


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


def _check_outputs(files: "AlleleFiles", passed: Path | None, output: Path | None, plot: Path | None) -> None:
    from bmmjax.cli.readers.alleles import PASSED_FILES

    if passed is None:
        outputs.check_outputs(files, output=output, plot=plot)
        return
    if passed.is_file():
        raise ValueError(f"{passed} is a file. Name a folder to write to.")
    new_folder = None if passed.exists() else passed
    if new_folder is not None:
        outputs.check_file_name(new_folder)
    for name in PASSED_FILES:
        outputs.check_outputs(files, output=output, plot=plot, new_folder=new_folder, passed=passed / name)


def _write_passed(counts: "Alleles", names: "pd.Series", folder: Path) -> None:
    """Write the variants whose rows index `names`, with every cell and every read."""
    import scipy.io
    import scipy.sparse

    from bmmjax.cli.readers.alleles import PASSED_FILES

    folder.mkdir(exist_ok=True)
    ad_path, dp_path, names_path = (folder / name for name in PASSED_FILES)
    for matrix, path in ((counts.ad, ad_path), (counts.dp, dp_path)):
        rows = scipy.sparse.csr_array(matrix)[names.index.to_numpy()].astype("int64").tocoo()
        with replacing(path) as temporary, temporary.open("wb") as stream:
            scipy.io.mmwrite(stream, rows, field="integer", symmetry="general")
    with replacing(names_path) as temporary:
        temporary.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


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
    encoding: options.Encoding = None,
    output: options.Output = None,
    plot: options.Plot = None,
    device: options.Device = None,
    top: options.Top = 20,
) -> None:
    """Screen single-cell variants for those that mark clones."""
    from bmmjax.betabinom.scores.variants import score_variants
    from bmmjax.cli.readers import alleles
    from bmmjax.cli.writers import write_table

    files = alleles.find_files(ad, dp, names)
    _check_outputs(files, passed, output, plot)
    reading = Reading(encoding, notes=[f"Read each column of {files.ad} and {files.dp} as a cell."])
    counts = alleles.read_alleles(files, reading)

    context.start_jax(device)
    with context.naming(files.ad, files.dp):
        table = score_variants(*counts, min_depth=min_depth, min_cells=min_cells, cutoff=cutoff, origin=1)
    table = table.sort_values("delta_bic", ascending=False, kind="stable")
    if passed is not None:
        _write_passed(counts, table.loc[table["passed"], "variant"], passed)
    if output is not None:
        write_table(table, output)
    outputs.save_plot(plot, lambda ax: bmmjax.plots.variants(table, ax=ax))
    print(_headline(table, min_depth, min_cells))
    print_table(table.drop(columns="delta_bic_beta_binomial"), top, output)
    print_notes(reading)
    if passed is not None:
        print(f"Wrote the passed variants' matrices to {printable(str(passed))}.")
    outputs.report_files(plot=plot)
