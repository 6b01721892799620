"""The accuracy of the log-pmf, and how often the default search reaches the best known optimum."""

import jax
import mpmath
import numpy as np
from scipy import stats

import bmmjax
from benchmarks import datasets, harness
from bmmjax import betabinom

_MODELS = {
    "loglik_k1": (1, "beta-binomial"),
    "loglik_k2": (2, "beta-binomial"),
    "loglik_binom_k1": (1, "binomial"),
    "loglik_binom_k2": (2, "binomial"),
}


def _error(got, true):
    return np.max(np.abs(np.asarray(got) - true) / np.maximum(1, np.abs(true)))


def log_pmf(data):
    reference = np.loadtxt(data / "reference" / "betabinomial_mpmath.csv", delimiter=",", skiprows=1)
    rows = []
    for dtype, count in ((np.float64, len(reference)), (np.float32, 1000)):
        h, n, alpha, beta, value, d_alpha, d_beta = reference[:count].T
        counts, shapes = (h.astype(np.int32), n.astype(np.int32)), (alpha.astype(dtype), beta.astype(dtype))
        with jax.enable_x64(dtype == np.float64):
            ours, slopes = jax.vmap(jax.value_and_grad(betabinom.log_pmf, (2, 3)))(*counts, *shapes)
            plain = jax.scipy.stats.betabinom.logpmf(*counts, *shapes)
        rows.append(
            {
                "precision": dtype.__name__,
                "value": _error(ours, value),
                "gradient": _error(
                    np.array(slopes) * [alpha, beta], np.array([d_alpha * alpha, d_beta * beta])
                ),
                "SciPy's value": _error(stats.betabinom.logpmf(*counts, *shapes), value),
                "JAX's value": _error(plain, value),
            }
        )
    harness.show("Largest error against mpmath", rows)


def _exact_log_likelihood(h, n, weights, alpha, beta):
    mpmath.mp.dps = 60
    total = 0
    for (hits, trials), repeats in zip(
        *np.unique(np.column_stack([h, n]), axis=0, return_counts=True), strict=True
    ):
        hits, trials = int(hits), int(trials)
        terms = (
            w * mpmath.rf(a, hits) * mpmath.rf(b, trials - hits) / mpmath.rf(a + b, trials)
            for w, a, b in zip(*(map(mpmath.mpf, part) for part in (weights, alpha, beta)), strict=True)
        )
        total += int(repeats) * mpmath.log(mpmath.binomial(trials, hits) * sum(terms))
    return float(total)


def _summarise(name, model, gaps):
    counts = {f"over {limit}": int((gaps > limit).sum()) for limit in (0.001, 0.01, 0.1)}
    return {"data": name, "model": "{} {}".format(*model), "series": len(gaps), **counts, "worst": gaps.max()}


def _single_gaps(data, known, column):
    size, family = _MODELS[column]
    for _, row in known.iterrows():
        table = datasets.table(data, row.dataset)
        table = table if row.series == "all" else table.query(row.series.replace("=", "=="))
        model = bmmjax.BetaBinomialMixture(size, family=family).fit(table.h, table.n, table.get("weight"))
        yield row[column] - model.log_likelihood_


def best_known(data):
    known, rows, errors = datasets.table(data, "best_known"), [], []
    singles = known[known["index"] == ""]
    rows += [
        _summarise("tables", _MODELS[c], np.array(list(_single_gaps(data, singles, c)))) for c in _MODELS
    ]
    for name, (h, n) in (("ap", datasets.newswire(data)), ("mito", datasets.deep_cells(data, "mito", 10))):
        wanted = known[known.dataset == name]
        series = wanted["index"].astype(int).to_numpy()
        together = (
            bmmjax.compare_models(h, n, 2).set_index(["n_components", "family"]).sort_index(kind="stable")
        )
        for column, (size, family) in _MODELS.items():
            fits = bmmjax.fit_many(h, n, size, family=family)
            found = np.minimum(fits.log_likelihood, together.loc[(size, family), "log_likelihood"].to_numpy())
            rows.append(_summarise(name, (size, family), wanted[column].to_numpy() - found[series]))
            for i in series[::10]:
                counts = (h[:, [i]].toarray(), n) if name == "ap" else (h[:, i], n[:, i])
                exact = _exact_log_likelihood(*counts, fits.weights[i], fits.alpha[i], fits.beta[i])
                errors.append(abs(exact - fits.log_likelihood[i]))
    harness.show(
        "Shortfall from the best known optimum, in nats (the worse of fit_many and compare_models)", rows
    )
    print(f"Reported against exact log-likelihood, on {len(errors)} fits: {max(errors):.1e} at most")


def other_data(data):
    counts, lengths = datasets.docstrings()
    sets = {"docstrings": (counts[:, ::4], lengths), "pooled": datasets.deep_cells(data, "pooled", 1)}
    for rows, depth in ((25, 15), (100, 50), (100, 2000)):
        sets[f"{rows} rows, n ≈ {depth}"] = datasets.simulated_table(rows, 500, depth, seed=rows + depth)
    rows = []
    for name, (h, n) in sets.items():
        for size, family in ((2, "binomial"), (2, "beta-binomial"), (3, "beta-binomial")):
            thorough = bmmjax.fit_many(
                h, n, size, family=family, n_starts=200 if size == 2 else 80, random_state=1
            )
            gaps = thorough.log_likelihood - bmmjax.fit_many(h, n, size, family=family).log_likelihood
            rows.append(_summarise(name, (size, family), gaps))
    harness.show("Shortfall from a search with n_starts=200 (80 for K = 3), in nats", rows)


if __name__ == "__main__":
    folder = harness.parser(__doc__).parse_args().data
    harness.describe_machine()
    log_pmf(folder)
    best_known(folder)
    other_data(folder)
