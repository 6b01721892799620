import numpy as np
import pytest
from scipy import signal
from with_arviz import arviz

from bmmjax.mixtures import diagnostics


def autoregressive(seed, shape, correlation):
    return signal.lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=shape))


@pytest.mark.parametrize("shape", [(4, 250), (2, 51), (3, 12), (2, 4)])
@pytest.mark.parametrize("correlation", [-0.7, 0, 0.6, 0.99])
def test_r_hat_and_effective_size_are_those_of_arviz(shape, correlation):
    for seed in range(5):
        smooth = autoregressive(seed, shape, correlation)
        widening = np.arange(1, shape[0] + 1)[:, None]
        for trace in (smooth, smooth * widening, smooth + widening, np.round(2 * smooth + widening)):
            with np.errstate(divide="ignore", invalid="ignore"):
                expected = arviz.rhat(trace), arviz.ess(trace)
            np.testing.assert_allclose(
                [diagnostics.r_hat(trace), diagnostics.effective_size(trace)], expected
            )


def verdict(labels=None, **traces):
    labels = np.tile(np.arange(200) % 2, (4, 100, 1)) if labels is None else labels
    return diagnostics.diagnose(traces, labels)


def test_a_negligible_difference_is_reported_but_does_not_stop_the_run():
    apart = 1e-4 * (autoregressive(0, (4, 100), 0) + 10 * np.arange(4)[:, None])
    found = verdict(log_likelihood=apart, concentration=np.ones((4, 100)))
    assert found.r_hat["log_likelihood"] == pytest.approx(arviz.rhat(apart))
    assert found.r_hat["log_likelihood"] > 2
    assert found.converged


def test_only_the_failed_test_is_named():
    noise = autoregressive(0, (4, 100), 0)
    (failure,) = verdict(
        log_likelihood=noise, n_clusters=np.repeat([[2], [2], [2], [3]], 100, 1)
    ).failed_tests()
    assert failure.startswith("R-hat of n_clusters is")
    labels = np.stack([np.tile(np.arange(200) % size, (100, 1)) for size in (2, 2, 2, 3)])
    (failure,) = verdict(labels, log_likelihood=noise).failed_tests()
    assert failure.startswith("partitions from different chains")
