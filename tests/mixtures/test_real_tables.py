"""The default model, on the kinds of column and row that make a plain normal mixture find false clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from bmmjax import DPMixture, UnseenValueWarning

SIDES = np.arange(200) % 2
TWO = np.random.default_rng(0).normal(size=(200, 2)) + 6 * SIDES[:, None]


def agreement(truth, x, **options):
    return adjusted_rand_score(truth, DPMixture(**options).fit(x).labels_)


POPULATIONS = {
    "log-normal": lambda g, size: g.lognormal(size=size),
    "heavy-tailed": lambda g, size: g.standard_t(3, size),
    "uniform": lambda g, size: g.random(size),
    "capped": lambda g, size: np.minimum(g.normal(88, 12, size), 100),
    "correlated counts": lambda g, size: g.poisson(1, size) + g.poisson(2, (size[0], 1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", POPULATIONS)
def test_one_population_is_one_cluster(name):
    model = DPMixture().fit(POPULATIONS[name](np.random.default_rng(1), (250, 2)))
    assert (model.n_clusters_, model.converged_) == (1, True)


def test_copies_of_rows_are_not_clusters():
    assert agreement(np.tile(SIDES[:40], 5), np.tile(TWO[:40], (5, 1))) == 1


def test_skewed_and_heavy_tailed_groups():
    assert agreement(SIDES, np.exp(TWO)) == 1
    assert agreement(SIDES, np.random.default_rng(2).standard_t(3, (200, 2)) + 10 * SIDES[:, None]) > 0.95


def test_coarse_rounding_leaves_a_gap_open():
    assert agreement(SIDES, np.round(TWO / 3 + [8, 0] * SIDES[:, None] - [0, 2] * SIDES[:, None])) == 1


def test_three_close_groups_in_any_order():
    truth, generator = np.arange(240) % 3, np.random.default_rng(3)
    x = generator.normal(size=(240, 2)) + 4.2 * np.array([[0, 0], [1, 0], [0.5, 0.87]])[truth]
    assert [DPMixture().fit(generator.permutation(x)).n_clusters_ for _ in range(3)] == [3, 3, 3]


def test_strays_are_outliers_and_a_small_far_group_is_a_cluster():
    x = np.r_[TWO, [[40, -30], [-25, 9], [3, 60]], np.random.default_rng(4).normal([-12, 18], 1, (7, 2))]
    model = DPMixture().fit(x)
    assert np.flatnonzero(model.outliers_).tolist() == [200, 201, 202]
    assert adjusted_rand_score(np.r_[SIDES, [2] * 7], model.labels_[~model.outliers_]) == 1
    assert model.n_clusters_ == 3


@pytest.mark.parametrize("n_clusters", [1, 2, pytest.param(5, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:The chains still disagree")
def test_a_given_number_of_clusters(n_clusters):
    truth = np.arange(240) % 3
    x = np.random.default_rng(5).normal(size=(240, 2)) + np.array([0, 7, 30])[truth, None]
    model = DPMixture(n_clusters=n_clusters, max_sweeps=600).fit(x)
    assert model.n_clusters_ == model.predict_proba(x).shape[1] == n_clusters
    if n_clusters == 2:
        assert adjusted_rand_score(truth == 2, model.labels_) == 1


def test_weights_shape_the_summary_and_the_density():
    weights = np.where(SIDES, 9, 1) * (np.arange(200) >= 20)
    x = np.where(weights[:, None] > 0, TWO, 50 + TWO / 10)
    model = DPMixture().fit(x, sample_weight=weights)
    assert model.labels_[20:].tolist() == (1 - SIDES[20:]).tolist()
    assert model.summary()["size"].tolist() == [810, 90]
    assert model.summary()["0 mean"][0] == pytest.approx(TWO[21::2, 0].mean())
    assert np.mean(model.sample(4000).sum(axis=1) > 6) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 2], "one weight per row"), ([1, -1, 1], "row 1, sample_weight is -1"), ([0, 0, 0], "zero")],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        DPMixture().fit(TWO[:3], sample_weight=weights)


def test_a_warning_names_the_clusters_in_doubt():
    x = np.random.default_rng(0).normal(size=(240, 2))
    with pytest.warns(ConvergenceWarning, match=r"two halves of the chains.*In doubt: cluster \d \([01]: "):
        model = DPMixture(n_clusters=3, n_sweeps=8, max_sweeps=16).fit(x)
    assert (model.n_iter_, model.converged_) == (16, False)


@pytest.fixture(scope="module")
def mixed():
    generator = np.random.default_rng(6)
    frame = pd.DataFrame(TWO, columns=["a", "b"]).assign(
        visits=generator.poisson(1, 200),
        dose=np.where(generator.random(200) < 0.6, 0, generator.normal(10, 2, 200)),
        score=np.minimum(generator.normal(88, 12, 200), 100),
        grade=pd.Categorical(generator.choice(list("BCA"), 200), list("CBA"), ordered=True),
        site=generator.choice(list("wxyz"), 200),
    )
    frame = pd.get_dummies(frame, columns=["site"])
    return frame, DPMixture().fit(frame)


@pytest.mark.slow
def test_unrelated_columns_make_no_clusters(mixed):
    frame, model = mixed
    assert adjusted_rand_score(SIDES, model.labels_) == adjusted_rand_score(SIDES, model.predict(frame)) == 1
    assert set(model.distinguishing_columns().groupby("cluster").head(2)["column"]) == {"a", "b"}
    with pytest.warns(UnseenValueWarning, match="site_w"):
        model.predict(frame[:1].assign(site_w=True, site_x=True))


@pytest.mark.slow
def test_samples_are_values_that_the_columns_can_take(mixed):
    frame, rows = mixed[0], mixed[1].sample(5000)
    assert set(rows.visits) <= set(range(20))
    assert (rows.filter(like="site").sum(axis=1) == 1).all()
    assert (rows.dose.min(), rows.score.max()) == (0, 100)
    for name, value in [
        ("visits", 0),
        ("visits", 2),
        ("dose", 0),
        ("score", 100),
        ("grade", "A"),
        ("site_y", True),
    ]:
        assert np.mean(rows[name] == value) == pytest.approx(np.mean(frame[name] == value), abs=0.04), name


@pytest.mark.slow
def test_each_columns_density_has_a_total_of_one(mixed):
    frame, model = mixed

    def density(name, values):
        return np.exp(model.score_samples(pd.DataFrame({name: values}).reindex(columns=frame.columns)))

    counts = density("visits", np.arange(-20, 30))
    assert counts.sum() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(counts[20:24], stats.poisson.pmf(range(4), 1), atol=0.06)
    assert density("grade", list("ABC")).sum() == pytest.approx(1, abs=0.02)
    for name, shared, grid in (
        ("dose", 0, np.arange(-10, 30, 0.02)),
        ("score", 100, np.arange(0, 160, 0.05)),
    ):
        rest = integrate.trapezoid(density(name, grid + 0.0123), grid)
        assert density(name, [shared])[0] + rest == pytest.approx(1, abs=0.01)
        assert rest == pytest.approx(np.mean(frame[name] != shared), abs=0.03)


@pytest.mark.slow
def test_the_covariance_structure_is_learned():
    truth = np.arange(400) % 2
    assert agreement(truth, np.random.default_rng(7).normal(size=(400, 20)) + truth[:, None]) > 0.85
    assert agreement(*load_wine(return_X_y=True)[::-1]) > 0.85
