import signal
import socket

import jax
import jobs
import numpy as np
import optax
import pandas as pd
import pytest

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


def test_finished_series_are_not_fitted_again(tmp_path, monkeypatch):
    expected = bmmjax.fit_many(H, 10, checkpoint=tmp_path / "new" / "folder").to_frame()
    monkeypatch.setattr(blocks, "fit_models", None)
    pd.testing.assert_frame_equal(
        bmmjax.fit_many(H, 10, checkpoint=tmp_path / "new" / "folder").to_frame(), expected
    )


def test_another_jobs_checkpoint_is_refused_and_kept(tmp_path):
    bmmjax.fit_many(H, 10, checkpoint=tmp_path)
    before, other = {path: path.read_bytes() for path in tmp_path.iterdir()}, H.copy()
    other[-1, -1] = 10 - other[-1, -1] // 2
    with pytest.raises(ValueError, match="differs in its data"):
        bmmjax.fit_many(other, 10, checkpoint=tmp_path)
    for options in ({"n_components": 1}, {"random_state": 1}, {"tol": 1e-3}):
        with pytest.raises(ValueError, match="differs in its settings"):
            bmmjax.fit_many(H, 10, checkpoint=tmp_path, **options)
    with pytest.raises(ValueError, match="another job"):
        jobs.growing(None, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="optimizer"):
        bmmjax.fit_many(H, 10, checkpoint=tmp_path, optimizer=optax.adam(0.1))
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_chains_refuse_other_settings(tmp_path):
    jobs.growing(None, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="differs in its settings"):
        jobs.growing(None, checkpoint=tmp_path, concentration=2.0)


@pytest.mark.parametrize("pattern", ["*.npz", "*.json"])
def test_a_damaged_checkpoint_is_named(tmp_path, pattern):
    bmmjax.fit_many(H, 10, checkpoint=tmp_path)
    path = next(tmp_path.glob(pattern))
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
