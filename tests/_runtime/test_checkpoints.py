import contextlib
import signal
import socket

import jax
import jobs
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

import bmmjax
from bmmjax._runtime.checkpoints import Checkpoint
from bmmjax.betabinom.fitting import blocks
from bmmjax.mixtures import chains

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
H = np.random.default_rng(0).integers(11, size=(30, 20))


def assert_same(got, expected):
    np.testing.assert_equal(jax.tree.map(np.asarray, got), jax.tree.map(np.asarray, expected))


def test_chains_that_stop_after_every_save_end_as_an_unbroken_run_does(tmp_path, monkeypatch):
    expected, save, stops = jobs.growing(None), Checkpoint.save, 0
    assert expected[2:] == (6, 64)

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    monkeypatch.setattr(chains, "_SECONDS_BETWEEN_SAVES", 0)
    while stops < 200:
        try:
            assert_same(jobs.growing(None, checkpoint=tmp_path), expected)
            break
        except KeyboardInterrupt:
            stops += 1
    assert 40 < stops < 200


@pytest.mark.parametrize("kind", [bmmjax.DPMixture, bmmjax.DynamicClustering])
def test_chains_go_on_after_max_sweeps_is_raised(tmp_path, monkeypatch, kind):
    x = np.random.default_rng(0).normal(size=(60, 1 if kind is bmmjax.DPMixture else 2))
    options = {"kernel": "full"} if kind is bmmjax.DPMixture else {"coarsen": False}
    model = kind(4, max_components=4, n_chains=2, n_sweeps=8, max_sweeps=16, **options)
    expected = model.fit(x).posterior_
    assert model.n_iter_ == 16
    assert not model.set_params(max_sweeps=8, checkpoint=tmp_path).fit(x).converged_
    sweeps = []
    monkeypatch.setattr(chains, "progress_bar", lambda *_: contextlib.nullcontext(sweeps.append))
    assert model.set_params(max_sweeps=16).fit(x).posterior_.identical(expected)
    assert (sweeps[0], sum(sweeps)) == (8, 16)


def test_finished_series_are_not_fitted_again(tmp_path, monkeypatch):
    expected = bmmjax.fit_many(H, 10, checkpoint=tmp_path / "new" / "folder").to_frame()
    monkeypatch.setattr(blocks, "fit_models", pytest.fail)
    pd.testing.assert_frame_equal(
        bmmjax.fit_many(H, 10, checkpoint=tmp_path / "new" / "folder").to_frame(), expected
    )


def test_jobs_that_share_a_folder_never_take_each_others_work(tmp_path):
    bmmjax.fit_many(H, 10, checkpoint=tmp_path)
    before, other = {path: path.read_bytes() for path in tmp_path.iterdir()}, H.copy()
    other[-1, -1] = 10 - other[-1, -1] // 2
    others = [(other, {}), (H, {"n_components": 1}), (H, {"random_state": 1}), (H, {"tol": 1e-3})]
    for number, (h, options) in enumerate(others, 2):
        shared = bmmjax.fit_many(h, 10, checkpoint=tmp_path, **options)
        pd.testing.assert_frame_equal(shared.to_frame(), bmmjax.fit_many(h, 10, **options).to_frame())
        assert len(list(tmp_path.iterdir())) == number * len(before)
    assert before == {path: path.read_bytes() for path in before}
    with pytest.raises(ValueError, match="optimizer"):
        bmmjax.fit_many(H, 10, checkpoint=tmp_path, optimizer=optax.adam(0.1))


def test_each_fold_and_setting_of_a_search_has_a_checkpoint(tmp_path):
    def scores(folder):
        model = bmmjax.DPMixture(
            4, max_components=4, n_chains=2, n_sweeps=24, max_sweeps=24, checkpoint=folder
        )
        search = GridSearchCV(model, {"random_state": [0, 1]}, cv=2, refit=False, error_score="raise")
        return search.fit(np.random.default_rng(0).normal(size=(60, 1))).cv_results_["mean_test_score"]

    assert_same([scores(tmp_path), scores(tmp_path)], [scores(None)] * 2)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_damaged_checkpoint_is_named(tmp_path):
    bmmjax.fit_many(H, 10, checkpoint=tmp_path)
    path = next(tmp_path.iterdir())
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        bmmjax.fit_many(H, 10, checkpoint=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("job", "saves"), [("series", 3), ("panel", 30)])
def test_a_killed_process_resumes(tmp_path, job, saves):
    def run(folder, after):
        arguments = "cpu", job, "--checkpoint", tmp_path / folder, "--kill-after", after
        return jobs.finish(jobs.start(tmp_path / f"{folder}.out", *arguments))[0]

    assert [run("whole", 0), run("broken", saves), run("broken", 0)] == [0, -signal.SIGKILL, 0]
    whole, resumed = (pd.read_pickle(tmp_path / f"{name}.out") for name in ("whole", "broken"))
    assert_same(resumed[job], whole[job])
    assert 0 < len(resumed["saves"]) <= len(whole["saves"]) - saves


@pytest.mark.slow
def test_a_distributed_job_resumes(tmp_path):
    def run(folder, after):
        with socket.create_server(("127.0.0.1", 0)) as free:
            arguments = ["distributed", "mixture", "--port", free.getsockname()[1], "--kill-after", after]
        arguments += ["--checkpoint", tmp_path / folder, "--process"]
        first, second = (jobs.start(tmp_path / f"{folder}{i}.out", *arguments, i) for i in range(2))
        status = jobs.finish(first)[0]
        if status:
            second.kill()
        jobs.finish(second)
        return status

    assert [run("whole", 0), run("broken", 20), run("broken", 0)] == [0, -signal.SIGKILL, 0]
    whole, resumed = (pd.read_pickle(tmp_path / f"{name}0.out") for name in ("whole", "broken"))
    assert_same(resumed["mixture"], whole["mixture"])
    assert len(resumed["saves"]) == len(whole["saves"]) - 20
