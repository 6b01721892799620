import ast
import re
from pathlib import Path

import pytest

import bmmjax

ROOT = Path(__file__).parents[1]
LAYERS = ["numerics", "betabinom", "partitions", "mixtures", "dynamic", "runs", "classifiers"]
LAYERS += ["estimators", "scores", "io", "plots", "cli"]


def test_imports_run_one_way():
    for rank, layer in enumerate(LAYERS):
        banned = [f"bmmjax.{higher}" for higher in LAYERS[rank + 1 :]]
        banned += ["pandas", "sklearn"] if rank < LAYERS.index("estimators") else []
        for path in (ROOT / "bmmjax" / layer).glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    name = getattr(node, "module", None) or node.names[0].name
                    assert not name.startswith(tuple(banned)), f"{path} imports {name}"
    assert {path.parent.name for path in ROOT.glob("bmmjax/*/__init__.py")} == set(LAYERS)


def test_every_public_name_loads():
    for module in (bmmjax, bmmjax.betabinom, bmmjax.mixtures, bmmjax.partitions):
        assert all(getattr(module, name) for name in module.__all__)


PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_documented_examples_run(page, monkeypatch):
    import jax

    monkeypatch.chdir(ROOT)
    with jax.numpy_rank_promotion("allow"):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), {})
