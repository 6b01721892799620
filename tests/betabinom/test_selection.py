"""The choice of the number of components, and how they are numbered."""

import numpy as np
import pandas as pd
import pytest
from references import simulate
from sklearn.exceptions import ConvergenceWarning

from bmmjax import BetaBinomialMixture, compare_models, fit_many
from bmmjax.betabinom.fitting.search import Search

RATES = [0.1, 0.3, 0.5, 0.7, 0.9]
FIVE_RATES = np.random.default_rng(0).binomial(300, np.repeat(RATES, 40))


def evenly_spaced(seed, size, rows, depth):
    return simulate(
        seed, np.full(rows, depth), np.ones(size) / size, (np.arange(size) + 0.5) / size, [0] * size
    )


def test_five_clear_rates_give_five_components():
    model = BetaBinomialMixture("auto").fit(FIVE_RATES, 300)
    assert (model.n_components_, model.family_) == (5, "binomial")
    np.testing.assert_allclose(model.mean_, FIVE_RATES.reshape(5, 40).mean(axis=1) / 300, atol=1e-3)


def test_five_litters_give_one_component():
    assert BetaBinomialMixture("auto").fit([3, 5, 4, 9, 2], [10, 12, 9, 11, 8]).n_components_ == 1


def test_a_search_that_stops_at_its_limit_says_so():
    with pytest.warns(ConvergenceWarning, match="limit of 3 components, .*Raise max_components"):
        assert BetaBinomialMixture("auto", max_components=3).fit(FIVE_RATES, 300).n_components_ == 3
    with pytest.warns(ConvergenceWarning, match="for 1 of 2 series"):
        fit_many(np.c_[FIVE_RATES, np.full(200, 150)], 300, "auto", max_components=3)


def test_the_search_passes_sizes_that_do_not_improve_bic():
    h = np.transpose([evenly_spaced(seed, 6, 100, 100) for seed in range(6)])
    table = compare_models(h, 100, 8)
    by_size = table.groupby(["series", "n_components"]).bic.min().unstack().to_numpy()
    first_rise = (np.diff(by_size) > 0).argmax(axis=1) + 1
    best = table[table.best]
    assert (first_rise < best.n_components).any()
    found = fit_many(h, 100, "auto")
    np.testing.assert_array_equal(found.n_components, best.n_components)
    np.testing.assert_allclose(found.log_likelihood, best.log_likelihood, atol=1e-4, rtol=0)


def test_each_series_is_fitted_only_as_far_as_it_needs(monkeypatch):
    fitted, fit = {}, Search.fit

    def counting(search, model):
        fitted[model.n_components] = fitted.get(model.n_components, 0) + search.space.n_series
        return fit(search, model)

    monkeypatch.setattr(Search, "fit", counting)
    plain = np.random.default_rng(1).binomial(300, 0.4, (200, 2))
    found = fit_many(np.c_[plain[:, 0], FIVE_RATES, plain[:, 1]], 300, "auto", family="binomial")
    assert found.n_components.tolist() == [1, 5, 1]
    assert fitted == {1: 3, 2: 3, 3: 3, 4: 1, 5: 1, 6: 1, 7: 1}
    assert found.boundary[0].tolist() == ["binomial"] + ["empty"] * 4


def test_a_checkpoint_keeps_the_choice(tmp_path, monkeypatch):
    h = np.c_[FIVE_RATES, np.full(200, 150)]
    first = fit_many(h, 300, "auto", checkpoint=tmp_path)
    monkeypatch.delattr(Search, "fit")
    pd.testing.assert_frame_equal(fit_many(h, 300, "auto", checkpoint=tmp_path).to_frame(), first.to_frame())


def test_components_are_numbered_from_zero_everywhere():
    h = np.array([0, 1, 0, 2, 17, 19, 18, 16])
    model, fits = BetaBinomialMixture().fit(h, 20), fit_many(h, 20, by=["a"] * 8)
    labels = model.predict(h, 20)
    assert labels.tolist() == fits.predict(h, 20, ["a"] * 8).component.tolist() == [0] * 4 + [1] * 4
    pooled = np.repeat([3 / 80, 70 / 80], 4)
    means = model.confidence_intervals().xs("mean", level="parameter").estimate
    for found in (model.summary()["mean"][labels], means[labels], fits.components(0)["mean"][labels]):
        np.testing.assert_allclose(found, pooled, atol=1e-4)
    np.testing.assert_allclose(fits.summary()[[f"mean_{k}" for k in labels]].iloc[0], pooled, atol=1e-4)
