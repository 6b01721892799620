import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from references import example
from scipy import differentiate, optimize, special, stats
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import bmmjax
from bmmjax import BetaBinomialMixture, BetaBinomialRegression
from bmmjax._runtime.devices import double_precision
from bmmjax.betabinom.regression.objective import Problem, Rows

LITTERS = example("weil_litters")


def draw(generator, n, logit_mean, logit_overdispersion):
    size = np.exp(-logit_overdispersion)
    return generator.binomial(
        n, generator.beta(special.expit(logit_mean) * size, special.expit(-logit_mean) * size)
    )


def scipy_pmf(h, n, logit_mean, logit_overdispersion):
    size = np.exp(-logit_overdispersion)
    return stats.betabinom.logpmf(h, n, special.expit(logit_mean) * size, special.expit(-logit_mean) * size)


def maximum(function, start):
    return -optimize.minimize(lambda x: -function(x), start, method="BFGS").fun


def dosed(size=60, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame({"dose": generator.normal(size=size), "n": generator.integers(5, 60, size)})
    return frame.assign(h=draw(generator, frame.n, 0.6 * frame.dose - 1, np.full(size, -2.5)))


@pytest.fixture(scope="module")
def litters():
    return BetaBinomialRegression("treated", dispersion="treated").fit(LITTERS, "h", "n")


def test_weils_litters_match_glmmtmb(litters):
    assert litters.log_likelihood_ == pytest.approx(-52.785, abs=5e-4)
    table = litters.summary()
    assert list(table) == [
        "part",
        "component",
        "term",
        "estimate",
        "standard_error",
        "low",
        "high",
        "p_value",
    ]
    assert table.loc[1, ["estimate", "low", "high"]].astype(float).round(2).tolist() == [-1.13, -2.06, -0.22]
    # The controls could be binomial, so their overdispersion has no lower bound.
    assert table.low[2] == -np.inf


def test_the_gradient_and_the_hessian_match_autodiff_of_log_gammas():
    generator = np.random.default_rng(0)
    n = generator.integers(0, 300, 40)
    counts = np.array([generator.binomial(n, generator.beta(0.5, 0.5, 40)), n, generator.random(40)])
    designs, offsets = (
        tuple(generator.normal(size=(p, 40)) for p in (3, 2, 2)),
        generator.normal(size=(3, 40)),
    )
    origin = 0.7 * generator.normal(size=(3, 7))

    def loss(flat):
        (h, n, frequency), lg = counts, jax.scipy.special.gammaln
        parts = jnp.split(flat.reshape(3, 7), [3, 5], axis=1)
        mean, dispersion, weight = (b @ x + o for b, x, o in zip(parts, designs, offsets, strict=True))
        a, b = jax.nn.sigmoid(mean) * jnp.exp(-dispersion), jax.nn.sigmoid(-mean) * jnp.exp(-dispersion)
        pmf = lg(a + h) - lg(a) + lg(b + n - h) - lg(b) - lg(a + b + n) + lg(a + b)
        return -jax.nn.logsumexp(pmf + jax.nn.log_softmax(weight, axis=0), axis=0) @ frequency

    with double_precision():
        blocks = jax.tree.map(
            lambda x: x.reshape(len(x), 2, 20).swapaxes(0, 1), Rows(counts, designs, offsets)
        )
        found = jax.jit(Problem.evaluate)(Problem(blocks, origin, np.eye(21)), np.zeros((21, 1)))
        for got, exact in zip(found, (loss, jax.grad(loss), jax.hessian(loss)), strict=False):
            np.testing.assert_allclose(got[..., 0], jax.jit(exact)(origin.ravel()), rtol=1e-8, atol=1e-8)


def test_errors_intervals_and_tests_match_scipy():
    frame = dosed()
    model = BetaBinomialRegression("dose").fit(frame)
    table, best = model.summary(level=0.9), model.coefficients_.to_numpy()

    def likelihood(x):
        rows = (
            column.to_numpy().reshape(-1, *[1] * np.ndim(x[0]))
            for _, column in frame[["h", "n", "dose"]].items()
        )
        h, n, dose = rows
        return scipy_pmf(h, n, x[0] + x[1] * dose, x[2]).sum(axis=0)

    def drop(position, value):
        held = maximum(lambda x: likelihood(np.insert(x, position, value)), np.delete(best, position))
        return 2 * (model.log_likelihood_ - held)

    assert model.log_likelihood_ == pytest.approx(maximum(likelihood, [0, 0, -1]), abs=1e-6)
    information = -differentiate.hessian(likelihood, best, initial_step=0.1).ddf
    np.testing.assert_allclose(table.standard_error, np.sqrt(np.diag(np.linalg.inv(information))), rtol=1e-4)
    for j, row in table.iterrows():
        np.testing.assert_allclose([drop(j, row.low), drop(j, row.high)], stats.chi2.ppf(0.9, 1), atol=1e-3)
        assert stats.chi2.isf(row.p_value, 1) == pytest.approx(drop(j, 0), abs=1e-3)
    assert model.test("dose").statistic == pytest.approx(drop(1, 0), abs=1e-4)
    assert model.score(frame) * len(frame) == pytest.approx(likelihood(best))
    np.testing.assert_allclose(
        model.predict({"dose": [0, 9]}), special.expit(best[0] + best[1] * np.array([0, 9]))
    )


def test_intervals_leave_a_binomial_optimum_when_the_mean_is_moved():
    frame = pd.DataFrame({"h": [46, 50, 47, 50, 59, 63, 60, 63], "n": 100, "x": [0] * 4 + [1] * 4})
    model = BetaBinomialRegression("x").fit(frame)
    assert model.boundary_.tolist() == ["binomial"]
    assert model.summary().standard_error.isna().tolist() == [False, False, True]
    null = maximum(lambda x: scipy_pmf(frame.h, 100, x[0], x[1]).sum(), [0, -4])
    assert model.test("x").log_likelihood_null == pytest.approx(null, abs=1e-4)
    assert model.summary().p_value[1] == pytest.approx(model.test("x").p_value, rel=1e-4)


def test_a_term_of_several_columns_and_terms_of_the_dispersion(litters):
    frame = dosed().assign(site=list("abc") * 20)
    full, null = (BetaBinomialRegression(formula).fit(frame) for formula in ("site", "1"))
    test = full.test("site")
    assert (test.df, test.statistic) == (2, pytest.approx(2 * (full.log_likelihood_ - null.log_likelihood_)))
    assert null.log_likelihood_ == pytest.approx(BetaBinomialMixture(1).fit(frame.h, frame.n).log_likelihood_)
    constant = BetaBinomialRegression("treated").fit(LITTERS).log_likelihood_
    assert litters.test("treated", "dispersion").log_likelihood_null == pytest.approx(constant)


def test_offsets_weights_units_and_empty_rows_change_nothing_else():
    frame = dosed()
    plain = BetaBinomialRegression("dose").fit(frame)
    shifted = BetaBinomialRegression("dose + offset(offset)").fit(frame.assign(offset=2 * frame.dose))
    np.testing.assert_allclose(plain.coefficients_ - shifted.coefficients_, [0, 2, 0], atol=1e-5)
    assert shifted.predict({"dose": [1], "offset": [2]}) == pytest.approx(plain.predict({"dose": [1]}), 1e-5)
    far = BetaBinomialRegression("dose").fit(frame.assign(dose=1e9 + 1e6 * frame.dose)).summary()
    np.testing.assert_allclose(
        far.loc[1, "estimate":"high"] * 1e6, plain.summary().loc[1, "estimate":"high"], 1e-4
    )
    frequency = np.arange(60) % 3
    repeated = pd.concat([frame.loc[frame.index.repeat(frequency)], pd.DataFrame({"h": [0], "n": [0]})])
    weighted = BetaBinomialRegression("dose").fit(frame, sample_weight=frequency)
    pd.testing.assert_frame_equal(
        weighted.summary(), BetaBinomialRegression("dose").fit(repeated).summary(), rtol=1e-4
    )
    assert len(weighted.league_table(np.full(60, 0.3))) == 40


def test_binomial_regression_has_the_textbook_odds_ratio():
    model = BetaBinomialRegression("x", family="binomial").fit({"x": [0, 1]}, [10, 30], [50, 70])
    row = model.summary().iloc[-1]
    assert row.estimate == pytest.approx(np.log(30 / 40 / (10 / 40)), abs=1e-5)
    assert row.standard_error == pytest.approx(np.sqrt(1 / 10 + 1 / 40 + 1 / 30 + 1 / 40), 1e-4)
    assert np.isfinite(model.shrink({"x": [0]}, [10], [50])).all(axis=None)


@pytest.mark.parametrize("hits", [0, 10], ids=["no successes", "no failures"])
def test_separation_is_named_and_its_interval_has_one_end(hits):
    frame = pd.DataFrame({"h": [1, 7, 3, 5] + [hits] * 4, "n": 10, "x": [0] * 4 + [1] * 4})
    with pytest.warns(UserWarning, match="no maximum in x,"):
        model = BetaBinomialRegression("x").fit(frame)
    row = model.summary().iloc[1]
    end, infinite = (row.high, -row.low) if hits == 0 else (row.low, row.high)
    assert (model.boundary_.tolist(), infinite, model.converged_) == (["separated"], np.inf, True)
    assert np.isfinite(row.estimate)
    held = maximum(lambda x: scipy_pmf(frame.h, 10, x[0] + end * frame.x, x[1]).sum(), [0, -1])
    assert 2 * (model.log_likelihood_ - held) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=2e-3)
    rates = model.shrink(frame)
    assert ((rates.high - rates.low).between(0.01, 0.8)).all()


