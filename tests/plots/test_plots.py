import copy
import io
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from references import example
from saved_models import CLASSES, PANEL, READS, TABLE, H, N, X, Y, fitted
from scipy import stats

import bmmjax
from bmmjax import plots
from bmmjax.plots import style
from bmmjax.plots.columns import most_telling
from bmmjax.plots.figures import write_figure

AWKWARD = [r"$\frac$", "_hidden", "a\x1b[2J"]
WORDS = pd.DataFrame({"word": [*AWKWARD, "the"], "total_count": [5, 50, 400, 900], "mixture": [9.0, 5, 7, 0]})
VARIANTS = pd.DataFrame({"variant": AWKWARD, "delta_bic": [900, np.nan, -3], "passed": [True, False, False]})
TESTS = pd.DataFrame({"estimate": [2, -1, np.nan], "p_value": [0, 0.1, 1], "q_value": [0, 0.2, 1]}, AWKWARD)

CLASSIFIER = "dp mixture classifier"
PLOTS = {
    "components": lambda **ax: plots.components(fitted("beta-binomial mixture"), **ax),
    "shrinkage": lambda **ax: plots.shrinkage(fitted("beta-binomial mixture"), **ax),
    "residuals": lambda **ax: plots.residuals(fitted("beta-binomial mixture"), H, N, **ax),
    "series": lambda **ax: plots.series(bmmjax.fit_many(H, N, by=(AWKWARD * 4)[:10]), **ax),
    "funnel": lambda **ax: plots.funnel(fitted("beta-binomial mixture"), 0.5, **ax),
    "residual_trend": lambda **ax: plots.residual_trend(fitted("beta-binomial regression"), "side", **ax),
    "volcano": lambda **ax: plots.volcano(TESTS, **ax),
    "words": lambda **ax: plots.words(WORDS, n_labels=3, **ax),
    "variants": lambda **ax: plots.variants(VARIANTS, **ax),
    "density": lambda **ax: plots.density(fitted("dp mixture"), TABLE, **ax),
    "clusters": lambda **ax: plots.clusters(fitted("dp mixture"), TABLE, **ax),
    "similarity": lambda **ax: plots.similarity(fitted("dp mixture"), **ax),
    "traces": lambda **ax: plots.traces(fitted("dp mixture"), **ax),
    "regression": lambda **ax: plots.regression(fitted("dp mixture regressor"), X, Y, **ax),
    "decision_regions": lambda **ax: plots.decision_regions(fitted(CLASSIFIER), TABLE, CLASSES, **ax),
    "calibration": lambda **ax: plots.calibration(fitted(CLASSIFIER), **ax),
    "clones": lambda **ax: plots.clones(fitted("dp count mixture"), READS, 40, **ax),
    "differences": lambda **ax: plots.differences(fitted("dp mixture"), **ax),
    "alluvial": lambda **ax: plots.alluvial(fitted("dynamic clustering"), **ax),
    "trajectories": lambda **ax: plots.trajectories(fitted("dynamic clustering"), PANEL, **ax),
    "confusion": lambda **ax: plots.confusion(fitted(CLASSIFIER), **ax),
}


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


@pytest.mark.parametrize("name", plots.__all__)
def test_every_plot_is_labelled_and_renders_without_side_effects(ax, name):
    settings = dict.copy(matplotlib.rcParams)
    assert PLOTS[name](ax=ax) is ax
    assert all((ax.get_title("left"), ax.get_xlabel(), ax.get_ylabel(), ax.has_data()))
    ax.figure.savefig(io.BytesIO(), dpi=40)  # as mathematics, the names would not parse
    assert dict.copy(matplotlib.rcParams) == settings


def test_without_axes_a_plot_makes_its_own():
    import matplotlib.pyplot as plt

    figure = PLOTS["words"]().figure
    assert plt.fignum_exists(figure.number)
    plt.close(figure)


def test_users_text_is_shown_as_typed(ax):
    expected = [r"$\frac$", "_hidden", r"a\x1b[2J"]
    assert sorted(text.get_text() for text in PLOTS["words"](ax=ax).texts) == expected
    box = style.legend(ax, [(ax.collections[0], name) for name in AWKWARD], AWKWARD[0])
    assert [text.get_text() for text in box.get_texts()] == expected
    ax.figure.savefig(io.BytesIO(), dpi=40)


def test_components_show_the_data_and_the_exact_expectation(ax):
    data = example("saxony")
    model = bmmjax.BetaBinomialMixture(1).fit(data.h, data.n, data.weight)
    plots.components(model, ax=ax)
    assert [bar.get_height() for bar in ax.patches] == data.weight.tolist()
    exact = data.weight.sum() * stats.betabinom.pmf(data.h, 12, model.alpha_[0], model.beta_[0])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), exact, atol=15)


def test_residuals_leave_the_line_for_other_data(ax):
    model, trials = fitted("beta-binomial mixture"), np.full(2000, 20)
    for successes in (model.sample(trials), np.random.default_rng(0).binomial(trials, 0.5)):
        plots.residuals(model, successes, trials, ax=ax)
    own, other = (np.abs(np.diff(points.get_offsets())).mean() for points in ax.collections[1::2])
    assert own < 0.1 < 0.5 < other


def test_differences_show_the_shares_inside_and_outside(ax):
    table = fitted("dp mixture").distinguishing_columns()
    _, outside, *inside = PLOTS["differences"](ax=ax).collections
    np.testing.assert_allclose(outside.get_offsets()[:, 0], table["outside"])
    np.testing.assert_allclose(
        np.concatenate([points.get_offsets()[:, 0] for points in inside]), table["inside"]
    )
    assert ax.get_yticklabels()[0].get_text().startswith(table["column"][0])


