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
    xs, log = [mpmath.mpf(x) for x in POINTS], mpmath.log
    delta, u = special.gamma_remainders(POINTS)
    exact_delta = [float(mpmath.loggamma(x) - (x - 0.5) * log(x) + x - log(2 * mpmath.pi) / 2) for x in xs]
    np.testing.assert_allclose(delta, exact_delta, rtol=1e-15, atol=5e-15)
    np.testing.assert_allclose(u, [float(x * (mpmath.digamma(x) - log(x)) + 0.5) for x in xs], atol=5e-15)
