import dataclasses
import inspect
import io
import pickle
import re
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from saved_models import EXAMPLES, FOLDER, VARIANTS, H, N, answers, expected_answers, file_of, fitted, layout

import bmmjax
from bmmjax import dynamic, mixtures
from bmmjax._persistence import archives, models, values

CHANGED = "What a model stores has changed. See 'Changing what is stored' in docs/saving.md."
NEVER_HELD = {"OneMixtureAClass"}  # a fitted classifier keeps only the masses that follow from it
FILES = [(int(path.parent.name), path.stem.replace("_", " ")) for path in sorted(FOLDER.glob("*/*.bmmjax"))]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_loaded_model_is_the_saved_one(tmp_path, name):
    model = fitted(name)
    bmmjax.save(model, tmp_path / "m")
    loaded = bmmjax.load(str(tmp_path / "m"))
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(answers(name, loaded), answers(name, model))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    assert {x for x in vars(loaded) if x.endswith("_")} == {x for x in vars(model) if x.endswith("_")}
    bmmjax.save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "m").read_bytes()
    assert layout(tmp_path / "m") == layout(file_of(name)), CHANGED


@pytest.mark.parametrize(("version", "name"), FILES)
def test_files_of_every_format_open_whole(tmp_path, version, name):
    model = bmmjax.load(file_of(name, version))
    np.testing.assert_allclose(answers(name, model), expected_answers(name, version), rtol=1e-6, atol=1e-9)
    bmmjax.save(model, tmp_path / "m")
    np.testing.assert_array_equal(answers(name, bmmjax.load(tmp_path / "m")), answers(name, model))
    if name in EXAMPLES:  # a model from an earlier format lacks what was added since, and keeps its kernel
        further = layout(tmp_path / "m") - layout(file_of(name))
        assert not {place for place in further if not re.search("/kernel/|NoneType$", place)}, CHANGED


def test_every_model_kernel_and_prior_can_be_stored():
    public = {getattr(bmmjax, name) for name in bmmjax.__all__ if name[0].isupper() and "Warn" not in name}
    assert public == {models.storage_of(kind).model_class for kind in models.KINDS}
    assert {name for version, name in FILES if version == models.FORMAT} == set(models.KINDS)
    assert {name for version, name in FILES if version == 1} >= set(VARIANTS)
    stored = {spelling.kind for spelling in models.storage_of("dp mixture").classes.values()}
    for kind in (getattr(mixtures, name) for name in set(mixtures.__all__) - NEVER_HELD):
        is_part = inspect.isclass(kind) and issubclass(kind, mixtures.Kernel | mixtures.WeightPrior)
        assert not is_part or inspect.isabstract(kind) or kind in stored, kind


STUDENT = {"incomplete": True, "columns": 2, "tail_df": 4.0, "stray_share": 0.5}
SPELLED = [
    ("beta-binomial kernel", {"columns": 2, "strength": 2.0}, mixtures.BetaBinomial(2, 2.0)),
    ("categorical kernel", {"levels": {"$tuple": [2, 3]}}, mixtures.Categorical((2, 3))),
    ("diagonal normal kernel", {"columns": 2}, mixtures.DiagonalNormal(2)),
    ("diagonal student kernel", STUDENT, mixtures.DiagonalStudent(2, 4.0, 0.5, incomplete=True)),
    ("full student kernel", STUDENT, mixtures.FullStudent(2, 4.0, 0.5, incomplete=True)),
    (
        "known-variance normal kernel",
        {"columns": 1, "variance": 2.0, "prior_variance": 3.0},
        mixtures.KnownVarianceNormal(1, 2.0, 3.0),
    ),
    (
        "product kernel",
        {"parts": {"$tuple": [{"$full normal kernel": {"columns": 2}}]}},
        mixtures.Product((mixtures.FullNormal(2),)),
    ),
    ("dirichlet process", {"concentration": 2.0}, mixtures.DirichletProcess(2.0)),
    ("finite mixture", {"concentration": 2.0}, mixtures.FiniteMixture(2.0)),
    (
        "hierarchical dirichlet process",
        {"groups": 3, "concentration": 2.0, "group_concentration": 4.0},
        mixtures.HierarchicalDirichletProcess(3, 2.0, 4.0),
    ),
    (
        "mixture of finite mixtures",
        {"concentration": 2.0, "expected_components": 4.0},
        mixtures.MixtureOfFiniteMixtures(2.0, 4.0),
    ),
    ("pitman-yor process", {"discount": 0.1, "concentration": 2.0}, mixtures.PitmanYor(0.1, 2.0)),
    (
        "telescopic process",
        {"concentration": 2.0, "group_concentration": 4.0, "independent": True},
        dynamic.Telescopic(2.0, 4.0, True),
    ),
]


@pytest.mark.parametrize(("name", "settings", "part"), SPELLED, ids=[name for name, _, _ in SPELLED])
def test_kernels_and_priors_keep_their_stored_names(name, settings, part):
    classes = models.storage_of("dynamic clustering").classes
    assert values.decode({f"${name}": settings}, None, classes) == part, CHANGED
    assert values.decode(values.encode(part, classes)[0], None, classes) == part