def test_clusters_and_similarity_follow_the_labels(ax):
    model = fitted("dp mixture")
    for k, points in enumerate(PLOTS["clusters"](ax=ax).collections):
        own = TABLE.loc[model.labels_ == k, ["$x^$", "_y"]].dropna()
        np.testing.assert_array_equal(np.ma.compress_rows(points.get_offsets()), own)
    image = plots.similarity([[0, 1, 0, 1], [5, 2, 5, 2]], ax=ax).images[0].get_array()
    np.testing.assert_array_equal(image, np.kron(np.eye(2), np.ones((2, 2))))


def test_a_region_has_the_colour_of_its_class(ax):
    image = PLOTS["decision_regions"](ax=ax).images[0].get_array()
    high = fitted(CLASSIFIER).classes_.tolist().index("$high^$")
    assert matplotlib.colors.same_color(image[8, -9, :3], style.colour(high))  # large x and small y
    assert not matplotlib.colors.same_color(image[-9, 8, :3], style.colour(high))
    curves = plots.decision_regions(fitted(CLASSIFIER), TABLE, CLASSES, "$x^$", ax=ax).lines
    np.testing.assert_allclose(sum(curve.get_ydata() for curve in curves), 1)


def test_calibration_in_one_bin_is_confidence_against_accuracy(ax):
    model = fitted(CLASSIFIER)
    points = plots.calibration(model, n_bins=1, ax=ax).collections[-1].get_offsets()
    np.testing.assert_allclose(points, [[model.loo_probabilities_.max(axis=1).mean(), model.loo_accuracy_]])
    points = plots.calibration(model, TABLE, CLASSES, 1, ax=ax).collections[-1].get_offsets()
    assert points[0, 1] == model.score(TABLE, CLASSES)


def test_classes_are_found_whatever_their_dtype(ax):
    model = copy.copy(fitted(CLASSIFIER))
    model.classes_, numbers = np.arange(3), np.searchsorted(model.classes_, CLASSES)
    points = plots.calibration(model, TABLE, numbers.astype(str), 1, ax=ax).collections[-1].get_offsets()
    assert points[0, 1] == fitted(CLASSIFIER).score(TABLE, CLASSES)


def test_bars_and_ribbons_are_as_wide_as_their_subjects(ax):
    PLOTS["alluvial"](ax=ax)
    assert [bar.get_height() for bar in ax.patches] == [8, 12, 8, 12, 9, 10]
    widths = [path.vertices[-2, 1] - path.vertices[0, 1] for path in ax.collections[1].get_paths()]
    np.testing.assert_allclose(widths, [7, 2, 10])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2024-01", "2024-02", "2024-03"]


def test_trajectories_show_the_means_in_the_users_units(ax):
    means = fitted("dynamic clustering").summary()["_x mean"].unstack()
    np.testing.assert_allclose([line.get_ydata() for line in PLOTS["trajectories"](ax=ax).lines], means.T)
    assert len(ax.collections[0].get_segments()) == 2 * (len(PANEL) - 20)


def test_the_second_column_adds_to_the_first():
    labels, noise = np.arange(300) % 3, np.random.default_rng(0).normal(size=(3, 300))
    first = 9 * (labels == 0) + noise[0]
    numbers = pd.DataFrame({"noise": noise[1], "a": first, "copy": first, "b": 3 * (labels == 1) + noise[2]})
    assert most_telling(numbers, labels, 2) == ["a", "b"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.components(bmmjax.BetaBinomialMixture()), "not fitted"),
        (lambda: plots.shrinkage(fitted("beta-binomial mixture"), H), "go together"),
        (lambda: plots.clusters(fitted("dp mixture"), TABLE[:5]), "40 training rows"),
        (lambda: plots.density(fitted("dp mixture"), TABLE, "kind"), "numeric columns"),
        (lambda: plots.traces(fitted("dp mixture"), "mean"), "one of 'log_likelihood'"),
        (lambda: plots.calibration(fitted(CLASSIFIER), TABLE, ["other"] * 40), "one of the classes"),
        (lambda: plots.words(VARIANTS), "score_words"),
    ],
)
def test_errors(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_letters_without_a_font_give_one_warning(tmp_path):
    panels = [lambda ax: ax.set_title("\U00010000\U00010001\U00010002")]
    with warnings.catch_warnings(record=True) as caught:
        write_figure(tmp_path / "f.svg", panels)
        warnings.simplefilter("always")
        write_figure(tmp_path / "f.png", panels)
    assert ["An .svg keeps them" in str(warning.message) for warning in caught] == [True]
    assert "\U00010001" in (tmp_path / "f.svg").read_text("utf-8")


def test_the_funnel_holds_the_share_of_rows_that_it_says(ax):
    generator = np.random.default_rng(0)
    n = generator.integers(20, 400, 4000)
    h = generator.binomial(n, generator.beta(6, 14, 4000))
    plots.funnel(bmmjax.BetaBinomialMixture(1).fit(h, n), ax=ax)
    inside = ax.collections[1].get_paths()[0].contains_points(np.c_[n, h / n])
    assert inside.mean() == pytest.approx(0.95, abs=0.015)


def test_residuals_rise_with_a_covariate_that_the_model_lacks(ax):
    age = pd.Series(np.linspace(-1, 1, 300), name="age")
    model = bmmjax.BetaBinomialMixture(1).fit(np.random.default_rng(0).binomial(50, 0.5 + 0.2 * age), 50)
    means = plots.residual_trend(model, age, ax=ax).containers[0][0].get_ydata()
    assert (ax.get_xlabel(), means[0] < -1, means[-1] > 1) == ("age", True, True)
