"""No estimator ignores a value at prediction without a word."""

import numpy as np
import pandas as pd
import pytest
import saved_models
from scipy import stats

import bmmjax
from bmmjax._tables.encoding import UnseenValueWarning

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

BRIEF = {"n_components": 8, "max_components": 8, "n_chains": 2, "n_sweeps": 100, "max_sweeps": 100}
NOISE = np.random.default_rng(0).normal(size=(3, 120))
SIDE = np.arange(120) % 2
TABLE = pd.DataFrame({"size": NOISE[0], "dose": 10 + 10 * SIDE, "unit": "mm"})


def doses(*values):
    return pd.DataFrame({"size": 0.0, "dose": values})


@pytest.fixture(scope="module")
def regressor():
    return bmmjax.DPMixtureRegressor(**BRIEF).fit(TABLE, 3 * TABLE.dose + NOISE[1])


@pytest.fixture(scope="module")
def classifier():
    return bmmjax.DPMixtureClassifier().fit(TABLE, SIDE ^ (NOISE[1] > 1.3))


@pytest.fixture(scope="module")
def mixture():
    table = TABLE.assign(size=NOISE[0] + 12 * SIDE)
    return bmmjax.DPMixture(**BRIEF).fit(table, groups=np.where(np.arange(120) < 60, 0.1, 7))


def test_a_regression_on_two_doses_is_linear_in_the_dose(regressor):
    new = doses(10, 12, 15, 19, 20, 25)
    means = regressor.predict(new)
    np.testing.assert_allclose(means, 3 * new.dose, atol=1.5)
    low, middle, high = regressor.predict_quantiles(new, [0.25, 0.5, 0.75]).T
    np.testing.assert_allclose(middle, 3 * new.dose, atol=1.5)
    grid = np.linspace(low[1], high[1], 200)
    density = np.exp(regressor.log_density(doses(*[12] * 200), grid))
    assert np.trapezoid(density, grid) == pytest.approx(0.5, abs=1e-3)


def test_a_classifier_interpolates_between_two_values_and_is_level_beyond(classifier):
    new = doses(0, 10, 12, 15, 18, 20, 30)
    for chance in (classifier.predict_proba(new)[:, 1], classifier.predict_proba_draws(new, 4)[2, :, 1]):
        assert (np.diff(chance[1:-1]) > 0.03).all()
        np.testing.assert_allclose(chance[[0, -1]], chance[[1, -2]])


def test_a_mixture_interpolates_between_two_values(mixture):
    first, between, second, beyond = mixture.predict_proba(doses(10, 12, 20, 40).assign(size=np.nan))
    assert abs(first - second).max() > 0.9
    np.testing.assert_allclose([between, beyond], [0.8 * first + 0.2 * second, second])
    assert (np.diff(mixture.score_samples(doses(10, 9, -100))) < 0).all()


def test_an_unrelated_column_of_zeros_and_ones_makes_no_clusters():
    table = pd.DataFrame({"size": stats.norm.ppf(np.linspace(0.01, 0.99, 120)), "flag": SIDE})
    assert bmmjax.DPMixture(**BRIEF).fit(table).n_clusters_ == 1


@pytest.mark.parametrize("name", ["regressor", "classifier", "mixture"])
def test_a_constant_column_that_changes_gives_a_warning(name, request):
    with pytest.warns(UnseenValueWarning, match="'unit' is 'cm'.* always mm") as caught:
        request.getfixturevalue(name).predict(TABLE.assign(unit="cm"))
    assert [record.filename for record in caught] == [__file__]


@pytest.mark.parametrize("dtype", ["float32", str, "category"])
def test_groups_and_classes_match_in_any_dtype(mixture, classifier, dtype):
    groups = pd.Series([0.1, 7])
    scores = [mixture.score_samples(TABLE[:2], groups=labels) for labels in (groups, groups.astype(dtype))]
    np.testing.assert_array_equal(*scores)
    assert (scores[0] != mixture.score_samples(TABLE[:2], groups=["new", "new"])).all()
    assert classifier.score(TABLE, pd.Series(SIDE).astype(dtype)) == classifier.score(TABLE, SIDE) == 1


def test_a_panel_is_read_alike_in_any_dtype():
    subject, wave = np.divmod(np.arange(120), 2)
    panel = pd.DataFrame({"subject": subject, "time": pd.Categorical.from_codes(wave, ["pre", "post"], True)})
    panel = panel.assign(size=NOISE[0] + 12 * (subject % 2), flag=1 * (NOISE[1] > 0))
    model, text = bmmjax.DynamicClustering(**BRIEF).fit(panel), panel.astype(str)
    np.testing.assert_allclose(model.score_samples(text), model.score_samples(panel))
    np.testing.assert_allclose(model.impute(text[1:])["size"], model.impute(panel[1:])["size"])
    doubled = panel.assign(flag=2 * panel.flag)
    pd.testing.assert_frame_equal(model.predict_proba(doubled), model.predict_proba(panel))
    assert model.score(doubled) < model.score(panel)


def test_a_model_of_format_1_reads_new_numbers_too():
    model = bmmjax.load(saved_models.file_of("dp mixture classifier", 1))
    rows = saved_models.TABLE[:2]
    np.testing.assert_allclose(model.predict_proba(rows.assign(flag=[-1, 2])), model.predict_proba(rows))
