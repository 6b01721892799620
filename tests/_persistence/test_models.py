import datetime
import decimal
import inspect
import io
import json
import pickle
import uuid
import zipfile
import zoneinfo

import numpy as np
import pandas as pd
import pytest
import saved_models
from saved_models import EXAMPLES, H, N, answers, file_of, fitted, layout

import bmmjax
from bmmjax._persistence import archives, models, stored_classes
from bmmjax._persistence.stored_values import decode, encode

NEW_FORMAT = (
    "What a model stores has changed. Raise FORMAT in _persistence/models.py, add a migration, and run "
    "`python tests/saved_models.py`. If this format is not released yet, the last step is enough."
)
NEVER_HELD = {"OneMixtureAClass"}  # a fitted classifier keeps only the masses that follow from it
FILES = [(v, name) for v in range(1, models.FORMAT + 1) for name in saved_models.expectations(v)["answers"]]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_loaded_model_is_the_saved_one(tmp_path, name):
    model = fitted(name)
    bmmjax.save(model, tmp_path / "m")
    loaded = bmmjax.load(str(tmp_path / "m"))
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(answers(name, loaded), answers(name, model))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    bmmjax.save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "m").read_bytes()
    assert layout(tmp_path / "m") == layout(file_of(name)), NEW_FORMAT


@pytest.mark.parametrize(("version", "name"), FILES)
def test_files_of_every_format_open_whole(tmp_path, version, name):
    model = bmmjax.load(file_of(name, version))
    expected = saved_models.expectations(version)["answers"][name]
    np.testing.assert_allclose(answers(name, model), expected, rtol=1e-6, atol=1e-9)
    bmmjax.save(model, tmp_path / "m")
    assert layout(tmp_path / "m") == layout(file_of(name)), NEW_FORMAT


def test_the_format_covers_every_class():
    assert set(models.MIGRATIONS) == set(range(1, models.FORMAT))
    recorded = saved_models.expectations()["fields"]
    assert saved_models.part_fields() == recorded, NEW_FORMAT
    public = [getattr(bmmjax, name) for name in bmmjax.__all__ if name[0].isupper()]
    assert set(map(stored_classes.name_of, public)) == set(stored_classes.MODELS) == set(EXAMPLES)
    for kind in (getattr(bmmjax.mixtures, name) for name in set(bmmjax.mixtures.__all__) - NEVER_HELD):
        is_part = inspect.isclass(kind) and issubclass(
            kind, bmmjax.mixtures.Kernel | bmmjax.mixtures.WeightPrior
        )
        assert not is_part or inspect.isabstract(kind) or stored_classes.name_of(kind), kind


def again(value):
    arrays = []
    return decode(json.loads(json.dumps(encode(value, arrays), allow_nan=False)), arrays.__getitem__)


BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
LABELS = [
    *("007", "", "\ud800é\0", 7, 2**70, 7.0, float("inf"), True, None, b"\xff", ("a", 1), pd.NA, pd.NaT),
    *(np.int8(3), np.float32(0.1), np.float64("inf"), np.str_("a"), np.True_, np.datetime64("2024-01-31")),
    *(decimal.Decimal("1.50"), uuid.UUID(int=5), datetime.date(2024, 1, 31), datetime.time(9, 30)),
    *(
        datetime.datetime(2024, 1, 31, 9),
        datetime.datetime(2024, 7, 1, tzinfo=BERLIN),
        datetime.timedelta(1, 2, 3),
    ),
    *(
        pd.Timestamp("2024-01-31 00:00:00.000000001"),
        pd.Timestamp("2024-07-01", tz=BERLIN),
        pd.Timedelta("90s"),
    ),
    *(pd.Period("2024Q1"), pd.Interval(0.5, 2.0)),
]


@pytest.mark.parametrize("label", LABELS, ids=ascii)
def test_labels_keep_their_types(label):
    assert (type(again(label)), repr(again(label))) == (type(label), repr(label))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(LABELS, dtype=object, name=("a", 1)),
        pd.Index([("a", 1), ("b", 2)], tupleize_cols=False),
        pd.Index(["a", None]),
        pd.Index(["a", "b"], dtype=object),
        pd.Index([2**60 + 1, None], dtype="Int64"),
        pd.RangeIndex(9, 0, -3),
        pd.RangeIndex(0),
        pd.CategoricalIndex(["b", None], ["z", "b"], ordered=True),
        pd.CategoricalIndex(pd.cut([1, 9], 2)),
        pd.DatetimeIndex(["2024-01-31", "2024-07-01"]).as_unit("s"),
        pd.DatetimeIndex(["2024-01-31", "2024-07-01"], tz=BERLIN),
        pd.DatetimeIndex(["2024-01-31T00:00+05:30"]),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.MultiIndex.from_product([["a"], [1, 2]], names=["g", None]),
    ],
    ids=lambda index: f"{type(index).__name__} of {index.dtype}",
)
def test_indexes_and_columns_keep_their_types(index):
    assert (type(again(index)), repr(again(index))) == (type(index), repr(index))
    frame = pd.DataFrame({0: index.to_series(index=range(len(index))), "x": 1.5})
    assert (repr(again(frame)), again(frame).dtypes.tolist()) == (repr(frame), frame.dtypes.tolist())


