"""Counts with covariates: published answers, batting, the size and power of tests, and speed beside aod."""

import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit

import bmmjax
from benchmarks import datasets, harness


def published_answers(data):
    rows = []
    for name, formulas, term, source in (
        ("orobanche", ["seed * root"], "seed[T.O75]:root[T.CUCUMBER]", "glmmTMB: -53.767, 0.798 (0.378)"),
        ("low_iron_litters", ["haemoglobin"], "haemoglobin", "glmmTMB: -99.147, -0.467 (0.077)"),
        ("weil_litters", ["treated", "treated"], "treated", "glmmTMB: -52.785, -1.13 (-2.06, -0.22)"),
    ):
        model = bmmjax.BetaBinomialRegression(*formulas).fit(datasets.table(data, name))
        found = model.summary().query("part == 'mean'").set_index("term").loc[term, "estimate":"high"]
        rows.append({"data": name, "log-likelihood": f"{model.log_likelihood_:.3f}", **found, "peer": source})
    harness.show("Published answers", rows)
    hospitals = datasets.table(data, "hospitals")
    league = bmmjax.BetaBinomialMixture(1).fit(hospitals.h, hospitals.n).league_table(0.4)
    print(f"The worst hospital's P(rate > 0.4) is {league.prob_above.max():.4f}; by a fine grid, 0.527")


