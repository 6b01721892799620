"""Saving and loading fitted models. docs/saving.md describes the format.

A file holds a model's kind, its options and its state. The `saving.py` in the model's folder says what
that state is.
"""

import contextlib
import importlib
import inspect
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import bmmjax
from bmmjax._persistence import values
from bmmjax._persistence.archives import DOCUMENT, ArchiveReader, write_archive
from bmmjax._persistence.labels import Spelling

FORMAT = 2
_MARK = "bmmjax model"
# Each kind of model, and the folder whose saving.py stores it. A released kind keeps its name.
KINDS = {
    "beta-binomial mixture": "betabinom",
    "beta-binomial regression": "betabinom",
    "mixture fits": "betabinom",
    "dp mixture": "mixtures",
    "dp mixture regressor": "mixtures",
    "dp mixture classifier": "classifier",
    "dp count mixture": "clones",
    "dynamic clustering": "dynamic",
}
# These belong to one machine, or are code.
_OPTIONS_NOT_STORED = {"device", "checkpoint", "optimizer"}

State = dict[str, Any]
"""Arrays, labels and settings by name, in nested sections."""


class Storage(NamedTuple):
    """How one kind of model is stored."""

    model_class: type
    write: Callable[[Any], State]
    read: Callable[[State, dict[str, Any]], Any]  # from the state and the constructor's options
    from_format_1: Callable[[dict[str, Any]], State] | None = None  # from the fields that format 1 stored
    classes: Mapping[str, Spelling] = {}  # the kernels and priors that it may hold, by stored name


class Saved(NamedTuple):
    model: Any
    columns: dict[str, str]  # those that a command was given, by role, such as {"trials": "at_bats"}


def check_size(what: str, stated: Any, found: Any) -> None:
    """Predictions allocate by a model's sizes, so a false one could ask for any amount of memory."""
    if stated != found:
        raise ValueError(f"it states {stated!r:.40} for {what}, where its arrays have {found!r:.40}")


def storage_of(kind: str) -> Storage:
    if kind not in KINDS:
        raise values.UnknownContentError(kind)
    return importlib.import_module(f"bmmjax.{KINDS[kind]}.saving").STORAGE[kind]


def _kind_of(model: Any) -> str:
    for kind, folder in KINDS.items():
        is_nearby = type(model).__module__.startswith(f"bmmjax.{folder}.")  # spares importing the others
        if is_nearby and storage_of(kind).model_class is type(model):
            return kind
    raise ValueError(
        f"model is a {type(model).__name__}, but must be one of bmmjax's estimators or the result of "
        "fit_many. Use pickle for anything else."
    )


def _option_names(model_class: type) -> list[str]:
    names = inspect.signature(model_class).parameters if hasattr(model_class, "fit") else ()
    return [name for name in names if name not in _OPTIONS_NOT_STORED]


def write_model(model: Any, path: Path, columns: dict[str, str]) -> None:
    storage = storage_of(kind := _kind_of(model))
    if hasattr(model, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model, msg="This %(name)s is not fitted. Call fit before saving it.")
    options = {name: getattr(model, name) for name in _option_names(type(model))}
    state = storage.write(model)
    contents, arrays = values.encode({"options": options, "state": state}, storage.classes)
    storage.read(state, options)  # what could not be loaded must not seem saved
    about = {"content": _MARK, "format": FORMAT, "bmmjax": bmmjax.__version__}
    write_archive(path, about | {"kind": kind, "columns": columns} | contents, arrays)


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Damage can surface as nearly any exception, from zipfile, json, NumPy or pandas."""
    try:
        yield
    except values.UnknownContentError as error:
        raise ValueError(
            f"{path} holds {str(error)!r:.60}, which bmmjax {bmmjax.__version__} does not know. "
            "Upgrade bmmjax."
        ) from error
    except Exception as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{path} is damaged: {cause:.200}. Copy it again, or save the model again."
        ) from error


def _foreign(path: Path) -> ValueError:
    return ValueError(f"{path} is not a saved bmmjax model. Give a file written by --save or by bmmjax.save.")


def _check_format(document: Any, path: Path) -> None:
    if not isinstance(document, dict) or document.get("content") != _MARK:
        raise _foreign(path)
    if type(version := document.get("format")) is not int or version < 1:
        raise ValueError(f"{path} is damaged: it has no format number. Save the model again.")
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, from bmmjax {document.get('bmmjax')!s:.20}, but bmmjax "
            f"{bmmjax.__version__} reads formats up to {FORMAT}. Upgrade bmmjax."
        )


def _read_contents(document: dict[str, Any], archive: ArchiveReader) -> tuple[Storage, dict[str, Any], State]:
    """The model's storage, options and state, in the present format."""
    if document["format"] == FORMAT:
        storage = storage_of(document["kind"])
        options, state = values.decode(
            [document["options"], document["state"]], archive.array, storage.classes
        )
        return storage, options, state
    storage = storage_of(document["model"]["record"][0])
    if storage.from_format_1 is None:
        raise ValueError("format 1 had no such model")
    node = values.from_format_1(document["model"], storage.classes)
    fields = values.decode(node, archive.array, storage.classes)
    options = {name: fields[name] for name in _option_names(storage.model_class) if name in fields}
    return storage, options, storage.from_format_1(fields)


def _refuse_unknown_entries(stored: Any, known: Any) -> None:
    """A later release may add entries to this format. To ignore one could give wrong predictions."""
    if isinstance(stored, dict):
        for name, part in stored.items():
            if name not in known:
                raise values.UnknownContentError(name)
            _refuse_unknown_entries(part, known[name])


def _build(storage: Storage, options: dict[str, Any], state: State) -> Any:
    if unknown := options.keys() - _option_names(storage.model_class):
        raise values.UnknownContentError(min(unknown))
    model = storage.read(state, options)
    _refuse_unknown_entries(state, storage.write(model))
    return model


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
        _check_format(document, path)
        with _reporting_damage(path):
            columns = {str(role): str(column) for role, column in document["columns"].items()}
            return Saved(_build(*_read_contents(document, reader)), columns)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, or the result of `fit_many`, to a file that every later release can load.

    The file holds only JSON and arrays, and appears whole or not at all. An `optimizer`, a generator
    that was given as `random_state`, and options that belong to one machine come back as None.
    """
    write_model(model, Path(path).expanduser(), {})


def load(path: str | os.PathLike[str]) -> Any:
    """The model that `save` or `--save` wrote. It predicts as it did, and loading never runs stored code."""
    return read_model(Path(path).expanduser()).model