def test_an_optimiser_and_a_generator_are_dropped(tmp_path):
    model = bmmjax.BetaBinomialMixture(
        random_state=np.random.default_rng(1), optimizer=bmmjax.betabinom.newton()
    )
    bmmjax.save(model.fit(H, N), tmp_path / "m")
    loaded = bmmjax.load(tmp_path / "m")
    assert (loaded.optimizer, loaded.random_state) == (None, None)
    assert model.optimizer is not None
    np.testing.assert_array_equal(loaded.sample(N), model.sample(N))


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path):
    (path := tmp_path / "m").write_text("old")
    odd = bmmjax.fit_many(H, N, by=[frozenset("a")] * 10)
    for model, message in ((bmmjax.DPMixture(), "not fitted"), ({}, "is a dict"), (odd, "holds a frozenset")):
        with pytest.raises(ValueError, match=message):
            bmmjax.save(model, path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def rewritten(tmp_path, name="beta-binomial mixture", replace=("", ""), first_array=None, packing=0):
    with zipfile.ZipFile(file_of(name)) as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        text = old.read("model.json").decode()
        assert replace[0] in text
        new.writestr("model.json", text.replace(*replace, 1))
        for part in old.namelist()[1:]:
            new.writestr(part, first_array if first_array and part == "0.npy" else old.read(part), packing)
    return tmp_path / "m"


def test_foreign_files(tmp_path):
    packed = io.BytesIO()
    np.savez(packed, x=[1])
    for content in (b"h,n\n1,2\n", pickle.dumps(fitted("mixture fits")), packed.getvalue()):
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(ValueError, match="not a saved bmmjax model"):
            bmmjax.load(tmp_path / "m")


def test_damage_is_never_silent(tmp_path):
    whole, path = file_of("mixture fits").read_bytes(), tmp_path / "m"
    expected = bmmjax.load(file_of("mixture fits")).to_frame()
    for position in range(2, len(whole), 23):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="cut short"):
            bmmjax.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            result = bmmjax.load(path).to_frame()
        except ValueError as error:
            result = str(error)
        assert str(path) in result if isinstance(result, str) else result.equals(expected)


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        ((f'"format":{models.FORMAT}', '"format":999'), "format 999.*Upgrade"),
        (('"count cells"', '"os:system"'), "'os:system', which bmmjax .* does not know"),
        (('"tol"', '"predict"'), "would replace"),
        (('"tol"', '"__class__"'), "would replace"),
        (('"tol":null', '"tol":{"eval":["1"]}'), "unknown kind"),
        (('"tol":null', '"tol":{"array":0}'), "used twice"),
        (('"tol":null', '"tol":{"objects":[[],[0,1000000000000]]}'), "claims the shape"),
        (('"tol":null', '"tol":{"scalar":["a","U999999999"]}'), "has the type"),
        (('"tol":null', '"tol":' + "[" * 100_000), "damaged"),
        (('"n_components_":2', '"n_components_":2000000000'), "states 2000000000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_edited_documents(tmp_path, replace, message):
    with pytest.raises(ValueError, match=message):
        bmmjax.load(rewritten(tmp_path, replace=replace))


def test_arrays_that_are_pickles_or_larger_than_their_file(tmp_path, monkeypatch):
    pickled, huge = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([{}]))
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for stream, message in ((pickled, "type object"), (huge, "claims the shape")):
        with pytest.raises(ValueError, match=message):
            bmmjax.load(rewritten(tmp_path, first_array=stream.getvalue()))
    monkeypatch.setattr(archives, "_COMPRESSED_BYTES", 1000)
    with pytest.raises(ValueError, match="packed more tightly"):
        bmmjax.load(rewritten(tmp_path, first_array=bytes(10**6), packing=zipfile.ZIP_DEFLATED))
    bmmjax.save(fitted("mixture fits"), tmp_path / "large")
    assert len(bmmjax.load(tmp_path / "large")) == 2


def test_migrations_bring_an_older_file_up_to_date(tmp_path, monkeypatch):
    def rename(node, arrays):
        fields = node["record"][1]
        fields["n_iter"] = fields.pop("steps")
        return node, arrays

    path = rewritten(tmp_path, "mixture fits", ('"n_iter"', '"steps"'))
    with pytest.raises(ValueError, match="has the fields"):
        bmmjax.load(path)
    monkeypatch.setitem(models.MIGRATIONS, models.FORMAT, rename)
    monkeypatch.setattr(models, "FORMAT", models.FORMAT + 1)
    assert bmmjax.load(path).n_iter.shape == (2,)
