"""`bmmjax test`: the same test of a regression's term for every row of two matrices."""

from pathlib import Path
from typing import Annotated

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_reading, print_table, printable
from bmmjax.cli.readers.files import Reading


def compare(
    ad: Annotated[
        Path, typer.Argument(metavar="AD", help="Successes, series by samples: a table, .mtx or .mtx.gz.")
    ],
    dp: Annotated[Path, typer.Argument(metavar="DP", help="Trials, in the same layout.")],
    design: Annotated[
        Path, typer.Option(metavar="FILE", help="A table of covariates, with one row per sample.")
    ],
    formula: Annotated[str, typer.Option(metavar="F", help="The terms of the mean, as in 'group + age'.")],
    term: Annotated[str, typer.Option("--term", "--test", metavar="TERM", help="The term to test.")],
    names: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The rows' names: a VCF, a list, or a column 'variant'."),
    ] = None,
    fdr: Annotated[
        float, typer.Option(metavar="P", help="The false discovery rate to report and draw.")
    ] = 0.05,
    categorical: options.Categorical = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    as_is: options.AsIs = False,
    output: options.Output = None,
    plot: options.Plot = None,
    device: options.Device = None,
    top: options.Top = 20,
) -> None:
    """Test whether a covariate changes the rate, in every row of two matrices."""
    import pandas as pd

    from bmmjax._runtime.options import proportion
    from bmmjax.betabinom.count_checks import Names
    from bmmjax.betabinom.count_input import Axes, as_matrix, paired_trials
    from bmmjax.betabinom.regression.formulas import parse
    from bmmjax.betabinom.regression.many import prepare_test, regress_series
    from bmmjax.cli.readers.alleles import read_names
    from bmmjax.cli.readers.count_matrices import read_count_matrix
    from bmmjax.cli.readers.count_tables import covariates_of, read_with_covariates
    from bmmjax.cli.writers import write_table

    proportion(fdr, "--fdr")
    columns = parse(formula, "--formula").columns
    outputs.check_outputs([ad, dp, design, names], output=output, plot=plot)
    reading = Reading(encoding, decimal, categorical=options.split_names(categorical), as_is=as_is)
    samples = read_with_covariates(design, [name for name in columns if name == "n"], columns, reading)
    test = prepare_test(covariates_of(samples, columns, {}), formula, term, samples.place)
    successes, trials = (read_count_matrix(path, samples, reading) for path in (ad, dp))
    n_series = trials.counts.shape[0]
    if successes.counts.shape[0] != n_series:
        raise ValueError(
            f"{ad} has {successes.counts.shape[0]:,} rows and {dp} has {n_series:,}. Use files of one run."
        )
    for kind, first, second in (
        ("row", successes.names, trials.names),
        ("column", successes.samples, trials.samples),
    ):
        # Columns such as s1_alt and s1_depth differ by name, and are only wrong if they are shuffled.
        if first and second and first != second and (kind == "row" or set(first) & set(second)):
            one, other = next(pair for pair in zip(first, second, strict=True) if pair[0] != pair[1])
            raise ValueError(
                f"{ad} has the {kind} {one!r} where {dp} has {other!r}. Put both in the same order."
            )
    labels = (
        read_names(names, n_series, reading)
        if names
        else successes.names or trials.names or range(1, n_series + 1)
    )

    context.start_jax(device)
    with context.naming(ad, dp):
        matrices = (
            as_matrix(x.counts, name, transpose=True) for x, name in ((successes, "AD"), (trials, "DP"))
        )
        source = paired_trials(next(matrices), next(matrices), Names("AD", "DP"), Axes("sample", "row", 1))
    table = regress_series(source, pd.Index(labels, name="series"), test, None)
    if output is not None:
        write_table(table.reset_index(), output)
    outputs.save_plot(plot, lambda ax: bmmjax.plots.volcano(table, fdr, ax=ax))
    size = f"{n_series:,} series of {counted(len(samples.cells), 'sample')}"
    print(printable(f"Tested {', '.join(test.names)} in {size}. Estimates are log odds ratios."))
    print(f"{(table['q_value'] <= fdr).sum():,} have a q-value of at most {fdr:g}.")
    for status, count in table["status"].value_counts().drop("ok", errors="ignore").items():
        print(f"{count:,} have the status '{status}'.")
    print()
    print_reading(samples)
    print_table(table.loc[:, :"status"].sort_values("p_value", kind="stable").reset_index(), top, output)
    outputs.report_files(plot=plot)
