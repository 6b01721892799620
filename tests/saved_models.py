"""One small model of each kind that can be saved, and the files that earlier formats made of them.

    python tests/saved_models.py [KIND ...]

writes the files of the present format. Those of a released format must never be written again.
"""

import functools
import json
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import optax
import pandas as pd

import bmmjax
from bmmjax._persistence.models import FORMAT

FOLDER = Path(__file__).parent / "_persistence" / "saved"
BRIEF = {"n_components": 4, "max_components": 4, "n_chains": 2, "n_sweeps": 24, "max_sweeps": 24}

H, N = np.array([0, 1, 0, 2, 17, 19, 18, 16, 1, 15]), np.array([20, 18, 22, 20, 20, 21, 20, 19, 25, 20])
READS = pd.DataFrame({"$a^$": np.tile(H, 3), "_b": np.tile(N - H, 3), "007": np.arange(30) % 4, "none": 0})
DAYS = pd.Series(pd.to_datetime(["2024-01-31", "2024-02-29"] * 5), name="day")
SIDES = pd.DataFrame({"h": H, "n": N, "side": list("aaabbbbbab")})


def _table():
    side, noise = np.arange(40) % 2, np.sin(np.arange(120.0) ** 2).reshape(3, 40)
    columns = {"$x^$": 12 * side + noise[0], "_y": 5 - 9 * side + noise[1], "flag": side, "unit": "mm"}
    frame = pd.DataFrame(columns | {"kind": np.where(noise[2] > side - 0.5, "007", "=b")})
    frame.loc[3, "_y"] = np.nan
    return frame


def _panel():
    """Of 20 subjects, two change sides at the last time, and one leaves before it."""
    who, month = np.divmod(np.arange(60), 3)
    side = (who < 12) ^ ((who < 2) & (month == 2))
    days = pd.to_datetime({"year": 2024, "month": month + 1, "day": who + 1})
    columns = {
        "who": [f"{i:03}" for i in who],
        "$day^$": days,
        "_x": 20 * side + np.sin(np.arange(60.0) ** 2),
    }
    return pd.DataFrame(columns)[:-1]


