import mpmath
import numpy as np
import pytest
import references  # noqa: F401  (sets mpmath's precision)

from bmmjax._numerics import special

pytestmark = pytest.mark.usefixtures("x64")
POINTS = np.concatenate([10 ** np.linspace(-12, 16, 57), np.linspace(0.6, 9, 43)])


def test_log_matches_numpy():
    x = np.append(POINTS, [1e-300, 1e300, 1, 1 + 1e-15])
    np.testing.assert_allclose(special.log(x), np.log(x), rtol=1e-15)


def test_log_remainder_keeps_its_relative_accuracy_near_one():
    v = np.append(np.outer([-1, 1], 10 ** np.linspace(-12, -0.05, 40)), [0.1715, 0.1717])
    exact = [float(2 * mpmath.atanh(x) - 2 * mpmath.mpf(x)) for x in v]
    np.testing.assert_allclose(special.log_remainder((1 + v) / (1 - v), v), exact, rtol=2e-13)


def test_gamma_remainders_match_mpmath():
    shift = np.where(POINTS < special.SHIFT, 8.0, 0)
    found = special.gamma_remainders(POINTS, shift)
    for i, x in enumerate(map(mpmath.mpf, POINTS)):
        y, (_, value, slope, curvature, reciprocals, squares) = x + shift[i], (float(f[i]) for f in found)
        leading = (x - 0.5) * mpmath.log(y) - y + mpmath.log(2 * mpmath.pi) / 2
        assert value == pytest.approx(float(mpmath.loggamma(x) - leading), rel=1e-14, abs=5e-15)
        digamma = (mpmath.mpf(slope) - 0.5) / y - reciprocals
        assert float(digamma) == pytest.approx(float(mpmath.digamma(x) - mpmath.log(y)), rel=1e-14, abs=0)
        trigamma = (mpmath.mpf(curvature) + 0.5) / y**2 + squares
        assert float(trigamma) == pytest.approx(float(mpmath.psi(1, x) - 1 / y), rel=1e-13, abs=0)
