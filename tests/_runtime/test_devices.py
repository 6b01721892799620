import contextlib
import functools
import re
import socket

import jax
import jobs
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import bmmjax
from bmmjax import dynamic, mixtures
from bmmjax._numerics.packing import pack
from bmmjax._runtime import devices, threads
from bmmjax._runtime.devices import double_precision
from bmmjax.betabinom.fitting import descent
from bmmjax.cli import run
from bmmjax.dynamic import gibbs as panel_gibbs
from bmmjax.dynamic.panel import make_panel
from bmmjax.mixtures import gibbs, rows

JOBS = ["series", "mixture", "panel"]
ignore_convergence = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")


@functools.cache
def on_one_cpu(job):
    return getattr(jobs, job)(None, device="cpu")


def assert_agrees(job, got):
    expected = on_one_cpu(job)
    if job == "series":
        assert got.index.equals(expected.index)
        np.testing.assert_allclose(got.log_likelihood, expected.log_likelihood, atol=1e-3)
        return
    labels, summary, densities, traces = got
    assert adjusted_rand_score(np.ravel(labels), np.ravel(expected[0])) > 0.96
    if job == "panel":
        assert labels.index.equals(expected[0].index)
    pd.testing.assert_frame_equal(
        summary.filter(regex="share|mean|sd"), expected[1].filter(regex="share|mean|sd"), atol=0.1, rtol=0
    )
    # Thirty seeds on one device span 0.012.
    np.testing.assert_allclose(np.mean(densities), np.mean(expected[2]), atol=0.015)
    # Sums that missed a device, or noise that devices shared, would shift or widen these.
    for name in traces.columns.intersection(["log_likelihood", "group_concentration", "inverse_tail_df"]):
        assert abs(traces[name].mean() - expected[3][name].mean()) < 1.2 * expected[3][name].std(), name
        assert 0.5 < traces[name].std() / expected[3][name].std() < 2, name


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("abacus", "must be 'cpu', 'gpu'"),
        (0, "must be"),
        ("cpu:9", "the last of that kind"),
        ("distributed", "only fit_many"),
    ],
)
def test_a_wrong_device_is_named(device, message):
    with pytest.raises(ValueError, match=message):
        bmmjax.BetaBinomialMixture(device=device).fit([0, 1], 2)


def test_the_commands_take_a_device(capsys):
    with pytest.raises(SystemExit, match="2"):
        run(["fit", "examples/rat_tumours.csv", "--device", "gpu:99"])
    assert "device is 'gpu:99'" in capsys.readouterr().err


