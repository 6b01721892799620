"""The Gibbs sampler against the numpyro model that defines it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, Predictive
from scipy import special, stats

from bmmjax import mixtures
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures import gibbs, mixture_model
from bmmjax.mixtures.models import as_sites
from bmmjax.mixtures.rows import make_rows

ROWS, K = 6, 4
GROUPS = np.array([0, 0, 0, 1, 1, 1])
MIXED = mixtures.Product((mixtures.DiagonalNormal(2), mixtures.Categorical((3,))))
MODELS = {
    "full": (mixtures.FullNormal(2), mixtures.DirichletProcess(), None),
    "adaptive": (mixtures.AdaptiveStudent(2, 8.0, 0), mixtures.DirichletProcess(), None),
    "mixed, grouped": (MIXED, mixtures.HierarchicalDirichletProcess(2), GROUPS),
    "pitman-yor": (mixtures.KnownVarianceNormal(1, 1.0), mixtures.PitmanYor(), None),
    "mixture of finite": (
        mixtures.KnownVarianceNormal(1, 1.0),
        mixtures.MixtureOfFiniteMixtures(0.5, 3),
        None,
    ),
}


@pytest.fixture(autouse=True)
def as_the_estimators_run():
    with double_precision():
        yield


def watched(sites):
    """Bounded or light-tailed functions of one draw, none of which depends on label names."""
    labels = sites["labels"]
    values = [labels[0] == labels[1], labels[0] == labels[-1], jnp.exp(sites["log_weights"][0, labels[0]])]
    for name, value in sorted(sites.items()):
        last = name.rpartition(".")[2]
        if last in ("mean", "root", "precision", "log_probability"):
            values += [jnp.log(jnp.abs(value[labels[0]].ravel()[i]) + 0.1) for i in (0, -1)]
        elif last in (
            "df",
            "strength",
            "covariance",
            "variance",
            "smoothing",
            "shrinkage",
            "column_variance",
            "concentration",
            "group_concentration",
        ):
            values += [jnp.log(value.ravel()[-1])]
    return jnp.array(values, float)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_geweke(name):
    """Sweeps that alternate with new data have the prior as their law, which the model draws directly."""
    kernel, prior, groups = MODELS[name]
    forward = Predictive(mixture_model, num_samples=20_000, parallel=True)
    expected = jax.jit(
        lambda key: jax.vmap(watched)(forward(key, None, kernel, prior, K, groups=groups, n_rows=ROWS))
    )(jax.random.key(0))
    sampler, rows = (
        gibbs.Sampler(kernel, prior, K),
        jax.device_put(make_rows(np.zeros((ROWS, kernel.width)), groups)),
    )

    def step(carry, key):
        state = carry[0]._replace(imputed=kernel.with_latent(carry[1]) if kernel.has_latent else None)
        state = sampler.sweep(state, rows._replace(values=carry[1]), 0)
        labels = state.partition.labels[0]
        x = kernel.simulate(key, {name: atom[labels] for name, atom in state.parameters.atoms.items()}, None)
        return (state, x.T[None]), watched(as_sites(state.parameters) | {"labels": labels[:ROWS]})

    start = sampler.init(jax.random.key(1), np.zeros(rows.valid.shape, int), rows), rows.values
    found = np.array(jax.lax.scan(step, start, jax.random.split(jax.random.key(2), 101_000))[1])[1000:]
    for power in (1, 2):
        batches, direct = (found**power).reshape(50, -1, found.shape[1]).mean(1), np.array(expected) ** power
        error = np.sqrt(batches.var(0) / 50 + direct.var(0) / len(direct)) + 1e-9
        assert np.abs((batches.mean(0) - direct.mean(0)) / error).max() < 4.5


@pytest.mark.parametrize("name", ["full", "mixed, grouped"])
def test_the_sampler_and_the_model_have_one_likelihood(name):
    kernel, prior, groups = MODELS[name]
    x = np.random.default_rng(0).integers(0, 3, (ROWS, kernel.width)).astype(float)

    @jax.jit
    def both(key):
        trace = handlers.trace(handlers.seed(mixture_model, key)).get_trace(
            x, kernel, prior, K, groups=groups, cell_variance=0.1
        )
        rows = jax.device_put(make_rows(x, groups, 0.1))
        state = gibbs.Sampler(kernel, prior, K).init(key, jnp.zeros(rows.valid.shape, int), rows)
        atoms = {name: trace[name]["value"] for name in state.parameters.atoms}
        parameters = state.parameters._replace(atoms=atoms, log_weights=trace["log_weights"]["value"])
        value = gibbs.draw_labels(RandomStream(key), kernel, parameters, rows, state.partition.labels)[2]
        return trace["log_likelihood"]["fn"].log_factor.sum(), value

    np.testing.assert_allclose(*both(jax.random.key(3)), rtol=1e-10)


def test_the_model_integrates_missing_values_out():
    x = np.array([[0.3, np.nan, -1.0], [np.nan, np.nan, 0.5], [0.1, 0.2, 0.3]])

    def sites(key):
        trace = handlers.trace(handlers.seed(mixture_model, key)).get_trace(
            x, mixtures.FullNormal(3), mixtures.FiniteMixture(), 2
        )
        return trace["log_likelihood"]["fn"].log_factor.sum(), *(
            trace[name]["value"] for name in ("mean", "root", "log_weights")
        )

    value, mean, root, log_weights = map(np.array, jax.jit(sites)(jax.random.key(0)))
    covariance = np.linalg.inv(root.transpose(0, 2, 1) @ root)
    terms = [
        [
            stats.multivariate_normal(mean[k, seen], covariance[k][np.ix_(seen, seen)]).logpdf(row[seen])
            for k in (0, 1)
        ]
        for row, seen in zip(x, ~np.isnan(x), strict=True)
    ]
    assert value == pytest.approx(special.logsumexp(terms + log_weights, axis=1).sum())


@pytest.mark.slow
def test_gibbs_as_a_numpyro_kernel_with_vectorised_chains():
    truth = np.arange(1500) % 2
    x = (2.0 * truth - 1 + np.random.default_rng(0).normal(0, 0.1, 1500))[:, None]
    mcmc = MCMC(
        mixtures.Gibbs(),
        num_warmup=60,
        num_samples=10,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(
        jax.random.key(0),
        x,
        mixtures.KnownVarianceNormal(1, 0.01),
        mixtures.DirichletProcess(0.01),
        n_components=6,
    )
    draws = mcmc.get_samples(group_by_chain=True)
    assert draws["mean"].shape == (2, 10, 6, 1)
    means = np.take_along_axis(np.array(draws["mean"])[..., 0], np.array(draws["labels"]), -1)
    assert np.abs(means - (2 * truth - 1)).mean() < 0.02
