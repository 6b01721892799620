"""The heavy-tailed kernels against SciPy, and in a plain mixture."""

import jax
import numpy as np
import pytest
from numpyro.infer import MCMC
from scipy import stats

from bmmjax import mixtures
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures.kernels.base import Block

X = np.array(
    [[0.3, -1.0, 0.2], [40.0, 2.0, -3.0], [np.nan, 0.5, 7.0], [1.0, np.nan, np.nan], [1e12, np.nan, 0.0]]
)
MEAN, ROOT = np.array([0.5, -0.2, 1.0]), np.array([[1.2, 0, 0], [0.4, 0.8, 0], [-0.3, 0.5, 2.0]])


@pytest.mark.parametrize("n_rows", [2, 5], ids=["complete", "with gaps"])
@pytest.mark.parametrize("kind", [mixtures.FullStudent, mixtures.DiagonalStudent])
def test_the_density_is_a_t_with_cauchy_strays(kind, n_rows):
    x, root = X[:n_rows], ROOT if kind is mixtures.FullStudent else np.diag(np.diag(ROOT))
    atoms = {"mean": MEAN, "root": root, "precision": np.diag(root) ** 2, "tail_df": np.array(3.5)}
    with double_precision():
        block = Block(np.nan_to_num(x.T), ~np.isnan(x.T), np.zeros((3, 1)))
        found = jax.jit(kind(3).for_data(x).log_density)({name: a[None] for name, a in atoms.items()}, block)
    for row, value in zip(x, np.array(found)[0], strict=True):
        seen = ~np.isnan(row)
        shape = np.linalg.inv(root.T @ root)[np.ix_(seen, seen)]
        regular, stray = (
            stats.multivariate_t(MEAN[seen], s * shape, df).pdf(row[seen]) for s, df in ((1, 3.5), (100, 1))
        )
        assert value == pytest.approx(np.log(0.99 * regular + 0.01 * stray), rel=1e-9)


@pytest.mark.parametrize("shape", [0.3, 1, 40])
def test_many_gammas(shape):
    with double_precision():
        draws = jax.jit(lambda key, a: RandomStream(key).many_gammas(a))(
            jax.random.key(0), np.full((2, 50_000), float(shape))
        )
    assert stats.kstest(np.ravel(draws), stats.gamma(shape).cdf).pvalue > 0.001


@pytest.mark.slow
def test_a_plain_mixture_learns_its_tails():
    x = 0.2 * np.random.default_rng(0).standard_t(2, (1000, 1)) + np.repeat([[-1], [1]], 500, axis=0)
    mcmc = MCMC(mixtures.Gibbs(), num_warmup=300, num_samples=200, progress_bar=False)
    with double_precision():
        mcmc.run(
            jax.random.key(0),
            x,
            mixtures.DiagonalStudent(1, stray_share=0),
            mixtures.DirichletProcess(0.1),
            4,
        )
        draws = jax.device_get(mcmc.get_samples())
    assert np.median(draws["tails"]) == pytest.approx(2, abs=0.5)
    assert (np.sort(np.exp(draws["log_weights"]))[..., -2:].mean(axis=0) > 0.4).all()
