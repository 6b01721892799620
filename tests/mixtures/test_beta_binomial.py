"""The beta-binomial kernel, under the sampler of dense rows and under that of count pairs."""

import dataclasses

import enumeration as exact
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from scipy import special, stats
from test_enumeration import assert_matches

from bmmjax import mixtures
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._runtime.devices import double_precision
from bmmjax.clones.entries import check_counts
from bmmjax.clones.sampler import CountSampler, Start, make_pair_rows
from bmmjax.mixtures import gibbs
from bmmjax.mixtures.kernels.beta_binomial import Columns, Expansion, pair_expansion
from bmmjax.mixtures.rows import make_rows

KERNEL = mixtures.BetaBinomial(2, strength=0.7, centre=(-0.5, 1.0), level=(1.5, 1.2), slope=(0.4, 0.5))
H = np.array([[0, 1], [1, 0], [9, 2], [12, 0], [3, 5], [0, 1]])
N = np.array([[14, 3], [9, 0], [12, 4], [13, 1], [10, 5], [1, 6]])


@pytest.fixture(autouse=True)
def _in_double_precision():
    with double_precision():
        yield


def shapes(logit, level, slope):
    rate, rest = special.expit(logit), special.expit(-logit)
    size = np.exp(level) / (4 * rate * rest) ** slope
    return size * rate, size * rest


def test_the_expansion_against_differences_of_scipy():
    h, n, logit = np.array([0.0, 3, 40, 1]), np.array([5.0, 9, 200, 1]), np.array([-3, 0.5, -1, 2])
    level, slope, step = np.array([1, 3, 2, 0.5]), np.array([0.5, -0.3, 1, 0.2]), 1e-3

    def log_pmf(in_logit, in_level):
        return stats.betabinom.logpmf(h, n, *shapes(logit + in_logit, level + in_level, slope))

    def derivatives(low, middle, high):
        return (high - low) / (2 * step), (2 * middle - low - high) / step**2

    log_size = np.log(np.add(*shapes(logit, level, slope)))
    found, rate = Expansion(*jax.jit(pair_expansion)(h, n, logit, log_size, slope)), special.expit(logit)
    trials = found.successes + found.failures
    np.testing.assert_allclose(found.value + np.log(special.comb(n, h)), log_pmf(0, 0), atol=1e-11)
    np.testing.assert_allclose(
        [found.successes - trials * rate, trials * rate * (1 - rate), *found[3:5]],
        [
            *derivatives(*(log_pmf(x, 0) for x in (-step, 0, step))),
            *derivatives(*(log_pmf(0, x) for x in (-step, 0, step))),
        ],
        atol=1e-5,
    )


def test_the_model_against_scipy_and_its_sites_give_back_the_atoms():
    def sites(key, given_sites):
        model = handlers.substitute(handlers.seed(mixtures.mixture_model, key), given_sites)
        x = np.where(N == 0, np.nan, H)
        trace = handlers.trace(model).get_trace(x, KERNEL, mixtures.DirichletProcess(), 3, given=N + (N == 0))
        return {name: site["value"] for name, site in trace.items()} | {
            "log_likelihood": trace["log_likelihood"]["fn"].log_factor
        }

    @jax.jit
    def there_and_back(key):
        first = sites(key, {})
        inverse = KERNEL.site_values(RandomStream(key), {"share": first["share"]}, first)
        return first, sites(jax.random.fold_in(key, 1), inverse)

    kinds = set()
    for seed in range(4):
        first, again = jax.device_get(there_and_back(jax.random.key(seed)))
        logs = stats.betabinom.logpmf(
            H[:, None], N[:, None], *shapes(*map(first.get, ["logit", "level", "slope"]))
        )
        expected = special.logsumexp(logs.sum(-1) + first["log_weights"], axis=1)
        np.testing.assert_allclose(first["log_likelihood"], expected, rtol=1e-9)
        for name in ("logit", *Columns._fields):
            np.testing.assert_allclose(again[name], first[name], rtol=1e-9)
        np.testing.assert_array_equal(np.ptp(first["logit"], axis=0) > 0, first["differs"][0])
        kinds |= set(first["differs"][0])
    assert kinds == {0, 1}


