import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from references import EXAMPLES, example

import bmmjax

WEIL, LITTERS = EXAMPLES / "weil_litters.csv", example("weil_litters")


def test_a_regression_is_fitted_tested_saved_and_applied(command, tmp_path):
    files = {name: tmp_path / name for name in ("o.csv", "r.csv", "m", "p.png", "new.csv", "p.csv")}
    out = command(
        *(
            "fit",
            WEIL,
            "--formula",
            "treated",
            "--dispersion",
            "treated",
            "--test",
            "treated",
            "--test",
            "dispersion~treated",
        ),
        *(
            "-o",
            files["o.csv"],
            "--rates",
            files["r.csv"],
            "--threshold",
            0.8,
            "--save",
            files["m"],
            "--plot",
            files["p.png"],
        ),
    )
    model = bmmjax.BetaBinomialRegression("treated", "treated").fit(LITTERS)
    assert "Log-likelihood -52.785" in out
    assert f"{model.test('treated', 'dispersion').p_value:.5g}" in out
    pd.testing.assert_frame_equal(pd.read_csv(files["o.csv"]), model.summary(), check_dtype=False)
    np.testing.assert_allclose(pd.read_csv(files["r.csv"]).prob_above, model.league_table(0.8).prob_above)
    command("predict", files["m"], WEIL, "-o", files["p.csv"])
    np.testing.assert_allclose(
        pd.read_csv(files["p.csv"])[["estimate", "low", "high"]], model.shrink(LITTERS), 1e-4
    )
    files["new.csv"].write_text("treated\n1\n0\n")
    command("predict", files["m"], files["new.csv"], "-o", files["p.csv"])
    np.testing.assert_allclose(pd.read_csv(files["p.csv"]).prediction, model.predict({"treated": [1, 0]}))


def test_a_european_file_with_other_names_gives_the_same(command, tmp_path):
    frame = LITTERS.assign(diet=np.where(LITTERS.treated, "drug", "control"))
    frame.rename(columns={"h": "alive", "n": "born"}).to_csv(path := tmp_path / "l.csv", sep=";", index=False)
    names = "--successes", "alive", "--trials", "born"
    result = json.loads(
        command("fit", path, *names, "--formula", "diet + log(n)", "--json", "--save", tmp_path / "m")
    )
    model = bmmjax.BetaBinomialRegression("diet + log(n)").fit(frame)
    assert result["log_likelihood"] == pytest.approx(model.log_likelihood_)
    assert result["coefficients"][1]["term"] == "diet[T.drug]"
    command("predict", tmp_path / "m", path, "-o", tmp_path / "p.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").prediction, model.predict(frame))
    path.write_text("diet,born\ndrug,9\nfasting,9\n")
    assert "line 3, diet is 'fasting'" in command("predict", tmp_path / "m", path, status=2)


@pytest.fixture
def long_table(tmp_path):
    parts = {"1.1": LITTERS, "1.10": LITTERS[::2], "controls": LITTERS[:9], "none": LITTERS.assign(h=0, n=0)}
    pd.concat(parts, names=["lab"]).reset_index("lab").to_csv(tmp_path / "long.csv", index=False)
    return tmp_path / "long.csv"


def test_every_series_gets_a_regression_or_a_status(command, long_table, tmp_path):
    command(
        "fit",
        long_table,
        "--by",
        "lab",
        "--formula",
        "treated",
        "-o",
        tmp_path / "o.csv",
        "--rates",
        tmp_path / "r.csv",
    )
    table = pd.read_csv(tmp_path / "o.csv", dtype={"lab": str}).set_index("lab")
    single = bmmjax.BetaBinomialRegression("treated").fit(LITTERS)
    np.testing.assert_allclose(table.loc["1.1", ["estimate", "low"]], single.summary()[["estimate", "low"]])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "r.csv").estimate[:32], single.shrink(LITTERS).estimate)
    assert table.status["none"] == "no trials"
    assert table.status["controls"].startswith("not estimable")
    for extra in ([], ["--dispersion", "treated"]):
        tests = json.loads(
            command(
                "fit",
                long_table,
                "--by",
                "lab",
                "--formula",
                "treated",
                "--test",
                "treated",
                "--json",
                *extra,
            )
        )
        assert [row["p_value"] is None for row in tests] == [False, False, True, True]
        assert tests[0]["p_value"] <= tests[0]["q_value"] < 0.5


