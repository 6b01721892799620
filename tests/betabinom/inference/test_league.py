import numpy as np
import pandas as pd
import pytest
from references import example, simulate
from scipy import sparse, special, stats

import bmmjax
from bmmjax import BetaBinomialMixture, fit_many


def grid(h, n, size=200):
    """The posterior of one component on a plain grid, and each row's Beta at each point."""
    levels, depth = (np.arange(size) + 0.5) / size, (n**2).sum() / n.sum()
    mean, rho = np.meshgrid(np.sin(np.pi / 2 * levels) ** 2, np.expm1(levels * np.log1p(depth)) / depth)
    alpha, beta = (mean * (1 / rho - 1)).ravel(), ((1 - mean) * (1 / rho - 1)).ravel()
    weights = special.softmax(stats.betabinom.logpmf(h[:, None], n[:, None], alpha, beta).sum(axis=0))
    kept = weights > 1e-9
    return weights[kept], alpha[kept] + h[:, None], beta[kept] + (n - h)[:, None]


N = np.array([12, 30, 8, 55, 20, 41, 15, 27, 33, 18, 60, 25])
H = simulate(3, N, [1], [0.3], [0.08])


@pytest.mark.parametrize(
    "h", [H, np.rint(0.3 * N).astype(int), 0 * N], ids=["overdispersed", "binomial", "zeros"]
)
def test_a_fitted_row_counts_once(h):
    model, (weights, alpha, beta) = BetaBinomialMixture(1).fit(h, N), grid(h, N, 200 if h.any() else 500)
    thresholds = np.linspace(0.25, 0.45, len(N)) if h.any() else np.full(len(N), 0.01)
    table, rate = model.league_table(thresholds), stats.beta(alpha, beta)
    np.testing.assert_allclose(table.estimate, rate.mean() @ weights, atol=1e-4)
    np.testing.assert_allclose(table.prob_above, rate.sf(thresholds[:, None]) @ weights, atol=3e-3)
    np.testing.assert_allclose(rate.cdf(table.high.to_numpy()[:, None]) @ weights, 0.975, atol=2e-3)
    np.testing.assert_array_equal(model.prob_above(h, N, thresholds), table.prob_above)
    pd.testing.assert_frame_equal(model.shrink(h[:1], N[:1]), table.loc[:0, "estimate":"high"])


def test_a_fitted_row_is_a_new_row_to_the_fit_of_the_others():
    rats = example("rat_tumours")
    for size in (1, 2):
        others = BetaBinomialMixture(size).fit(rats.h[:-2], rats.n[:-2])
        model = BetaBinomialMixture(size).fit(rats.h[:-1], rats.n[:-1])
        row = rats.h[-2:-1], rats.n[-2:-1]
        pd.testing.assert_frame_equal(model.shrink(*row), others.shrink(*row), atol=0.008 * size)
        assert model.shrink(*row, new=True).estimate.item() > model.shrink(*row).estimate.item()


def test_ranks_and_the_next_trials_match_the_grid():
    model, (weights, alpha, beta) = (
        BetaBinomialMixture(1).fit(pd.Series(H, list("abcdefghijkl")), N),
        grid(H, N),
    )
    table, generator = model.league_table(level=0.8), np.random.default_rng(0)
    chosen = generator.choice(len(weights), 20_000, p=weights / weights.sum())
    ranks = stats.rankdata(-generator.beta(alpha[:, chosen], beta[:, chosen]), axis=0)
    assert "".join(table.index) == "abcdefghijkl"
    assert table["rank"].tolist() == stats.rankdata(-table.estimate).tolist()
    for end, level in ((table.rank_low.to_numpy()[:, None], 0.1), (table.rank_high.to_numpy()[:, None], 0.9)):
        assert ((ranks <= end).mean(axis=1) > level - 0.02).all()
        assert ((ranks < end).mean(axis=1) < level + 0.02).all()

    pmf = stats.betabinom.pmf(np.arange(41)[:, None, None], 40, alpha, beta) @ weights
    following, rows = model.predict_next(H, N, 40), np.arange(len(H))
    np.testing.assert_allclose(following.expected, np.arange(41) @ pmf, atol=0.01)
    for end, level in ((following.low, 0.025), (following.high, 0.975)):
        assert (pmf.cumsum(axis=0)[end, rows] > level - 1e-3).all()
        assert ((pmf.cumsum(axis=0) - pmf)[end, rows] < level + 1e-3).all()
    np.testing.assert_allclose(np.exp(model.score_next(H, N, H, 40)), pmf[H, rows], atol=5e-4)
    huge = model.predict_next(H, N, 10**9)
    np.testing.assert_allclose(huge[["low", "high"]] / 1e9, model.shrink(H, N)[["low", "high"]], atol=1e-4)
    assert model.predict_next(H, N, 0).eq(0).all(axis=None)


