"""Fits to simulated panels. Most share one shape, and so one compiled sampler."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from with_arviz import loo

import bmmjax
from bmmjax import DynamicClustering
from bmmjax.dynamic.waves import bin_times

# Two clusters trade places at the second time. One splits at the third, and the part later joins the other.
GROUPS = np.repeat([0, 1, 2], [50, 25, 45])
TRUTH = np.array([[0, 0, 0, 0, 0], [0, 0, 2, 2, 1], [1, 1, 1, 1, 1]])[GROUPS]
TRUTH[0, 1:] = 1
MEANS = np.array([[0, 100, 0], [100, 0, 0], [0, 100, 200], [50, 150, 250], [100, 200, 0]]) + 1000.0
DATES = pd.date_range("2024-01-01", periods=5, freq="MS")


def simulate(seed, spread=10):
    return np.random.default_rng(seed).normal(MEANS[np.arange(5), TRUTH], spread)


def long(x):
    index = pd.MultiIndex.from_product([[f"s{i:03}" for i in range(len(x))], DATES], names=["id", "date"])
    return pd.DataFrame({"weight": x.ravel()}, index).dropna().reset_index().sample(frac=1, random_state=0)


def mean_ari(labels, truth=TRUTH):
    return np.mean([adjusted_rand_score(a, b) for a, b in zip(np.asarray(labels).T, truth.T, strict=True)])


def fit(frame, **options):
    return DynamicClustering(**options).fit(frame, subject="id", time="date")


@pytest.fixture(scope="module")
def frame():
    x = simulate(0)
    x[1, 1] = x[55, 3] = x[80, :2] = x[81, 3:] = np.nan
    return long(x)


@pytest.fixture(scope="module")
def model(frame):
    return fit(frame)


def test_labels_persist_and_cover_missed_visits(model):
    assert (model.labels_.to_numpy() == TRUTH).all()
    assert model.labels_.columns.equals(DATES)
    assert model.labels_.index.is_monotonic_increasing
    assert model.converged_
    assert repr(model) == "<DynamicClustering(): 2 to 3 clusters of 120 subjects at 5 times>"
    assert model.tail_df_ > 8
    assert model.posterior_["n_clusters"].shape == (4, 100)


def test_uncertainty_is_where_visits_were_missed(model):
    uncertainty, seen = model.uncertainty_.to_numpy(), model.observed_.to_numpy()
    assert (~seen).sum() == 6
    assert np.median(uncertainty[seen]) < 0.002
    assert 0.002 < uncertainty[81, 4] < 0.2
    np.testing.assert_allclose(model.probabilities_.sum(axis=1), 1)
    np.testing.assert_allclose(model.to_frame()["probability"], model.probabilities_.max(axis=1))


def test_the_summary_is_in_the_users_units(model, frame):
    labelled = frame.merge(model.to_frame())
    expected = labelled.groupby(["date", "cluster"])["weight"].agg(["size", "mean", "std"])
    np.testing.assert_allclose(model.summary()[["size", "weight mean", "weight sd"]], expected)
    np.testing.assert_allclose(model.summary()["share"].groupby("date").sum(), 1)


def test_transitions_events_and_moves(model):
    assert model.transitions("2024-02-01").to_numpy().tolist() == [[48, 0, 25], [0, 45, 0]]
    assert model.transitions(DATES[2], DATES[4], normalize=True).loc[2].tolist() == [0, 1]
    assert model.events().iloc[:, :4].to_numpy().tolist() == [
        [DATES[2], "split", (0,), (0, 2)],
        [DATES[4], "merge", (1, 2), (1,)],
    ]
    moves = model.moves()
    assert len(moves) == 51
    assert moves.loc[~moves["with_cluster"], ["subject", "time", "from", "to"]].to_numpy().tolist() == [
        ["s000", DATES[1], 0, 1]
    ]
    with pytest.raises(ValueError, match="not one of the times"):
        model.transitions("2024-02-02")
    with pytest.raises(ValueError, match="last time"):
        model.transitions(DATES[-1])


def test_the_index_between_times(model):
    index = model.adjusted_rand(DATES[0], DATES[4])
    assert index["mean"] == pytest.approx(adjusted_rand_score(TRUTH[:, 0], TRUTH[:, 4]), abs=0.04)
    assert index["low"] <= index["mean"] <= index["high"] + 0.01
    assert model.adjusted_rand_matrix().iloc[4, 0] == pytest.approx(index["mean"], abs=0.03)


def test_new_subjects_get_paths_and_their_missed_visits(model):
    x = simulate(1)
    gaps = x.copy()
    gaps[1:, 3] = np.nan
    assert (model.predict(long(gaps)).to_numpy() == TRUTH).all()
    assert (model.predict(gaps).to_numpy() == TRUTH).all()
    filled = model.impute(long(gaps))["weight"].to_numpy().reshape(x.shape)
    assert (filled == gaps)[~np.isnan(gaps)].all()
    np.testing.assert_allclose(filled[1:, 3], MEANS[3, TRUTH[1:, 3]], atol=8)
    # Seen only before the split, a subject may go either way.
    assert model.predict_proba(long(x[1:2, :]).query("date < '2024-03'")).iloc[2].tolist() == pytest.approx(
        [2 / 3, 0, 1 / 3], abs=0.06
    )
    with pytest.raises(ValueError, match="not a fitted time"):
        model.predict(long(x).assign(date=lambda table: table["date"] + pd.Timedelta(days=1)))


def test_waic_estimates_the_density_of_new_subjects(model, frame):
    normal, split = -0.5 * np.log(2 * np.pi * np.e * 100), -0.66 - 0.64 * 74 / 120
    assert model.waic(frame)["elpd"] == pytest.approx(len(frame) * normal + 120 * split, abs=55)
    assert loo(model.to_arviz(frame))[0] == pytest.approx(model.waic(frame)["elpd"], abs=5)
    assert model.score(long(simulate(1))) == pytest.approx(5 * normal + split, abs=0.6)
    with pytest.raises(ValueError, match="training panel"):
        model.waic(frame[1:])


def test_pickling_cloning_and_units(model, frame):
    assert pickle.loads(pickle.dumps(model)).predict(frame).equals(model.predict(frame))
    with pytest.raises(NotFittedError):
        clone(model).summary()
    trend = 1e12 * frame["date"].dt.month
    assert fit(frame.assign(weight=1e7 * frame["weight"] + trend)).labels_.equals(model.labels_)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_continuum_of_lasting_levels_is_blurred(model):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(120, 1, 2)) + 0.1 * generator.normal(size=(120, 10, 2))
    fine, coarse = (
        DynamicClustering(coarsen=own, n_sweeps=300, max_sweeps=300).fit(x) for own in (False, True)
    )
    assert not model.blur_.any()
    assert not fine.blur_.any()
    assert (coarse.blur_ > 0.1).all()
    assert coarse.n_clusters_.mean() < 0.8 * fine.n_clusters_.mean()


def test_outliers_stay_in_their_clusters():
    x = simulate(2)
    x[[3, 60, 90, 100], [0, 3, 2, 3]] = [2000, -3000, 1600, 99_999]
    assert (DynamicClustering().fit(x).labels_.to_numpy() == TRUTH).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_cauchy_tails_and_no_clusters():
    generator = np.random.default_rng(0)
    heavy = DynamicClustering(max_sweeps=600).fit(
        MEANS[np.arange(5), TRUTH] + 5 * generator.standard_cauchy(TRUTH.shape)
    )
    assert heavy.tail_df_ < 1.5
    assert heavy.n_clusters_.tolist() == [2, 2, 3, 3, 2]
    assert (DynamicClustering(max_sweeps=600).fit(generator.normal(size=TRUTH.shape)).n_clusters_ == 1).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_identity_helps_where_clusters_overlap():
    x = simulate(3, spread=30)
    linked, independent = (DynamicClustering(independent=own, max_sweeps=600).fit(x) for own in (False, True))
    assert mean_ari(linked.labels_) > 0.85 > mean_ari(independent.labels_)
    assert linked.waic(x)["waic"] < independent.waic(x)["waic"] - 100


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mixed_columns_with_missing_cells_in_several_blocks():
    generator = np.random.default_rng(0)
    truth = np.repeat(np.arange(1100) % 2, 2)
    a = generator.normal(size=2200)
    columns = {
        "a": a + 8 * truth,
        "b": 0.9 * a + 0.3 * generator.normal(size=2200) - 8 * truth,
        "c": np.where(truth, "yes", "no"),
    }
    whole = pd.DataFrame(
        columns, pd.MultiIndex.from_product([range(1100), [1, 2]], names=["subject", "time"])
    )
    gaps = whole.mask(generator.random(whole.shape) < [0, 0.2, 0.2]).assign(constant=1)
    model = DynamicClustering(n_sweeps=200, max_sweeps=200, n_chains=2).fit(gaps, features=list(gaps))
    assert mean_ari(model.labels_, truth.reshape(-1, 2)) > 0.99
    filled = model.impute(gaps)
    assert (filled["c"] == whole["c"]).all()
    assert (filled["b"] - whole["b"])[gaps["b"].isna()].std() == pytest.approx(0.3, abs=0.04)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_time_and_a_truncation_that_grows():
    x = np.random.default_rng(0).normal(20 * (np.arange(120) % 4))[:, None]
    model = DynamicClustering(3, tails="normal", start="many").fit(x)
    assert model.n_clusters_.tolist() == [4]
    assert model.n_components_ >= 6
    assert model.events().empty
    assert model.moves().empty


def test_a_column_that_never_changes_is_left_out(frame, model):
    frame = frame.assign(sex=frame.id.str[-1].astype(int).mod(2).map({0: "f", 1: "m"}))
    fitted = fit(frame)
    filled = fitted.impute(frame[1:]).reset_index()
    assert filled.sex.tolist() == filled.id.map(frame.groupby("id").sex.first()).tolist()
    assert fitted.left_out_ == ["sex"]
    pd.testing.assert_frame_equal(fitted.labels_, model.labels_)


def test_impute_keeps_what_was_given(frame):
    with pytest.warns(bmmjax.UnseenValueWarning, match="'dose' is 10"):
        filled = fit(frame.assign(dose=5.0)).impute(frame[:1].assign(dose=10.0))
    assert sorted(filled.dose) == [5, 5, 5, 5, 10]
    assert frame.weight.iloc[0] in filled.weight.tolist()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_dropout_mixed_ids_and_times_as_typed(frame):
    number = frame.id.str[1:].astype(int)
    kept = frame.assign(id=frame.id.astype(object).mask(number % 2 == 0, number))
    fitted = fit(
        kept[(frame.date < DATES[2]) | (number % 12 == 0)], period="month", n_sweeps=100, max_sweeps=800
    )
    assert fitted.labels_.shape == (119, 5)  # one subject entered late, and has no rows left
    assert fitted.transitions(DATES[0].to_period("M")).equals(fitted.transitions("2024-01"))


@pytest.mark.parametrize(
    "times",
    [pd.to_timedelta([1, 2, 8], "D"), DATES[0] + pd.to_timedelta([1, 2, 8], "D")],
    ids=["durations", "arrow"],
)
def test_durations_and_arrow_dates_are_binned(times):
    column = pd.Series(times).astype("timestamp[us][pyarrow]" if times.dtype.kind == "M" else times.dtype)
    assert pd.factorize(bin_times(column, "week"))[0].tolist() == [0, 0, 1]
