import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from references import exact_log_gradient, exact_log_pmf, relative_error

from bmmjax.betabinom import log_pmf, logit_log_pmf


def hard_rows(dtype):
    """Shapes from 1e-8 to 1e15 and n up to 1e9, with h at the ends, at the mean, or drawn."""
    generator, size = np.random.default_rng(0), 400
    n = np.floor(10 ** generator.uniform(0, 9, size)).astype(np.int32)
    alpha = 10 ** generator.uniform(-8, 15, size)
    beta = np.where(
        np.arange(size) % 2, 10 ** generator.uniform(-8, 15, size), alpha * generator.lognormal(size=size)
    )
    alpha, beta = alpha.astype(dtype), beta.astype(dtype)
    typical = np.rint(n * (alpha / (alpha.astype(float) + beta)))
    choices = [0 * n, 0 * n + 1, n - 1, n, typical, generator.binomial(n, generator.beta(alpha, beta))]
    return np.choose(generator.integers(6, size=size), choices).astype(np.int32), n, alpha, beta


@pytest.mark.parametrize(
    ("dtype", "value_error", "gradient_error"), [(np.float64, 1e-13, 1e-13), (np.float32, 2e-5, 2e-5)]
)
def test_value_and_gradient_match_mpmath(dtype, value_error, gradient_error):
    rows = hard_rows(dtype)
    with jax.enable_x64(dtype == np.float64):
        value, slopes = jax.vmap(jax.value_and_grad(log_pmf, (2, 3)))(*rows)
        assert value.dtype == dtype
    assert (
        relative_error(value, [float(exact_log_pmf(*row)) for row in zip(*rows, strict=True)]) < value_error
    )
    exact = np.transpose([exact_log_gradient(*row) for row in zip(*rows, strict=True)])
    assert relative_error(np.array(slopes, float) * rows[2:], exact) < gradient_error


@pytest.mark.parametrize(
    ("arguments", "is_double", "expected", "tolerance"),
    [
        ((5, 10, 1e15, 1e15), True, -1.40204271809, 1e-11),
        ((5, 10, 1e7, 1e7), False, -1.402043, 1e-5),
        ((99_999_999, 10**8, 2.0, 0.001), False, -6.926, 1e-3),
        ((np.uint8(5), np.uint8(200), 1, 1), False, -np.log(201), 1e-5),
    ],
)
def test_hard_values(arguments, is_double, expected, tolerance):
    with jax.enable_x64(is_double):
        assert float(log_pmf(*arguments)) == pytest.approx(expected, abs=tolerance)


def test_no_trials_has_value_and_derivatives_zero():
    def value(shapes):
        return log_pmf(0, 0, *shapes)

    shapes = jnp.array([2.0, 3.0])
    assert value(shapes) == 0
    assert not jax.grad(value)(shapes).any()
    assert not jax.hessian(value)(shapes).any()


def test_tiny_shapes_have_a_finite_single_precision_gradient():
    slopes = jax.grad(log_pmf, (2, 3))(1, 10, 1e-8, 1e-8)
    np.testing.assert_allclose(np.array(slopes) * 1e-8, exact_log_gradient(1, 10, 1e-8, 1e-8), rtol=1e-5)


def test_outside_the_support_and_the_parameter_space():
    assert np.isneginf(log_pmf(jnp.array([-1, 11]), 10, 2.0, 3.0)).all()
    assert np.isnan(log_pmf(1, 10, jnp.array([-1, jnp.nan]), 3.0)).all()
    assert np.isnan(log_pmf(1, 10, jnp.array([0, jnp.inf]), jnp.array([0, jnp.inf]))).all()
    assert np.isnan(log_pmf(jnp.nan, 10, 2.0, 3.0))


@pytest.mark.parametrize("is_double", [False, True])
@pytest.mark.parametrize(
    ("alpha", "beta", "certain"), [(2, 0, 5), (0, 2, 0), (2, np.inf, 0), (np.inf, 2, 5), (0, np.inf, 0)]
)
def test_shapes_of_zero_and_infinity_give_the_limit(alpha, beta, certain, is_double):
    with jax.enable_x64(is_double):
        shapes = jnp.array([alpha, beta], float)
        np.testing.assert_array_equal(np.exp(log_pmf(np.arange(6), 5, *shapes)), np.arange(6) == certain)
        slopes = np.array(jax.grad(lambda x: log_pmf(certain, 5, *x))(shapes))
    one_sided = 0 if np.inf in (alpha, beta) else -np.sum(1 / (2 + np.arange(5)))
    np.testing.assert_allclose(slopes, np.where(np.array([alpha, beta]) == 0, one_sided, 0), atol=1e-5)


def test_broadcasts_and_sums_to_one(x64):
    values = log_pmf(np.arange(31)[:, None], 30, np.array([1e-6, 0.5, 40, 1e12]), 7.0)
    np.testing.assert_allclose(np.exp(values).sum(axis=0), np.ones(4), rtol=1e-13)


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-12), (np.float32, 3e-5)])
def test_the_logit_form_matches_mpmath_at_any_logits(dtype, error):
    logits = [-300, -90, -30, -17, -3, 0, 1, 17, 45, 120]
    h, mean, dispersion = (x.ravel() for x in np.meshgrid([0, 1, 7, 20], logits, logits))

    def exact(h, mean, dispersion):
        a, b = (mpmath.exp(-dispersion) / (1 + mpmath.exp(side * mean)) for side in (-1, 1))
        rising = mpmath.fprod([a + j for j in range(h)] + [b + j for j in range(20 - h)])
        return mpmath.log(mpmath.binomial(20, h) * rising / mpmath.fprod(a + b + j for j in range(20)))

    rows, step = (
        list(
            zip(h.tolist(), map(mpmath.mpf, mean.tolist()), map(mpmath.mpf, dispersion.tolist()), strict=True)
        ),
        1e-20,
    )
    with jax.enable_x64(dtype == np.float64):
        function = jax.vmap(jax.value_and_grad(logit_log_pmf, (2, 3)), (0, None, 0, 0))
        value, slopes = function(h, 20, mean.astype(dtype), dispersion.astype(dtype))
        far = jax.tree.leaves(function(h, 20, (1e20 * mean).astype(dtype), (1e9 * dispersion).astype(dtype)))
    assert value.dtype == dtype
    assert np.isfinite(far).all()
    assert relative_error(value, [float(exact(*row)) for row in rows]) < error
    expected = [
        [float((exact(h, m + step * (1 - i), d + step * i) - exact(h, m, d)) / step) for h, m, d in rows]
        for i in (0, 1)
    ]
    assert relative_error(slopes, expected) < 10 * error