def test_flags_keep_the_false_discovery_rate_and_rank_intervals_cover():
    generator = np.random.default_rng(0)
    rates, n = generator.beta(6, 14, 30_000), generator.choice([20, 60, 150], 30_000)
    table = BetaBinomialMixture(1).fit(generator.binomial(n, rates), n).league_table(0.4, fdr=0.1)
    assert table.flagged.sum() > 1000
    assert (rates[table.flagged] <= 0.4).mean() == pytest.approx(0.1, abs=0.02)
    assert pd.Series(stats.rankdata(-rates)).between(table.rank_low, table.rank_high).mean() == pytest.approx(
        0.95, abs=0.01
    )


@pytest.mark.filterwarnings("ignore:Rows with more trials")  # repeated, a chance trend is significant
def test_a_weight_stands_for_that_many_rows():
    frequency = np.arange(12) + 20
    weighted = BetaBinomialMixture(1).fit(H, N, frequency).league_table(0.3)
    repeated = BetaBinomialMixture(1).fit(H.repeat(frequency), N.repeat(frequency)).league_table(0.3)
    firsts = repeated.iloc[frequency.cumsum() - 1]
    np.testing.assert_allclose(weighted[["rank", "q_value"]], firsts[["rank", "q_value"]])
    np.testing.assert_allclose(
        weighted[["rank_low", "rank_high"]], firsts[["rank_low", "rank_high"]], atol=10
    )


def test_bad_thresholds_are_named():
    model = BetaBinomialMixture(1).fit(H, N)
    for threshold, message in (
        (40, "threshold is 40"),
        ([0.1], "1 values for 12 rows"),
        ([0.1] * 11 + [2], "row 11"),
    ):
        with pytest.raises(ValueError, match=message):
            model.league_table(threshold)


def test_trials_that_say_nothing_seldom_warn():
    n = np.ceil(np.random.default_rng(0).lognormal(3, 1.5, (200, 100))).astype(int)
    fits = fit_many(simulate(0, n, [1], [0.05], [0.05]), n, 1)
    assert np.count_nonzero(fits._for_each_series(lambda _, fit: fit.trend(), range(100), False)) <= 1


@pytest.mark.parametrize("layout", ["long", "sparse"])
def test_many_series_get_the_answers_of_single_fits(layout, tmp_path):
    h = np.column_stack([H, np.where(np.arange(12) % 2, N - 1, 0), 0 * H])
    by = np.repeat([0, 1, 2], 12)
    long = h.T.ravel(), np.tile(N, 3)
    fits = fit_many(*long, "auto", by=by) if layout == "long" else fit_many(sparse.csr_array(h), N, "auto")
    bmmjax.save(fits, tmp_path / "fits")
    fits = bmmjax.load(tmp_path / "fits")
    intervals, rates = fits.confidence_intervals(0.9), fits.shrink(*long, by, level=0.9)
    for series in range(3):
        single = BetaBinomialMixture("auto").fit(h[:, series], N)
        pd.testing.assert_frame_equal(
            intervals.loc[series], single.confidence_intervals(0.9), atol=1e-3, check_index_type=False
        )
        np.testing.assert_allclose(rates[by == series], single.shrink(h[:, series], N, 0.9), atol=1e-3)


def test_counts_that_changed_after_the_fit_are_noticed():
    fits = fit_many(h := H[:, None].copy(), N, 1)
    h[:5] = 0
    with pytest.raises(ValueError, match="changed after the fit"):
        fits.confidence_intervals()
