import numpy as np
import pytest
from references import example, scipy_log_likelihood, scipy_maximum, simulate
from scipy import differentiate, stats

from bmmjax import BetaBinomialMixture

RATS = example("rat_tumours")


def allowance(size, level=0.95):
    return size / 2 * np.log1p(stats.t.ppf((1 + level) / 2, size - 1) ** 2 / (size - 1))


def two_components(h, n):
    """The log-likelihood at (weight, mean, overdispersion) of the first and then (mean, overdispersion)."""
    return lambda x: scipy_log_likelihood(h, n, [x[0], 1 - x[0]], x[[1, 3]], x[[2, 4]])


@pytest.mark.parametrize(
    ("h", "n"), [(RATS.h.to_numpy(), RATS.n.to_numpy()), (np.array([4, 5, 5, 5, 6, 5]), 10)]
)
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_one_component_ends_lie_on_scipys_profile(h, n, level):
    model = BetaBinomialMixture(1).fit(h, n)
    table = model.confidence_intervals(level).loc[0]
    for position, name in enumerate(["mean", "overdispersion"]):
        for end in filter(None, table.loc[name, ["low", "high"]]):

            def held(x, position=position, end=end):
                return scipy_log_likelihood(h, n, [1], *np.insert(x, position, end)[:, None])

            drop = model.log_likelihood_ - scipy_maximum(held, [(1e-6, 0.99)], 3)
            assert drop == pytest.approx(allowance(len(h), level), abs=5e-3)


def test_two_components_match_scipys_profile_and_hessian():
    h = simulate(0, np.full(150, 50), [0.6, 0.4], [0.15, 0.6], [0.06, 0.06])
    model, function = BetaBinomialMixture().fit(h, 50), two_components(h, 50)
    table = model.confidence_intervals().drop((1, "weight"))
    bounds = np.array([(0.2, 0.9), (0.05, 0.35), (1e-4, 0.4), (0.35, 0.8), (1e-4, 0.4)])
    for position, size in enumerate([150, *np.repeat(150 * model.weights_, 2)]):
        for end in table.iloc[position][["low", "high"]]:

            def held(x, position=position, end=end):
                return function(np.insert(x, position, end))

            best = scipy_maximum(held, np.delete(bounds, position, axis=0), 3)
            assert model.log_likelihood_ - best == pytest.approx(allowance(size), abs=0.01)

    hessian = differentiate.hessian(
        lambda x: np.apply_along_axis(function, 0, x),
        table.estimate.to_numpy(),
        initial_step=0.005,
        maxiter=1,
        order=4,
    )
    np.testing.assert_allclose(table.standard_error, np.sqrt(np.diag(np.linalg.inv(-hessian.ddf))), rtol=0.01)


def test_a_multimodal_region_is_covered_whole():
    model = BetaBinomialMixture().fit(RATS.h, RATS.n)
    table, function = model.confidence_intervals(), two_components(RATS.h.to_numpy(), RATS.n.to_numpy())
    for weight in (table.loc[(0, "weight"), "low"] - 0.01, table.loc[(0, "weight"), "high"] + 0.01):

        def ordered(x, weight=weight):
            return function(np.array([weight, x[0] * x[2], x[1], x[2], x[3]]))

        assert scipy_maximum(ordered, [(1e-6, 0.999)] * 4, 12) < model.log_likelihood_ - allowance(71)


def test_a_boundary_has_no_standard_errors():
    table = BetaBinomialMixture(1).fit([4, 5, 5, 5, 6, 5], 10).confidence_intervals().loc[0]
    assert table.standard_error.isna().all()
    assert table.loc["overdispersion", "low"] == 0 < table.loc["overdispersion", "high"]


def test_a_binomial_mean_has_the_textbook_error():
    row = BetaBinomialMixture(1, family="binomial").fit([30, 20], 100).confidence_intervals().loc[(0, "mean")]
    assert row.standard_error == pytest.approx(np.sqrt(0.25 * 0.75 / 200), rel=1e-3)


def test_what_is_not_identified_gets_its_whole_range():
    saxony = example("saxony")
    for data in ((saxony.h, saxony.n, saxony.weight), ([4, 5, 5, 5, 6, 5], 10), ([0, 0], 0)):
        table = BetaBinomialMixture().fit(*data).confidence_intervals()
        assert (table.drop("mean", level="parameter")[["low", "high"]] == [0, 1]).all(axis=None)
        assert table.loc[(0, "mean"), "low"] == 0
        assert table.loc[(1, "mean"), "high"] == 1
        assert table.standard_error.isna().all()
    single_trials = BetaBinomialMixture(1).fit([0, 1, 1, 0, 1], 1).confidence_intervals()
    assert single_trials.loc[(0, "overdispersion"), ["low", "high"]].tolist() == [0, 1]
