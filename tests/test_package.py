import ast
from pathlib import Path

import bmmjax

ROOT = Path(__file__).parents[1]
LAYERS = ["numerics", "betabinom", "partitions", "mixtures", "dynamic", "runs", "classifiers"]
LAYERS += ["estimators", "scores", "io", "plots", "cli"]


def test_imports_run_one_way():
    for rank, layer in enumerate(LAYERS):
        banned = [f"bmmjax.{higher}" for higher in LAYERS[rank + 1 :]]
        banned += ["pandas", "sklearn"] if rank < LAYERS.index("estimators") else []
        for path in (ROOT / "bmmjax" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    name = getattr(node, "module", None) or node.names[0].name
                    assert not name.startswith(tuple(banned)), f"{path} imports {name}"
    assert {path.parent.name for path in ROOT.glob("bmmjax/*/__init__.py")} == set(LAYERS)


def test_every_public_name_loads():
    for module in (bmmjax, bmmjax.betabinom, bmmjax.dynamic, bmmjax.mixtures, bmmjax.partitions):
        assert all(getattr(module, name) for name in module.__all__)