def test_two_components_with_weights_that_follow_a_covariate_are_recovered():
    generator = np.random.default_rng(1)
    frame = pd.DataFrame({"x": generator.normal(size=1500), "z": generator.normal(size=1500), "n": 80})
    is_second = generator.random(1500) < special.expit(1.5 * frame.z - 0.5)
    frame["h"] = draw(
        generator, frame.n, np.where(is_second, 0.5 - 0.5 * frame.x, frame.x - 2), np.full(1500, -3.5)
    )
    model = BetaBinomialRegression("x", n_components=2, weights="z").fit(frame)
    table = model.summary()
    assert (
        np.abs(table.estimate - [-2, 1, 0.5, -0.5, -3.5, -3.5, -0.5, 1.5]) < 3.5 * table.standard_error
    ).all()
    b, share = table.estimate, special.expit(table.estimate[6] + table.estimate[7] * frame.z)
    joint = [np.exp(scipy_pmf(frame.h, 80, b[2 * k] + b[2 * k + 1] * frame.x, b[4 + k])) for k in (0, 1)]
    total = (1 - share) * joint[0] + share * joint[1]
    assert model.log_likelihood_ == pytest.approx(np.log(total).sum())
    np.testing.assert_allclose(model.predict_proba(frame)[:, 1], share * joint[1] / total, atol=1e-9)
    assert stats.kstest(model.residuals(frame), "norm").pvalue > 0.01
    assert (model.test("z", "weight").df, model.test("x").df) == (1, 2)


