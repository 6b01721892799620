import gzip
import json
import re
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.io
from references import EXAMPLES, alleles
from scipy import sparse

import bmmjax
from bmmjax.cli import run

RATS = EXAMPLES / "rat_tumours.csv"


def read(path):
    return pd.read_csv(path, keep_default_na=False)


def test_help_loads_no_jax():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bmmjax", "--help"], capture_output=True, text=True
    )
    assert "variants" in result.stdout
    assert "typer" in result.stderr
    assert " jax" not in result.stderr


def test_fit_reads_standard_input_in_a_separate_process():
    arguments = [sys.executable, "-m", "bmmjax", "fit", "-", "-k", "2", "--json"]
    result = json.loads(
        subprocess.run(arguments, input=RATS.read_bytes(), capture_output=True, check=True).stdout
    )
    assert result["log_likelihood"] == pytest.approx(-153.494158)
    assert [len(result[name]) for name in ("weights", "mean", "alpha", "beta")] == [2] * 4


def test_fit_with_weights_and_auto(command):
    out = command("fit", EXAMPLES / "saxony.csv", "--weight", "weight")
    assert "1 beta-binomial component, chosen by BIC, fitted to 6,115 observations" in out
    assert "-12492.8714" in out


@pytest.mark.filterwarnings("default:The search stopped")
def test_fit_finds_the_number_of_components_and_predict_numbers_them_alike(command, tmp_path, capsys):
    rates, truth = np.array([0.05, 0.25, 0.5, 0.75, 0.95]), np.arange(100) % 5
    path, h = tmp_path / "t.csv", np.random.default_rng(0).binomial(300, rates[truth])
    pd.DataFrame({"h": h, "n": 300}).to_csv(path, index=False)
    out = command("fit", path, "--family", "binomial", "--save", tmp_path / "m", "-o", tmp_path / "o.csv")
    assert "5 binomial components, chosen by BIC" in out
    assert "  h, n: counts\n" in out
    command("predict", tmp_path / "m", path, "-o", tmp_path / "p.csv")
    means = read(tmp_path / "o.csv").set_index("component")["mean"]
    np.testing.assert_allclose(means[read(tmp_path / "p.csv").component], rates[truth], atol=0.02)

    with pytest.raises(SystemExit):
        run(["fit", str(path), "--family", "binomial", "--max-components", "2"])
    assert "Raise --max-components" in capsys.readouterr().err


def test_running_out_of_memory_is_one_message(command, monkeypatch):
    monkeypatch.setattr(bmmjax, "fit_many", lambda *_, **__: jnp.ones((2**30, 2**30)).block_until_ready())
    assert "not enough memory" in command("fit", RATS, status=2)


def test_fit_by_group(command, tmp_path):
    litters = EXAMPLES / "weil_litters.csv"
    assert "Fitted 2 series" in command("fit", litters, "--by", "treated", "-k", 2, "-o", tmp_path / "o.csv")
    np.testing.assert_allclose(read(tmp_path / "o.csv").log_likelihood, [-21.219599, -30.453894], atol=1e-5)
    assert [fit["series"] for fit in json.loads(command("fit", litters, "--by", "treated", "--json"))] == [
        "0",
        "1",
    ]


def test_fit_writes_rates_and_intervals(command, tmp_path):
    out = command(
        "fit", RATS, "-k", 1, "--intervals", "--json", "--rates", tmp_path / "r.csv", "-o", tmp_path / "o.csv"
    )
    rates = read(tmp_path / "r.csv")
    model = bmmjax.BetaBinomialMixture(1).fit(rates.h, rates.n)
    pd.testing.assert_frame_equal(rates[["estimate", "low", "high"]], model.shrink(rates.h, rates.n))
    low = model.confidence_intervals().loc[(0, "mean"), "low"]
    assert json.loads(out)["intervals"][1]["low"] == pytest.approx(low)
    assert read(tmp_path / "o.csv").mean_low[0] == pytest.approx(low)


