"""What every estimator does alike."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from saved_models import BRIEF, DAYS, EXAMPLES, H, N, X, Y, answers, fitted
from scipy import stats

import bmmjax

KINDS = {
    "list": lambda x: x.tolist(),
    "jax": jnp.asarray,
    "pandas": lambda x: pd.DataFrame(x).squeeze(axis=1),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_summary_and_pickle(name):
    model = fitted(name)
    copy = pickle.loads(pickle.dumps(model))
    assert len(model.summary()) >= 2
    pd.testing.assert_frame_equal(copy.summary(), model.summary())
    np.testing.assert_array_equal(answers(name, copy), answers(name, model))


def test_a_repr_says_what_was_learned():
    model = bmmjax.BetaBinomialMixture(1)
    assert repr(model) == "BetaBinomialMixture(n_components=1)"
    expected = "<BetaBinomialMixture(n_components=1): 1 beta-binomial component for 10 observations>"
    assert repr(model.fit(H, N)) == expected
    assert "): 2 clusters in 40 rows" in repr(fitted("dp mixture"))
    assert "): 2 local regressions for 40 rows" in repr(fitted("dp mixture regressor"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_the_same(kind):
    x, y = np.round(4 * X) / 4, np.round(4 * Y.to_numpy()) / 4  # exact in JAX's float32 too

    def results(convert):
        h, n, rows, pairs = map(convert, (H, N, x, np.c_[x, y]))
        panel = convert(x.reshape(20, 2))
        if isinstance(panel, pd.DataFrame):
            panel = panel.stack().rename_axis(["subject", "time"]).reset_index(name="x")
        return [
            bmmjax.BetaBinomialMixture().fit(h, n).score_samples(h, n),
            bmmjax.fit_many(h, n, by=convert(N % 2)).predict(h, n, convert(N % 2)),
            bmmjax.DPMixture(**BRIEF).fit(pairs).score_samples(pairs),
            bmmjax.DPMixtureRegressor(**BRIEF).fit(rows, convert(y)).predict(rows),
            bmmjax.DPMixtureClassifier(n_components=4, n_sweeps=8)
            .fit(pairs, convert(y > 0))
            .predict_proba(pairs),
            bmmjax.DynamicClustering(**BRIEF).fit(panel).score_samples(panel),
        ]

    for got, expected in zip(results(KINDS[kind]), results(np.asarray), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9)


def test_many_fits_predict_each_row_by_its_own_series():
    fits = bmmjax.fit_many(H, N, 1, by=DAYS)
    alpha, beta = (np.tile(shape[:, 0], 5) for shape in (fits.alpha, fits.beta))
    np.testing.assert_allclose(fits.predict(H, N, DAYS).estimate, stats.beta(alpha + H, beta + N - H).mean())
    with pytest.raises(ValueError, match="row 0, by is 'x', which has no fit"):
        fits.predict([1], [2], ["x"])


def test_draws_that_cannot_fit_in_memory_are_refused():
    rows = np.random.default_rng(0).normal(size=(60_000, 1))
    with pytest.raises(ValueError, match=r"60,000 groups, and the limit is 8 GB"):
        bmmjax.DPMixture().fit(rows, groups=np.arange(len(rows)))
    with pytest.raises(ValueError, match="64 chains of up to 256 components"):
        bmmjax.DPMixtureRegressor(256, n_chains=64).fit(rows.reshape(-1, 40), np.arange(1500))
