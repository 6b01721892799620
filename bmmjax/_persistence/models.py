"""Saving and loading fitted models. docs/files.md describes the format."""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

import bmmjax
from bmmjax._persistence import stored_classes
from bmmjax._persistence.archives import DOCUMENT, ArchiveReader, write_archive
from bmmjax._persistence.stored_sizes import check_sizes
from bmmjax._persistence.stored_values import decode, encode

FORMAT = 1
_MARK = "bmmjax model"

Arrays = Callable[[int], NDArray]
MIGRATIONS: dict[int, Callable[[Any, Arrays], tuple[Any, Arrays]]] = {}
"""For each older format, what turns its JSON for a model, and its arrays by number, into those of the next.

Any change to what a model stores needs a new FORMAT and an entry here.
"""


class Saved(NamedTuple):
    model: Any
    columns: dict[str, str]  # those that a command was given, by role, such as {"trials": "at_bats"}


def write_model(model: Any, path: Path, columns: dict[str, str]) -> None:
    if (name := stored_classes.name_of(type(model))) not in stored_classes.MODELS:
        names = ", ".join(address.split(":")[1] for address in stored_classes.MODELS.values())
        raise ValueError(f"model is a {type(model).__name__}, but must be one of bmmjax's own: {names}.")
    if hasattr(model, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model, msg="This %(name)s is not fitted. Call fit before saving it.")
    check_sizes(name, model)  # what could not be loaded must not seem saved
    arrays: list[NDArray] = []
    about = {"content": _MARK, "format": FORMAT, "bmmjax": bmmjax.__version__, "columns": columns}
    write_archive(path, about | {"model": encode(model, arrays)}, arrays)


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Damage can surface as nearly any exception, from zipfile, json, NumPy or pandas."""
    try:
        yield
    except stored_classes.UnknownClassError as error:
        raise ValueError(
            f"{path} holds a {str(error)!r:.60}, which bmmjax {bmmjax.__version__} does not know. "
            "Upgrade bmmjax."
        ) from error
    except Exception as error:
        raise ValueError(
            f"{path} is damaged: {error!s:.200}. Copy it again, or save the model again."
        ) from error


def _foreign(path: Path) -> ValueError:
    return ValueError(f"{path} is not a saved bmmjax model. Give a file written by --save or by bmmjax.save.")


def _format_of(document: Any, path: Path) -> int:
    if not isinstance(document, dict) or document.get("content") != _MARK:
        raise _foreign(path)
    if type(version := document.get("format")) is not int or version < 1:
        raise ValueError(f"{path} is damaged: it has no format number. Save the model again.")
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, from bmmjax {document.get('bmmjax')!s:.20}, but bmmjax "
            f"{bmmjax.__version__} reads formats up to {FORMAT}. Upgrade bmmjax."
        )
    return version


def _contents(document: dict[str, Any], version: int, arrays: Arrays) -> Saved:
    node = document["model"]
    for older in range(version, FORMAT):
        node, arrays = MIGRATIONS[older](node, arrays)
    model = decode(node, arrays)
    if (name := stored_classes.name_of(type(model))) not in stored_classes.MODELS:
        raise ValueError("it holds no model")
    check_sizes(name, model)
    return Saved(model, {str(role): str(column) for role, column in document["columns"].items()})


def read_model(path: Path) -> Saved:
    with path.open("rb") as file:
        # The document comes first, so even a file that is cut short begins with its name.
        start = file.read(30 + len(DOCUMENT))
        if not start:
            raise ValueError(f"{path} is empty. Save the model again.")
        if not start.startswith(b"PK") or not DOCUMENT.encode().startswith(start[30:]):
            raise _foreign(path)
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is cut short. Copy it again, or save the model again.")
        with _reporting_damage(path):
            reader = ArchiveReader(zipfile.ZipFile(file), os.fstat(file.fileno()).st_size)
            document = reader.document()
        version = _format_of(document, path)
        with _reporting_damage(path):
            return _contents(document, version, reader.array)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, or the result of `fit_many`, to a file that every later release can load.

    The file holds only JSON and arrays, and appears whole or not at all. An `optimizer`, a generator
    that was given as `random_state`, and options that belong to one machine come back as None.
    """
    write_model(model, Path(path).expanduser(), {})


def load(path: str | os.PathLike[str]) -> Any:
    """The model that `save` or `--save` wrote. It predicts as it did, and loading never runs stored code."""
    return read_model(Path(path).expanduser()).model
