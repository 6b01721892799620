import numpy as np
import pytest
from scipy import stats

from bmmjax.numerics.quantiles import student_cdf, student_mixture_quantiles


@pytest.mark.parametrize("level", [1e-6, 0.025, 0.5, 0.999])
def test_quantiles_of_far_apart_and_heavy_tailed_terms(level):
    generator, shape = np.random.default_rng(0), (6, 500)
    weights = generator.dirichlet(np.full(6, 0.3), 500).T
    location = generator.normal(size=shape) * 10 ** generator.uniform(-1, 3, 500)
    scale, df = 10 ** generator.uniform(-2, 1, shape), 1 + 10 ** generator.uniform(0, 4, shape)
    (points,) = student_mixture_quantiles(np.log(weights) + 7, location, scale, df, [level])
    reached = (weights * stats.t.cdf(points, df, location, scale)).sum(axis=0)
    np.testing.assert_allclose(reached, level, rtol=0, atol=2e-4 * min(level, 1 - level))


def test_the_distribution_function_keeps_its_digits_in_the_tail():
    df, level = (
        part.ravel() for part in np.meshgrid(np.geomspace(1, 1e9, 300), np.geomspace(1e-12, 0.5, 50))
    )
    np.testing.assert_allclose(student_cdf(stats.t.ppf(level, df), df)[0], level, rtol=2e-5)
    np.testing.assert_array_equal(student_cdf(np.array([-1e100, 1e100]), np.full(2, 20.0))[0], [0, 1])
