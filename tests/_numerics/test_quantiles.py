import numpy as np
import pytest
from scipy import stats

from bmmjax._numerics.quantiles import SERIES_ERROR, student_cdf, student_mixture_quantiles


@pytest.mark.parametrize("level", [1e-6, 0.025, 0.5, 0.999])
def test_quantiles_of_far_apart_and_heavy_tailed_terms(level):
    generator, shape = np.random.default_rng(0), (6, 500)
    weights = generator.dirichlet(np.full(6, 0.3), 500).T
    location = generator.normal(size=shape) * 10 ** generator.uniform(-1, 3, 500)
    scale, df = 10 ** generator.uniform(-2, 1, shape), 1 + 10 ** generator.uniform(0, 4, shape)
    (points,) = student_mixture_quantiles(np.log(weights) + 7, location, scale, df, [level])
    reached = (weights * stats.t.cdf(points, df, location, scale)).sum(axis=0)
    np.testing.assert_allclose(reached, level, rtol=0, atol=2e-4 * min(level, 1 - level))


def test_the_series_is_within_its_stated_error():
    df, score = (
        part.ravel() for part in np.meshgrid(np.geomspace(1, 1e9, 300), np.geomspace(1e-3, 1e100, 900))
    )
    for sign in (-1, 1):
        error = student_cdf(sign * score, df, np.zeros(len(df), bool))[0] - stats.t.cdf(sign * score, df)
        assert (np.abs(error) < 1e-14 + SERIES_ERROR / df**6).all()
