import gzip

import pytest

from bmmjax.cli.readers.corpora import read_count_matrix
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.matrices import read_list, read_matrix

BANNER = "%%MatrixMarket matrix coordinate integer general\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("999999999999 5 1\n1 1 1\n", "limit"),
        ("40000000 5 1\n1 1 1\n", "for only 1 entries"),
        ("5 5 99999999999\n1 1 1\n", "claims 99,999,999,999 entries"),
        ("2 2 3\n1 1 1\n", "whole"),
        ("2 2 1\n3 1 1\n", "Line 3"),
        ("2 2 1\n2 1 2.5\n", r"document 2, word 1.*2\.5"),
        ("2 2 1\n2 1 1,250\n", "Line 3"),
        ("2 2 1\n2 1 1 250\n", "7 numbers"),
        ("2 2 1\n2 1 5.000.000\n", "Line 3"),
    ],
)
def test_bad_matrices_are_refused(tmp_path, body, message):
    (tmp_path / "m.mtx").write_text(BANNER + body)
    with pytest.raises(ValueError, match=message):
        read_count_matrix(tmp_path / "m.mtx", None, None, Reading())


def test_windows_line_ends_gzip_and_a_cut_archive(tmp_path):
    packed = gzip.compress(("\ufeff" + BANNER + "%\n1\t2\t1\n1\t2\t7").replace("\n", "\r\n").encode())
    (tmp_path / "m.mtx.gz").write_bytes(packed)
    assert read_matrix(tmp_path / "m.mtx.gz").toarray().tolist() == [[0, 7]]
    (tmp_path / "m.mtx.gz").write_bytes(packed[:-9])
    with pytest.raises(ValueError, match="not a whole gzip file"):
        read_matrix(tmp_path / "m.mtx.gz")


@pytest.mark.parametrize(
    "content",
    ["word\nnull\nNA\n", "word\nword\nnull\nNA\n\n", "id;Word\n1;word\n2;null\n3;NA\n", "word\n\nnull\n\nNA"],
)
def test_labels_from_a_list_or_a_table(tmp_path, content):
    (tmp_path / "v.txt").write_text(content)
    assert read_list(tmp_path / "v.txt", "word", (3,), Reading()) == ["word", "null", "NA"]


def test_a_table_below_a_title_is_not_read_as_a_list(tmp_path):
    (tmp_path / "v.csv").write_text("sep=;\nword;count\na;1\nb;2\n")
    assert read_list(tmp_path / "v.csv", "word", (2, 4), Reading()) == ["a", "b"]


def test_a_table_that_is_one_row_short_is_not_read_as_a_list(tmp_path):
    (tmp_path / "v.csv").write_text("word,count\na,1\nb,2\n")
    with pytest.raises(ValueError, match="has 2 entries, but the matrix needs 3"):
        read_list(tmp_path / "v.csv", "word", (3,), Reading())


def test_a_header_does_not_transpose_the_matrix(tmp_path):
    (tmp_path / "m.mtx").write_text(BANNER + "3 2 1\n1 1 1\n")
    (tmp_path / "v.txt").write_text("word\ncat\ndog\n")
    assert read_count_matrix(tmp_path / "m.mtx", tmp_path / "v.txt", None, Reading()).words.tolist() == [
        "cat",
        "dog",
    ]


def test_document_lengths_as_people_type_them(tmp_path):
    (tmp_path / "m.mtx").write_bytes((BANNER + "4 1 1\n1 1 1\n").replace("\n", "\r").encode())
    (lengths := tmp_path / "l.csv").write_text('length\n"1,200"\n1.2E+03\n1 200\n80.0\n')
    assert read_count_matrix(tmp_path / "m.mtx", None, lengths, Reading()).lengths.tolist() == [
        1200,
        1200,
        1200,
        80,
    ]
    lengths.write_text("5\n2.5\n1\n1\n")
    with pytest.raises(ValueError, match=r"length number 2 is '2\.5'"):
        read_count_matrix(tmp_path / "m.mtx", None, lengths, Reading())