def batting(data):
    players, rows = datasets.table(data, "batting_halves"), []
    full = "pitcher * (log(n) + cr(year, df=5, constraints='center'))"
    models = {"two components, no covariates": bmmjax.BetaBinomialMixture(2).fit(players.h, players.n)}
    for name, formula, dispersion, weights, size in (
        ("log(n), K = 2", "log(n)", "log(n)", "1", 2),
        ("pitcher × (log(n) + year), K = 1", full, "log(n) + pitcher", "1", 1),
        ("the same, K = 2", full, "log(n) + pitcher", "log(n) + pitcher", 2),
        ("the same, K = 3", full, "log(n) + pitcher", "log(n) + pitcher", 3),
    ):
        models[name] = bmmjax.BetaBinomialRegression(formula, dispersion, size, weights=weights).fit(players)
    for name, model in models.items():
        first = (
            (players.h, players.n) if isinstance(model, bmmjax.BetaBinomialMixture) else (players, "h", "n")
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Rows with more trials")
            held_out = model.score_next(*first, players.h_next, players.n_next).sum()
            errors = model.shrink(*first).estimate - players.h_next / players.n_next
        bic = f"{model.bic_:,.0f}" if hasattr(model, "bic_") else ""
        rows.append(
            {
                "prior": name,
                "BIC": bic,
                "log-likelihood": f"{held_out:,.0f}",
                "RMSE": f"{np.sqrt(np.mean(errors**2)):.5f}",
            }
        )
    harness.show("Batting: each player's other seasons", rows)


# The series' rates, the median and the scatter of their logit overdispersions, and their median depth.
SCENARIOS = {
    "typical": (stats.uniform(0.1, 0.8), 0.05, 0.7, 30),
    "equal overdispersions": (stats.uniform(0.1, 0.8), 0.05, 0, 30),
    "binomial": (stats.uniform(0.1, 0.8), 1e-9, 0, 30),
    "very unequal": (stats.beta(2, 5), 0.05, 1.5, 50),
    "very overdispersed": (stats.beta(2, 5), 0.3, 0.5, 30),
    "shallow": (stats.uniform(0.1, 0.8), 0.05, 0.7, 6),
    "rates of 1% to 10%": (stats.loguniform(0.01, 0.1), 0.02, 0.7, 50),
    "rates near 0 and 1": (stats.beta(0.5, 0.5, 0.02, 0.96), 0.05, 0.7, 20),
    "deep, rare": (stats.loguniform(1e-4, 0.05), None, 0.7, 20_000),  # overdispersion follows the rate
}
DESIGNS = [(f"{size} per group", size, "group") for size in (3, 6, 12)]
DESIGNS += [("3, with age", 3, "age + group"), ("3 pairs", 3, "C(pair) + group")]


def simulate(scenario, n_series, per_group, effect=0.0, seed=0):
    generator, (rates, typical, scatter, depth) = (
        np.random.default_rng([seed, per_group]),
        SCENARIOS[scenario],
    )
    rate, is_treated = rates.rvs(n_series, random_state=generator), np.repeat([0, 1], per_group)
    size = np.exp(-generator.normal(logit(typical or 0.6 * rate), scatter, n_series))
    mean = expit(logit(rate) + effect * (is_treated[:, None] - 0.5))
    n = np.ceil(generator.lognormal(np.log(depth), 0.4, mean.shape)).astype(int)
    return (
        generator.binomial(n, generator.beta(mean * size, (1 - mean) * size)),
        n,
        pd.DataFrame({"group": is_treated}),
    )


def p_values(h, n, frame, formula="group"):
    return bmmjax.regress_many(h, n, frame, formula, "group").p_value


def size_and_power(n_series):
    rows = []
    for scenario in SCENARIOS:
        row = {"series": scenario}
        for name, per_group, formula in DESIGNS:
            h, n, frame = simulate(scenario, n_series, per_group)
            null = p_values(
                h, n, frame.assign(pair=frame.index % per_group, age=np.cos(frame.index)), formula
            )
            row[name] = f"{(null < 0.05).mean():.3f}, {(null < 0.001).mean():.4f}"
        h, n, frame = simulate(scenario, n_series // 4, 3, effect=1.0)
        with warnings.catch_warnings(action="ignore"):  # a series of zeros has no t statistic
            peer = (stats.ttest_ind(*np.split(np.arcsin(np.sqrt(h / n)), 2)).pvalue < 0.05).mean()
        power = (p_values(h, n, frame) < 0.05).mean()
        rows.append(row | {"power": power, "over the t-test": power / peer})
    harness.show(
        f"Size at 5% and 0.1% in {n_series:,} series; power with 3 per group at a log odds ratio of 1", rows
    )


def _time_tests(n_series):
    arguments = *simulate("typical", n_series, 12, effect=0.2), "group", "group"
    first, table = harness.timed(bmmjax.regress_many, *arguments)
    return (
        first,
        harness.median_seconds(lambda: bmmjax.regress_many(*arguments), 3),
        table.estimate.to_numpy(),
    )


def speed(rscript, n_series=100_000, sample=400):
    (first, compiled, ours), memory = harness.in_fresh_process(_time_tests, n_series)
    rows = [
        {"method": "bmmjax, first call", "seconds": first},
        {"method": "bmmjax, compiled", "seconds": compiled, "peak GB": memory},
    ]
    if rscript:
        h, n, frame = simulate("typical", n_series, 12, effect=0.2)
        long = {"series": np.arange(sample).repeat(24), "group": np.tile(frame.group, sample)}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "series.csv"
            pd.DataFrame(long | {"h": h.T[:sample].ravel(), "n": n.T[:sample].ravel()}).to_csv(path)
            peer = pd.read_csv(
                io.BytesIO(harness.output_of([rscript, Path(__file__).with_suffix(".R"), path]))
            )
        baseline = peer.seconds[0] * n_series / sample
        rows.insert(0, {"method": f"aod, scaled up from {sample} series", "seconds": baseline})
        rows = [row | {"speed": baseline / row["seconds"]} for row in rows]
        print(f"The estimates correlate with aod's at {np.corrcoef(ours[:sample], peer.estimate)[0, 1]:.4f}")
    harness.show(f"{n_series:,} series of 24 samples, model and null", rows)


if __name__ == "__main__":
    arguments = harness.parser(__doc__)
    arguments.add_argument("rscript", nargs="?", help="an Rscript that has aod; without it, aod is skipped")
    arguments.add_argument("--only", choices=["answers", "batting", "size", "speed"])
    arguments.add_argument("--series", type=int, default=40_000, help="null series for each size")
    options = arguments.parse_args()
    harness.describe_machine()
    parts = {
        "answers": lambda: published_answers(options.data),
        "batting": lambda: batting(options.data),
        "size": lambda: size_and_power(options.series),
        "speed": lambda: speed(options.rscript),
    }
    for name in [options.only] if options.only else parts:
        parts[name]()
