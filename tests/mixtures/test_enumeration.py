"""The sampler against exact enumeration of all partitions of seven rows."""

import enumeration as exact
import jax
import numpy as np
import pytest
from scipy import special, stats

from bmmjax import mixtures
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures import gibbs
from bmmjax.mixtures.rows import make_rows

X = np.array([[-1.3, -0.9], [-1.0, -1.2], [-0.2, 0.4], [0.1, 0.1], [0.9, 1.3], [1.4, 0.8], [1.1, -1.0]])
NO_GROUPS, GROUPS = np.zeros(7, int), np.array([0, 1, 0, 1, 1, 1, 0])
KNOWN = mixtures.KnownVarianceNormal(1, 0.2)
PRIORS = {
    "dirichlet process": (mixtures.DirichletProcess(), exact.dirichlet_process, NO_GROUPS),
    "finite": (mixtures.FiniteMixture(), exact.finite_mixture, NO_GROUPS),
    "mixture of finite": (
        mixtures.MixtureOfFiniteMixtures(1.0, 3),
        exact.mixture_of_finite_mixtures,
        NO_GROUPS,
    ),
    "pitman-yor": (mixtures.PitmanYor(0.4, 0.7), exact.pitman_yor, NO_GROUPS),
    "hierarchical": (mixtures.HierarchicalDirichletProcess(2, 1.5, 2.0), exact.hierarchical, GROUPS),
}


def known_marginal(x):
    return stats.multivariate_normal(cov=0.2 * np.eye(len(x)) + 1).logpdf(x[:, 0])


def label_draws(x, sampler, groups=NO_GROUPS, cell_variance=0.0, given=None, sweeps=40_000):
    with double_precision():
        rows = jax.device_put(make_rows(x, groups, cell_variance, given))

        def step(state, _):
            state = sampler.sweep(state, rows, 0)
            return state, state.partition.labels.ravel()[rows.position[: len(x)]]

        start = sampler.init(jax.random.key(0), np.zeros(rows.valid.shape, int), rows)
        return np.array(jax.lax.scan(step, start, length=sweeps)[1])[100:]


def assert_matches(draws, partitions, posterior):
    """Allow three times the distance that as many independent draws would have, and check pairs too."""
    noise = np.sqrt(posterior / (2 * np.pi * len(draws))).sum()
    assert exact.distance(draws, partitions, posterior) < 3 * noise < 0.15
    together = np.tensordot(posterior, partitions[:, None] == partitions[..., None], 1)
    np.testing.assert_allclose((draws[:, None] == draws[..., None]).mean(0), together, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("split_merge", [True, False], ids=["split-merge", "gibbs alone"])
@pytest.mark.parametrize("name", PRIORS)
def test_every_prior(name, split_merge):
    prior, formula, groups = PRIORS[name]
    draws = label_draws(X[:, :1], gibbs.Sampler(KNOWN, prior, 4, split_merge), groups)
    assert_matches(draws, *exact.exact_posterior(X[:, :1], known_marginal, formula, 4, groups))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("dirichlet process", 5), ("hierarchical", 4)])
def test_split_merge_is_exact_without_the_label_draw(name, size, monkeypatch):
    def keep_labels(stream, kernel, parameters, rows, labels):
        return labels, None, jax.numpy.zeros(())

    monkeypatch.setattr(gibbs, "draw_labels", keep_labels)
    prior, formula, groups = PRIORS[name]
    draws = label_draws(X[:, :1], gibbs.Sampler(KNOWN, prior, size), groups, sweeps=200_000)[::5]
    assert_matches(draws, *exact.exact_posterior(X[:, :1], known_marginal, formula, size, groups))


@pytest.mark.slow
def test_full_covariances_with_a_rounding_variance_for_each_value():
    kernel, variance = exact.frozen(mixtures.FullNormal(2)), np.random.default_rng(0).uniform(0, 0.5, X.shape)
    draws = label_draws(X, gibbs.Sampler(kernel, mixtures.FiniteMixture(), 4), cell_variance=variance)

    def marginal(rows):
        return exact.normal_marginal(rows[:, :2], 6, 0.3, 0.3 * np.eye(2), rows[:, 2:].mean(axis=0))

    assert_matches(
        draws, *exact.exact_posterior(np.c_[X, variance], marginal, exact.finite_mixture, 4, NO_GROUPS)
    )


@pytest.mark.slow
@pytest.mark.parametrize("block", [1024, 4], ids=["one block", "a block with gaps and one without"])
def test_imputed_values_of_the_full_kernel(block, monkeypatch):
    for module in ("rows", "split_merge"):
        monkeypatch.setattr(f"bmmjax.mixtures.{module}.BLOCK", block)
    x = np.where(np.isin(np.arange(7), [1, 4, 6])[:, None] & [False, True], np.nan, X)
    draws = label_draws(
        x, gibbs.Sampler(exact.frozen(mixtures.FullNormal(2)).for_data(x), mixtures.FiniteMixture(), 4)
    )

    def marginal(rows):
        """With only the second column missing, the first column and the regression on it are independent."""
        whole, prior = rows[~np.isnan(rows[:, 1])], 6 * 0.3 * np.eye(2)
        first = [exact.normal_marginal(part[:, :1], 5, 0.3, prior[:1, :1] / 5) for part in (rows, whole)]
        return first[0] + exact.normal_marginal(whole, 6, 0.3, prior / 6) - first[1]

    assert_matches(draws, *exact.exact_posterior(x, marginal, exact.finite_mixture, 4, NO_GROUPS))


def test_a_mixed_table_with_missing_values_and_rounding():
    x = np.c_[X, [0, 0, 2, np.nan, 1, 1, 2]]
    x[2, 0] = np.nan
    parts = exact.frozen(mixtures.DiagonalNormal(2)), exact.frozen(mixtures.Categorical((3,)))
    sampler = gibbs.Sampler(mixtures.Product(parts).for_data(x), mixtures.FiniteMixture(), 4)

    def marginal(rows):
        *numbers, codes = (column[~np.isnan(column)] for column in rows.T)
        categories = exact.dirichlet_multinomial(np.full(3, 0.5), np.bincount(codes.astype(int), minlength=3))
        return np.log(categories) + sum(
            exact.normal_marginal(c[:, None], 4, 0.3, 0.3 * np.eye(1), 0.1) for c in numbers
        )

    draws = label_draws(x, sampler, cell_variance=[0.1, 0.1, 0])
    assert_matches(draws, *exact.exact_posterior(x, marginal, exact.finite_mixture, 4, NO_GROUPS))


def test_the_weak_limit_approaches_the_dirichlet_process():
    """For the partition of seven rows into 4, 2 and 1, against Ewens's formula at α = 1."""
    errors = []
    for k in (10, 100, 1000):
        with double_precision():
            value = mixtures.DirichletProcess().log_probability(
                {"concentration": np.array(1.0)}, np.pad([[4.0, 2, 1]], ((0, 0), (0, k - 3)))
            )
        errors.append(abs(np.exp(float(value)) * special.perm(k, 3) / (6 / special.factorial(7)) - 1))
    assert errors[2] < errors[1] < 0.01 < errors[0]


@pytest.mark.parametrize("shape", [1e-3, 0.4, 1, 30])
def test_gamma_draws(shape):
    with double_precision():
        draws = np.array(
            jax.jit(lambda key, a: RandomStream(key).log_gamma(a))(
                jax.random.key(0), np.full(20_000, float(shape))
            )
        )
    assert stats.kstest(draws, stats.loggamma(shape).cdf).pvalue > 0.001
