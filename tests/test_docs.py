"""The manual's examples run, its links lead somewhere, and its API page is complete."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import bmmjax

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("*/README.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.match(r"(python -m )?bmmjax ", line)]


def examples(find):
    """The pages that have examples. Only the README's are among the fast tests."""
    return [
        pytest.param(page, id=name_of(page), marks=[] if page == ROOT / "README.md" else pytest.mark.slow)
        for page in PAGES
        if find(page)
    ]


def write_matrix(path, counts):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(counts))


def write_counts(folder, generator):
    write_matrix(folder / "counts.mtx.gz", generator.poisson(1, (30, 8)))
    (folder / "words.txt").write_text("ant\nbee\ncat\ndog\neel\nfox\ngnu\nhen\n")

    depth = generator.integers(20, 60, (4, 40))
    rates = np.full(depth.shape, 0.01)
    rates[0, :10] = 0.5
    (folder / "cellsnp_folder").mkdir()
    for name, counts in {"AD": generator.binomial(depth, rates), "DP": depth}.items():
        write_matrix(folder / f"{name}.mtx.gz", counts)
        write_matrix(folder / "cellsnp_folder" / f"cellSNP.tag.{name}.mtx", counts)
    samples = {"group": ["control", "treated"] * 20, "age": generator.integers(20, 80, 40)}
    pd.DataFrame(samples).to_csv(folder / "samples.csv", index=False)
    (folder / "variants.txt").write_text("".join(f"{place}A>G\n" for place in range(1, 5)))
    sites = "".join(f"chrM\t{place}\t.\tA\tG\t.\tPASS\t.\n" for place in range(1, 5))
    header = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
    (folder / "cellsnp_folder" / "cellSNP.base.vcf").write_text(header + sites)


def write_tables(folder, generator):
    penguins = pd.read_csv(folder / "penguins.csv")
    penguins.drop(columns="species")[::50].to_csv(folder / "new.csv", index=False)
    bills = penguins[["bill_length_mm", "bill_depth_mm", "island"]]
    bills.to_csv(folder / "measurements.csv", header=["length", "depth", "site"], index=False)

    patient, month = np.divmod(np.arange(160), 4)
    dates = [f"2024-{m + 1:02}-{generator.integers(1, 29):02}" for m in month]
    level = generator.normal(50 + 30 * (patient < 15), 5).round(1)
    visits = pd.DataFrame({"patient": patient, "date": dates, "level": level})
    visits.to_excel(folder / "visits.xlsx", index=False)
    visits.rename(columns={"date": "seen_on"}).to_csv(folder / "visits.csv", index=False)


@pytest.fixture
def folder(tmp_path):
    """What a clone has, and a small file for each name that stands for the reader's own data."""
    for name in ("examples", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("penguins.csv", "countries.csv"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    write_counts(tmp_path, np.random.default_rng(0))
    write_tables(tmp_path, np.random.default_rng(0))
    return tmp_path


@pytest.mark.parametrize("page", examples(lambda page: blocks(page, "python")))
def test_python_examples_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with jax.numpy_rank_promotion("allow"):
        exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", examples(commands))
def test_shell_examples_run(page, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in commands(page):
        result = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True)
        assert result.returncode == 0, f"{command}\n{result.stderr.decode()}"
        assert result.stdout, command


def prose(path):
    text = path.read_text("utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, *ROOT.glob("notebooks/*.ipynb")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name_of(page)}: {name}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def test_the_api_page_has_every_public_name():
    named = set(re.findall(r"`(?:bmmjax\.)?(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8")))
    modules = [bmmjax, bmmjax.betabinom, bmmjax.dynamic, bmmjax.mixtures, bmmjax.partitions, bmmjax.plots]
    assert not {name for module in modules for name in module.__all__} - named