@contextlib.contextmanager
def as_an_accelerator():
    """The CPU takes the sizes and the branches that any other device gets."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_SMALL_CACHE_PLATFORMS", ())
        patch.setattr(jax.lax, "platform_dependent", lambda *arguments, default, cpu: default(*arguments))
        # Batched LAPACK calls from two threads can hang on a CPU.
        patch.setattr(threads, "worker_count", lambda _: 1)
        jax.clear_caches()
        try:
            yield
        finally:
            jax.clear_caches()


@pytest.mark.slow
@ignore_convergence
def test_an_accelerators_sizes_and_sums_give_the_same_results():
    frame, groups = jobs.table()
    many = pd.concat([frame] * 4)
    for job in ("series", "mixture"):
        on_one_cpu(job)
    fitted = bmmjax.DPMixtureClassifier().fit(frame, groups)
    expected = fitted.predict_proba(many)
    with as_an_accelerator():
        for job in ("series", "mixture"):
            assert_agrees(job, getattr(jobs, job)(None))
        np.testing.assert_allclose(fitted.predict_proba(many), expected, rtol=1e-9)
        assert clone(fitted).fit(frame, groups).loo_log_loss_ == pytest.approx(fitted.loo_log_loss_, abs=0.01)


@pytest.mark.slow
def test_the_fitter_and_the_sweeps_lower_for_cuda_without_the_hosts_help():
    x = np.where(np.arange(6000).reshape(-1, 2) % 7, 1.0, np.nan)
    kernel, export = (
        mixtures.FullStudent(2).for_data(x),
        functools.partial(jax.export.export, platforms=["cuda"]),
    )
    with double_precision():
        table, plan = np.repeat(pack(descent.layout(None, 5)), 64, axis=0), np.zeros(5 + 3 * 64, int)
        programs = [export(descent.descend)(table, plan, np.zeros((100, 3)), None, 5)]
        for kind, prior, data, mask in (
            (gibbs.Sampler, mixtures.DirichletProcess(), rows.make_rows(x), "valid"),
            (panel_gibbs.PanelSampler, dynamic.Telescopic(), make_panel(x.reshape(-1, 3, 2)), "present"),
        ):
            sampler, labels = kind(kernel, prior, 4), getattr(data, mask).astype(int)
            state = jax.eval_shape(sampler.init, jax.random.key(0), labels, data)
            programs.append(export(jax.jit(sampler.advance))(state, data, 1, 0))
    for program in programs:
        assert "stablehlo.while" in program.mlir_module()
        assert not re.search("lapack|callback", program.mlir_module())


@pytest.mark.slow
@ignore_convergence
def test_several_devices_agree_with_one(tmp_path):
    assert jobs.finish(jobs.start(tmp_path / "out", "all", *JOBS, devices=3)) == [0]
    for job, result in pd.read_pickle(tmp_path / "out").items():
        assert_agrees(job, result)


@pytest.mark.slow
@ignore_convergence
def test_two_processes_with_their_own_shards_agree_with_one_device(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        arguments = ["distributed", *JOBS, "copies", "--port", free.getsockname()[1], "--process"]
    assert jobs.finish(*(jobs.start(tmp_path / str(i), *arguments, i) for i in range(2))) == [0, 0]
    first, second = (pd.read_pickle(tmp_path / str(i)) for i in range(2))
    assert "the same data" in first["copies"]
    for job in JOBS:
        assert_agrees(job, first[job])
        np.testing.assert_equal(jax.tree.map(np.asarray, first[job]), jax.tree.map(np.asarray, second[job]))


@needs_gpu
@ignore_convergence
@pytest.mark.parametrize("job", JOBS)
def test_a_gpu_agrees_with_the_cpu(job):
    assert_agrees(job, getattr(jobs, job)(None, device="gpu"))


@needs_gpu
def test_a_gpu_gives_the_same_values_at_the_same_parameters():
    (x, y), (h, n) = (
        load_iris(return_X_y=True),
        pd.read_csv("examples/rat_tumours.csv")[["h", "n"]].T.to_numpy(),
    )
    fits = [
        (bmmjax.BetaBinomialMixture(device="gpu").fit(h, n), "score_samples", (h, n)),
        (bmmjax.DPMixture(device="gpu").fit(x), "score_samples", (x,)),
        (bmmjax.DPMixtureClassifier(device="gpu").fit(x, y), "predict_log_proba", (x,)),
    ]
    for model, method, data in fits:
        on_gpu = getattr(model, method)(*data)
        np.testing.assert_allclose(
            getattr(model.set_params(device="cpu"), method)(*data), on_gpu, 1e-10, 1e-12
        )


@pytest.mark.parametrize("n_subjects", [3, 120, 3000])
def test_subjects_keep_their_places_in_the_blocks_of_several_devices(monkeypatch, n_subjects):
    monkeypatch.setattr(rows, "local_devices", lambda: [None] * 3)
    x = np.arange(2.0 * n_subjects).reshape(n_subjects, 2, 1)
    panel = make_panel(x)
    assert len(panel.valid) % 3 == 0
    np.testing.assert_array_equal(panel.values[:, 1, 0].ravel()[panel.position[:n_subjects]], x[:, 1, 0])
