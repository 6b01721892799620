import itertools

import jax
import numpy as np
import pytest
from enumeration import dirichlet_multinomial, frozen, normal_marginal
from numpyro.infer import MCMC, NUTS
from scipy import stats

from bmmjax import mixtures
from bmmjax._runtime.devices import double_precision
from bmmjax.classifier.class_mixtures import Schedule, fit_class_mixtures
from bmmjax.mixtures.classes import ClassSampler
from bmmjax.mixtures.kernels.base import Block


def block_of(x):
    return Block(np.nan_to_num(x.T), ~np.isnan(x.T), np.zeros((x.shape[1], 1)))


def student(rows, hyper):
    """The textbook predictive of a normal with a normal-inverse-Wishart prior."""
    n, p = rows.shape
    strength, df, centred = hyper["strength"] + n, hyper["df"] + n - p + 1, rows - rows.mean(axis=0)
    scatter = hyper["df"] * hyper["covariance"] + centred.T @ centred
    scatter = scatter + n * hyper["strength"] / strength * np.outer(rows.mean(axis=0), rows.mean(axis=0))
    return rows.sum(axis=0) / strength, scatter * (strength + 1) / (strength * df), df


def marginal_density(row, mean, shape, df):
    seen = ~np.isnan(row)
    return stats.multivariate_t(mean[seen], shape[seen][:, seen], df).logpdf(row[seen]) if seen.any() else 0


@pytest.mark.parametrize("missing", [0, 0.4])
def test_predictive_and_left_out_densities_match_scipy(missing):
    generator, kernel = np.random.default_rng(0), mixtures.FullNormal(5)
    whole = generator.normal(size=(40, 5)) @ generator.normal(size=(5, 5)) + 1
    x, labels = np.where(generator.random(whole.shape) < missing, np.nan, whole), np.arange(40) % 3
    x[0] = np.nan if missing else x[0]
    with double_precision():
        hyper = jax.tree.map(np.array, kernel.initial_hyper())
        statistics = np.eye(3)[labels].T @ np.array(kernel.row_statistics(block_of(whole))).T
        block = block_of(x) if missing else block_of(x)._replace(observed=np.ones((5, 1), bool))
        block = jax.device_put(block)
        new = jax.jit(kernel.log_predictive)(
            jax.jit(kernel.predictive)({}, statistics, hyper, block.observed), block
        )
        left_out = jax.jit(kernel.log_left_out)(statistics, hyper, block, labels)
    expected = [[marginal_density(row, *student(whole[labels == k], hyper)) for row in x] for k in range(3)]
    np.testing.assert_allclose(new, expected, atol=1e-9)
    others = (labels == labels[:, None]) & ~np.eye(40, dtype=bool)
    expected = [
        marginal_density(row, *student(whole[rest], hyper)) for row, rest in zip(x, others, strict=True)
    ]
    np.testing.assert_allclose(left_out, expected, atol=1e-9)


def test_the_first_column_given_any_others_is_a_ratio_of_scipys_densities():
    generator, kernel = np.random.default_rng(2), mixtures.FullNormal(5)
    whole = generator.normal(size=(30, 5)) @ generator.normal(size=(5, 5))
    x = np.where(generator.random(whole.shape) < [1, 0.4, 0.4, 0.4, 1], np.nan, whole)
    with double_precision():
        hyper, block = jax.tree.map(np.array, kernel.initial_hyper()), jax.device_put(block_of(x))
        statistics = np.array(kernel.row_statistics(block_of(whole))).sum(axis=1)[None]
        location, scale, df, _ = jax.jit(kernel.conditional)(
            jax.jit(kernel.predictive)({}, statistics, hyper, block.observed), block
        )
    law = student(whole, hyper)
    for y in (-3, 0.5, 8):
        expected = [marginal_density(np.r_[y, row[1:]], *law) - marginal_density(row, *law) for row in x]
        np.testing.assert_allclose(stats.t.logpdf(y, df, location, scale)[0], expected, atol=1e-9)


