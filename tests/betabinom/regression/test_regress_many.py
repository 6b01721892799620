import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

from bmmjax import BetaBinomialRegression, regress_many
from bmmjax.betabinom.regression import many

GROUPS = pd.DataFrame({"group": list("aaabbb")})


def simulate(n_series, effects, seed=0, depth=30, overdispersion=0.05):
    generator = np.random.default_rng(seed)
    size = np.exp(-generator.normal(special.logit(overdispersion), 0.7, n_series))
    mean = special.expit(generator.uniform(-2, 2, n_series) + np.asarray(effects)[:, None])
    n = generator.poisson(depth, mean.shape) + 1
    return generator.binomial(n, generator.beta(mean * size, (1 - mean) * size)), n


@pytest.mark.filterwarnings("ignore:Precision loss")  # in the t-test of a constant series
def test_the_size_holds_with_three_per_group_and_the_power_beats_a_t_test():
    p_values = regress_many(*simulate(20_000, np.zeros(6)), GROUPS, "group", test="group").p_value
    assert 0.04 < (p_values < 0.05).mean() < 0.06
    assert (p_values < 0.001).mean() < 0.002
    h, n = simulate(2000, np.repeat([-0.5, 0.5], 3))
    table = regress_many(h, n, GROUPS, "group", test="group")
    peer = stats.ttest_ind(*np.split(np.arcsin(np.sqrt(h / n)), 2)).pvalue
    assert (table.p_value < 0.05).mean() > 1.25 * (peer < 0.05).mean()
    assert table.estimate.mean() == pytest.approx(1, abs=0.06)
    assert ((table.estimate - 1) / table.standard_error).std() == pytest.approx(1, abs=0.08)
    np.testing.assert_allclose(table.q_value, stats.false_discovery_control(table.p_value))


def test_the_size_holds_in_a_paired_design():
    table = regress_many(
        *simulate(10_000, np.zeros(6)), GROUPS.assign(pair=list("xyzxyz")), "pair + group", "group"
    )
    assert 0.035 < (table.p_value < 0.05).mean() < 0.06


def test_one_deep_series_gets_the_t_test():
    # With a million trials and little overdispersion, the rates are normal and all but known.
    rates = 0.5 + np.array([-0.011, 0.002, -0.006, 0.009, 0.02, 0.004])
    table = regress_many(np.rint(rates * 1e6), 10**6, GROUPS, "group", test="group")
    assert table.p_value[0] == pytest.approx(stats.ttest_ind(rates[:3], rates[3:]).pvalue, rel=0.15)


def test_long_series_agree_with_single_fits():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"age": generator.normal(50, 9, 600), "site": list("abc") * 200})
    frame["shift"] = generator.normal(0, 0.3, 600)
    h, n = simulate(2, 0.02 * (frame.age - 50) + 0.15 * (frame.site == "c") + frame["shift"])
    table = regress_many(h, n, frame, "site + age + offset(shift)", test="site")
    for series, row in table.iterrows():
        model = BetaBinomialRegression("site + age + offset(shift)").fit(frame, h[:, series], n[:, series])
        single = model.summary().set_index("term").loc["site[T.c]"]
        assert (row.df, row.statistic) == (2, pytest.approx(model.test("site").statistic, rel=0.04, abs=0.02))
        assert row["estimate_site[T.c]"] == pytest.approx(single.estimate, abs=2e-3)
        assert row["standard_error_site[T.c]"] == pytest.approx(single.standard_error, rel=0.03)


def test_hard_series_get_a_finite_answer_or_a_status():
    h, n = simulate(300, np.zeros(6))
    n[:, :6] = 30
    h[:, :6] = np.transpose(
        [[0, 0, 0, 9, 12, 15], [0, 0, 0, 30, 30, 30], [0] * 6, [30] * 6, [0] * 6, [4, 5, 6, 0, 0, 0]]
    )
    n[:, 4], n[3:, 5] = 0, 0
    table = regress_many(h, n, GROUPS, "group", test="group")
    assert table.status[:7].tolist() == [
        "ok",
        "ok",
        "no variation",
        "no variation",
        "no trials",
        "not estimable",
        "ok",
    ]
    assert np.isfinite(table.loc[:3, "estimate":"q_value"]).all(axis=None)
    assert table.estimate[:2].between(2, 15).all()
    assert (table.p_value[:2] < 0.01).all()
    assert table.p_value[2:4].tolist() == [1, 1]
    assert table.loc[4:5, "estimate":"q_value"].isna().all(axis=None)
    assert regress_many(0 * h, 0 * n, GROUPS, "group", "group").status.eq("no trials").all()


def test_every_layout_and_order_gives_the_same(monkeypatch):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=80)})
    h, n = simulate(40, 0.3 * frame.x)
    covered = np.random.default_rng(1).random(n.shape) < np.where(np.arange(40) < 20, 0.1, 0.9)
    h, n = h * covered, n * covered
    dense = regress_many(h, n, frame, "x", "x")
    with monkeypatch.context() as as_a_large_job:  # which packs the covered rows, in single precision
        as_a_large_job.setattr(many, "_WORTH_A_PROGRAM", 0)
        pd.testing.assert_frame_equal(regress_many(h, n, frame, "x", "x"), dense, rtol=0.01, atol=0.01)
    pd.testing.assert_frame_equal(
        regress_many(sparse.csr_array(h), sparse.coo_array(n), frame, "x", "x"), dense
    )
    reordered = regress_many(pd.DataFrame(h).iloc[:, ::-1], n[:, ::-1], frame, "x", "x")
    pd.testing.assert_frame_equal(reordered[::-1], dense, rtol=1e-6, check_index_type=False)
    series, row = np.nonzero(covered.T)
    long = regress_many(h[row, series], n[row, series], frame.iloc[row], "x", "x", by=series)
    np.testing.assert_allclose(long[["estimate", "p_value"]], dense[["estimate", "p_value"]], atol=0.01)


def test_a_level_without_trials_costs_a_degree_of_freedom():
    h, n = simulate(3, np.zeros(6))
    h[4:, 0] = n[4:, 0] = 0
    table = regress_many(h, n, {"site": list("aabbcc")}, "site", "site")
    assert (table.df.tolist(), table.status[0]) == ([1, 2, 2], "partly estimable")
    assert table["estimate_site[T.c]"].isna().tolist() == [True, False, False]


def test_bad_input_is_named():
    h, n = simulate(4, np.zeros(6))
    with pytest.raises(ValueError, match="transpose h and n"):
        regress_many(h.T, n.T, GROUPS, "group", "group")
    with pytest.raises(ValueError, match="Add replicates"):
        regress_many(h[2:4], n[2:4], GROUPS[2:4], "group", "group")
    with pytest.raises(ValueError, match="'sex' is not a term"):
        regress_many(h, n, GROUPS, "group", "sex")
    with pytest.raises(ValueError, match="another order"):
        regress_many(pd.DataFrame(h, list("uvwxyz")), n, GROUPS.set_axis(list("zyxwvu")), "group", "group")
