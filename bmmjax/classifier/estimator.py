"""The non-naive Bayes classifier."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from bmmjax._runtime.devices import double_precision, on_device
from bmmjax._runtime.options import choice, make_seed, positive, proportion, whole_number
from bmmjax._runtime.progress import progress_bar
from bmmjax._runtime.threads import one_blas_thread
from bmmjax._runtime.wording import counted
from bmmjax._tables import two_valued
from bmmjax._tables.base_estimator import TableEstimator
from bmmjax._tables.cluster_sums import sum_clusters
from bmmjax._tables.encoding import as_frame, learn_encoding
from bmmjax._tables.row_labels import check_same_order, find_labels
from bmmjax.classifier import inputs
from bmmjax.classifier.class_mixtures import Schedule
from bmmjax.classifier.density import Settings
from bmmjax.classifier.ensemble import fit_classifier
from bmmjax.classifier.subclusters import subcluster_of_components
from bmmjax.classifier.training import (
    Training,
    class_shares,
    sample_weights,
    stratified_sample,
    without_copies,
)
from bmmjax.mixtures.options import MAX_COMPONENTS
from bmmjax.partitions.agreement import cross_tables

_PAPER = {"concentration": 0.1, "variance": 0.1}
_SCHEDULES = {"pool": Schedule(40, 6), "mixture": Schedule(100, 12), "paper": Schedule(500, 50)}


@contextlib.contextmanager
def _computing() -> Iterator[None]:
    with double_precision(), one_blas_thread():
        yield


@on_device
class DPMixtureClassifier(ClassifierMixin, TableEstimator):
    """Bayes' rule on a Dirichlet-process mixture for each class, for tables of numbers and categories.

    P(c | x) ∝ P(c) Σ_h w_ch f(x | θ_ch). Missing values are integrated out, an unseen category counts as
    missing and gives a warning, and results do not depend on the columns' units.

    Args:
        configuration: "pool" joins that classifier to three other Bayes classifiers, with weights that
            calibrate their leave-one-out predictions. "mixture" is that classifier alone. "paper" is
            Franzolini's model: independent columns of a known variance, within classes that are each
            standardised by themselves.
        priors: the classes' probabilities where the model will be used: "uniform", one weight per class
            in sorted order, or a mapping. By default they are the training shares.
        n_components: the truncation of each class's mixture: 4 to 48, by the size of the largest class.
        concentration: learned by default, and 0.1 in the paper's model.
        variance: of the paper's kernel, in units of the class's variance: 0.1 by default.
        n_sweeps: half of them are warm-up. There are 40, 100 and 500 in the three configurations.
        max_loo_rows: a larger table has leave-one-out predictions for a stratified sample of this size.
        random_state: the seed.
        progress: show a progress bar. By default it is shown on a terminal and in a notebook.
        device: such as "cpu", "gpu" or "gpu:1". By default JAX chooses.

    Attributes:
        classes_, class_prior_: the sorted labels, and their probabilities.
        loo_accuracy_, loo_log_loss_, loo_confusion_: leave-one-out estimates of the performance on new rows.
        loo_probabilities_: the predictions behind them, indexed by the rows' positions.
        subcluster_labels_: each training row's sub-cluster within its class.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DPMixtureClassifier().fit(X, y)
    >>> model.predict([[5.0, 3.5, np.nan, 0.2]]).tolist(), model.loo_accuracy_ > 0.9
    ([0], True)

    Reference: B. Franzolini, "How to leverage Bayesian mixtures for dynamic clustering and
    classification" (2024), section 3.
    """

    def __init__(
        self,
        configuration: str = "pool",
        *,
        priors: Any = None,
        n_components: int | None = None,
        concentration: float | None = None,
        variance: float | None = None,
        n_sweeps: int | None = None,
        max_loo_rows: int = 5000,
        random_state: Any = 0,
        progress: bool | None = None,
        device: Any = None,
    ) -> None:
        self.configuration = configuration
        self.priors = priors
        self.n_components = n_components
        self.concentration = concentration
        self.variance = variance
        self.n_sweeps = n_sweeps
        self.max_loo_rows = max_loo_rows
        self.random_state = random_state
        self.progress = progress
        self.device = device

    def _settings(self) -> Settings:
        name = choice(self.configuration, "configuration", tuple(_SCHEDULES))
        if self.variance is not None and name != "paper":
            raise ValueError(
                f"variance is given, but configuration is {name!r}. Set it to 'paper', or drop variance."
            )
        given = {key: positive(value, key) for key in _PAPER if (value := getattr(self, key)) is not None}
        chosen, schedule = (_PAPER if name == "paper" else {}) | given, _SCHEDULES[name]
        if self.n_sweeps is not None:
            n_sweeps = whole_number(self.n_sweeps, "n_sweeps", smallest=8)
            schedule = Schedule(n_sweeps, int(np.clip(n_sweeps // 7, 2, 50)))
        if (size := self.n_components) is not None:
            size = whole_number(size, "n_components", MAX_COMPONENTS)
        return Settings(size, chosen.get("concentration"), chosen.get("variance"), schedule)

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to the rows of X, with one label per row in y."""
        settings, seed = self._settings(), make_seed(self.random_state)
        check_same_order(X, y, ("X", "y"))
        frame = as_frame(inputs.checked_table(self, X, is_new=False))
        classes, codes = inputs.encode_labels(y, len(frame))
        priors = None if self.priors is None else inputs.class_priors(self.priors, classes)
        encoding = learn_encoding(frame, isinstance(X, pd.DataFrame), is_strict=False)
        max_loo_rows = whole_number(self.max_loo_rows, "max_loo_rows", smallest=100)
        x, levels = encoding.encode(frame), tuple(map(len, encoding.levels.values()))
        is_pooled = self.configuration == "pool"
        kept, original = without_copies(x, codes) if is_pooled else [np.arange(len(x))] * 2
        scored = stratified_sample(codes[kept], max_loo_rows, np.random.default_rng(seed))
        training = Training(x[kept], codes[kept], levels, encoding.rounding_variance, scored)
        with _computing(), progress_bar("Sampling", settings.schedule.n_sweeps, self.progress) as tick:
            fit = fit_classifier(training, settings, is_pooled, seed, tick)

        self._classifier, self._encoding, self._seed = fit.classifier, encoding, seed
        self._record_columns(frame.columns)
        self.classes_, self.n_iter_ = classes, settings.schedule.n_sweeps
        self.class_prior_ = class_shares(np.bincount(codes)) if priors is None else priors
        density = fit.classifier.density
        self.n_components_ = 1 if density is None else density.mixtures.mass.shape[2]
        self._components = fit.components[original].astype(np.int32)
        self._sums = sum_clusters(x, encoding, self._components, len(classes) * self.n_components_)
        rows = np.flatnonzero(np.isin(original, scored))
        left_out = self._under_priors(fit.left_out)[np.searchsorted(scored, original[rows])]
        self._record_left_out(left_out, rows, codes[rows])
        return self

    def _headline(self) -> str:
        return f"{counted(len(self._components), 'row')}, leave-one-out accuracy {self.loo_accuracy_:.3f}"

    def _label_left_out(self, rows: NDArray, probabilities: NDArray, confusion: NDArray) -> None:
        classes = pd.Index(self.classes_)
        self.loo_probabilities_ = pd.DataFrame(probabilities, pd.Index(rows, name="row"), classes)
        self.loo_confusion_ = pd.DataFrame(confusion, classes.rename("true"), classes.rename("predicted"))

    def _record_left_out(self, log_probabilities: NDArray, rows: NDArray, y: NDArray) -> None:
        predicted, n_classes = log_probabilities.argmax(axis=1), len(self.classes_)
        (confusion,) = cross_tables(y[None], predicted[None], (n_classes, n_classes))
        self._label_left_out(rows, np.exp(log_probabilities), confusion)
        weights = sample_weights(y, self._sizes().sum(axis=1))
        self.loo_accuracy_ = float(np.average(predicted == y, weights=weights))
        self.loo_log_loss_ = float(-np.average(log_probabilities[np.arange(len(y)), y], weights=weights))

    def _log_priors(self) -> NDArray:
        with np.errstate(divide="ignore"):
            return np.log(self.class_prior_)

    def _under_priors(self, log_probabilities: NDArray) -> NDArray:
        return log_softmax(log_probabilities + self._log_priors() - self._classifier.log_shares, axis=-1)

    def _encode(self, X: Any) -> tuple[pd.DataFrame, NDArray]:
        check_is_fitted(self, "classes_")
        frame = self._encoding.align(inputs.checked_table(self, X, is_new=True), self._encoding.columns)
        return frame, self._encoding.encode(frame)

    def _log_densities(self, x: NDArray) -> NDArray:
        with _computing():
            return self._classifier.log_densities(x)

    def _log_probabilities(self, frame: pd.DataFrame, x: NDArray, log_densities: NDArray) -> NDArray:
        def at_other_value(x: NDArray, _: NDArray) -> NDArray:
            return self._classifier.log_probabilities(x, self._classifier.log_densities(x))

        offsets = self._encoding.offsets(frame)
        with _computing():
            nearest = self._classifier.log_probabilities(x, log_densities)
            return self._under_priors(two_valued.interpolate(nearest, at_other_value, x, offsets))

    def _in_users_units(self, log_densities: NDArray, frame: pd.DataFrame, x: NDArray) -> NDArray:
        """This also counts each value that training never showed as about as likely as one more row."""
        encoding, n_trained = self._encoding, len(self._components)
        is_category = ~pd.Index(encoding.used).isin([*encoding.numeric, *encoding.two_valued])
        is_given = frame[encoding.used].loc[:, is_category].notna().to_numpy(bool)
        n_unseen = (is_given & np.isnan(x[:, is_category])).sum(axis=1)
        novelty = two_valued.log_novelty(encoding.offsets(frame), n_trained) - n_unseen * np.log1p(n_trained)
        return log_densities + (encoding.log_jacobian(x) + novelty)[:, None]

    def _over_classes(self, class_log_densities: NDArray) -> NDArray:
        return logsumexp(class_log_densities + self._log_priors(), axis=1)

    def _classify(self, X: Any) -> tuple[NDArray, NDArray]:
        """`predict_log_proba` and `score_samples`, which share most of their work."""
        frame, x = self._encode(X)
        log_densities = self._log_densities(x)
        scores = self._over_classes(self._in_users_units(log_densities, frame, x))
        return self._log_probabilities(frame, x, log_densities), scores

    def predict_log_proba(self, X: Any) -> NDArray:
        frame, x = self._encode(X)
        return self._log_probabilities(frame, x, self._log_densities(x))

    def predict_proba(self, X: Any) -> NDArray:
        """(rows, classes), from whatever each row has observed."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classified correctly, for labels of any type."""
        check_same_order(X, y, ("X", "y"))
        best = self.predict_log_proba(X).argmax(axis=1)
        labels, codes = inputs.encode_labels(y, len(best))
        positions = find_labels(self.classes_, labels)
        return float(np.average(positions[codes] == best, weights=sample_weight))

    def predict_proba_draws(self, X: Any, n_draws: int = 100) -> NDArray:
        """(draws, rows, classes): the probabilities under single posterior draws of the parameters."""
        (frame, x), count = self._encode(X), whole_number(n_draws, "n_draws", 10_000)

        def by_row(x: NDArray, _: Any = None) -> NDArray:
            return self._classifier.drawn_log_probabilities(x, count, self._seed).swapaxes(0, 1)

        with _computing():
            logs = two_valued.interpolate(by_row(x), by_row, x, self._encoding.offsets(frame))
            return np.exp(self._under_priors(logs.swapaxes(0, 1)))

    def predict_interval(self, X: Any, level: float = 0.9, n_draws: int = 100) -> tuple[NDArray, NDArray]:
        """The low and the high end of each probability's credible interval, each as (rows, classes)."""
        tail = (1 - proportion(level, "level")) / 2
        low, high = np.quantile(self.predict_proba_draws(X, n_draws), [tail, 1 - tail], axis=0)
        return low, high

    def class_log_densities(self, X: Any) -> NDArray:
        """(rows, classes): the log predictive density of a row's observed values, in the columns' units."""
        frame, x = self._encode(X)
        return self._in_users_units(self._log_densities(x), frame, x)

    def score_samples(self, X: Any) -> NDArray:
        """The log predictive density of each row, whatever its class. A novel row has a low one."""
        return self._over_classes(self.class_log_densities(X))

    def sample(self, n_samples: int = 1, *, label: Any, random_state: Any = None) -> Any:
        """New rows of the class `label`: a data frame if the fit had one, else an array."""
        check_is_fitted(self, "classes_")
        count, position = whole_number(n_samples, "n_samples"), find_labels(self.classes_, [label])[0]
        if position < 0:
            raise ValueError(f"label is {label!r}, but must be one of the classes {self.classes_.tolist()}.")
        generator = np.random.default_rng(self._seed if random_state is None else make_seed(random_state))
        density = self._classifier.density
        with _computing():
            x = np.empty((count, 0)) if density is None else density.simulate(position, count, generator)
        frame = self._encoding.decode(x)
        return frame if self._encoding.by_name else frame.to_numpy()

    def _sizes(self) -> NDArray:
        check_is_fitted(self, "classes_")
        return self._sums.sizes.reshape(len(self.classes_), -1)

    def _subcluster_of_components(self) -> NDArray:
        sizes, density = self._sizes(), self._classifier.density
        with _computing():
            return 0 * sizes if density is None else subcluster_of_components(density.mixtures, sizes)

    @property
    def subcluster_labels_(self) -> NDArray:
        return self._subcluster_of_components().ravel()[self._components]

    def subclusters(self) -> pd.DataFrame:
        """One row per sub-cluster of a class: its size, and each column's mean and sd, or its mode."""
        subclusters = self._subcluster_of_components()
        destination = (subclusters + self.n_components_ * np.arange(len(self.classes_))[:, None]).ravel()
        table = self._sums.merged(destination, len(destination)).describe(self._encoding).query("size > 0")
        position, number = np.divmod(table.index, self.n_components_)
        table["share"] = table["size"] / np.bincount(position, table["size"])[position]
        keys = pd.MultiIndex.from_arrays([self.classes_[position], number], names=["class", "subcluster"])
        return table.set_axis(keys)

    def summary(self) -> pd.DataFrame:
        """One row per class: its training rows, its prior, and its leave-one-out recall and precision."""
        rows, table = self._sizes().sum(axis=1), self.loo_confusion_.rename_axis(index=None, columns=None)
        # A sample has more than its share of rare classes.
        table = table.mul(rows / table.sum(axis=1), axis=0)
        right = pd.Series(np.diag(table), table.index)
        shares = {"recall": right / table.sum(axis=1), "precision": right / table.sum(axis=0)}
        return pd.DataFrame({"rows": rows, "prior": self.class_prior_} | shares).rename_axis("class")
