"""Kernels from outside the package, and estimators that are given kernel and prior objects."""

import dataclasses
import re
from pathlib import Path

import enumeration as exact
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score
from test_enumeration import NO_GROUPS, assert_matches, label_draws

from bmmjax import DPMixture, DPMixtureRegressor, DynamicClustering, mixtures
from bmmjax.mixtures.gibbs import Sampler

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
BRIEF = {"n_components": 6, "max_components": 6, "n_chains": 2, "n_sweeps": 200, "max_sweeps": 200}


@dataclasses.dataclass(frozen=True)
class LogisticBinomial(mixtures.Kernel):
    """Successes in given trials, with a normal prior on the logit. That is not conjugate."""

    n_given: int = 1
    width = 1

    def sample_prior(self, n_components):
        return {}, {"logit": numpyro.sample("logit", dist.Normal(0, 2).expand([n_components]).to_event(1))}

    def log_density(self, atoms, block):
        trials = block.given[0] if self.n_given else 20
        logs = dist.BinomialLogits(atoms["logit"][:, None], trials).log_prob(block.values)
        return jnp.where(block.observed, logs, 0)

    def update_atoms(self, stream, hyper, atoms, sum_by_component):
        def log_posterior(logit):
            def of_rows(block, labels):
                return jnp.take_along_axis(self.log_density({"logit": logit}, block), labels[None], 0)

            return sum_by_component(of_rows)[:, 0] - logit**2 / 8

        old = atoms["logit"]
        new = old + stream.normal(old.shape) * 3 * stream.uniform(old.shape) ** 2
        return {
            "logit": jnp.where(
                jnp.log(stream.uniform(old.shape)) < log_posterior(new) - log_posterior(old), new, old
            )
        }

    def simulate(self, key, atoms, given):
        return jax.random.binomial(key, given[0], jax.nn.sigmoid(atoms["logit"]))[:, None]


@pytest.mark.slow
def test_a_kernel_that_is_not_conjugate_against_enumeration():
    x = np.array([[0, 4], [1, 6], [2, 5], [3, 3], [7, 8], [1, 2], [np.nan, 9]])
    kernel = mixtures.Product((LogisticBinomial(),)).for_data(x[:, :1])
    sampler = Sampler(kernel, mixtures.PitmanYor(0.4, 0.7), 4)
    draws = label_draws(x[:, :1], sampler, given=x[:, 1:], sweeps=120_000)[::3]
    nodes, weights = special.roots_hermitenorm(80)

    def marginal(rows):
        logs = stats.binom.logpmf(rows[:, :1], rows[:, 1:], special.expit(2 * nodes))
        return np.log(np.exp(np.nansum(logs, axis=0)) @ weights / weights.sum())

    assert_matches(draws, *exact.exact_posterior(x, marginal, exact.pitman_yor, 4, NO_GROUPS))


def test_the_poisson_kernel_of_the_manual():
    source = re.search(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/kernels.md").read_text("utf-8"), re.S
    )[1]
    assert source.count("\n") < 60
    exec(source, names := {"__name__": __name__})
    model, counts = names["model"], np.arange(2000)
    assert np.bincount(model.labels_).tolist() == [120, 80]
    assert model.predict([20, 20], given=[20, 2.5]).tolist() == [0, 1]
    masses = np.exp(model.score_samples(counts, given=np.full(2000, 5)))
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    assert np.abs(masses - stats.poisson.pmf(counts[:, None], [5, 40]) @ [0.6, 0.4]).sum() < 0.1
    assert model.sample(4000, given=np.full(4000, 5)).mean() == pytest.approx(counts @ masses, rel=0.06)
    with pytest.raises(ValueError, match="takes 1 given values for each row, but given is None"):
        model.predict([3])


def test_a_panel_with_a_kernel_that_is_not_conjugate():
    truth = np.repeat([[0, 0, 0], [1, 1, 0], [1, 1, 1]], 20, axis=0)
    x = np.random.default_rng(0).binomial(20, 0.1 + 0.8 * truth)
    model = DynamicClustering(kernel=LogisticBinomial(0), start="many", **BRIEF).fit(x)
    assert min(map(adjusted_rand_score, truth.T, model.labels_.to_numpy().T)) == 1


@pytest.mark.parametrize("kind", [mixtures.FullStudent, mixtures.DiagonalStudent])
def test_heavy_tailed_kernels_predict_and_regress(kind):
    generator = np.random.default_rng(0)
    x = generator.standard_t(4, (300, 2)) + np.repeat([[0, 0], [15, 30]], [200, 100], axis=0)
    model = DPMixtureRegressor(kernel=kind(2), prior=mixtures.DirichletProcess(0.5), **BRIEF).fit(
        x[:, 0], x[:, 1]
    )
    np.testing.assert_allclose(model.predict([0, 15]), [0, 30], atol=0.5)
    grid = np.linspace(-200, 200, 8001)
    below = np.cumsum(np.exp(model.log_density(np.full(8001, 15), grid))) * 0.05
    assert below[-1] == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(
        model.predict_quantiles([15], [0.1, 0.9])[0], np.interp([0.1, 0.9], below, grid), atol=0.1
    )


TABLE = pd.DataFrame({"kind": list("abcab"), "size": [1.0, 2, 3, 5, 8]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": mixtures.FullNormal(3)}, "takes 3 columns, but the data have 2"),
        ({"kernel": mixtures.FullNormal(2)}, "column 'kind' is 'a'"),
        (
            {"kernel": mixtures.Product((mixtures.FullNormal(1), mixtures.Categorical((2,))))},
            "'kind' has 3 levels",
        ),
        ({"kernel": mixtures.Product((mixtures.Categorical((3,)), mixtures.FullNormal(1)))}, "part last"),
        ({"prior": mixtures.HierarchicalDirichletProcess(2)}, "the data have 1 group"),
        ({"prior": mixtures.PitmanYor(), "concentration": 2}, "Set it in the prior"),
        ({"prior": mixtures.FiniteMixture()}, "needs n_components"),
    ],
)
def test_objects_that_do_not_suit_the_table_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        DPMixture(**options).fit(TABLE)
