"""DPMixtureClassifier beside five peers, all with their defaults."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_iris, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import BayesianGaussianMixture
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bmmjax
from benchmarks import harness

KEEL = {
    "development": "bupa chess heart phoneme segment tic-tac-toe wine",
    "unseen": "australian bands banana contraceptive german magic mammographic monk-2 movement_libras "
    "optdigits penbased ring saheart wdbc",
}
SMALLEST_PROBABILITY = 1e-3  # a forest gives exact zeros, whose full log-loss would flatter bmmjax


class MixturePerClass(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.classes_, self.sizes_ = np.unique(y, return_counts=True)
        classes = (
            np.repeat(x[y == label], 1 + (size == 1), axis=0)
            for label, size in zip(self.classes_, self.sizes_, strict=True)
        )
        self.mixtures_ = [
            BayesianGaussianMixture(random_state=0, covariance_prior=prior(own)).fit(own) for own in classes
        ]
        return self

    def predict_proba(self, x):
        return softmax(
            np.transpose([own.score_samples(x) for own in self.mixtures_]) + np.log(self.sizes_), axis=1
        )


def prior(rows):
    """The default, which is singular for a small class, with enough added to let it run."""
    return np.atleast_2d(np.cov(rows.T)) + 1e-6 * np.eye(rows.shape[1])


def prepared(peer, takes_missing=False):
    numbers = "passthrough" if takes_missing else make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, peer)


MODELS = {
    "bmmjax": bmmjax.DPMixtureClassifier,
    "forest": lambda: prepared(RandomForestClassifier(random_state=0), takes_missing=True),
    "boosting": lambda: prepared(HistGradientBoostingClassifier(random_state=0), takes_missing=True),
    "logistic": lambda: prepared(LogisticRegression()),
    "naive Bayes": lambda: prepared(GaussianNB()),
    "mixture a class": lambda: prepared(MixturePerClass()),
}


def tables(options, name):
    folder = options.data / "tables" if name == "standard" else options.further / name
    for path in sorted(folder.glob("*.csv*")):
        yield path.name.split(".")[0], pd.read_csv(path)
    for own in KEEL.get(name, "").split():
        table = pd.read_csv(options.further / "keel" / f"{own}.dat", header=None, skipinitialspace=True)
        yield own, table.set_axis([*map(str, table.columns[:-1]), "label"], axis=1)


def splits(y, regime):
    """Five folds, or five disjoint tenths to train on, each tested on at most 4,000 of the other rows."""
    if regime == "80%":
        return list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))
    tenths = list(StratifiedKFold(10, shuffle=True, random_state=0).split(y, y))[:5]
    return [(own, rest[:: 1 + len(rest) // 4000]) for rest, own in tenths]


def evaluate(make, x, y, train, test):
    start = time.perf_counter()
    model = make().fit(x.iloc[train], y[train])
    probabilities = np.zeros((len(test), y.max() + 1))
    probabilities[:, model.classes_] = model.predict_proba(x.iloc[test])
    own = np.maximum(probabilities[np.arange(len(test)), y[test]], SMALLEST_PROBABILITY)
    return {
        "accuracy": 100 * np.mean(probabilities.argmax(axis=1) == y[test]),
        "log-loss": -np.log(own).mean(),
        "seconds": time.perf_counter() - start,
        "estimate": 100 * getattr(model, "loo_accuracy_", np.nan),
    }


def compare(options, name):
    rows = []
    for table, frame in tables(options, name):
        print(table, end=" ", flush=True)
        x, y = frame.drop(columns="label"), pd.factorize(frame.label, sort=True)[0]
        for regime in ("80%", "10%"):
            for model in options.models:
                key = {"training": regime, "table": table, "model": model}
                rows += [key | evaluate(MODELS[model], x, y, *split) for split in splits(y, regime)]
    # The median time leaves out the fold that compiles.
    means = pd.DataFrame(rows).groupby(["training", "model", "table"], sort=False)
    means = means.agg({"accuracy": "mean", "log-loss": "mean", "seconds": "median", "estimate": "mean"})
    both = means.unstack("model").loc[:, (slice(None), ["bmmjax", "forest"])].dropna(axis=1)
    harness.show(f"The {name} tables", both.reset_index())
    totals = means.groupby(["training", "model"], sort=False)
    totals = totals.agg({"accuracy": "mean", "log-loss": "mean", "seconds": "sum", "estimate": "mean"})
    harness.show("Mean accuracy and log-loss, and summed seconds a fold", totals.reset_index())


def table_one():
    x, y = load_iris(return_X_y=True)
    x[34, 3], x[37, 1:3] = 0.2, (3.6, 1.4)  # as in R, whatever scikit-learn's version
    models = {
        "paper's model": lambda seed: bmmjax.DPMixtureClassifier("paper", random_state=seed),
        "default": lambda seed: bmmjax.DPMixtureClassifier(random_state=seed),
        "logistic": lambda seed: LogisticRegression(C=np.inf, max_iter=1000),
        "forest": lambda seed: RandomForestClassifier(random_state=seed),
    }
    rows = [{"model": "published", 30: 30, 75: 72, 105: 102, 135: 130}]
    for name, make in models.items():
        rows.append({"model": name})
        for is_seen in np.arange(150) % 50 < np.array([[40], [25], [15], [5]]):
            fits = (make(seed).fit(x[is_seen], y[is_seen]) for seed in range(5))
            rows[-1][(~is_seen).sum()] = np.mean(
                [(fit.predict(x[~is_seen]) == y[~is_seen]).sum() for fit in fits]
            )
    table = pd.DataFrame(rows).set_index("model")
    harness.show(
        "Table 1: correct test rows, over five seeds", table.assign(total=table.sum(axis=1)).reset_index()
    )


def _sized(rows, columns):
    x, y = make_classification(2 * rows, columns, n_informative=10, n_classes=3, random_state=0)
    result = {"rows": rows, "columns": columns}
    for name in ("first fit", "fit"):
        result[name], model = harness.timed(bmmjax.DPMixtureClassifier().fit, x[:rows], y[:rows])
    result["predict"], result["accuracy"] = harness.timed(model.score, x[rows:], y[rows:])
    return result


def sizes():
    rows = []
    for shape in ((10_000, 20), (100_000, 20), (200, 500)):
        result, memory = harness.in_fresh_process(_sized, *shape)
        rows.append(result | {"peak GB": memory})
    harness.show("Seconds on simulated tables, predicting as many rows", rows)


if __name__ == "__main__":
    jobs = ["table_one", "sizes", "standard", "development", "unseen"]
    arguments = harness.parser(__doc__)
    arguments.add_argument("--further", type=Path, help="the folder that benchmarks/tables.R wrote")
    arguments.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = arguments.parse_args()
    warnings.simplefilter("ignore")  # the peers' convergence, and classes with fewer rows than folds
    harness.describe_machine()
    for job in options.only:
        if job in jobs[:2]:
            globals()[job]()
        elif job == "standard" or options.further:
            compare(options, job)
