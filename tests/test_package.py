import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bmmjax

PACKAGE = Path(__file__).parents[1] / "bmmjax"
# A package imports only from those in earlier groups.
LAYERS = [
    ["_runtime"],
    ["_numerics"],
    ["_tables"],
    ["_persistence"],
    ["betabinom", "partitions"],
    ["mixtures"],
    ["classifier", "clones", "dynamic"],
    ["plots"],
    ["cli"],
]
RANKS = {package: rank for rank, group in enumerate(LAYERS) for package in group}


def packages_imported(source, home):
    """The packages of bmmjax that a module in the package `home` imports, in any spelling."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = home.split(".")[: home.count(".") + 2 - node.level] if node.level else []
            names += [".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names]
    children = [name.split(".")[1] for name in names if name.startswith("bmmjax.")]
    # A public name such as bmmjax.DPMixture counts as its home.
    return {bmmjax._HOMES.get(child, child).split(".")[0] for child in children} & set(RANKS)


@pytest.mark.parametrize(
    "statement",
    [
        "import os, bmmjax.mixtures",
        "from bmmjax import mixtures",
        "from bmmjax import DPMixture",
        "from bmmjax.mixtures.gibbs import Sampler",
        "from ..mixtures import gibbs",
        "def late():\n    from bmmjax import __version__, mixtures",
    ],
)
def test_every_spelling_of_an_import_is_seen(statement):
    assert packages_imported(statement, "bmmjax.betabinom") == {"mixtures"}


def test_imports_run_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(RANKS)
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {imported}"
        for package, rank in RANKS.items()
        for path in (PACKAGE / package).rglob("*.py")
        for imported in packages_imported(
            path.read_text(encoding="utf-8"), ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        )
        if imported != package and RANKS[imported] >= rank
    ]
    assert wrong == []


def test_the_mathematics_loads_no_table_library():
    program = (
        "import sys, bmmjax.betabinom, bmmjax.dynamic, bmmjax.mixtures, bmmjax.partitions;"
        "print(sorted({'pandas', 'sklearn'} & set(sys.modules)))"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert loaded.stdout.strip() == "[]"


def test_every_public_name_loads():
    for module in (bmmjax, bmmjax.betabinom, bmmjax.dynamic, bmmjax.mixtures, bmmjax.partitions):
        assert all(getattr(module, name) for name in module.__all__)
