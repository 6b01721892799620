import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from with_arviz import arviz, loo

from bmmjax import DPMixture, UnseenValueWarning

pytestmark = pytest.mark.filterwarnings("ignore:The chains still disagree")
TRUTH = np.repeat([0, 1], [150, 90])
X = np.array([[0, 100], [10, 50]])[TRUTH] + np.random.default_rng(0).normal(size=(240, 2)) * [1, 5]
QUICK = {"n_sweeps": 200, "max_sweeps": 200}


@pytest.fixture(scope="module")
def model():
    return DPMixture().fit(X)


def test_chains_agree_on_two_clear_clusters(model):
    assert model.labels_.tolist() == TRUTH.tolist() == model.predict(X).tolist()
    assert model.converged_
    assert model.diagnostics_.agreement_between_halves == 1
    assert model.diagnostics_.agreement_between_chains > 0.97
    assert model.probabilities_[np.arange(240), TRUTH].min() > 0.95
    assert model.n_clusters_posterior_.idxmax() == model.n_clusters_ == 2
    assert model.posterior_.n_clusters.sizes == {"chain": 4, "draw": 100}
    np.testing.assert_allclose(model.summary()[["0 mean", "1 mean"]], [X[:150].mean(0), X[150:].mean(0)])


def test_densities_are_in_the_users_units_and_integrate_missing_values_out(model):
    grid = np.linspace(-10, 20, 301)
    marginal = np.exp(model.score_samples(np.c_[grid, np.full(301, np.nan)]))
    assert integrate.trapezoid(marginal, grid) == pytest.approx(1, abs=0.005)
    joint = np.exp(model.score_samples(np.c_[grid, np.full(301, 97.0)]))
    assert np.log(integrate.trapezoid(joint, grid)) == pytest.approx(
        model.score_samples([[np.nan, 97]])[0], abs=0.01
    )

    band, truth = (
        model.density_band(grid, column=0),
        0.625 * stats.norm.pdf(grid) + 0.375 * stats.norm.pdf(grid, 10),
    )
    np.testing.assert_allclose(band.density, marginal, atol=0.005)
    assert ((band.low <= truth) & (truth <= band.high))[truth > 0.01].mean() > 0.85
    assert (band.high - band.low).max() < 0.15


def test_a_rows_answer_does_not_depend_on_the_rows_beside_it(model):
    generator = np.random.default_rng(0)
    x = np.where(generator.random((1200, 2)) < 0.2, np.nan, generator.normal([5, 75], [5, 25], (1200, 2)))
    for method in (model.score_samples, model.predict_proba):
        together = method(x)
        for gaps in ([False, False], [False, True], [True, False], [True, True]):
            alike = np.flatnonzero((np.isnan(x) == gaps).all(axis=1))[-5:]
            np.testing.assert_allclose(together[alike], method(x[alike]), atol=1e-9)


def test_samples_follow_the_density(model):
    rows = model.sample(5000)
    grid = np.linspace(0, 160, 801)
    density = np.exp(model.score_samples(np.c_[np.full(801, np.nan), grid]))
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert stats.kstest(rows[:, 1], lambda x: np.interp(x, grid, cdf)).statistic < 0.025
    assert np.corrcoef(rows.T)[0, 1] < -0.9


def test_waic_counts_the_parameters(model):
    waic = model.waic(X)
    assert 8 < waic.p_waic < 14  # two means, two covariances and a weight are 11
    assert waic.elpd == pytest.approx(model.score_samples(X).sum() - waic.p_waic, abs=1)


def test_arviz_agrees_with_the_diagnostics_and_with_waic(model):
    for name, trace in model.posterior_[["log_likelihood", "n_components", "concentration"]].items():
        assert model.diagnostics_[f"r_hat_{name}"] == pytest.approx(arviz.rhat(trace.to_numpy()))
        assert model.diagnostics_[f"ess_{name}"] == pytest.approx(arviz.ess(trace.to_numpy()))
    tree = model.to_arviz(X)
    assert tree["log_likelihood"].sizes == {"chain": 4, "draw": 100, "row": 240}
    np.testing.assert_allclose(loo(tree), model.waic(X)[["elpd", "p_waic"]], atol=1.5)


