import pickle

import jax
import numpy as np
import optax
import pytest
from references import exact_log_likelihood, example, scipy_log_likelihood, scipy_maximum, simulate
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from bmmjax import BetaBinomialMixture

RATS = example("rat_tumours")


def exact(model, h, n, frequency=1):
    return exact_log_likelihood(h, n, model.weights_, model.alpha_, model.beta_, frequency)


# The best of 600 quasi-Newton starts: beta-binomials with K = 1 and 2, then binomials.
@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("rat_tumours", [-156.568930, -153.494158, -171.904628, -154.925866]),
        ("saxony", [-12492.871359, -12491.573939, -12534.172148, -12492.406222]),
        ("weil_litters", [-56.644088, -54.587984, -70.182566, -55.603980]),
    ],
)
def test_published_tables_reach_the_best_known_optimum(name, best):
    table, found = example(name), []
    for family in ("beta-binomial", "binomial"):
        for size in (1, 2):
            model = BetaBinomialMixture(size, family=family).fit(table.h, table.n, table.get("weight"))
            assert model.converged_
            assert (np.diff(model.mean_) > 0).all()
            assert model.log_likelihood_ == pytest.approx(
                exact(model, table.h, table.n, table.get("weight", 1)), abs=1e-7
            )
            found.append(model.log_likelihood_)
    np.testing.assert_allclose(found, best, atol=2e-6, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_scipy_finds_nothing_better(seed):
    n = np.random.default_rng(seed).integers(5, 80, 30)
    h = simulate(seed, n, [0.7, 0.3], [0.1, 0.4], [0.05, 0.1])
    peer = scipy_maximum(
        lambda x: scipy_log_likelihood(h, n, [x[0], 1 - x[0]], x[1:3], x[3:]), [(1e-4, 0.999)] * 5
    )
    assert BetaBinomialMixture().fit(h, n).log_likelihood_ > peer - 1e-5


@pytest.mark.parametrize(
    ("h", "n", "size", "log_likelihood", "boundary", "mean"),
    [
        ([4, 5, 5, 5, 6, 5], 10, 1, -8.776899, ["binomial"], [0.5]),
        ([4, 5, 5, 5, 6, 5], 10, 2, -8.776899, ["binomial", "empty"], [0.5, 0.5]),
        ([0, 0, 0, 20, 20, 20], 20, 2, 6 * np.log(0.5), ["zero", "all"], [0, 1]),
        ([0, 0, 0, 20, 20, 20], 20, 1, 6 * np.log(0.5), ["all"], [0.5]),
        ([0, 0, 0], [5, 60, 7000], 2, 0, ["zero", "empty"], [0, 0]),
        ([5, 60], [5, 60], 1, 0, ["all"], [1]),
        ([0, 0], [0, 0], 2, 0, ["empty", "empty"], [0.5, 0.5]),
        ([0, 1, 1, 1], 1, 1, np.log(0.25 * 0.75**3), ["binomial"], [0.75]),
        (
            [0] * 9 + [50],
            100,
            2,
            9 * np.log(0.9) + np.log(0.1 * 0.07958923738717877),
            ["zero", "single"],
            [0, 0.5],
        ),
    ],
)
def test_boundary_optima_are_named(h, n, size, log_likelihood, boundary, mean):
    model = BetaBinomialMixture(size).fit(h, n)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-6)
    assert model.log_likelihood_ == pytest.approx(exact(model, h, n), abs=1e-9)
    assert list(model.boundary_) == boundary
    np.testing.assert_allclose(model.mean_, mean, atol=1e-6 if boundary[-1] in ("empty", "all") else 1e-4)
    assert model.converged_
    assert np.isfinite([model.alpha_, model.beta_]).all()
    assert (np.array([model.alpha_, model.beta_]) > 0).all()


