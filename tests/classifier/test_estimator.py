import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris, load_wine, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bmmjax import DPMixtureClassifier
from bmmjax._tables.encoding import UnseenValueWarning

IRIS, SPECIES = load_iris(return_X_y=True)


def simulate(n, seed):
    """Class "a" has two modes. Returns the rows, their classes and their true probabilities of "a"."""
    generator = np.random.default_rng(seed)
    is_a = generator.random(n) < 0.6
    length = generator.normal(np.where(is_a, generator.choice([-5, 5], n, p=[0.7, 0.3]), 1.5), 1)
    colour = np.where(generator.random(n) < np.where(is_a, 0.8, 0.4), "red", "blue")
    a = 0.6 * (0.7 * stats.norm.pdf(length, -5) + 0.3 * stats.norm.pdf(length, 5))
    a, b = a * np.where(colour == "red", 0.8, 0.2), 0.4 * stats.norm.pdf(length, 1.5)
    b *= np.where(colour == "red", 0.4, 0.6)
    frame = pd.DataFrame({"length": 100 + 10 * length, "colour": colour, "noise": generator.normal(size=n)})
    return frame, np.where(is_a, "a", "b"), a / (a + b)


FRAME, LABELS, _ = simulate(600, 0)


@pytest.fixture(scope="module")
def model():
    return DPMixtureClassifier().fit(FRAME, LABELS)


@pytest.fixture(scope="module")
def iris():
    return DPMixtureClassifier().fit(IRIS, SPECIES)


def test_probabilities_are_close_to_the_true_ones(model):
    rows, labels, truth = simulate(3000, 1)
    probabilities = model.predict_proba(rows)
    assert np.abs(probabilities[:, 0] - truth).mean() < 0.02
    assert model.loo_accuracy_ == pytest.approx(model.score(rows, labels), abs=0.02)
    assert model.loo_log_loss_ == pytest.approx(log_loss(labels, probabilities), abs=0.04)
    assert model.loo_confusion_.sum(axis=1).tolist() == model.summary()["rows"].tolist()


def test_the_papers_model_on_table_one():
    """The published 30, 72, 102 and 130 come from a script without the Jacobian."""
    correct = []
    for is_seen in np.arange(150) % 50 < np.array([[40], [25], [15], [5]]):
        fitted = DPMixtureClassifier("paper").fit(IRIS[is_seen], SPECIES[is_seen])
        correct.append((fitted.predict(IRIS[~is_seen]) == SPECIES[~is_seen]).sum())
    np.testing.assert_allclose(correct, [30, 70, 101, 129], atol=1)


@pytest.mark.parametrize("configuration", ["pool", "paper"])
def test_the_density_is_in_the_users_units(configuration):
    lengths = FRAME[["length"]].assign(length=np.r_[FRAME.length[:-1], 5e3])
    fitted = DPMixtureClassifier(configuration).fit(lengths, LABELS)
    grid = 100 + np.sinh(np.linspace(-16, 16, 4001))
    densities = np.exp(fitted.class_log_densities(pd.DataFrame({"length": grid})))
    np.testing.assert_allclose(np.trapezoid(densities, grid, axis=0), 1, atol=0.005)


def test_novelty_keeps_growing_with_distance(model):
    far = FRAME.iloc[[0] * 7].assign(length=[150, 250, 1e3, 1e5, 1e9, 1e30, 1e90])
    assert (np.diff(model.score_samples(far)) < 0).all()
    assert np.isfinite(model.predict_log_proba(far)).all()


def test_sampled_rows_follow_their_class(model):
    rows = model.sample(4000, label="a")
    assert list(rows) == list(FRAME)
    assert (rows.length < 100).mean() == pytest.approx(0.7, abs=0.05)
    assert (rows.colour == "red").mean() == pytest.approx(0.8, abs=0.05)
    assert rows.length.max() > FRAME.length.max()
    with pytest.raises(ValueError, match="must be one of the classes"):
        model.sample(label="c")


def test_subclusters_are_the_modes(model):
    table = model.subclusters()
    assert table.index.tolist() == [("a", 0), ("a", 1), ("b", 0)]
    np.testing.assert_array_equal(model.subcluster_labels_, (LABELS == "a") & (FRAME.length > 100))
    expected = FRAME.groupby([LABELS, model.subcluster_labels_]).length.agg(["size", "mean", "std"])
    np.testing.assert_allclose(table[["size", "length mean", "length sd"]], expected)