TABLE, PANEL = _table(), _panel()
SITES = pd.Series(np.arange(40) // 20 + 7, name="site")
CLASSES = pd.Series(np.where(np.arange(40) % 2, "$high^$", "_low")).mask(np.arange(40) % 8 == 0, "007")
X, Y = TABLE[["$x^$"]].to_numpy(), TABLE["_y"].fillna(-4)


def _count_mixture():
    model = bmmjax.BetaBinomialMixture().fit(H, N)
    model.predict(H, N)  # draws the posterior, which is then stored too
    return model.set_params(optimizer=optax.adam(0.1))


# By kind: how to fit one, and the numbers that its files must always give.
EXAMPLES = {
    "beta-binomial mixture": (
        _count_mixture,
        lambda m: [
            m.predict_proba(H, N),
            m.shrink(H, N, new=True),
            m.score_samples(H, N),
            m.summary().iloc[:, :5],
        ],
    ),
    "beta-binomial regression": (
        lambda: bmmjax.BetaBinomialRegression("side + log(n)").fit(SIDES),
        lambda m: [m.predict(SIDES), m.score_samples(SIDES), m.coefficients_],
    ),
    "mixture fits": (
        lambda: bmmjax.fit_many(H, N, by=DAYS),
        lambda m: [m.predict(H, N, DAYS)[["probability", "estimate"]], m.log_likelihood],
    ),
    "dp mixture": (
        lambda: bmmjax.DPMixture(**BRIEF).fit(TABLE, groups=SITES),
        lambda m: [
            m.labels_,
            m.predict_proba(TABLE[:8], groups=SITES[:8]),
            m.score_samples(TABLE[:8]),
            m.density_band([0, 12], "$x^$"),
            m.group_weights(),
        ],
    ),
    "dp mixture regressor": (
        lambda: bmmjax.DPMixtureRegressor(**BRIEF).fit(X, Y),
        lambda m: [m.predict(X[:8]), m.predict_quantiles(X[:8]), m.log_density(X[:8], Y[:8])],
    ),
    "dp mixture classifier": (
        lambda: bmmjax.DPMixtureClassifier(n_components=4, n_sweeps=8).fit(TABLE, CLASSES),
        lambda m: [m.predict_proba(TABLE[:8]), m.score_samples(TABLE[:8]), m.summary(), m.subcluster_labels_],
    ),
    "dp count mixture": (
        lambda: bmmjax.DPCountMixture(n_sweeps=24).fit(READS, 40),
        lambda m: [m.labels_, m.predict_proba(READS[:8] // 8, 5), *m.rate_intervals(), m.summary()],
    ),
    "dynamic clustering": (
        lambda: bmmjax.DynamicClustering(**BRIEF, period="month", start="many").fit(
            PANEL, subject="who", time="$day^$"
        ),
        lambda m: [m.labels_, m.predict_proba(PANEL[:8]), m.score_samples(PANEL[:8]), m.uncertainty_[:8]],
    ),
}


WIDE_PANEL = PANEL.assign(
    z=np.cos(np.arange(59.0) ** 2), kind=np.where(np.arange(59) % 7 < 3, "u", "v"), sex=np.arange(59) // 3 % 2
)
NUMBERS = np.c_[X, Y]
BRIEFER = BRIEF | {"n_sweeps": 8, "max_sweeps": 8}

# Models that store what the examples do not. Only format 1 has files of them.
VARIANTS = {
    "binomials chosen by auto": (
        lambda: bmmjax.BetaBinomialMixture("auto").fit(H, N, np.arange(10) / 2),
        lambda m: [m.predict_proba(H, N, plug_in=True), m.confidence_intervals().fillna(0), m.sample(N)],
    ),
    "finite mixture of known variance": (
        lambda: bmmjax.DPMixture(**BRIEFER, kernel="known variance", variance=[1, 2], prior="finite").fit(
            NUMBERS
        ),
        lambda m: [m.predict_proba(NUMBERS[:8]), m.score_samples(NUMBERS[:8]), m.probabilities_[:8]],
    ),
    "paper classifier": (
        lambda: bmmjax.DPMixtureClassifier("paper", priors="uniform", n_sweeps=8).fit(NUMBERS, CLASSES),
        lambda m: [m.class_log_densities(NUMBERS[:8]), m.loo_probabilities_[:8], m.loo_confusion_],
    ),
    "classifier of constant columns": (
        lambda: bmmjax.DPMixtureClassifier().fit(0 * X, CLASSES),
        lambda m: [m.predict_proba(0 * X[:2]), m.summary().fillna(0)],
    ),
    "independent panel with categories": (
        lambda: bmmjax.DynamicClustering(**BRIEFER, independent=True).fit(
            WIDE_PANEL, subject="who", time="$day^$", period="month"
        ),
        lambda m: [
            m.score_samples(WIDE_PANEL[:8]),
            m.impute(WIDE_PANEL[:8])[["z", "sex"]],
            m.uncertainty_[:8],
        ],
    ),
}


@functools.cache
def fitted(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The c(hains|lusters)")  # such short chains need not agree
        return (EXAMPLES | VARIANTS)[name][0]()


def answers(name, model):
    return np.concatenate([np.asarray(part, float).ravel() for part in (EXAMPLES | VARIANTS)[name][1](model)])


def file_of(name, version=FORMAT):
    return FOLDER / str(version) / f"{name.replace(' ', '_')}.bmmjax"


def layout(path):
    """Each place in a file's state, with the kind of value that is stored there."""
    archive, places = zipfile.ZipFile(path), set()

    def visit(node, place):
        if isinstance(node, dict) and "$array" in node:
            array = np.load(archive.open(node["$array"]))
            places.add(f"{place}: {array.dtype.kind} array of {array.ndim} axes")
        elif isinstance(node, dict):
            for name, part in node.items():
                if name in ("$index", "$frame"):  # their parts depend on the version of pandas
                    places.add(f"{place}: {name}")
                else:
                    visit(part, f"{place}/{name}")
        elif isinstance(node, list):
            for part in node:
                visit(part, f"{place}[]")
        else:
            places.add(f"{place}: {type(node).__name__}")

    with archive:
        visit(json.loads(archive.read("model.json"))["state"], "")
    return places


def expected_answers(name, version):
    return json.loads(file_of(name, version).with_suffix(".json").read_text())


def write_files(name, version=FORMAT):
    file_of(name, version).parent.mkdir(exist_ok=True)
    bmmjax.save(fitted(name), file_of(name, version))
    numbers = [float(f"{x:.10g}") for x in answers(name, fitted(name))]
    file_of(name, version).with_suffix(".json").write_text(json.dumps(numbers) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or EXAMPLES:
        write_files(name)
