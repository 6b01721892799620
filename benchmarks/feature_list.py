"""Every public feature: its call in Python, its command, and its peer. Each takes an `Inputs`."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy.io
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.mixture import BayesianGaussianMixture
from threadpoolctl import threadpool_limits

import bmmjax
from benchmarks import harness, peers
from bmmjax import betabinom, partitions
from bmmjax.cli.readers import corpora, feature_tables, matrices
from bmmjax.cli.readers.files import Reading
from bmmjax.cli.writers import write_table


class Feature(NamedTuple):
    needs: str  # the inputs to load before the clock starts
    call: Callable
    command: str | None = None  # {name.suffix} is an input file, and {out} a folder
    peer_name: str = ""
    peer: Callable | None = None  # returns its seconds


def clocked(call, prepare=lambda _: None):
    return lambda inputs: harness.timed(call, inputs, prepare(inputs))[0]


def scipy_series(inputs):
    groups = [own for _, own in inputs.series.groupby("series")]
    return (
        len(groups)
        / 20
        * sum(harness.timed(peers.scipy_fit, own.h.values, own.n.values)[0] for own in groups[:20])
    )


def scipy_words(inputs):
    lengths, sample = inputs.corpus.sum(axis=1), inputs.corpus[:, ::300].toarray().T
    return 300 * sum(harness.timed(peers.scipy_fit, own, lengths)[0] for own in sample)


def gaussian_mixture(inputs, _=None):
    return BayesianGaussianMixture(n_components=20, max_iter=5000, random_state=0).fit(inputs.filled)


def forest(inputs, _=None):
    return RandomForestClassifier(random_state=0).fit(inputs.filled, inputs.table.label)


def regression_forest(inputs, _=None):
    return RandomForestRegressor(random_state=0).fit(inputs.filled.drop(columns="a"), inputs.filled.a)


def markov_model(inputs, _=None):
    from hmmlearn.hmm import GaussianHMM

    with threadpool_limits(1):  # its many tiny products are far slower on two threads
        return GaussianHMM(3, "full", implementation="scaling", random_state=0).fit(*sequences(inputs))


def sequences(inputs):
    return inputs.panel[["u", "v"]].to_numpy(), inputs.panel.groupby("subject").size().to_numpy()


def figure(draw):
    from bmmjax.plots.figures import write_figure

    return lambda i: write_figure(i.folder / "figure.png", [lambda ax: draw(i, ax)])


def plain_scatter(inputs, _):
    figure(lambda i, ax: ax.scatter(i.table.a, i.table.b))(inputs)


def reading(name, read):
    def call(inputs):
        return feature_tables.read_features(inputs.file(name), [], None, Reading())

    return Feature(name, call, None, "pandas", clocked(lambda i, _: read(i.file(name))))


def counts(inputs):
    return inputs.counts.h, inputs.counts.n


def series(inputs, most=None):
    own = inputs.series[:most]
    return {"h": own.h, "n": own.n, "by": own.series}


def fitted(inputs):
    return bmmjax.BetaBinomialMixture().fit(*counts(inputs))


def plain_likelihood(params, h, n):
    terms = jax.scipy.stats.betabinom.logpmf(h[:, None], n[:, None], params.alpha, params.beta)
    return jax.nn.logsumexp(terms + jax.numpy.log(params.weights), axis=1).sum()


def differentiated(likelihood):
    program, params = jax.jit(jax.value_and_grad(likelihood)), np.array([[0.7, 0.3], [5, 8], [45, 12]])

    def call(inputs):
        with jax.enable_x64(True):
            return jax.block_until_ready(program(betabinom.Params(*params), *map(np.asarray, counts(inputs))))

    return call


def compiled(call):
    return clocked(lambda i, _: call(i), call)


def save_and_load(inputs, name="mixture"):
    bmmjax.save(getattr(inputs, name), inputs.folder / "saved")
    return bmmjax.load(inputs.folder / "saved")


def dump_and_load(inputs, _):
    (inputs.folder / "dumped").write_bytes(pickle.dumps(inputs.mixture))
    return pickle.loads((inputs.folder / "dumped").read_bytes())


def one_hot_similarity(inputs, _):
    members = np.eye(9, dtype=np.float32)[inputs.draws[:, : 40 * inputs.scale].T].reshape(
        40 * inputs.scale, -1
    )
    return members @ members.T


FEATURES = {
    "fit one series": Feature(
        "counts",
        fitted,
        "fit {counts.csv} -k 2",
        "SciPy",
        clocked(lambda i, _: peers.scipy_fit(*(x.values for x in counts(i)))),
    ),
    "likelihood and gradient": Feature(
        "counts",
        differentiated(betabinom.log_likelihood),
        None,
        "JAX's betabinom",
        compiled(differentiated(plain_likelihood)),
    ),
    "fit and intervals": Feature(
        "counts", lambda i: fitted(i).confidence_intervals(), "fit {counts.csv} -k 2 --intervals"
    ),
    "fit and shrink": Feature(
        "counts", lambda i: fitted(i).shrink(*counts(i)), "fit {counts.csv} -k 2 --rates {out}/o.csv"
    ),
    "tails and residuals": Feature(
        "counts count_model",
        lambda i: (i.count_model.tail_probabilities(*counts(i)), i.count_model.residuals(*counts(i))),
    ),
    "fit_many": Feature(
        "series",
        lambda i: bmmjax.fit_many(**series(i)),
        "fit {series.csv} -k 2 --by series",
        "SciPy",
        scipy_series,
    ),
    "compare_models": Feature(
        "series",
        lambda i: bmmjax.compare_models(**series(i, 600 * i.scale)),
    ),
    "bootstrap test": Feature(
        "series", lambda i: bmmjax.likelihood_ratio_test(**series(i, 60 * i.scale), n_replicates=99)
    ),
    "score_words": Feature(
        "corpus", lambda i: bmmjax.score_words(i.corpus), "words {corpus.mtx}", "SciPy", scipy_words
    ),
    "score_variants": Feature(
        "alleles depths",
        lambda i: bmmjax.score_variants(i.alleles, i.depths),
        "variants {alleles.mtx} {depths.mtx}",
    ),
    "cluster": Feature(
        "table",
        lambda i: bmmjax.DPMixture().fit(i.features),
        "cluster {features.csv}",
        "BayesianGaussianMixture",
        clocked(gaussian_mixture),
    ),
    "cluster: predict": Feature(
        "table mixture",
        lambda i: i.mixture.predict(i.features),
        "predict {mixture.bmmjax} {features.csv}",
        "BayesianGaussianMixture",
        clocked(lambda i, model: model.predict(i.filled), gaussian_mixture),
    ),
    "cluster: predict with gaps": Feature("gappy mixture", lambda i: i.mixture.predict(i.gappy)),
    "cluster: waic and sample": Feature(
        "table mixture", lambda i: (i.mixture.waic(i.features), i.mixture.sample(len(i.table)))
    ),
    "regress": Feature(
        "table",
        lambda i: bmmjax.DPMixtureRegressor().fit(i.features.drop(columns="a"), i.features.a),
        None,
        "forest",
        clocked(regression_forest),
    ),
    "regress: predict": Feature(
        "table regressor",
        lambda i: i.regressor.predict(i.features),
        None,
        "forest",
        clocked(lambda i, model: model.predict(i.filled.drop(columns="a")), regression_forest),
    ),
    "regress: quantiles": Feature(
        "table regressor",
        lambda i: i.regressor.predict_quantiles(i.features, [0.05, 0.95]),
        "predict {regressor.bmmjax} {features.csv}",
    ),
    "classify": Feature(
        "table",
        lambda i: bmmjax.DPMixtureClassifier().fit(i.features, i.table.label),
        "classify {table.csv} --label label",
        "forest",
        clocked(forest),
    ),
    "classify: predict": Feature(
        "table classifier",
        lambda i: i.classifier.predict(i.features),
        "predict {classifier.bmmjax} {features.csv}",
        "forest",
        clocked(lambda i, model: model.predict(i.filled), forest),
    ),
    "classify: intervals": Feature(
        "table classifier", lambda i: i.classifier.predict_interval(i.features[: 40 * i.scale])
    ),
    "classify: sample, sub-clusters": Feature(
        "table classifier",
        lambda i: (i.classifier.sample(len(i.table), label="red"), i.classifier.subclusters()),
    ),
    "track": Feature(
        "panel",
        lambda i: bmmjax.DynamicClustering().fit(i.panel),
        "track {panel.csv}",
        "hmmlearn",
        clocked(markov_model),
    ),
    "track: predict": Feature(
        "panel tracker",
        lambda i: i.tracker.predict(i.panel),
        "predict {tracker.bmmjax} {panel.csv}",
        "hmmlearn",
        clocked(lambda i, model: model.predict(*sequences(i)), markov_model),
    ),
    "track: impute and tables": Feature(
        "panel tracker",
        lambda i: (i.tracker.impute(i.panel), i.tracker.moves(), i.tracker.adjusted_rand_matrix()),
    ),
    "point estimate and ball": Feature(
        "draws", lambda i: partitions.credible_ball(partitions.point_estimate(i.draws), i.draws)
    ),
    "membership": Feature("draws", lambda i: partitions.membership(i.draws[0], i.draws)),
    "similarity": Feature(
        "draws",
        lambda i: partitions.similarity(i.draws[:, : 40 * i.scale]),
        None,
        "NumPy",
        clocked(one_hot_similarity),
    ),
    "read CSV": reading("wide.csv", pd.read_csv),
    "read Parquet": reading("wide.parquet", pd.read_parquet),
    "read xlsx": reading("table.xlsx", pd.read_excel),
    "read a matrix": Feature(
        "corpus.mtx",
        lambda i: matrices.read_matrix(i.file("corpus.mtx")),
        None,
        "SciPy",
        clocked(lambda i, _: scipy.io.mmread(i.file("corpus.mtx")).tocsc()),
    ),
    "tokenise": Feature(
        "texts.txt",
        lambda i: corpora.read_texts(i.file("texts.txt"), "*", Reading()),
        "words {texts.txt}",
        "CountVectorizer",
        clocked(lambda i, _: CountVectorizer().fit_transform(i.texts)),
    ),
    "write CSV": Feature(
        "wide",
        lambda i: write_table(i.wide, i.folder / "o.csv"),
        None,
        "pandas",
        clocked(lambda i, _: i.wide.to_csv(i.folder / "o.csv")),
    ),
    "save and load": Feature("mixture", save_and_load, None, "pickle", clocked(dump_and_load)),
    "plot counts": Feature(
        "count_model",
        figure(lambda i, ax: bmmjax.plots.shrinkage(i.count_model, ax=ax)),
        "fit {counts.csv} -k 2 --plot {out}/o.png",
    ),
    "plot clusters": Feature(
        "table mixture",
        figure(lambda i, ax: bmmjax.plots.clusters(i.mixture, i.features, ax=ax)),
        None,
        "a plain scatter",
        clocked(plain_scatter),
    ),
    "plot regions": Feature(
        "table classifier",
        figure(lambda i, ax: bmmjax.plots.decision_regions(i.classifier, i.features, i.table.label, ax=ax)),
    ),
    "plot trajectories": Feature(
        "panel tracker", figure(lambda i, ax: bmmjax.plots.trajectories(i.tracker, i.panel, ax=ax))
    ),
}