def test_spread_across_draws_covers_the_prediction_and_shrinks_with_data(model):
    rows = pd.DataFrame({"length": [125.0, 130.0, 135.0], "colour": "red", "noise": 0.0})
    (low, high), probabilities = model.predict_interval(rows), model.predict_proba(rows)
    assert ((low < probabilities) & (probabilities < high)).all()
    few = np.subtract(*DPMixtureClassifier().fit(FRAME[:60], LABELS[:60]).predict_interval(rows))
    assert (high - low).mean() < -0.7 * few.mean()
    np.testing.assert_allclose(model.predict_proba_draws(rows, 5).sum(axis=2), np.ones((5, 3)))


def test_missing_columns_are_integrated_out(model):
    rows = pd.DataFrame({"length": np.nan, "colour": ["red", "blue", None, "green"], "noise": np.nan})
    with pytest.warns(UnseenValueWarning, match="'green'"):
        probabilities = model.predict_proba(rows)
    np.testing.assert_allclose(probabilities[:2, 0], [0.75, 1 / 3], atol=0.08)
    np.testing.assert_allclose(probabilities[2:], [model.class_prior_] * 2)


def test_columns_are_matched_by_name(model):
    np.testing.assert_array_equal(model.predict_proba(FRAME.iloc[:, ::-1]), model.predict_proba(FRAME))
    with pytest.raises(ValueError, match="no column 'noise'"):
        model.predict(FRAME.drop(columns="noise"))


def test_priors_reweigh_the_odds(model):
    shifted = DPMixtureClassifier(priors={"b": 9, "a": 1}).fit(FRAME, LABELS)
    odds = [
        np.diff(fitted.predict_log_proba(FRAME) - np.log(fitted.class_prior_)) for fitted in (model, shifted)
    ]
    np.testing.assert_allclose(*odds, atol=1e-9)
    np.testing.assert_allclose(shifted.class_prior_, [0.1, 0.9])


def test_units_do_not_matter(iris):
    scaled = IRIS * [1e7, 1, 1e-6, 1] + [0, 20000, 0, 0]
    probabilities = DPMixtureClassifier().fit(scaled, SPECIES).predict_proba(scaled)
    np.testing.assert_allclose(probabilities, iris.predict_proba(IRIS), atol=1e-6)


def test_kinds_of_input_and_pickling(iris):
    expected = iris.predict_proba(IRIS[:3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(iris)).predict_proba(IRIS[:3].tolist()), expected)
    np.testing.assert_allclose(iris.predict_proba(jnp.array(IRIS[:3])), expected, atol=1e-4)
    assert "150 rows, leave-one-out accuracy 0.9" in repr(iris)


@pytest.mark.parametrize(
    "names",
    [[0.5, 1.5, -1.0], [1, "two", 3.5], pd.to_datetime(["2020-01-01", "2021-01-01", "1999-01-01"]).tolist()],
    ids=["fractions", "mixed", "dates"],
)
def test_any_label_type(names):
    fitted = DPMixtureClassifier().fit(IRIS, pd.Series([names[own] for own in SPECIES]))
    assert pd.Series(fitted.predict(IRIS[::50])).tolist() == names
    assert fitted.score(IRIS[[0, 50, 0]], names) == 2 / 3


def test_degenerate_tables():
    constant = DPMixtureClassifier().fit(np.ones((6, 2)), [0, 0, 0, 0, 0, 1])
    with pytest.warns(UnseenValueWarning, match="always 1"):
        np.testing.assert_allclose(constant.predict_proba([[1, 7]]), [[0.75, 0.25]])
    assert constant.sample(2, label=1).tolist() == [[1, 1]] * 2
    lonely = DPMixtureClassifier().fit(IRIS, np.r_[SPECIES[:-1] > 0, 2])
    assert 1e-4 < lonely.predict_proba(IRIS[-1:] + 0.1)[0, 2] < 0.95
    assert lonely.summary().recall[2] == 0


def test_cross_validation_compiles_once(compilations):
    pipeline = make_pipeline(StandardScaler(), DPMixtureClassifier())
    pipeline.fit(IRIS[np.arange(150) % 5 > 0], SPECIES[np.arange(150) % 5 > 0]).predict(IRIS[:1])
    compilations.clear()
    assert cross_val_score(pipeline, IRIS, SPECIES).mean() > 0.94
    assert not compilations


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [None, *SPECIES[1:]], "the label is missing"),
        ({}, SPECIES[1:], "149 labels for 150 rows"),
        ({}, IRIS[:, 0], "y is continuous"),
        ({"priors": [1, 2]}, SPECIES, "for each of the 3 classes"),
        ({"priors": {0: 1, 1: 1}}, SPECIES, "no weight for the class 2"),
        ({"variance": 1.0}, SPECIES, "Set it to 'paper'"),
        ({"configuration": "naive"}, SPECIES, "must be one of"),
        ({"concentration": 0}, SPECIES, "positive number"),
    ],
)
def test_bad_input_is_named(options, labels, message):
    with pytest.raises(ValueError, match=message):
        DPMixtureClassifier(**options).fit(IRIS, labels)