def test_leaving_out_is_a_ratio_of_marginal_likelihoods_for_independent_columns():
    generator = np.random.default_rng(1)
    x = np.c_[generator.normal(size=(12, 2)), generator.integers(3, size=12)]
    x[[1, 4], [0, 2]] = np.nan
    kernel = mixtures.Product((mixtures.DiagonalNormal(2), mixtures.Categorical((3,)))).for_data(x)
    labels = np.arange(12) % 2
    with double_precision():
        block, hyper = jax.device_put(block_of(x)), kernel.initial_hyper()
        features = kernel.row_statistics(block).T
        statistics = np.eye(2)[labels].T @ features
        got = jax.jit(kernel.log_left_out)(statistics, hyper, block, labels)
        marginal = jax.jit(kernel.log_marginal)
        expected = marginal(statistics[labels], hyper) - marginal(statistics[labels] - features, hyper)
    np.testing.assert_allclose(got, expected, atol=1e-10)


X = np.array([[-1.2, -1.0], [-1.0, -1.3], [0.9, 1.1], [1.3, 0.6], [0.2, -0.9], [0.1, 0.8], [0.5, -0.4]])
Y, NEW = np.array([0, 0, 0, 0, 1, 1, 1]), np.array([[0.0, 0.0], [-1.0, -1.0], [0.4, 0.9]])


def evidence(rows):
    """Of one class, summed over every labelling of its rows with three components."""
    total = 0
    for labels in map(np.array, itertools.product(range(3), repeat=len(rows))):
        fit = sum(normal_marginal(rows[labels == k], 6, 0.3, 0.3 * np.eye(2)) for k in set(labels))
        total += np.exp(fit) * dirichlet_multinomial(np.full(3, 0.5), np.bincount(labels, minlength=3))
    return total


def fit(kernel, n_sweeps):
    sampler = ClassSampler(kernel, mixtures.OneMixtureAClass(1.5, classes=2), 3)
    schedule, generator = Schedule(n_sweeps, n_sweeps // 4), np.random.default_rng(0)
    return fit_class_mixtures(X, Y, 0.0, X, sampler, schedule, generator, lambda _: None)


def test_the_chain_gives_the_enumerated_predictive_and_leave_one_out_densities():
    with double_precision():
        fitted, own = fit(frozen(mixtures.FullNormal(2)), 4000)
        new, left_out = fitted.log_densities(NEW), fitted.log_densities(X, own)
    whole = [evidence(X[c == Y]) for c in range(2)]
    expected = [[evidence(np.r_[X[c == Y], [row]]) / whole[c] for c in range(2)] for row in NEW]
    np.testing.assert_allclose(new, np.log(expected), atol=0.07)
    expected = [whole[c] / evidence(X[(c == Y) & (np.arange(7) != i)]) for i, c in enumerate(Y)]
    np.testing.assert_allclose(left_out[np.arange(7), Y], np.log(expected), atol=0.12)


@pytest.mark.slow
def test_the_chain_agrees_with_nuts_on_the_numpyro_model():
    kernel, prior = mixtures.DiagonalNormal(2), mixtures.OneMixtureAClass(1.5, classes=2)
    with double_precision():
        joint = np.exp(fit(kernel, 8000)[0].log_densities(NEW[1:2])) * [5, 4]
        mcmc = MCMC(NUTS(mixtures.classifier_model), num_warmup=500, num_samples=3000, progress_bar=False)
        # With its class summed out, a row's mean probability is its posterior predictive one.
        mcmc.run(jax.random.key(0), np.r_[X, NEW[1:2]], np.r_[Y, -1], kernel, prior, 3)
        drawn = np.array(mcmc.get_samples()["class_probabilities"])[:, -1].mean(axis=0)
    np.testing.assert_allclose(drawn, joint[0] / joint.sum(), atol=0.03)
