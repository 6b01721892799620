import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import exact_log_likelihood
from scipy import stats

from bmmjax.betabinom import Params, check_gradient, gradient, gradient_check, log_likelihood, objective
from bmmjax.betabinom.gradient_check import paper_log_likelihood

pytestmark = pytest.mark.usefixtures("x64")


def problem(seed, size):
    generator = np.random.default_rng(seed)
    n = generator.integers(0, 60, 25)
    params = Params(generator.dirichlet(np.ones(size)), *10 ** generator.uniform(-2, 3, (2, size)))
    return params, generator.binomial(n, generator.beta(0.7, 0.7, 25)), n


@pytest.mark.parametrize("size", [1, 2, 4])
def test_value_matches_mpmath(size):
    params, h, n = problem(size, size)
    frequency = np.arange(25) / 3
    assert log_likelihood(params, h, n, frequency) == pytest.approx(
        exact_log_likelihood(h, n, *params, frequency), 1e-13
    )


@pytest.mark.parametrize("size", [1, 2, 4])
def test_hand_gradient_matches_autodiff_of_the_paper_and_finite_differences(size):
    for seed in range(15):
        params, h, n = problem(seed, size)
        report = check_gradient(params, h, n)
        assert report.passed, report
        assert report.autodiff_is_reliable
        assert max(report.autodiff_error, report.fit_gradient_error, report.fit_hessian_error) < 1e-8
        np.testing.assert_allclose(jax.grad(log_likelihood)(params, h, n), report.hand, rtol=1e-12)


@pytest.mark.parametrize("field", Params._fields)
@pytest.mark.parametrize("scale", [1, 1e12])
def test_a_planted_sign_error_is_caught(field, scale):
    def wrong(*arguments):
        right = gradient(*arguments)
        return right._replace(**{field: getattr(right, field).at[1].multiply(-1)})

    _, h, n = problem(0, 2)
    params = Params(np.array([0.4, 0.6]), scale * np.array([1.0, 6.0]), scale * np.array([4.0, 2.0]))
    assert check_gradient(params, h, n)
    assert check_gradient(params, h, n).autodiff_is_reliable == (scale == 1)
    assert "FAILED" in str(check_gradient(params, h, n, gradient=wrong))


@pytest.mark.parametrize("field", ["first", "second"])
def test_an_error_in_the_derivatives_of_the_fit_is_caught(field, monkeypatch, request):
    def wrong(*arguments, right=objective.rising):
        return right(*arguments)._replace(**{field: 1.001 * getattr(right(*arguments), field)})

    monkeypatch.setattr(objective, "rising", wrong)
    gradient_check._fit_errors.clear_cache()
    request.addfinalizer(gradient_check._fit_errors.clear_cache)
    report = check_gradient(*problem(0, 1))
    assert not report
    assert report.fit_hessian_error > 1e-5
    assert (report.fit_gradient_error > 1e-5) == (field == "first")


@pytest.mark.parametrize("depth", [10**3, 10**6, 10**9])
def test_the_check_passes_on_deep_counts(depth):
    n = np.full(25, depth)
    h = np.random.default_rng(0).binomial(n, 0.3)
    assert check_gradient(Params([0.5, 0.5], [3e12, 4.0], [7e12, 9.0]), h, n)


def test_a_weight_of_zero_has_its_one_sided_derivative():
    h, n = np.array([0, 3, 9]), np.array([10, 10, 10])
    params = Params(np.array([1.0, 0.0]), np.array([2.0, 8.0]), np.array([5.0, 1.0]))
    expected = np.sum(stats.betabinom.pmf(h, n, 8, 1) / stats.betabinom.pmf(h, n, 2, 5))
    assert jax.grad(log_likelihood)(params, h, n).weights[1] == pytest.approx(expected)
    assert gradient(params, h, n).alpha[1] == 0
    assert check_gradient(params, h, n)


def test_second_derivatives_match_the_paper():
    params, h, n = problem(3, 2)
    np.testing.assert_allclose(
        jax.hessian(log_likelihood)(params, h, n),
        jax.hessian(paper_log_likelihood)(params, h, n),
        rtol=1e-6,
        atol=1e-9,
    )
    np.testing.assert_allclose(jax.jacfwd(log_likelihood)(params, h, n), gradient(params, h, n), rtol=1e-12)


def test_vmap_over_documents():
    params, h, n = problem(4, 2)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_likelihood), (None, 0, 0)))(params, h, n)
    assert values.sum() == pytest.approx(log_likelihood(params, h, n))
    np.testing.assert_allclose(np.sum(slopes, axis=1), gradient(params, h, n))


def test_a_row_of_weight_zero_is_ignored_even_if_impossible():
    params, *_ = problem(5, 2)
    padded = (jnp.array([3, 99]), jnp.array([10, 10]), jnp.array([1.0, 0.0]))
    assert log_likelihood(params, *padded) == pytest.approx(log_likelihood(params, 3, 10))
    np.testing.assert_allclose(jax.grad(log_likelihood)(params, *padded), gradient(params, 3, 10))


def test_mismatched_parameters_are_refused():
    with pytest.raises(ValueError, match="one entry per component"):
        log_likelihood(Params(jnp.ones(2), jnp.ones(3), jnp.ones(2)), 1, 2)
