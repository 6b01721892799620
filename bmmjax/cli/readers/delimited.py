"""Tables of text, whose fields stand between separators."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from bmmjax._runtime.wording import counted
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.headers import (
    SAMPLE_ROWS,
    Header,
    MissingColumnError,
    Rows,
    find_header,
    is_number,
    usual_width,
)
from bmmjax.cli.readers.tables import Table, blank_rows, check_size

_SEPARATORS = "\t;|, "
_QUOTED = re.compile(r'(?<![^\t;|, \n])"(?:[^"]|"")*+"(?![^\t;|, \n])')
_PLAIN_NUMBER = re.compile(r"|NA|-?(?!0\d|\d{16})\d+(\.\d+)?([eE][+-]?\d+)?")


class _Layout(NamedTuple):
    separator: str
    first_rows: Rows
    header_row: int
    lines_above: int  # the lines before the first row of data, including the header
    has_row_names: bool  # as R's write.table writes them, with no field in the header

    @property
    def fields(self) -> list[str]:
        return [""] * self.has_row_names + list(self.first_rows[self.header_row])


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each record's fields, and the number of lines up to its end."""
    csv.field_size_limit(2**31 - 1)
    if separator == " ":
        lines = [line.strip().removeprefix("# ") for line in lines]  # NumPy puts # before its header
    reader = csv.reader(map("{}\n".format, lines), delimiter=separator, skipinitialspace=separator != "\t")
    return ((fields, reader.line_num) for fields in reader)


def _likely_separators(lines: Sequence[str]) -> list[str]:
    """The separators that split most lines, best first. What stands in quotes does not count."""
    unquoted = [line for line in _QUOTED.sub("text", "\n".join(lines)).split("\n") if line.strip()]

    def merit(separator: str) -> tuple[bool, int, float]:
        rows = [line.split(separator.strip(" ") or None) for line in unquoted]
        width, fields = usual_width(rows), [field.strip() for row in rows[-20:] for field in row]
        # Any text can be split at its spaces, so they come last.
        return (
            separator != " ",
            sum(len(row) == width for row in rows),
            sum(map(is_number, fields)) / len(fields),
        )

    common = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in unquoted) > len(unquoted)]
    # Commas that all stand inside numbers between spaces are decimal marks.
    if common == [",", " "] and all(is_number(word) for word in " ".join(unquoted).split() if "," in word):
        return [" "]
    return sorted(common, key=merit, reverse=True) if len(common) > 1 else common


def _layout(lines: Sequence[str], separator: str, wanted: Sequence[str], source: str) -> _Layout:
    records = list(_records(lines, separator))
    rows = [[field.strip() for field in fields] for fields, _ in records]
    position = find_header(rows, wanted, source)
    width, lines_above = len(rows[position]), records[position][1]
    below = [row for row in rows[position + 1 :] if any(row)]
    is_wider = usual_width(below) == width + 1 and 2 * sum(any(row[width:]) for row in below) > len(below)
    # An extra comma may be a decimal one, and an extra space may be in a text. R would quote row names.
    is_clear = (
        separator == "\t" or (separator != "," and width > 1) or "".join(lines[lines_above:])[:1] == '"'
    )
    has_row_names = is_wider and is_clear and len({row[0] for row in below}) == len(below)
    return _Layout(separator, rows, position, lines_above, has_row_names)


def _find_layout(text: str, wanted: Sequence[str], source: str) -> _Layout:
    """The likeliest separator that gives a header with the wanted columns."""
    lines = text[:10_000_000].split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    if declared := re.fullmatch(r'(?i)"?sep=([ -~\t])"?[\t;|, ]*', lines[0]):  # Excel's convention
        return _layout(["", *lines[1:]], declared[1], wanted, source)
    errors = []
    # The wanted names can settle the separator even where most lines are not rows of the table.
    for separator in dict.fromkeys([*_likely_separators(lines), *(_SEPARATORS if wanted[1:] else "")]):
        try:
            if len((layout := _layout(lines, separator, wanted, source)).fields) > 1:
                return layout
        except MissingColumnError as error:
            errors.append(error)
    try:
        return _layout(lines, "\t", wanted, source)  # one column
    except MissingColumnError as error:
        raise [*errors, error][0] from None


def _plain_number_columns(layout: _Layout, reading: Reading) -> set[int]:
    """The columns that begin with plain numbers, in a file that gives no reason to doubt its decimal mark.

    pandas turns them into numbers much faster than into text, and gives text if it meets anything else.
    """
    below = layout.first_rows[layout.header_row + 1 :]
    has_commas = any("," in field and is_number(field) for row in below for field in row)
    if has_commas or layout.separator == ";" or reading.decimal == ",":
        return set()
    columns = enumerate(itertools.zip_longest(*below, fillvalue=""))
    return {
        i for i, column in columns if set(column) - {"", "NA"} and all(map(_PLAIN_NUMBER.fullmatch, column))
    }