@pytest.mark.parametrize("depth", [10**4, 10**9])
def test_deep_counts_report_the_exact_value(depth):
    n = np.random.default_rng(0).integers(depth // 2, depth, 40)
    h = simulate(0, n, [0.5, 0.5], [0.2, 0.6], [0, 0.01])
    model = BetaBinomialMixture().fit(h, n)
    assert model.log_likelihood_ == pytest.approx(exact(model, h, n), abs=1e-7)
    share = np.mean(h / n < 0.3)
    assert model.log_likelihood_ > exact_log_likelihood(h, n, [share, 1 - share], [2e19, 59.4], [8e19, 39.6])


def test_a_long_series_recovers_its_parameters_from_exact_pairs():
    n = np.random.default_rng(0).integers(20, 400, 60_000)
    h = simulate(1, n, [0.3, 0.7], [0.1, 0.3], [0.02, 0.005])
    model = BetaBinomialMixture().fit(h, n)
    found = [model.weights_, model.mean_, model.overdispersion_]
    np.testing.assert_allclose(found, [[0.3, 0.7], [0.1, 0.3], [0.02, 0.005]], rtol=0.05)
    assert model.log_likelihood_ == pytest.approx(scipy_log_likelihood(h, n, *found), abs=1e-5)


def test_more_components_are_never_worse():
    for seed in range(12):
        h = simulate(seed, np.full(40, 30), [0.6, 0.4], [0.2, 0.3], [0.01 * seed, 0])
        values = [BetaBinomialMixture(size).fit(h, 30).log_likelihood_ for size in (1, 2, 3)]
        assert (np.diff(values) > -1e-7).all()


def test_weights_row_order_and_reruns_change_nothing():
    frequency = np.arange(len(RATS)) % 4
    weighted = BetaBinomialMixture().fit(RATS.h, RATS.n, frequency)
    repeated = RATS.loc[RATS.index.repeat(frequency)].sample(frac=1, random_state=0)
    assert weighted.summary().equals(BetaBinomialMixture().fit(repeated.h, repeated.n).summary())
    tiny = BetaBinomialMixture().fit(RATS.h, RATS.n, frequency * 1e-9)
    assert tiny.log_likelihood_ == pytest.approx(weighted.log_likelihood_ * 1e-9, rel=1e-8, abs=0)


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.adam(0.05)], ids=["lbfgs", "adam"])
def test_other_optimizers_reach_the_optimum_and_pickle(optimizer):
    for name, best in (("rat_tumours", -153.494158), ("weil_litters", -54.587984)):
        table = example(name)
        model = clone(BetaBinomialMixture(optimizer=optimizer)).fit(table.h, table.n)
        assert model.log_likelihood_ == pytest.approx(best, abs=1e-4)
    assert pickle.loads(pickle.dumps(model)).summary().equals(model.summary())


def test_an_optimizer_survives_pickling_as_worker_processes_need():
    model = BetaBinomialMixture(1, optimizer=optax.sgd(1e-6), max_iter=3, device=jax.devices()[0])
    copy = clone(pickle.loads(pickle.dumps(model)))
    assert copy.device is model.device
    with pytest.warns(ConvergenceWarning):  # Newton's method would converge
        assert copy.fit(RATS.h, RATS.n).log_likelihood_ == model.fit(RATS.h, RATS.n).log_likelihood_


def test_optimizers_with_special_needs_fit_or_say_why_not():
    sophia = optax.contrib.sophia(optax.exponential_decay(0.1, 100, 0.5), weight_decay=0)
    model = BetaBinomialMixture(1, optimizer=sophia).fit(RATS.h, RATS.n)
    assert model.log_likelihood_ == pytest.approx(-156.568930, abs=1e-4)
    with pytest.raises(ValueError, match=r"two sets of parameters of optax\.lookahead"):
        BetaBinomialMixture(1, optimizer=optax.lookahead(optax.adam(0.1), 5, 0.5)).fit(RATS.h, RATS.n)


def test_an_optimizer_that_goes_nowhere_is_not_rescued():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = BetaBinomialMixture(1, optimizer=optax.set_to_zero(), max_iter=5).fit(RATS.h, RATS.n)
    assert not model.converged_
    assert model.log_likelihood_ < -156.569
    assert model.log_likelihood_ == pytest.approx(exact(model, RATS.h, RATS.n), abs=1e-8)


def test_similar_sizes_compile_nothing_new(compilations):
    BetaBinomialMixture().fit(RATS.h, RATS.n).shrink(RATS.h, RATS.n)
    compilations.clear()
    for rows in (9, 72, 1025):
        h = simulate(rows, np.arange(rows) + 5, [0.5, 0.5], [0.1, 0.7], [0.02, 0.02])
        BetaBinomialMixture().fit(h, np.arange(rows) + 5).shrink(h, np.arange(rows) + 5)
    assert not compilations
    jax.jit(lambda x: x + 1)(1.0)
    assert compilations


def test_computes_in_double_precision_and_leaves_jax_alone():
    model = BetaBinomialMixture().fit(jax.numpy.array(RATS.h), list(RATS.n))
    assert not jax.config.jax_enable_x64
    assert type(model.alpha_) is np.ndarray
    assert model.alpha_.dtype == np.float64


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        BetaBinomialMixture().shrink([1], [2])


def test_a_wild_optimizer_with_a_random_key_is_not_called_converged():
    with pytest.warns(ConvergenceWarning):
        model = BetaBinomialMixture(optimizer=optax.noisy_sgd(1e3, key=0), max_iter=50).fit(RATS.h, RATS.n)
    assert model.log_likelihood_ < -153.5
