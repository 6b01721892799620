import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from references import simulate
from scipy import stats

from bmmjax import BetaBinomialMixture
from bmmjax.betabinom import LogitBetaBinomial, MixtureDistribution, mixture_model


@pytest.fixture(autouse=True)
def numpyro_promotes_ranks():
    with jax.numpy_rank_promotion("allow"):
        yield


def run_nuts(model, *arguments, draws=400):
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(0), *arguments)
    return {name: np.array(values, float) for name, values in mcmc.get_samples().items()}


def test_log_prob_samples_and_moments_agree_with_scipy():
    weights, alpha, beta, n = (
        np.array([0.3, 0.7]),
        np.array([1.0, 9.0]),
        np.array([6.0, 4.0]),
        np.array([5, 12]),
    )
    distribution, h = (
        MixtureDistribution(weights, alpha, beta, n, validate_args=False),
        np.arange(13)[:, None],
    )
    pmf = stats.betabinom.pmf(h[..., None], n[:, None], alpha, beta) @ weights
    np.testing.assert_allclose(np.exp(distribution.log_prob(h)), pmf, rtol=1e-5)
    np.testing.assert_allclose(distribution.mean, (h * pmf).sum(0), rtol=1e-5)
    np.testing.assert_allclose(distribution.variance, (h**2 * pmf).sum(0) - (h * pmf).sum(0) ** 2, rtol=1e-5)
    draws = np.array(jax.jit(lambda d: d.sample(jax.random.key(0), (40_000,)))(distribution))
    np.testing.assert_allclose((draws[:, None] == h).mean(axis=0), pmf, atol=0.008)


@pytest.mark.slow
def test_a_users_own_regression_runs_under_nuts_in_single_precision():
    generator = np.random.default_rng(0)
    x = generator.normal(size=150)
    h = generator.binomial(30, 1 / (1 + np.exp(0.5 - x)))

    def model(x, h):
        slope, offset = numpyro.sample("line", dist.Normal(0, 3).expand([2]).to_event(1))
        size = numpyro.sample("size", dist.LogNormal(12, 5))  # far into the binomial limit
        rate = jax.nn.sigmoid(slope * x + offset)[:, None]
        with numpyro.plate("rows", len(x)):
            numpyro.sample("h", MixtureDistribution(jnp.ones(1), rate * size, (1 - rate) * size, 30), obs=h)

    draws = run_nuts(model, x, h)
    np.testing.assert_allclose(draws["line"].mean(axis=0), [1, -0.5], atol=0.12)
    assert np.median(draws["size"]) > 1e4


def test_the_prior_is_the_stated_one():
    draws = Predictive(mixture_model, num_samples=4000)(jax.random.key(0), None, np.array([9, 9]), 3)
    assert draws["h"].shape == (4000, 2)
    assert (np.diff(draws["mean"]) >= 0).all()
    assert stats.kstest(np.ravel(draws["mean"]), stats.beta(0.5, 0.5).cdf).pvalue > 0.001
    assert (
        stats.kstest(np.ravel(draws["overdispersion"]), lambda x: np.log1p(9 * x) / np.log(10)).pvalue > 0.001
    )
    np.testing.assert_allclose(1 / (1 + draws["alpha"] + draws["beta"]), draws["overdispersion"], rtol=1e-3)


def test_frequency_weights_repeat_rows():
    point = {
        "weights": jnp.array([0.4, 0.6]),
        "mean_gaps": jnp.ones(3) / 3,
        "overdispersion_level": jnp.full(2, 0.4),
    }
    weighted, _ = log_density(mixture_model, ([1, 7, 3], [9, 8, 50], 2, [2, 1, 0]), {}, point)
    repeated, _ = log_density(mixture_model, ([1, 1, 7], [9, 9, 8]), {}, point)
    np.testing.assert_allclose(weighted, repeated, rtol=1e-5)


@pytest.mark.slow
def test_nuts_and_the_estimator_agree_on_a_new_rate():
    h = simulate(1, np.full(60, 25), [0.65, 0.35], [0.12, 0.65], [0.04, 0.04])
    draws, new = run_nuts(mixture_model, h, 25, draws=1500), np.array([0, 9, 21])[:, None, None]
    share = draws["weights"] * stats.betabinom.pmf(new, 25, draws["alpha"], draws["beta"])
    share /= share.sum(axis=(1, 2), keepdims=True)
    rate = stats.beta(draws["alpha"] + new, draws["beta"] + 25 - new)

    model = BetaBinomialMixture().fit(h, 25)
    table = model.shrink(new.ravel(), 25, level=0.9)
    np.testing.assert_allclose(table.estimate, (share * rate.mean()).sum(axis=(1, 2)), atol=0.008)
    np.testing.assert_allclose(
        (share * rate.cdf(table.high.to_numpy()[:, None, None])).sum(axis=(1, 2)), 0.95, atol=0.02
    )
    np.testing.assert_allclose(model.predict_proba(new.ravel(), 25), share.sum(axis=1), atol=0.04)


@pytest.mark.parametrize("weights", [jnp.ones(1), 1.0, jnp.ones(2) / 2, jnp.ones((5, 1))])
def test_shapes_without_a_component_axis_are_refused_under_jit(weights):
    with pytest.raises(ValueError, match="last axis of each must be the component"):
        jax.jit(lambda a: MixtureDistribution(weights, a, a, 10).log_prob(3))(jnp.ones(5))


def test_the_logit_distribution_samples_its_pmf_and_survives_large_logits():
    distribution, exact = (
        LogitBetaBinomial(jnp.array([-1.0, 90.0]), -np.log(6), 9),
        stats.betabinom(9, 1.61365, 4.38635),
    )
    draws = distribution.sample(jax.random.key(0), (20_000,))
    np.testing.assert_allclose(np.bincount(draws[:, 0]) / 20_000, exact.pmf(np.arange(10)), atol=0.01)
    assert (draws[:, 1] == 9).all()
    np.testing.assert_allclose(distribution.log_prob(jnp.array([2, 9])), [exact.logpmf(2), 0], atol=1e-4)
    np.testing.assert_allclose([distribution.mean[0], distribution.variance[0]], exact.stats(), rtol=1e-4)
