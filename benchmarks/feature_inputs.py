"""Simulated inputs for `benchmarks.features`, unlike those that the code was tuned on.

Each is made once for each scale, and kept in a folder that all of the benchmark's processes share.
"""

import functools
import pickle

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

import bmmjax
from benchmarks import datasets


def kept(make):
    def load(self):
        path = self.folder / f"{make.__name__}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(make(self)))
        return pickle.loads(path.read_bytes())

    return functools.cached_property(load)


class Inputs:
    """At scale 1 they are small. Everything grows in proportion to the scale."""

    def __init__(self, folder, scale):
        self.folder, self.scale = folder / str(scale), scale
        self.folder.mkdir(exist_ok=True)

    @property
    def generator(self):
        return np.random.default_rng(2027)

    def file(self, name):
        """The input of that stem, written as its suffix says."""
        path = self.folder / name
        if not path.exists():
            value = getattr(self, path.stem)
            writers = {
                ".csv": lambda: value.to_csv(path, index=False),
                ".xlsx": lambda: value.to_excel(path, index=False),
                ".parquet": lambda: value.to_parquet(path),
                ".mtx": lambda: scipy.io.mmwrite(path, value),
                ".txt": lambda: path.write_text("\n".join(value)),
                ".bmmjax": lambda: bmmjax.save(value, path),
            }
            writers[path.suffix]()
        return path

    @kept
    def counts(self):
        n = self.generator.negative_binomial(3, 0.04, 2000 * self.scale) + 1
        return pd.DataFrame(
            {"h": datasets.draw(self.generator, n, [0.7, 0.3], [0.1, 0.4], [0.02, 0.05])[0], "n": n}
        )

    @kept
    def series(self):
        h, n = datasets.simulated_table(60, 40 * self.scale, 35, seed=11)
        return pd.DataFrame({"h": h.T.ravel(), "n": n.T.ravel(), "series": np.arange(h.size) // len(h)})

    @kept
    def corpus(self):
        return datasets.simulated_corpus(150 * self.scale, 3000, seed=12)[0]

    @kept
    def texts(self):
        words, rows = np.char.add("w", np.arange(3000).astype(str)), self.corpus.tocsr()
        spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
        return [" ".join(np.repeat(words[rows.indices[own]], rows.data[own])) for own in spans]

    @kept
    def depths(self):
        return scipy.sparse.coo_array(
            self.generator.poisson(self.generator.gamma(0.5, 30, (30 * self.scale, 300)))
        )

    @kept
    def alleles(self):
        depths, generator = self.depths.toarray(), self.generator
        clones = (generator.random((len(depths), 1)) < 0.05) & (generator.random(depths.shape) < 0.2)
        return scipy.sparse.coo_array(generator.binomial(depths, np.where(clones, 0.3, 0.004)))

    @kept
    def table(self):
        """Five clusters in five numbers and a category, with 1% of one column missing."""
        generator, n = self.generator, 400 * self.scale
        centres, shapes = (
            3 * generator.normal(size=(5, 5)),
            np.eye(5) + 0.3 * generator.normal(size=(5, 5, 5)),
        )
        cluster = generator.choice(5, n, p=[0.4, 0.25, 0.2, 0.1, 0.05])
        x = centres[cluster] + np.einsum("nij,nj->ni", shapes[cluster], generator.normal(size=(n, 5)))
        frame = pd.DataFrame(x.round(4), columns=list("abcde"))
        frame["e"] = frame.e.mask(generator.random(n) < 0.01)
        frame["site"] = np.array(["north", "south", "east"])[(cluster + (generator.random(n) < 0.3)) % 3]
        return frame.assign(
            label=np.array(["red", "green", "blue"])[(cluster + (generator.random(n) < 0.1)) % 3]
        )

    @property
    def features(self):
        return self.table.drop(columns="label")

    @property
    def filled(self):
        """For peers that take neither gaps nor text."""
        return pd.get_dummies(self.features, drop_first=True).fillna(0).astype(float)

    @kept
    def gappy(self):
        return self.features.mask(self.generator.random(self.features.shape) < 0.2)

    @kept
    def wide(self):
        return pd.concat([self.table] * 10).assign(a=self.generator.normal(size=10 * len(self.table)))

    @kept
    def panel(self):
        generator, shape = self.generator, (60 * self.scale, 8)
        paths = (np.arange(shape[0])[:, None] + np.cumsum(generator.random(shape) < 0.06, axis=1)) % 3
        x = np.array([[0, 0], [4, 1], [1, 5]])[paths] + generator.normal(
            0.2 * np.arange(8)[:, None], 1, (*shape, 2)
        )
        subject, time = np.indices(shape).reshape(2, -1)
        frame = pd.DataFrame(
            {"subject": subject, "time": time, "u": x[..., 0].ravel(), "v": x[..., 1].ravel()}
        )
        return frame[generator.random(len(frame)) > 0.05]

    @kept
    def draws(self):
        generator, shape = self.generator, (400, 200 * self.scale)
        return np.where(
            generator.random(shape) < 0.1, generator.integers(9, size=shape), np.arange(shape[1]) % 7
        )

    @kept
    def count_model(self):
        model = bmmjax.BetaBinomialMixture().fit(self.counts.h, self.counts.n)
        model.shrink([1], [2])
        return model

    @kept
    def mixture(self):
        return bmmjax.DPMixture().fit(self.features)

    @kept
    def regressor(self):
        return bmmjax.DPMixtureRegressor().fit(self.features.drop(columns="a"), self.features.a)

    @kept
    def classifier(self):
        return bmmjax.DPMixtureClassifier().fit(self.features, self.table.label)

    @kept
    def tracker(self):
        return bmmjax.DynamicClustering().fit(self.panel)