def test_kernels_and_priors_as_options(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class MyNormal(mixtures.FullNormal):
        pass

    options = {"kernel": mixtures.Product((mixtures.FullNormal(2),)), "prior": mixtures.PitmanYor(0.1)}
    model = bmmjax.load(file_of("dp mixture")).set_params(**options)
    bmmjax.save(model, tmp_path / "m")
    assert bmmjax.load(tmp_path / "m").get_params() == model.get_params()
    with pytest.raises(ValueError, match=r"holds a MyNormal.*use pickle"):
        bmmjax.save(model.set_params(kernel=MyNormal(2)), tmp_path / "m")


def test_only_what_a_model_states_is_stored(tmp_path):
    model = bmmjax.load(file_of("dp mixture")).set_params(device="cpu:7", checkpoint="/scratch")
    model._a_new_cache = object()
    bmmjax.save(model, tmp_path / "m")
    loaded = bmmjax.load(tmp_path / "m")
    assert (loaded.device, loaded.checkpoint, hasattr(loaded, "_a_new_cache")) == (None, None, False)


def test_loading_counts_imports_no_other_model():
    program = (
        f"import sys, bmmjax; bmmjax.load({str(file_of('mixture fits'))!r});"
        "print({'bmmjax.mixtures', 'bmmjax.classifier', 'bmmjax.dynamic'} & set(sys.modules))"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert loaded.stdout.strip() == "set()"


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


def rewritten(tmp_path, name="beta-binomial mixture", replace=("", ""), arrays=(), packing=0, version=2):
    """A copy of a file, with some text replaced in its document, and other bytes for some `arrays`."""
    with zipfile.ZipFile(file_of(name, version)) as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        text = old.read("model.json").decode()
        assert replace[0] in text
        assert set(arrays) <= set(old.namelist())
        new.writestr("model.json", text.replace(*replace, 1))
        for part in old.namelist()[1:]:
            new.writestr(part, arrays[part] if part in arrays else old.read(part), packing)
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
        (('"beta-binomial mixture"', '"os:system"'), "'os:system', which bmmjax .* does not know"),
        (('"tol"', '"predict"'), "'predict', which .* Upgrade"),
        (('"tol"', '"__class__"'), "'__class__', which .* Upgrade"),
        (('"trials":', '"covariates":[1],"trials":'), "'covariates', which .* Upgrade"),
        (('"tol":null', '"tol":{"$eval":["1"]}'), "'eval', which .* Upgrade"),
        (('"tol":null', '"tol":{"$array":"state/fit/mean.npy"}'), "used twice"),
        (('"tol":null', '"tol":{"$objects":[[],[0,1000000000000]]}'), "claims the shape"),
        (('"tol":null', '"tol":{"$scalar":["a","U999999999"]}'), "has the type"),
        (('"tol":null', '"tol":' + "[" * 100_000), "damaged"),
        (('"seed"', '"sed"'), "damaged: it lacks the entry 'seed'"),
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
            bmmjax.load(rewritten(tmp_path, arrays={"state/fit/mean.npy": stream.getvalue()}))
    monkeypatch.setattr(archives, "_COMPRESSED_BYTES", 1000)
    with pytest.raises(ValueError, match="packed more tightly"):
        bmmjax.load(
            rewritten(tmp_path, arrays={"state/fit/mean.npy": bytes(10**6)}, packing=zipfile.ZIP_DEFLATED)
        )
    bmmjax.save(fitted("mixture fits"), tmp_path / "large")
    assert len(bmmjax.load(tmp_path / "large")) == 2


def test_an_option_that_a_file_lacks_takes_its_default(tmp_path):
    for version in (1, 2):
        path = rewritten(tmp_path, "dp mixture", ('"n_chains":2,', ""), version=version)
        assert bmmjax.load(path).n_chains == bmmjax.DPMixture().n_chains != 2


def test_a_setting_of_a_later_release(tmp_path):
    with pytest.raises(ValueError, match=r"'skew', which .* Upgrade"):
        bmmjax.load(rewritten(tmp_path, "dp mixture", ('"columns":2', '"columns":2,"skew":1')))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("dp mixture", '"columns":2'),
        ("dp mixture", '"groups":2'),
        ("dp mixture", 'tuple":[2'),
        ("dp mixture regressor", '"columns":2'),
        ("dp mixture classifier", '"columns":2'),
        ("dynamic clustering", '"columns":1'),
    ],
)
def test_false_sizes_in_the_document(tmp_path, name, size, version):
    with pytest.raises(ValueError, match=r"damaged: it states .?[12]00000000"):
        bmmjax.load(rewritten(tmp_path, name, (size, size + "000000000"), version=version))


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("beta-binomial mixture", "fit/n_components"),
        ("dp mixture", "labels"),
        ("dp mixture", "chains/draws/labels"),
        ("dp mixture classifier", "row_components"),
        ("dynamic clustering", "labels"),
        ("dynamic clustering", "cluster_numbers/0"),
    ],
)
def test_false_sizes_in_the_arrays(tmp_path, name, array):
    stream = io.BytesIO()
    with np.load(file_of(name)) as arrays:
        np.save(stream, np.full(arrays[f"state/{array}"].shape, 2 * 10**9))
    with pytest.raises(ValueError, match=r"damaged: it (states|puts)"):
        bmmjax.load(rewritten(tmp_path, name, arrays={f"state/{array}.npy": stream.getvalue()}))
