import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from references import clone_reads

import bmmjax


def write_matrices(folder, names, *matrices):
    for name, matrix in zip(names, matrices, strict=True):
        scipy.io.mmwrite(folder / name, scipy.sparse.coo_array(matrix.T))
    return [folder / name for name in names]


def test_a_cellsnp_folder_is_screened_and_what_variants_wrote_is_not(command, tmp_path):
    h, n, truth = clone_reads([40, 20], markers=2, others=0)
    errors = np.outer(np.arange(60) % 2, np.full(20, 30))  # half of the cells have more of them
    h, n = np.hstack([h, errors]), np.hstack([n, 10_000 + 0 * errors])
    h[-1] = n[-1] = 0
    write_matrices(tmp_path, ["cellSNP.tag.AD.mtx", "cellSNP.tag.DP.mtx"], h, n)
    (tmp_path / "cellSNP.samples.tsv").write_text("".join(f"{i:03}-1\n" for i in range(60)))
    (tmp_path / "cellSNP.base.vcf").write_text("".join(f"chrM\t{i}\t.\tA\tG\n" for i in range(24)))
    cells, markers, saved, figure = (tmp_path / name for name in ("c.csv", "m.csv", "saved", "f.svg"))

    out = command("clones", tmp_path, "-o", cells, "--markers", markers, "--save", saved, "--plot", figure)
    assert "2 clones in 60 cells, with 0 doublets and 1 unassigned" in out
    assert "Used the 4 of 24 variants" in out
    table = pd.read_csv(cells)
    assert table["cell"][7] == "007-1"
    assert table["clone"][:-1].tolist() == truth[:-1].tolist()
    assert table.iloc[-1].isna()[["clone", "probability"]].all()
    assert table["status"].tolist() == ["assigned"] * 59 + ["unassigned"]
    assert set(pd.read_csv(markers).query("clone == 1 and score > 0")["variant"]) == {
        "chrM_2_A_G",
        "chrM_3_A_G",
    }
    assert "chrM_2_A_G" in figure.read_text()
    assert bmmjax.load(saved).predict(h, n).tolist() == [*truth[:-1], -1]
    assert "takes matrices and not a table" in command("predict", saved, cells, status=2)

    (passed := tmp_path / "passed").mkdir()
    write_matrices(passed, ["passed_ad.mtx", "passed_dp.mtx"], h[:, :4], n[:, :4])
    (passed / "passed_variant_names.txt").write_text("w\nx\ny\nzed\n")
    out = command("clones", passed, "-o", cells)
    assert "zed" in out
    assert "Used the" not in out
    pd.testing.assert_series_equal(pd.read_csv(cells)["clone"], table["clone"])


@pytest.mark.parametrize(
    ("depths", "message"),
    [
        (np.full((4, 2), 9), "AD has 3 cells and 2 variants, but DP has 4 and 2, so cell 4 is in only one"),
        (np.full((3, 2), 4), "In cell 3, variant 2, AD is 5. That is more than DP, which is 4"),
    ],
)
def test_matrices_that_do_not_match_name_the_cell(command, tmp_path, depths, message):
    files = write_matrices(tmp_path, ["ad.mtx", "dp.mtx"], np.arange(6).reshape(3, 2), depths)
    assert message in command("clones", *files, status=2)
