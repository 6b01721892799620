"""The Gibbs kernels through numpyro's and ArviZ's tools."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive, log_likelihood
from scipy import special, stats
from with_arviz import arviz, loo

from bmmjax import dynamic, mixtures
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures import mixture_model

X = np.random.default_rng(0).normal(np.repeat([[-2], [2]], [45, 15], axis=0), 0.3)
KNOWN = mixtures.KnownVarianceNormal(1, 0.09)
MODEL = KNOWN, mixtures.DirichletProcess(), 6


@pytest.fixture(autouse=True)
def as_the_manual_advises():
    with jax.enable_x64(True):
        yield


def two_chains(kernel, **options):
    options = {"num_warmup": 60, "num_samples": 100, "chain_method": "vectorized"} | options
    return MCMC(kernel, num_chains=2, progress_bar=False, **options)


@pytest.fixture(scope="module")
def finished():
    with jax.enable_x64(True):
        mcmc = two_chains(mixtures.Gibbs())
        mcmc.warmup(jax.random.key(0), X, *MODEL)
        mcmc.run(jax.random.key(1), X, *MODEL)
    return mcmc


def assert_like_the_data(simulated):
    assert np.mean(np.abs(np.abs(simulated) - 2) < 1) > 0.95
    assert np.mean(simulated > 0) == pytest.approx(0.25, abs=0.05)


def test_predictive_simulates_from_the_posterior(finished):
    simulated = Predictive(mixture_model, finished.get_samples())(jax.random.key(2), None, *MODEL, n_rows=50)
    assert simulated["x"].shape == (200, 50, 1)
    assert_like_the_data(simulated["x"])


def test_log_likelihood_scores_each_row(finished):
    draws = jax.device_get(finished.get_samples())
    by_component = stats.norm.logpdf(X, draws["mean"][:, None, :, 0], 0.3) + draws["log_weights"]
    found = log_likelihood(mixture_model, draws, X, *MODEL)["log_likelihood"]
    np.testing.assert_allclose(found, special.logsumexp(by_component, axis=-1), atol=1e-8)


def test_arviz_reads_the_run(finished):
    data = arviz.from_numpyro(finished, log_likelihood=True)
    assert data.posterior["labels"].shape == (2, 100, 60)
    exact = np.log(stats.norm.pdf(X, [-2, 2], 0.3) @ [0.75, 0.25]).sum()
    assert loo(data)[0] == pytest.approx(exact, abs=6)


def test_a_run_continues_from_the_last_state(finished):
    mcmc = two_chains(mixtures.Gibbs())
    mcmc.post_warmup_state = finished.last_state
    mcmc.run(mcmc.post_warmup_state.rng_key, X, *MODEL)
    assert mcmc.last_state.chain.sweeps.tolist() == [260, 260]
    assert not np.isin(mcmc.get_samples()["concentration"], finished.get_samples()["concentration"]).any()


PANEL = np.random.default_rng(1).normal(X[:, None], 0.1, (60, 3, 1))
STARTS = {
    "mixture": (mixtures.Gibbs, (X, *MODEL)),
    "panel": (dynamic.Gibbs, (PANEL, KNOWN, dynamic.Telescopic(), 6)),
}


@pytest.mark.parametrize("name", STARTS)
def test_chains_start_apart_or_from_given_labels(name):
    kind, arguments = STARTS[name]
    keys, shape = jax.random.split(jax.random.key(0)), arguments[0].shape[:-1]
    first, second = kind().init(keys, 10, None, arguments).z["labels"]
    assert (first != second).any()
    given = np.random.default_rng(0).integers(6, size=(2, *shape))
    np.testing.assert_array_equal(kind().init(keys, 10, {"labels": given}, arguments).z["labels"], given)
    for wrong, message in [
        ({"mean": np.zeros((2, 6, 1))}, "labels alone"),
        ({"labels": given[:, 1:]}, "of shape"),
        ({"labels": given + 1}, "from 0 to"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind().init(keys, 10, wrong, arguments)


@pytest.mark.slow
def test_a_panels_draws_work_with_numpyro_and_arviz():
    _, (x, *model) = STARTS["panel"]
    mcmc = two_chains(dynamic.Gibbs(), num_warmup=100, chain_method="sequential")
    mcmc.warmup(jax.random.key(0), x, *model)
    mcmc.run(mcmc.post_warmup_state.rng_key, x, *model)
    predict = Predictive(dynamic.telescopic_model, mcmc.get_samples())
    assert_like_the_data(predict(jax.random.key(1), None, *model, n_subjects=50, n_times=3)["x"])
    pointwise = arviz.from_numpyro(mcmc, log_likelihood=True).log_likelihood["log_likelihood"]
    assert pointwise.shape == (2, 100, 60)
    np.testing.assert_allclose(pointwise[:, -1].sum("subject"), mcmc.last_state.chain.log_likelihood)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler", [mixtures.Gibbs(), NUTS(mixture_model, max_tree_depth=6)], ids=["gibbs", "nuts"]
)
def test_the_number_of_components_is_drawn_from_its_posterior(sampler):
    model = KNOWN, mixtures.MixtureOfFiniteMixtures(), 4
    mcmc = MCMC(sampler, num_warmup=300, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0), X, *model)
    draws = mcmc.get_samples()
    simulated = Predictive(mixture_model, draws)(jax.random.key(2), None, *model, n_rows=50)
    np.testing.assert_allclose(np.exp(simulated["log_weights"]), np.exp(draws["log_weights"]), atol=1e-9)
    assert_like_the_data(simulated["x"])


MIXED = mixtures.Product((mixtures.DiagonalStudent(2), mixtures.Categorical((3, 2))))
PAIRS = {
    "full": (mixtures.AdaptiveStudent(3), mixtures.PitmanYor()),
    "mixed": (MIXED, mixtures.HierarchicalDirichletProcess(2)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_site_values_invert_the_prior_and_have_its_law(name):
    kernel, prior = PAIRS[name]

    def parameters():
        return kernel.sample_prior(3), prior.sample_prior(3)

    def round_trip(key):
        with handlers.trace() as sites, handlers.seed(rng_seed=key):
            (hyper, atoms), weights = first = parameters()
        stream = RandomStream(jax.random.fold_in(key, 99))
        values = kernel.site_values(stream, hyper, atoms)
        values |= prior.site_values(stream, weights.state, weights.log_weights[0])
        second = handlers.substitute(parameters, values)()
        bounded = [
            (x[0], x[1].state["concentration"], jax.numpy.exp(x[1].log_weights)) for x in (first, second)
        ]
        return bounded, {name: (site["value"], values[name]) for name, site in sites.items()}

    with double_precision():
        keys = jax.random.split(jax.random.key(0), 3000)
        both, sites = jax.device_get(jax.jit(lambda keys: jax.lax.map(round_trip, keys))(keys))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6), *both)
    for site, pair in sites.items():
        assert stats.ks_2samp(*(x.reshape(3000, -1)[:, -1] for x in pair)).pvalue > 1e-4, site


def test_groups_out_of_range_are_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        mixture_model(X[:3], KNOWN, mixtures.HierarchicalDirichletProcess(2), groups=[0, 1, 2])