def test_units_and_pickling_change_nothing(model):
    scaled = clone(model).fit(X * [1e7, 1] + [0, -3e4])
    np.testing.assert_allclose(scaled.probabilities_, model.probabilities_, atol=0.02)
    np.testing.assert_allclose(
        scaled.score_samples(X * [1e7, 1] + [0, -3e4]) + np.log(1e7), model.score_samples(X), atol=0.1
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(X), model.score_samples(X))


def test_large_single_precision_values_and_more_components_than_rows():
    small, large = (np.array([0, 1, 2], np.float32) + shift for shift in (0, 20000))
    scores = [DPMixture(20, **QUICK).fit(column).score_samples(column) for column in (small, large)]
    np.testing.assert_allclose(*scores, atol=1e-6)


@pytest.mark.parametrize("x", [X[:, [0, 0]], np.c_[X, np.full(240, 7)]], ids=["identical", "constant"])
def test_degenerate_columns(x):
    fitted = DPMixture(**QUICK).fit(x)
    assert adjusted_rand_score(TRUTH, fitted.labels_) == 1
    assert np.isfinite(fitted.score_samples(x)).all()
    assert fitted.sample(3).shape == (3, x.shape[1])


def test_more_columns_than_rows():
    x = np.random.default_rng(0).normal(size=(6, 9))
    assert np.isfinite(DPMixture(**QUICK).fit(x).score_samples(x + 1)).all()


def test_missing_values_follow_the_correlation():
    x = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 900)
    x[::2, 1] = np.nan  # draws from the marginal would halve the slope
    grid = np.linspace(-3, 6, 181)
    density = np.exp(DPMixture(**QUICK).fit(x).score_samples(np.c_[np.full(181, 2.0), grid]))
    assert grid @ density / density.sum() == pytest.approx(1.8, abs=0.25)


def test_a_mixed_frame_with_unseen_categories_and_other_column_order():
    frame = pd.DataFrame({"kind": np.array(["a", "b"])[TRUTH], "x": X[:, 0]}).astype({"x": "Float64"})
    frame.loc[::7, "x"], frame.loc[3::7, "kind"] = pd.NA, None
    fitted = DPMixture(kernel="diagonal", **QUICK).fit(frame)
    assert fitted.labels_.tolist() == TRUTH.tolist()
    assert fitted.summary()["kind mode"].tolist() == ["a", "b"]
    new = pd.DataFrame({"extra": 1, "x": [9.0, 9.0, np.nan, np.nan], "kind": ["unseen", None, "a", "b"]})
    with pytest.warns(UnseenValueWarning):
        scores, labels = fitted.score_samples(new), fitted.predict(new)
    assert scores[0] == scores[1]
    np.testing.assert_allclose(np.exp(scores[2:]), [0.625, 0.375], atol=0.02)
    assert labels.tolist() == [1, 1, 0, 1]
    assert list(fitted.sample(2).columns) == ["kind", "x"]
    with pytest.raises(ValueError, match="no column 'kind'"):
        fitted.predict(new[["x"]])


def test_groups_share_clusters_and_have_their_own_weights():
    groups = np.where((np.arange(240) % 2 == 0) & (TRUTH == 0), "pure", "mixed")
    fitted = DPMixture(**QUICK).fit(X, groups=groups)
    assert fitted.labels_.tolist() == TRUTH.tolist()
    np.testing.assert_allclose(
        fitted.group_weights().loc[["pure", "mixed"]], [[1, 0], [75 / 165, 90 / 165]], atol=0.02
    )
    pure, mixed, new = fitted.score_samples([[10, 50]] * 3, groups=["pure", "mixed", "never seen"])
    assert pure + 3 < new < mixed


def test_a_full_truncation_grows_or_says_so():
    truth = np.arange(240) % 12
    x = 30 * truth + np.random.default_rng(0).normal(size=240)
    fitted = DPMixture(14, n_sweeps=200).fit(x)
    assert fitted.n_components_ >= 28
    assert adjusted_rand_score(truth, fitted.labels_) > 0.98
    with pytest.warns(ConvergenceWarning, match="max_components"):
        assert not DPMixture(14, max_components=14, **QUICK).fit(x).converged_


