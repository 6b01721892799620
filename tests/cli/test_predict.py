import numpy as np
import pandas as pd
import pytest
from references import EXAMPLES, example
from saved_models import DAYS, PANEL, SITES, TABLE, H, N, X, file_of

import bmmjax
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.readers.new_rows import read_model_rows


def predicted(command, tmp_path, model, frame, *options):
    frame.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    command("predict", model, tmp_path / "new.csv", "-o", tmp_path / "o.parquet", *options)
    return pd.read_parquet(tmp_path / "o.parquet")


def test_a_count_model_remembers_its_columns(command, tmp_path):
    rats = example("rat_tumours").rename(columns={"h": "ill", "n": "rats"})
    rats.to_excel(tmp_path / "t.xlsx", index=False)
    options = [
        "--successes",
        "ill",
        "--trials",
        "rats",
        "-k",
        2,
        "--save",
        tmp_path / "m",
        "--plot",
        tmp_path / "f.PNG",
    ]
    assert "Saved the model" in command("fit", tmp_path / "t.xlsx", *options)
    assert (tmp_path / "f.PNG").read_bytes().startswith(b"\x89PNG")

    result = predicted(command, tmp_path, tmp_path / "m", rats, "--level", 0.8)
    model = bmmjax.BetaBinomialMixture().fit(rats.ill, rats.rats)
    pd.testing.assert_frame_equal(result[["estimate", "low", "high"]], model.shrink(rats.ill, rats.rats, 0.8))
    assert result.component.tolist() == model.predict(rats.ill, rats.rats).tolist()


def test_each_row_gets_the_fit_of_its_series(command, tmp_path):
    command("fit", EXAMPLES / "weil_litters.csv", "--by", "treated", "-k", 1, "--save", tmp_path / "m")
    fits, new = bmmjax.load(tmp_path / "m"), pd.DataFrame({"treated": [1, 0], "h": 0, "n": 0})
    np.testing.assert_allclose(predicted(command, tmp_path, tmp_path / "m", new).estimate, fits.mean[::-1, 0])
    new.assign(treated=[1, 2]).to_csv(tmp_path / "new.csv")
    assert "line 3, treated is '2'" in command("predict", tmp_path / "m", tmp_path / "new.csv", status=2)

    dated = predicted(command, tmp_path, file_of("mixture fits"), pd.DataFrame({"day": DAYS, "h": H, "n": N}))
    np.testing.assert_array_equal(
        dated.estimate, bmmjax.load(file_of("mixture fits")).predict(H, N, DAYS).estimate
    )


def test_a_clustering_from_python_reads_its_columns_by_name(command, tmp_path):
    path = file_of("dp mixture")
    model, frame = bmmjax.load(path), TABLE.assign(site=SITES).drop(columns="unit").iloc[:, ::-1]
    for rows in (slice(3, 4), slice(16, 24)):
        result = predicted(command, tmp_path, path, frame[rows], "--group", "site")
        np.testing.assert_array_equal(
            result.log_density, model.score_samples(TABLE[rows], groups=SITES[rows])
        )
        assert result.cluster.tolist() == model.labels_[rows].tolist()
    assert "--trials does not go" in command("predict", path, tmp_path / "new.csv", "--trials", "n", status=2)


def test_a_regressor_of_an_array_reads_its_columns_in_order(command, tmp_path):
    path, frame = file_of("dp mixture regressor"), pd.DataFrame({"id": range(8), "x": X[:8, 0]})
    expected = bmmjax.load(path).predict(X[:8])
    np.testing.assert_array_equal(predicted(command, tmp_path, path, frame).prediction, expected)
    result = predicted(command, tmp_path, path, frame.assign(z=1), "--columns", "x")
    np.testing.assert_array_equal(result.prediction, expected)
    assert ((result.low < expected) & (expected < result.high)).all()
    assert "--columns" in command("predict", path, tmp_path / "new.csv", status=2)
    assert "not a saved bmmjax model" in command("predict", tmp_path / "new.csv", path, status=2)


def test_a_classifier_labels_rows_with_gaps(command, tmp_path):
    path, rows = file_of("dp mixture classifier"), TABLE[:8].assign(kind=np.nan)
    model, result = bmmjax.load(path), predicted(command, tmp_path, path, rows)
    assert result.predicted.tolist() == model.predict(rows).tolist()
    np.testing.assert_array_equal(result.p_007, model.predict_proba(rows)[:, 1])


def test_a_panel_model_follows_new_subjects_in_any_order(command, tmp_path):
    path, rows = file_of("dynamic clustering"), PANEL[[True] * 6 + [False] * 51 + [True] * 2][::-1]
    typed = rows.assign(day=rows["$day^$"].dt.strftime("%d.%m.%Y"), who="new " + rows.who).drop(
        columns="$day^$"
    )
    result = predicted(command, tmp_path, path, typed, "--time", "day")
    assert result.cluster.tolist() == bmmjax.load(path).labels_.to_numpy().ravel()[rows.index].tolist()
    typed.assign(day=typed.day.str.replace("2024", "2025")).to_csv(tmp_path / "new.csv")
    assert "not a fitted time" in command("predict", path, tmp_path / "new.csv", "--time", "day", status=2)


def test_no_new_value_is_ignored_without_a_word(command, tmp_path):
    dose = np.tile([10, 20], 20)
    table = pd.DataFrame({"dose": dose, "batch": "a"})
    response = 3 * dose + np.random.default_rng(0).normal(0, 0.5, 40)
    bmmjax.save(bmmjax.DPMixtureRegressor(random_state=0).fit(table, response), tmp_path / "m")
    result = predicted(command, tmp_path, tmp_path / "m", pd.DataFrame({"dose": [12, 20]}))
    np.testing.assert_allclose(result.prediction, [36, 60], atol=2)

    (tmp_path / "new.csv").write_text("dose,batch\n10,a\n10,b\n")
    with pytest.warns(UserWarning, match="line 3, batch is 'b', which the model has not seen"):
        read_model_rows(tmp_path / "new.csv", bmmjax.load(tmp_path / "m")._encoding, 1, [], None, Reading())