def test_labels_cannot_drive_the_terminal(command, tmp_path):
    (tmp_path / "t.csv").write_text("g,h,n\n" + "plain,1,5\n" * 30 + "[red]\x1b[2J,2,5\n")
    assert r"[red]\x1b[2J" in command("fit", tmp_path / "t.csv", "--by", "g")


def test_bad_input_exits_with_one_message_and_destroys_nothing(command, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("h,n\n1,5\n6,5\n")
    assert command("fit", path, status=2).count("\n") == 1
    assert "would be overwritten" in command("fit", path, "-o", path, status=2)
    assert "does not exist" in command("fit", RATS, "-o", tmp_path / "no" / "o.csv", status=2)
    assert "No such file" in command("fit", tmp_path / "absent.csv", status=2)
    assert "both name" in command("fit", RATS, "-o", tmp_path / "o", "--save", tmp_path / "o", status=2)
    assert ".png, .pdf or .svg" in command("fit", RATS, "--plot", tmp_path / "f.bmp", status=2)
    assert ".xlsx or .parquet" in command("fit", RATS, "-o", tmp_path / "o.xls", status=2)
    assert "from 1 to 16" in command("fit", RATS, "-k", 10**9, status=2)
    assert "-k is 0" in command("fit", RATS, "-k", 0, status=2)
    assert path.read_text() == "h,n\n1,5\n6,5\n"


TEXTS = [
    "Null null NULL the rare",
    "the nan the nan one",
    "null null null the two",
    "the nan café café six",
    "café the",
]


def test_words_agree_across_lines_a_folder_and_a_matrix(command, tmp_path):
    (tmp_path / "lines.txt").write_text("\n\n".join(TEXTS), encoding="utf-8")
    (tmp_path / "texts" / "deeper").mkdir(parents=True)
    (tmp_path / "texts" / ".DS_Store").write_bytes(bytes(range(256)))
    for i, text in enumerate(TEXTS):
        (tmp_path / "texts" / ("deeper" if i else "") / f"{i}.txt").write_text(
            text.replace(" ", "\n"), "utf-16"
        )
    words, lengths = ["café", "nan", "null", "the"], [5, 5, 5, 5, 2]
    counts = np.array([[text.lower().split().count(word) for word in words] for text in TEXTS])
    scipy.io.mmwrite(tmp_path / "m.mtx", sparse.coo_array(counts.T))
    (tmp_path / "v.txt").write_text("\n".join(words), encoding="utf-8")
    (tmp_path / "l.csv").write_text("\n".join(map(str, ["length", *lengths])))

    expected = bmmjax.score_words(counts, words, doc_lengths=lengths).sort_values("mixture", ascending=False)
    matrix = [tmp_path / "m.mtx", "--vocabulary", tmp_path / "v.txt", "--doc-lengths", tmp_path / "l.csv"]
    for source in ([tmp_path / "lines.txt"], [tmp_path / "texts"], matrix):
        out = command("words", *source, "-o", tmp_path / "o.csv", "--plot", tmp_path / "w.svg")
        assert ">null</text>" in (tmp_path / "w.svg").read_text("utf-8")
        assert "5 documents and 22 tokens" in out
        assert out.splitlines()[3].split()[0] == "null"
        pd.testing.assert_frame_equal(
            read(tmp_path / "o.csv"), expected.reset_index(drop=True), check_dtype=False, atol=1e-5
        )


def test_words_without_enough_text(command, tmp_path):
    for text, message in (
        ("? !\n- a", "no words"),
        ("only one line", "one document"),
        ("aa\nbb", "--min-df"),
    ):
        (tmp_path / "t.txt").write_text(text)
        assert message in command("words", tmp_path / "t.txt", status=2)


def test_variants_from_a_cellsnp_folder_and_from_a_pair(command, tmp_path):
    ad, dp = alleles()
    paths = [tmp_path / f"cellSNP.tag.{field}.mtx" for field in ("AD", "DP")]
    for path, matrix in zip(paths, (ad, dp), strict=True):
        scipy.io.mmwrite(path, sparse.coo_array(matrix))
    records = "".join(f"chrM\t{i + 1}\t.\tA\tG\t.\tPASS\t.\n" for i in range(40))
    (tmp_path / "cellSNP.base.vcf.gz").write_bytes(
        gzip.compress(f"##fileformat=VCFv4.2\n#CHROM\n{records}".encode())
    )

    out = command("variants", tmp_path, "--passed", tmp_path / "next", "-o", tmp_path / "next" / "t.csv")
    assert "3 of 40 variants passed" in out
    assert "At 1 variant, no cell reaches the minimum depth of 10" in out
    names = (tmp_path / "next" / "passed_variant_names.txt").read_text().split()
    assert names == ["chrM_1_A_G", "chrM_2_A_G", "chrM_3_A_G"]
    for name, matrix in (("passed_ad.mtx", ad), ("passed_dp.mtx", dp)):
        np.testing.assert_array_equal(
            scipy.io.mmread(tmp_path / "next" / name, spmatrix=False).toarray(), matrix[:3]
        )

    command("variants", *paths, "-o", tmp_path / "pair.csv", "--plot", tmp_path / "v.svg")
    assert "passed (3)" in (tmp_path / "v.svg").read_text("utf-8")
    assert read(tmp_path / "pair.csv").iloc[:, 1:].equals(read(tmp_path / "next" / "t.csv").iloc[:, 1:])
    assert "No cell reaches the minimum depth" in command("variants", *paths, "--min-depth", 999, status=2)
    assert "swapped" in command("variants", *paths[::-1], status=2)
    assert "0 of 40" in command("variants", tmp_path, "--cutoff", 1e9, "--passed", tmp_path / "next")
    assert (tmp_path / "next" / "passed_variant_names.txt").read_text() == ""


@pytest.mark.filterwarnings("default:The chains still disagree")
def test_cluster(command, tmp_path):
    truth = np.repeat([0, 1], [30, 20])
    x = 12 * truth[:, None] + np.random.default_rng(0).normal(size=(50, 2))
    frame = pd.DataFrame({"id": [f"{i:03}" for i in range(50)], "a": x[:, 0], "b": x[:, 1]})
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    out = command("cluster", tmp_path / "t.csv", "-o", tmp_path / "o.csv")
    assert "2 clusters in 50 rows" in out
    assert "look like ids: 'id'" in out
    assert "  a, b: numbers (decimal commas)\n" in out
    written = pd.read_csv(tmp_path / "o.csv", dtype={"id": str})
    assert (written.cluster.tolist(), written.id.tolist()) == (truth.tolist(), frame.id.tolist())
    assert not written.outlier.any()
    assert re.search(r"What sets each cluster apart.* 0 +[ab] +up to [\d.]+ +1 +0\n", out, re.S)

    frame.assign(times=1 + 2 * truth).to_csv(tmp_path / "t.csv", index=False)
    assert re.search(r"\n +0 +90 +1 ", command("cluster", tmp_path / "t.csv", "--weight", "times", "-k", "1"))
    assert ", a is missing or negative" in command("cluster", tmp_path / "t.csv", "--weight", "a", status=2)

    frame.assign(site=np.arange(50) % 2).to_csv(tmp_path / "t.csv", index=False)
    out = command(
        "cluster",
        tmp_path / "t.csv",
        "--columns",
        "a",
        "b",
        "--group",
        "site",
        "--save",
        tmp_path / "m",
        "--plot",
        tmp_path / "f.pdf",
    )
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    assert "no column named 'site'" in command("predict", tmp_path / "m", tmp_path / "o.csv", status=2)
    command("predict", tmp_path / "m", tmp_path / "t.csv", "-o", tmp_path / "p.csv")
    assert read(tmp_path / "p.csv").cluster.tolist() == truth.tolist()
    assert "Columns: a, b\n" in out
    assert "Each group's weights" in out
    assert "no column named 'c'" in command("cluster", tmp_path / "t.csv", "--columns", "a,c", status=2)