def _parse(body: str, layout: _Layout, numbers: set[int], repeating: set[int]) -> pd.DataFrame:
    """Every record, with a spare column that catches a row with too many fields."""
    columns = range(len(layout.fields) + 1)
    # pandas takes the width from the first line, and makes numbers of categories unless one is a word.
    first_line = layout.separator.join('""' if i in numbers else "word" for i in columns)
    return pd.read_csv(
        io.BytesIO(f"{first_line}\n{body}".encode()),
        sep=r"\s+" if layout.separator == " " else layout.separator,
        header=None,
        dtype={i: "category" if i in {*repeating, columns[-1]} else object for i in set(columns) - numbers},
        na_values={i: ["", "NA"] if i in numbers else [""] for i in columns},
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=layout.separator != "\t",
        low_memory=False,  # in pieces, a column could be numbers in one and text in the next
    ).iloc[1:]


def _are_whole_rows(lines: Sequence[str], layout: _Layout) -> bool:
    """Whether the lines that one pair of quotes joins look like rows of the table."""
    rows = [_QUOTED.sub("text", line).split(layout.separator.strip(" ") or None) for line in lines]
    whole = [row for row in rows if len(row) - len(layout.fields) == (row[-1:] == [""] != layout.fields[-1:])]
    numbers = [{i for i, field in enumerate(row) if is_number(field.strip())} for row in whole]
    return any(first & second or not first | second for first, second in itertools.pairwise(numbers))


def _check_records(body: str, layout: _Layout, source: str, reading: Reading) -> int:
    """Refuse records that are too wide or wrongly joined, and note odd ones. Returns the last one's line."""
    lines, width, start, line = body.split("\n"), len(layout.fields), 0, 0
    joined, short = [], []
    for fields, end in _records(lines, layout.separator):
        line = layout.lines_above + start + 1
        if end > start + 1:
            joined.append(line)
            if _are_whole_rows(lines[start:end], layout):
                reading.suspect(
                    f"In {source}, line {line}, a quotation mark opens a text that takes in the next line, "
                    "which looks like a separate row. Remove the mark, or write out what it stands for."
                )
        if len(fields) > width + 1 or "".join(fields[width:]).strip():
            raise ValueError(
                f"In {source}, line {line}, there are more fields than in the header. "
                "Put quotes round values that contain the separator, and name every column, row names too."
            )
        if any(layout.fields[len(fields) :]) and "".join(fields).strip():
            short.append(line)
        start = end
    for found, what in (
        (joined, "a quoted line break"),
        (short, "too few fields, so the last cells are empty"),
    ):
        if found:
            reading.notes.append(
                f"{source} has {counted(len(found), 'row')} with {what} (see line {found[0]})."
            )
    return line


def read_delimited(
    text: str, wanted: Sequence[str], as_text: Sequence[str], source: str, reading: Reading
) -> Table:
    if re.match(r'"[^"\n]*"( "[^"\n]*")+\n', text):  # R's write.table escapes quotes with a backslash
        text = text.replace('\\"', '""')
    layout = _find_layout(text, wanted, source)
    header, width = Header(layout.fields), len(layout.fields)
    body = "".join(text.split("\n", layout.lines_above)[layout.lines_above :]).rstrip("\n")
    n_lines = body.count("\n") + 1
    check_size(n_lines, width, source)
    repeating = {position for name in as_text for position in header.positions(name)}
    numbers = _plain_number_columns(layout, reading) - repeating - {width}
    try:
        cells = _parse(body, layout, numbers, repeating)
    except pd.errors.ParserError as error:
        line = _check_records(body, layout, source, reading)
        raise ValueError(
            f"In {source}, line {line}, a quotation mark is never closed. Close or remove it."
        ) from error
    # Going through the records is slow, and is needed only if one may be too long or too short.
    if len(cells) != n_lines or not blank_rows(cells[[width]]).all() or cells[width - 1].isna().any():
        _check_records(body, layout, source, reading)

    def locate(record: int) -> str:
        earlier = itertools.islice(_records(body.split("\n"), layout.separator), record - 1)
        return f"line {layout.lines_above + max((end for _, end in earlier), default=0) + 1}"

    table = Table(source, header, cells.iloc[:, :-1], locate, reading, layout.separator)
    table.first_rows, table.header_row = layout.first_rows, layout.header_row
    table.read_as_text = functools.partial(_parse, body, layout, set(), repeating) if numbers else None
    return table
