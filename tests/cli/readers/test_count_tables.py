import gzip

import pytest

from bmmjax.cli.readers.count_tables import read_counts
from bmmjax.cli.readers.files import Reading


def read(tmp_path, content, name="t.csv", weight=None, by=None, **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_counts(path, "h", "n", weight, by, Reading(**options))


@pytest.mark.parametrize(
    "content",
    [
        "h,n\n3,1250\n0,40",
        "\ufeffh,n\r\n3,1250\r\n0,40\r\n",
        "h,n\r3,1250\r0,40\r",
        "h\tn\n3\t1250\n0\t40\n".encode("utf-16"),
        "Counts of h and n\n\n H ; N \n3;1.250\n\n;\n0;40\n",
        'id,n,h,\na,"1,250",3,\n"b\nc",40,0,\n',
        "h;n\n3,0;1 250,0\n0,0;40,0\n",
        "h,n\n3.000,1250.000\n0.000,40.000\n",
        "h    n\n3 1.25e3\n0   40\n",
        "sep=|\nh|n\n3|1'250\n0|40\n",
    ],
)
def test_saved_forms_give_the_same_counts(tmp_path, content):
    counts = read(tmp_path, content)
    assert (counts.successes.tolist(), counts.trials.tolist()) == ([3, 0], [1250, 40])


def test_gzip_decimal_weights_and_labels_as_typed(tmp_path):
    content = "g;h;n;w\n007;1;2;0,5\nNA;1;2;1,250\n 007 ;1;2;2\nnull;0;1;1\n"
    counts = read(tmp_path, gzip.compress(content.encode()), "t.csv.gz", "w", "g")
    assert counts.weight.tolist() == [0.5, 1.25, 2, 1]
    assert counts.groups.tolist() == ["007", "NA", "007", "null"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\nh,n\n1,5\n\n2.5,5\n", r"t\.csv, line 5, h is 2\.5.*whole"),
        ('id,h,n\n"a\nb",1,5\nc,6,5\n', "line 4, h is 6.*more than n"),
        ("h,n\n1,5\n,5\n", "line 3, h is missing"),
        ("h,n\n1,5\n2\n", "line 3, n is missing"),
        ("h,n\n1,5\nmany,5\n", "line 3, h is 'many'"),
        ("h,n\n1,5\n1,1,250\n", "line 3, there are more fields"),
        ("h,n\n1,1,250,000\n1,5\n", "line 2, there are more fields"),
        ("h,n\n1,5\n1,1.000\n", r"line 3, n is '1\.000'.*--decimal"),
        ("h;n\n1.000;2.000\n", "--decimal"),
        ("g,h,n\na,1,5\nb,2,5\nTotal,3,10\n", "line 4.*totals"),
        ('h,n\n"1,5\n', "quotation mark"),
        ("hits,n\n1,5\n", "no column named 'h'.*'hits', 'n'"),
        ("h,h,n\n1,1,5\n", "2 columns named 'h'"),
        ("h,n\n", "no rows"),
        ("", "empty"),
        (bytes(range(256)) * 9, "not a text file"),
    ],
)
def test_errors_name_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_the_decimal_option_settles_an_ambiguity(tmp_path):
    assert read(tmp_path, "h,n\n1,5\n1,1.000\n", decimal=",").trials.tolist() == [5, 1000]
    assert read(tmp_path, "h,n\n1,5\n1,1.000\n", decimal=".").trials.tolist() == [5, 1]


@pytest.mark.parametrize(
    ("label", "encoding"), [("J’ai été déçu", "utf-8"), ("Peña", "cp1252"), ("café 👍", "utf-8")]
)
def test_short_labels_keep_their_letters(tmp_path, label, encoding):
    assert read(tmp_path, f"g,h,n\n{label},1,2\nb,1,2\n".encode(encoding), by="g").groups[0] == label


def test_labels_stay_text_to_the_end_of_a_long_file(tmp_path):
    groups = read(tmp_path, "g,h,n\n" + "1.1,1,2\n1.10,1,2\n" * 200_000, by="g").groups
    assert groups.value_counts().to_dict() == {"1.1": 200_000, "1.10": 200_000}
