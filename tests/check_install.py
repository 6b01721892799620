"""Install bmmjax into an empty environment, without extras, and do its main jobs away from the checkout.

`python tests/check_install.py SOURCE` takes whatever pip does, such as a wheel or `git+file://FOLDER`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RATS_OPTIMUM = -153.494158

IMPORT_EVERYTHING = """
import importlib, pathlib, pkgutil, sys
import bmmjax

home = pathlib.Path(bmmjax.__file__).resolve().parent
assert home.is_relative_to(pathlib.Path(sys.prefix).resolve()), home
assert (home / "py.typed").exists()
for module in pkgutil.walk_packages(bmmjax.__path__, "bmmjax."):
    if module.name != "bmmjax.__main__":
        importlib.import_module(module.name)
"""


def run(folder, command):
    print("$", command.splitlines()[0], flush=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{folder / 'env' / 'bin'}{os.pathsep}{environment['PATH']}"
    return subprocess.check_output(command, shell=True, cwd=folder, env=environment, text=True)


def check(folder):
    (folder / "import_everything.py").write_text(IMPORT_EVERYTHING)
    run(folder, "python import_everything.py")

    fit = json.loads(run(folder, "bmmjax fit rat_tumours.csv -k 2 --json --save rats.bmmjax --plot rats.png"))
    assert abs(fit["log_likelihood"] - RATS_OPTIMUM) < 1e-4, fit
    assert (folder / "rats.png").read_bytes().startswith(b"\x89PNG")
    run(folder, "python -m bmmjax predict rats.bmmjax rat_tumours.csv -o rates.xlsx")
    assert (folder / "rates.xlsx").read_bytes().startswith(b"PK")

    run(folder, "bmmjax classify penguins.csv --label species -o labelled.csv")
    rows = (folder / "labelled.csv").read_text().splitlines()
    position = rows[0].split(",").index("predicted")
    assert sum(row.split(",")[0] == row.split(",")[position] for row in rows[1:]) >= 330


def main(source):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "env", symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "env" / "bin" / "python"]
        subprocess.check_call([*pip, "install", "--quiet", "--no-compile", source])
        shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
        check(folder)
    print(f"{source} installs and works.")


if __name__ == "__main__":
    main(sys.argv[1])
