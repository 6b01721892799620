"""`bmmjax words`: the most informative words of a corpus."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import bmmjax
from bmmjax._runtime.wording import counted
from bmmjax.cli import context, options, outputs
from bmmjax.cli.printing import print_notes, print_table
from bmmjax.cli.readers.files import Reading

Score = Literal["mixture", "burstiness", "bayesian_mixture", "residual_idf", "idf"]


def words(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="PATH",
            help="A folder of texts, a file with one document per line, or a Matrix Market file.",
        ),
    ],
    vocabulary: Annotated[
        Path | None,
        typer.Option(
            "--vocabulary", "--vocab", metavar="FILE", help="A matrix's words: a list, or a column 'word'."
        ),
    ] = None,
    doc_lengths: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A matrix's document lengths, if they are not its row sums."),
    ] = None,
    pattern: Annotated[str, typer.Option(metavar="GLOB", help="The files of a folder that are texts.")] = "*",
    min_df: Annotated[
        int, typer.Option(min=0, metavar="N", help="Score the words of at least N documents.")
    ] = 2,
    stop_words: Annotated[
        str | None,
        typer.Option(
            "--stop-words",
            "--stop-list",
            metavar="english|FILE",
            help="Words to leave out: a built-in list, or a file of them.",
        ),
    ] = None,
    sort: Annotated[Score, typer.Option(help="The score to rank by.")] = "mixture",
    encoding: options.Encoding = None,
    output: options.Output = None,
    plot: options.Plot = None,
    device: options.Device = None,
    top: options.Top = 20,
) -> None:
    """Score every word of a corpus by how informative it is."""
    from bmmjax.betabinom.scores.words import word_table
    from bmmjax.cli.readers import corpora
    from bmmjax.cli.readers.matrices import is_matrix_file
    from bmmjax.cli.writers import write_table

    companions = [file for file in (vocabulary, doc_lengths) if file is not None]
    if companions and not is_matrix_file(path):
        raise ValueError(
            f"--vocabulary and --doc-lengths go with a .mtx file, and {path} is not one. Drop them."
        )
    stop_file = None if stop_words in (None, "english") else Path(str(stop_words))
    outputs.check_outputs([path, *companions, stop_file], output=output, plot=plot, pattern=pattern)
    reading = Reading(encoding)
    stop_list = stop_words if stop_file is None else corpora.read_stop_words(stop_file, reading)
    if is_matrix_file(path):
        corpus = corpora.read_count_matrix(path, vocabulary, doc_lengths, reading)
    else:
        corpus = corpora.read_texts(path, pattern, reading)

    context.start_jax(device)
    with context.naming(path, *companions):
        table = word_table(*corpus.without_rare(min_df), corpora.AXES, stop_list)
    table = table.sort_values(sort, ascending=False, kind="stable")
    if output is not None:
        write_table(table, output)
    outputs.save_plot(plot, lambda ax: bmmjax.plots.words(table, sort, ax=ax))
    print(
        f"{counted(len(corpus.lengths), 'document')} and {counted(corpus.lengths.sum(), 'token')}. "
        f"Scored {len(table):,} of {counted(len(corpus.words), 'word')}, here by {sort}\n"
    )
    print_table(table, top, output)
    print_notes(reading)
    outputs.report_files(plot=plot)
