"""The fitter's own value, gradient and Hessian, against `log_likelihood` and autodiff."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from bmmjax._runtime.devices import double_precision
from bmmjax.betabinom import Params, coordinates, log_likelihood
from bmmjax.betabinom.count_pairs import listed_block, merge, summarise
from bmmjax.betabinom.fitting.lanes import cut_strips, take, upload
from bmmjax.betabinom.objective import Batch, evaluate

LANES, PROBLEMS, K = 32, 8, 3
N = np.array([1, 2, 7, 12, 12, 40, 300, 300, 5000, 9])
H = np.array([0, 2, 1, 0, 12, 9, 4, 170, 900, 3])
COEFFICIENTS = np.sum(special.gammaln(N + 1) - special.gammaln(H + 1) - special.gammaln(N - H + 1))


@pytest.fixture(autouse=True)
def as_the_fitter_runs():
    with double_precision():
        yield


def make_batch(sizes, overdispersed=True):
    pairs = merge(0 * H, H, N, None, 1)
    (store,), pads = upload([pairs], 64), coordinates.make_pads(K, summarise(listed_block(pairs)))
    pads = take(pads, np.zeros(LANES, int))
    strips = cut_strips(np.zeros(PROBLEMS, int), np.full(PROBLEMS, len(H)), 4, LANES)
    return Batch(store.pairs, strips, pads, coordinates.box(pads), np.full(LANES, sizes), overdispersed)


def random_points(batch):
    lower, upper = batch.limits
    point = lower + (upper - lower) * np.random.default_rng(0).uniform(0.05, 0.95, lower.shape)
    point[K, :2] = lower[K, :2] + [1e-3, 1e-6]  # all but binomial
    return point


@jax.jit
def reference(point, pads, limits, size):
    def loss(x):
        p = coordinates.decode(x[:, None], pads, limits)
        total = (p.complement / p.value)[K : 2 * K, 0]
        params = Params(
            coordinates.break_sticks(p, size)[:, 0], p.value[:K, 0] * total, p.complement[:K, 0] * total
        )
        return COEFFICIENTS - log_likelihood(params, H, N)

    return *jax.value_and_grad(loss)(point), jax.hessian(loss)(point)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_derivatives_match_autodiff(size):
    batch = make_batch(size)
    point = random_points(batch)
    found = jax.jit(evaluate)(point, batch)
    used = np.flatnonzero(np.arange(3 * K - 1) % K + (np.arange(3 * K - 1) >= 2 * K) < size)
    for i in range(PROBLEMS):
        value, gradient, hessian = map(
            np.array, reference(point[:, i], *take((batch.pads, batch.limits), [0]), size)
        )
        assert found.value[i] == pytest.approx(value, rel=1e-12)
        np.testing.assert_allclose(found.gradient[used, i], gradient[used], rtol=1e-6, atol=1e-6)
        if i != 1:  # so near the limit, autodiff through α and β loses the second derivative
            pairs = np.ix_(used, used)
            np.testing.assert_allclose(found.hessian[..., i][pairs], hessian[pairs], rtol=1e-5, atol=1e-5)


def test_binomial_components_use_the_binomial_pmf():
    batch = make_batch(K, overdispersed=False)
    point = random_points(batch)
    p = coordinates.decode(point, batch.pads, batch.limits)
    joint = stats.binom.logpmf(H[:, None, None], N[:, None, None], p.value[:K]) + np.log(
        coordinates.break_sticks(p, K)
    )
    found = jax.jit(evaluate)(point, batch)
    np.testing.assert_allclose(
        (COEFFICIENTS - found.value)[:PROBLEMS], special.logsumexp(joint, 1).sum(0)[:PROBLEMS]
    )
    entropy = special.entr(special.softmax(joint, 1)).sum((0, 1))
    np.testing.assert_allclose(found.details[:PROBLEMS], entropy[:PROBLEMS], atol=1e-9)