def exact_posterior(n_components):
    """Every partition and its probability, by quadrature over each column's four kinds of parameter."""
    nodes, weights = special.roots_hermitenorm(12)
    centre, level, slope = (mean + sd * nodes for mean, sd in (KERNEL.centre, KERNEL.level, KERNEL.slope))
    logit, weights = np.linspace(-22, 22, 221), weights / weights.sum()
    mean, rate = special.expit(centre)[:, None], special.expit(logit)
    masses = stats.beta.pdf(rate, KERNEL.strength / (1 - mean), KERNEL.strength / mean) * rate * (1 - rate)
    masses /= masses.sum(1, keepdims=True)
    alpha, beta = shapes(logit, level[:, None, None], slope[:, None])
    alpha, beta = (x * np.minimum(1, 1e7 / (alpha + beta)) for x in (alpha, beta))  # SciPy fails beyond
    pmfs = stats.betabinom.pmf(H[..., None, None, None], N[..., None, None, None], alpha, beta)

    def column_marginals(partition):
        clusters = [pmfs[partition == k].prod(0) @ masses.T for k in set(partition)]
        return np.prod(clusters, 0) @ weights @ weights @ weights

    partitions, prior = exact.exact_posterior(
        H, lambda _: 0, exact.dirichlet_process, n_components, 0 * H[:, 0]
    )
    same, differ = column_marginals(0 * partitions[0]), np.array(list(map(column_marginals, partitions)))
    # With the share summed out, both columns differ with probability 1/3, and a given one alone with 1/6.
    posterior = prior * (2 * same.prod() + 2 * differ.prod(1) + differ @ same[::-1])
    return partitions, posterior / posterior.sum()


@pytest.mark.slow
def test_count_pairs_against_enumeration():
    start = Start(0 * H[:, 0], np.zeros((1, 2)), np.zeros(2), Columns(*np.full((4, 2), 0.5)))
    rows = jax.device_put(make_pair_rows(check_counts(H, N).entries(np.arange(2)), start))
    sampler = CountSampler(KERNEL, mixtures.DirichletProcess(), 3)

    def step(state, _):
        state = sampler.sweep(state, rows, 0)
        return state, state.partition.labels[0, : len(H)]

    first = sampler.init(jax.random.key(0), rows.start.labels, rows)
    assert_matches(np.array(jax.lax.scan(step, first, length=60_000)[1])[100::6], *exact_posterior(3))


@pytest.mark.slow
def test_dense_rows_by_geweke():
    """Sweeps that alternate with new data have the prior as their law, which the model draws directly."""
    prior, kernel = mixtures.DirichletProcess(2.0), dataclasses.replace(KERNEL, level=(2.0, 1.0))

    def watched(sites, x, labels):
        logit, rates = sites["logit"], x / np.maximum(N, 1)
        by_column = [sites[name][0] for name in Columns._fields]
        of_rates = (
            jnp.tanh(logit[labels[0]] / 3),
            jnp.tanh(logit[0] - logit[1]),
            rates[0],
            rates[2] - rates[4],
        )
        fit = (rates[0] - jax.nn.sigmoid(logit[labels[0]])) * sites["level"][0]
        return jnp.hstack([*by_column, *of_rates, fit, sites["share"], labels[0] == labels[1]])

    forward = Predictive(mixtures.mixture_model, num_samples=20_000, parallel=True)
    sites = jax.jit(lambda key: forward(key, None, kernel, prior, 3, given=N))(jax.random.key(0))
    expected = np.array(jax.jit(jax.vmap(watched))(sites, sites["x"], sites["labels"]))
    sampler, rows = gibbs.Sampler(kernel, prior, 3), jax.device_put(make_rows(1.0 * H, given=N))

    def step(carry, key):
        state = sampler.sweep(carry[0], rows._replace(values=carry[1]), 0)
        (hyper, atoms, *_), labels = state.parameters, state.partition.labels[0]
        x = kernel.simulate(key, {name: atom[labels] for name, atom in atoms.items()}, rows.given[0])
        return (state, x.T[None]), watched(hyper | atoms, x[: len(H)], labels)

    start = sampler.init(jax.random.key(1), np.zeros(rows.valid.shape, int), rows), rows.values
    found = np.array(jax.lax.scan(step, start, jax.random.split(jax.random.key(2), 61_000))[1])[1000:]
    for power in (1, 2):
        batches, direct = (found**power).reshape(40, -1, found.shape[1]).mean(1), expected**power
        error = np.sqrt(batches.var(0) / 40 + direct.var(0) / len(direct))
        assert np.abs((batches.mean(0) - direct.mean(0)) / error).max() < 4.5
