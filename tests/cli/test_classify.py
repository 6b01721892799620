import numpy as np
import pandas as pd
import pytest
from references import example

import bmmjax


def test_new_rows_from_a_sheet_get_the_answers_of_the_saved_model(command, tmp_path):
    penguins = example("penguins")
    known, new = penguins.drop(index=penguins.index[::9]), penguins[::9].drop(columns="species")
    known.to_csv(tmp_path / "known.csv", index=False)
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        known.to_excel(book, sheet_name="old", index=False)
        new.to_excel(book, sheet_name="new", index=False)
    files = ["--predict", tmp_path / "book.xlsx#new", "-o", tmp_path / "o.csv", "--save", tmp_path / "m"]
    assert "3 classes in 305 rows" in command(
        "classify", tmp_path / "known.csv", "--label", "species", *files
    )

    result, model = pd.read_csv(tmp_path / "o.csv"), bmmjax.load(tmp_path / "m")
    assert np.mean(result.predicted.to_numpy() == penguins.species[::9]) > 0.94
    np.testing.assert_allclose(result.filter(like="p_").iloc[:, -3:], model.predict_proba(new), atol=1e-12)
    densities = np.exp(model.class_log_densities(new))
    np.testing.assert_allclose(result.log_density, np.log(densities @ model.class_prior_))


def test_the_label_cannot_be_a_column_too(command):
    assert "is the label" in command("classify", "t.csv", "--label", "a", "--columns", "a", "b", status=2)


@pytest.mark.parametrize("label", ["", "NA", "#N/A"])
def test_a_missing_label_is_no_class(command, tmp_path, label):
    (tmp_path / "t.csv").write_text(f"y,x\na,1\n{label},2\nb,3\n")
    message = command("classify", tmp_path / "t.csv", "--label", "y", status=2)
    assert "line 3, y is" in message
    assert "Give the row a label" in message
