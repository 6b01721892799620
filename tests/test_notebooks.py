"""The notebooks run, and their stored outputs are small and clean.

`python tests/test_notebooks.py [NOTEBOOK ...]` runs them and stores their new outputs.
"""

import base64
import io
import json
import re
import sys
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def execute(path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    options = {"timeout": 600, "record_timing": False, "coalesce_streams": True}
    return nbclient.execute(notebook, cwd=path.parent, **options)


def outputs(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", [])]


def figures(notebook):
    return [output["data"] for output in outputs(notebook) if "image/png" in output.get("data", {})]


@every_notebook
def test_stored_outputs_are_whole_small_and_clean(path):
    text = path.read_text("utf-8")
    notebook = json.loads(text)
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert figures(notebook)
    assert len(text) < 200_000
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]
    assert not re.search(r"site-packages|ipykernel_\d|widget-view|\\u001b", text)


@pytest.mark.slow
@every_notebook
def test_notebook_runs(path):
    assert len(figures(execute(path))) == len(figures(json.loads(path.read_text("utf-8"))))


def refresh(path):
    import nbformat
    from PIL import Image

    notebook = execute(path)
    for figure in figures(notebook):
        # A palette makes a figure about a third of the size.
        image, packed = Image.open(io.BytesIO(base64.b64decode(figure["image/png"]))), io.BytesIO()
        image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(packed, "png", optimize=True)
        figure["image/png"] = base64.b64encode(packed.getvalue()).decode()
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:] or NOTEBOOKS:
        refresh(Path(name))
