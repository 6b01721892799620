import zipfile

import numpy as np
import pandas as pd
import pytest
from saved_models import file_of

import bmmjax
from bmmjax.betabinom.regression import formulas

X = np.array([1.0, 2, 4, 8, 9, 12])
FRAME = pd.DataFrame({"x": X, "body mass": X[::-1], "age.group": list("ababcc"), "flag": X > 3})


def design_of(text):
    formula = formulas.parse(text)
    return formulas.Design(formula, formulas.read_covariates(FRAME, [formula], str), str)


@pytest.mark.parametrize(
    ("text", "last_column"),
    [
        ("~ np.log(x)", np.log(X)),
        ("sqrt(`body mass`)", np.sqrt(X[::-1])),
        ("I(x**2 / 3 - 1)", X**2 / 3 - 1),
        ("I(x > 4)", X > 4),
        ("scale(x)", (X - X.mean()) / X.std(ddof=1)),
        ("age.group", [0, 0, 0, 0, 1, 1]),
        ("C(`age.group`, Treatment('c'))", [0, 1, 0, 1, 0, 0]),
        ("x * flag - 1", X * (X > 3)),
    ],
)
def test_transforms_are_what_they_say_also_on_other_rows(text, last_column):
    design = design_of(text)
    np.testing.assert_allclose(design.matrix[:, -1], last_column)
    known = formulas.read_covariates(FRAME, [design.formula], str)
    row = formulas.read_covariates(FRAME[4:5], [design.formula], str, known)
    np.testing.assert_allclose(design.of(row, str)[0], design.matrix[4:5])


@pytest.mark.parametrize(
    "text",
    [
        "open('made', 'w')",
        "{open('made', 'w')}",
        "I(__import__('pathlib'))",
        "np.save('made', x)",
        "x.to_csv('made')",
        "offset(x.to_csv('made'))",
        "offset(x).to_csv('made')",
        "log(x, out=open('made', 'w'))",
        "I([y for y in x])",
        "I((lambda: x)())",
        "I(x.__class__)",
        "I(f'{x}')",
        "I(x[0])",
        "Q('x')",
        "scale(x, _context=x)",
        """scale(x, center='"')""",
        "I(x * 9**9**9)",
        "I('a' * 999999999999)",
        "bs(x, df=999999999)",
        "(x + flag)**99",
    ],
)
def test_a_formula_is_refused_before_any_of_it_runs(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="cannot be used"):
        design_of(text)
    assert not list(tmp_path.iterdir())


def test_a_name_must_be_a_column_even_if_python_knows_it():
    with pytest.raises(ValueError, match="'np', which is not in the table"):
        design_of("I(np)")


def test_the_formula_in_a_saved_model_is_checked_too(tmp_path):
    with (
        zipfile.ZipFile(file_of("beta-binomial regression")) as old,
        zipfile.ZipFile(tmp_path / "m", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"log(n)", b"print(n)"))
    with pytest.raises(ValueError, match="print is not one of the functions"):
        bmmjax.load(tmp_path / "m")