def test_a_component_that_gains_nothing_is_named_empty():
    model = BetaBinomialRegression(n_components=2).fit(pd.DataFrame({"h": [4, 5, 5, 5, 6, 5], "n": 10}))
    assert sorted(model.boundary_) == ["binomial", "empty"]
    assert model.log_likelihood_ == pytest.approx(-8.776899, abs=1e-6)


def test_constant_formulas_agree_with_the_mixture():
    rats = example("rat_tumours")
    assert BetaBinomialRegression(n_components=2).fit(rats).log_likelihood_ == pytest.approx(
        -153.494158, abs=1e-5
    )
    regression, mixture = BetaBinomialRegression().fit(rats), BetaBinomialMixture(1).fit(rats.h, rats.n)
    for new in (False, True):
        pd.testing.assert_frame_equal(
            regression.shrink(rats, new=new), mixture.shrink(rats.h, rats.n, new=new), atol=3e-3
        )
    np.testing.assert_allclose(
        regression.league_table(0.2).prob_above, mixture.league_table(0.2).prob_above, atol=5e-3
    )


def test_any_optimizer_drives_it_and_it_clones_pickles_and_saves(tmp_path):
    frame = dosed().assign(site=pd.Categorical(list("ba") * 30, ["unused", "b", "a"]))
    newton = BetaBinomialRegression("site + poly(dose, 2)").fit(frame)
    assert newton.coefficients_.index[1] == ("mean", 0, "site[T.a]")
    model = pickle.loads(pickle.dumps(clone(newton).set_params(optimizer=optax.lbfgs()))).fit(frame)
    assert model.log_likelihood_ == pytest.approx(newton.log_likelihood_, abs=1e-4)
    assert model.n_iter_ != newton.n_iter_
    bmmjax.save(newton, tmp_path / "model")
    new = pd.DataFrame({"site": ["a"], "dose": np.float32([0.5]), "h": 3, "n": 9})
    for copy in (bmmjax.load(tmp_path / "model"), pickle.loads(pickle.dumps(newton))):
        pd.testing.assert_frame_equal(copy.summary(), newton.summary(), rtol=1e-4)
        pd.testing.assert_frame_equal(copy.shrink(new), newton.shrink(new), rtol=1e-5)
    assert np.isfinite(cross_val_score(newton, frame, frame.h, cv=2)).all()