def test_many_mixtures_get_intervals_and_rates(command, long_table, tmp_path):
    arguments = "fit", long_table, "--by", "lab", "-k", 1, "--intervals"
    command(*arguments, "-o", tmp_path / "o.csv", "--rates", tmp_path / "r.csv")
    single = bmmjax.BetaBinomialMixture(1).fit(LITTERS.h, LITTERS.n)
    low = single.confidence_intervals().loc[(0, "mean"), "low"]
    assert pd.read_csv(tmp_path / "o.csv").mean_0_low[0] == pytest.approx(low, 1e-4)
    assert json.loads(command(*arguments, "--json"))[0]["intervals"][1]["low"] == pytest.approx(low, 1e-4)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "r.csv").low[:32], single.shrink(LITTERS.h, LITTERS.n).low, 1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--formula", "treatd"], "treated"),
        (["--formula", "open('x')"], "open is not one of the functions"),
        (["--formula", "treated + I(2 * treated)"], "collinear with treated"),
        (["--formula", "treated", "--test", "dose"], "'dose' is not a term"),
        (["--formula", "log(treated)"], "line 2, log(treated) is -inf"),
        (["--test", "treated"], "Give --formula"),
        (["--formula", "treated", "-k", "auto"], "Give -k a number"),
    ],
)
def test_bad_regressions_get_one_message(command, arguments, message):
    assert message in command("fit", WEIL, *arguments, status=2)


def test_matrices_are_tested_from_tables_and_from_matrix_market(command, tmp_path):
    generator, samples = np.random.default_rng(0), [f"s{i}" for i in range(6)]
    design = pd.DataFrame({"sample": samples, "group": list("aaabbb")})
    n = generator.integers(20, 60, (30, 6))
    h = generator.binomial(n, 0.2 + 0.6 * np.outer(np.arange(30) == 4, design.group == "b"))
    sites = pd.Index([f"1.{i}" for i in range(30)], name="site")
    for name, counts in (("ad", h), ("dp", n)):
        pd.DataFrame(counts, sites, samples).to_csv(tmp_path / f"{name}.csv")
        scipy.io.mmwrite(tmp_path / f"{name}.mtx", scipy.sparse.coo_array(counts))
    expected = bmmjax.regress_many(h.T, n.T, design, "group", "group")

    def test(kind, rows, status=0):
        rows.to_csv(tmp_path / "design.csv", index=False)
        options = (
            "--design",
            tmp_path / "design.csv",
            "--formula",
            "group",
            "--term",
            "group",
            "-o",
            tmp_path / "o.csv",
        )
        return command(
            "test",
            tmp_path / f"ad.{kind}",
            tmp_path / f"dp.{kind}",
            *options,
            "--plot",
            tmp_path / "v.svg",
            status=status,
        )

    for kind, rows, names in (
        ("mtx", design, map(str, range(1, 31))),
        ("csv", design.sample(frac=1, random_state=0), sites),
    ):
        assert "1 have a q-value of at most 0.05" in test(kind, rows)
        table = pd.read_csv(tmp_path / "o.csv", dtype={"series": str})
        assert table.series.tolist() == list(names)
        np.testing.assert_allclose(table[["estimate", "p_value"]], expected[["estimate", "p_value"]], 1e-6)
    assert "has 6 columns" in test("mtx", design[:5], status=2)
    assert "has 's9', which" in test("csv", design.replace("s5", "s9"), status=2)


def test_a_stop_list_leaves_words_out_and_other_scores_alone(command, tmp_path):
    (tmp_path / "texts.txt").write_text(
        "the cat and the cat\nthe dog and the bone\nthe cat the cat\nand the dog\n"
    )
    (tmp_path / "stop.txt").write_text("# animals\nCat\n")
    tables = []
    for option in ([], ["--stop-words", "english"], ["--stop-words", tmp_path / "stop.txt"]):
        command("words", tmp_path / "texts.txt", *option, "-o", tmp_path / "o.csv")
        tables.append(pd.read_csv(tmp_path / "o.csv").set_index("word").mixture.sort_index())
    pd.testing.assert_series_equal(tables[1], tables[0].drop(["the", "and"]), atol=1e-6)
    pd.testing.assert_series_equal(tables[2], tables[0].drop("cat"), atol=1e-6)