def test_chains_that_disagree_run_longer_and_then_warn():
    x = np.random.default_rng(0).exponential(size=(240, 2)) ** 3
    with pytest.warns(ConvergenceWarning, match="R-hat of.*max_sweeps"):
        fitted = DPMixture(kernel="full", n_sweeps=8, max_sweeps=16).fit(x)
    assert (fitted.n_iter_, fitted.converged_) == (16, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"prior": "pitman-yor"},
        {"prior": "mixture of finite mixtures", "kernel": "known variance", "variance": [1, 25]},
    ],
    ids=lambda options: options["prior"],
)
def test_other_priors(options):
    assert DPMixture(**options, **QUICK).fit(X).labels_.tolist() == TRUTH.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("method", "tolerance"), [("nuts", 0.04), ("svi", 0.15)])
def test_gradient_methods_agree_with_gibbs_on_the_predictive_density(method, tolerance):
    x, grid = np.round(X[::6, 0]), np.linspace(-2, 12, 15)  # rounded, so that the cell variance matters
    options = {"n_components": 3, "prior": "finite", "kernel": "diagonal", "n_chains": 2}
    gibbs, other = (
        np.exp(DPMixture(method=name, **options).fit(x).score_samples(grid)) for name in ("gibbs", method)
    )
    np.testing.assert_allclose(other, gibbs, atol=tolerance * gibbs.max())


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1, 2], [3, np.inf]], {}, "row 1, column 1 is inf"),
        (np.append(np.arange(40), 1e30), {}, "row 40.*standard deviations"),
        (np.empty((0, 2)), {}, "no rows"),
        ([[1, np.nan], [1, np.nan]], {}, "no usable columns"),
        (pd.DataFrame({"a": [1.5, "x", 2.5]}), {}, "row 1, column 'a' is 'x'"),
        (pd.DataFrame({"name": [f"n{i}" for i in range(20)]}), {}, "looks like an id"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=3)}), {}, "Turn them into numbers"),
        (np.arange(303).reshape(3, 101), {"kernel": "full"}, "at most 100"),
        (X, {"n_components": 10**6}, "n_components is"),
        (X, {"prior": "finite"}, "needs n_components"),
        (X, {"kernel": "known variance"}, "variance is None"),
        (X, {"method": "em"}, "method is 'em'"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(ValueError, match=message):
        DPMixture(**options).fit(x)


@pytest.mark.slow
def test_many_small_clusters_beside_a_column_of_noise():
    truth = np.arange(240) % 12
    x = np.c_[30 * truth, 0 * truth] + np.random.default_rng(0).normal(size=(240, 2))
    assert adjusted_rand_score(truth, DPMixture(**QUICK).fit(x).labels_) > 0.98


@pytest.mark.slow
def test_wide_tables_finish_with_several_chains_at_once():
    """Stacks of this size can hang jaxlib's LAPACK calls when two threads make them."""
    x = np.random.default_rng(0).normal(size=(100, 30))
    assert np.isfinite(DPMixture(n_sweeps=40, max_sweeps=40).fit(x).score(x))


def test_a_gross_outlier_leaves_the_other_clusters_alone():
    x = X.copy()
    x[0, 0] = 99_999
    assert adjusted_rand_score(TRUTH[1:], DPMixture(**QUICK).fit(x).labels_[1:]) == 1


def test_two_values_are_a_category():
    fitted = DPMixture(kernel="diagonal", **QUICK).fit(np.c_[X[:, 0], 100 * TRUTH])
    assert set(fitted.sample(200)[:, 1]) == {0, 100}


def test_rows_without_values_make_no_clusters():
    x = np.random.default_rng(0).normal(size=(150, 2)) + 12 * (np.arange(150)[:, None] % 3)
    x[:2] = np.nan
    assert DPMixture().fit(x).n_clusters_ == 3
