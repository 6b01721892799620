import numpy as np
import pytest

from bmmjax.io.feature_tables import read_features


def read(tmp_path, content, columns=(), group=None):
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    return read_features(tmp_path / "t.csv", columns, group, None)


@pytest.mark.parametrize(
    "content",
    [
        "x,y,code\n1.5,-2,007\nNA,3,none\n2.25,4,007\n",
        "x,y,code\n1.5,-2,007,\nNA,3,none,\n2.25,4,007,\n",
        "My data\n\nx;y;code\n1,5;−2;007\n;3;none\n2,25;4;007\n",
        '"",x,y,code\n1,1.5,-2,007\n2,,3,none\n3,2.25,4,007\n',
        "Title,,,\nsample_id,x,y,code\n8,1.5,-2,007\n3,n/a,3,none\n5,2.25,4,007\n",
    ],
)
def test_saved_forms_give_the_same_features(tmp_path, content):
    features = read(tmp_path, content).features
    assert list(features.columns) == ["x", "y", "code"]
    np.testing.assert_array_equal(features[["x", "y"]], [[1.5, -2], [np.nan, 3], [2.25, 4]])
    assert features.code.tolist() == ["007", "none", "007"]


def test_ids_are_left_out_unless_they_are_named(tmp_path):
    content = "number,name,x\n" + "".join(f"{i},n{i},{i * i % 7}\n" for i in range(12))
    assert read(tmp_path, content).left_out == ["number", "name"]
    assert list(read(tmp_path, content, ["number"]).features.columns) == ["number"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n3,4\n5,<LOD\n", "line 4, y is '<LOD'"),
        ("x,y\n1,2\n3,4\n5,inf\n", "line 4, y is infinite"),
        ("1,2\n3,4\n", "Add a header"),
        ("a,1,2\nb,3,4\n", "Add a header"),
        ("x\ty\nr1\t1\t2\nr2\t3\t4\nr3\t5\t6\n", "row names"),
        ("g,x\na,1\nb,2.5\nTotal,3.5\n", "line 4.*totals"),
        ("g,x,y\na,1,2\nb,3,4\nSource: us,,\n", "line 4.*note"),
        ("x,y\n" + "".join(f"{i}.5 mm,1\n" for i in range(12)), "line 2.*without units"),
        ("x,x\n1,2\n", "occurs twice"),
    ],
)
def test_errors(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)