@pytest.mark.slow
@pytest.mark.parametrize("missing", [0, 0.4])
def test_leave_one_out_estimates_match_cross_validation(missing):
    x, y = make_classification(700, 8, n_informative=5, n_classes=3, flip_y=0.1, random_state=0)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    fitted, folds = DPMixtureClassifier().fit(x, y), StratifiedKFold(20, shuffle=True, random_state=0)
    real = cross_val_predict(DPMixtureClassifier(), x, y, cv=folds, method="predict_proba")
    assert fitted.loo_accuracy_ == pytest.approx(np.mean(real.argmax(axis=1) == y), abs=0.02)
    assert fitted.loo_log_loss_ == pytest.approx(log_loss(y, real), abs=0.025)


@pytest.mark.slow
def test_pure_noise_in_more_columns_than_rows_promises_nothing():
    x, y = np.random.default_rng(0).normal(size=(400, 300)), np.arange(400) % 2
    fitted = DPMixtureClassifier().fit(x[:200], y[:200])
    assert fitted.loo_accuracy_ < 0.6
    assert fitted.loo_log_loss_ > 0.66
    assert log_loss(y[200:], fitted.predict_proba(x[200:])) < 0.78


@pytest.mark.slow
def test_log_loss_beats_a_forest_on_wine():
    x, y = load_wine(return_X_y=True)
    models = DPMixtureClassifier(), RandomForestClassifier(random_state=0)
    ours, theirs = (-cross_val_score(one, x, y, scoring="neg_log_loss").mean() for one in models)
    assert ours < 0.85 * theirs


@pytest.mark.slow
def test_grid_search():
    search = GridSearchCV(DPMixtureClassifier(), {"configuration": ["pool", "mixture", "paper"]}).fit(
        IRIS, SPECIES
    )
    assert (search.cv_results_["mean_test_score"] > 0.9).all()


def test_copies_of_rows_do_not_fool_the_pool(model):
    twice = DPMixtureClassifier().fit(pd.concat([FRAME, FRAME]), np.tile(LABELS, 2))
    np.testing.assert_allclose(twice.predict_proba(FRAME), model.predict_proba(FRAME), atol=0.01)
    assert twice.loo_log_loss_ == pytest.approx(model.loo_log_loss_, abs=0.005)
    assert twice.loo_confusion_.to_numpy().sum() == len(twice.subcluster_labels_) == 1200


def test_a_sample_scores_rare_classes_and_weighs_them_back():
    labels = np.where(np.arange(600) < 3, "rare", LABELS)
    fitted = DPMixtureClassifier(max_loo_rows=100).fit(FRAME, labels)
    scored, sizes = fitted.loo_confusion_.sum(axis=1), fitted.summary()
    assert scored["rare"] == 3
    assert scored.sum() < 110
    assert fitted.loo_accuracy_ == pytest.approx(np.average(sizes.recall, weights=sizes.rows))


def test_unseen_levels_are_novel(model):
    with pytest.warns(UnseenValueWarning):
        missing, unseen = model.score_samples(FRAME.iloc[[0, 0]].assign(colour=[None, "green"]))
    assert unseen == pytest.approx(missing - np.log(601))
    fitted = DPMixtureClassifier().fit(FRAME.assign(colour=1.0 * (FRAME.colour == "red")), LABELS)
    assert (np.diff(fitted.score_samples(FRAME.iloc[[0] * 3].assign(colour=[0, 2, 1000]))) < 0).all()


def test_one_row_and_a_no_data_code(model):
    assert model.predict(FRAME.iloc[0]).tolist() == model.predict(FRAME[:1]).tolist()
    coded = DPMixtureClassifier().fit(FRAME.assign(length=np.r_[-1.7e308, FRAME.length[1:]]), LABELS)
    assert coded.loo_log_loss_ == pytest.approx(model.loo_log_loss_, abs=0.03)
    assert np.isfinite(coded.score_samples(FRAME)).all()