def test_trials_that_predict_the_rate_get_a_formula_that_cures_it():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"n": np.ceil(generator.lognormal(3, 1.5, 1500)), "dose": generator.normal(size=1500)}
    )
    truth = 0.25 * np.log(frame.n) - 2
    frame["h"] = draw(generator, frame.n.astype(int), truth, np.full(1500, -5))
    with pytest.warns(
        UserWarning, match=r"more trials have higher rates.*BetaBinomialRegression\('log\(n\)'"
    ):
        naive = BetaBinomialMixture(1).fit(frame.h, frame.n).shrink(frame.h, frame.n)
    with pytest.warns(UserWarning, match=r"--formula 'dose \+ log\(n\)'"):
        BetaBinomialRegression("dose").fit(frame).shrink(frame[:5])
    cured = BetaBinomialRegression("log(n)").fit(frame[["dose"]], frame.h, frame.n).shrink(frame)
    few = frame.n < 5
    bias = [(table.estimate - special.expit(truth))[few].mean() for table in (naive, cured)]
    assert bias[0] > 0.05 > 0.015 > abs(bias[1])


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"formula": "doze"}, {}, "'doze', which is not in the table. Did you mean 'dose'"),
        (
            {"formula": "dose + twice"},
            {"twice": lambda x: 2 * x.dose + 1},
            "twice is collinear with Intercept, dose",
        ),
        ({"dispersion": "one"}, {"one": 1.0}, "one is collinear with Intercept"),
        ({"formula": "site"}, {"site": "a"}, "site is 'a' in every row"),
        ({"formula": "dose"}, {"dose": lambda x: x.dose.mask(x.index == 7)}, "row 7, dose is missing"),
        ({"formula": "site"}, {"site": ["a", "b", None] * 20}, "row 2, site is missing"),
        ({"formula": "dose"}, {"dose": lambda x: x.dose.astype(str).mask(x.index == 7, "?")}, r"row 7.*'\?'"),
        ({"formula": "log(dose)"}, {}, r"row 1, log\(dose\) is nan"),
        ({"formula": "h ~ dose"}, {}, "left side"),
        ({"formula": "dose +* n"}, {}, "cannot be used"),
        ({"formula": None}, {}, "must be text"),
        ({"weights": "dose"}, {}, "two or more components"),
        ({}, {"h": 0, "n": 0}, "No row has"),
        ({}, {"h": 99}, "row 0, h is 99"),
    ],
)
def test_bad_fits_name_the_cause(options, change, message):
    with pytest.raises(ValueError, match=message):
        BetaBinomialRegression(**options).fit(dosed().assign(**change))


def test_bad_questions_name_the_cause():
    model = BetaBinomialRegression("C(treated)").fit(LITTERS)
    assert model.predict({"treated": ["1"]}) == model.predict({"treated": [1.0]})
    with pytest.raises(ValueError, match="row 1, treated is 2, which no fitted row has"):
        model.predict({"treated": [0, 2]})
    with pytest.raises(ValueError, match=r"'dose' is not a term.*C\(treated\)"):
        model.test("dose")
    with pytest.raises(ValueError, match="another order"):
        model.shrink(LITTERS, LITTERS.h[::-1], LITTERS.n[::-1])
