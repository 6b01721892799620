import mpmath
import numpy as np
import pytest
from references import exact_log_pmf
from scipy import stats

from bmmjax.betabinom.inference import tails


@pytest.mark.parametrize("n", [1, 12, 300])
@pytest.mark.parametrize(
    ("alpha", "beta"),
    [(2, 5), (0.01, 300), (0.3, 0.2), (400, 0.6), (1e-5, 1e-4), (3e3, 7e3), (3e12, 7e12), (0.7, 1e6)],
)
def test_count_tails_match_exact_sums(n, alpha, beta):
    pmf = [mpmath.exp(exact_log_pmf(h, n, alpha, beta)) for h in range(n + 1)]
    h = np.unique(np.append(np.linspace(0, n, 14).astype(int), [1, n - 1]))
    exact = [[float(sum(pmf[:i])) for i in h], [float(sum(pmf[i + 1 :])) for i in h]]
    found = tails.beta_binomial_tails(
        h, np.array(float(n)), np.array(alpha), np.array(beta), np.array(pmf, float)[h]
    )
    np.testing.assert_allclose(found, exact, rtol=1e-4, atol=1e-250)


def test_count_tails_at_a_billion_trials_follow_the_beta():
    h = np.array([1e8, 3e8, 6e8])
    below, above = tails.beta_binomial_tails(h, np.array(1e9), np.array(20.0), np.array(50.0), 0 * h)
    np.testing.assert_allclose(
        [below, above], [stats.beta.cdf(h / 1e9, 20, 50), stats.beta.sf(h / 1e9, 20, 50)], 1e-5
    )


@pytest.mark.parametrize("level", [0.0005, 0.025, 0.5, 0.975])
def test_quantiles_invert_the_mixture(level):
    generator = np.random.default_rng(0)
    weights, (alpha, beta) = (
        generator.dirichlet(np.ones(3), 200),
        10 ** generator.uniform(-0.3, 5, (2, 200, 3)),
    )
    x = tails.beta_mixture_quantile(weights, alpha, beta, level)
    np.testing.assert_allclose(
        (weights * stats.beta.cdf(x[:, None], alpha, beta)).sum(axis=1), level, rtol=1e-4
    )


def test_quantiles_of_spikes_are_the_ends():
    alpha, beta = np.array([[1e-9], [5.0]]), np.array([[5.0], [1e-9]])
    np.testing.assert_array_equal(tails.beta_mixture_quantile(np.ones((2, 1)), alpha, beta, 0.5), [0, 1])
