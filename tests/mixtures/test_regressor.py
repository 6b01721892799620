import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from with_arviz import loo

from bmmjax import DPMixtureRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The chains still disagree")


def test_a_line_gets_the_least_squares_answer():
    generator = np.random.default_rng(0)
    x = generator.normal(50, 10, 240)
    y = 1000 + 30 * x + generator.normal(0, 100, 240)
    model, new = DPMixtureRegressor().fit(x, y), np.array([40, 50, 60])
    line = np.polynomial.Polynomial.fit(x, y, 1)
    expected = stats.norm.ppf([0.1, 0.5, 0.9], line(new)[:, None], np.std(y - line(x)))
    np.testing.assert_allclose(model.predict(new), line(new), atol=10)
    np.testing.assert_allclose(model.predict_quantiles(new, [0.1, 0.5, 0.9]), expected, atol=12)
    assert model.predict([np.nan])[0] == pytest.approx(y.mean(), abs=5)
    least_squares = stats.norm.logpdf(y, line(x), np.std(y - line(x))).sum()
    assert loo(model.to_arviz(x, y))[0] == pytest.approx(least_squares - 3, abs=3)  # three parameters


def test_the_density_the_mean_and_the_quantiles_agree_where_there_are_two_modes():
    generator = np.random.default_rng(1)
    frame = pd.DataFrame({"x": generator.normal(size=240), "kind": generator.choice(["up", "either"], 240)})
    sign = np.where(frame.kind == "up", 1, generator.choice([-1, 1], 240))
    model = DPMixtureRegressor(n_sweeps=400).fit(frame, sign * (5 + frame.x) + generator.normal(0, 0.4, 240))

    grid, row = np.linspace(-25, 25, 2001), pd.DataFrame({"kind": ["either"], "x": [1.0]})
    density = np.exp(model.log_density(row.loc[[0] * 2001], grid))
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=0.002)
    assert min(np.interp([-6, 6], grid, density)) > 50 * density[1000]
    assert model.predict(row)[0] == pytest.approx(integrate.trapezoid(grid * density, grid), abs=0.02)
    np.testing.assert_allclose(
        np.interp(model.predict_quantiles(row, [0.05, 0.8])[0], grid, cdf), [0.05, 0.8], atol=0.002
    )
    assert model.predict(row.assign(kind="up"))[0] == pytest.approx(6, abs=0.3)


def test_bad_targets():
    for y, message in (
        ([1, np.nan, 2], "row 1, y is missing"),
        ([1, 1, 1], "constant"),
        ([1, 2], "2 values for 3 rows"),
    ):
        with pytest.raises(ValueError, match=message):
            DPMixtureRegressor().fit([[1], [2], [3]], y)
