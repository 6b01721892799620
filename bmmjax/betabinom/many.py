"""Fit a mixture to each of many series at once."""

from typing import Any

import numpy as np
import pandas as pd

from bmmjax._runtime import processes
from bmmjax._runtime.devices import DISTRIBUTED, device_name, using
from bmmjax._tables.distributed import all_labels
from bmmjax.betabinom import count_options as options
from bmmjax.betabinom.count_input import NamedSeries, many_series
from bmmjax.betabinom.fitting.blocks import FEW_SERIES, Settings, fit_series
from bmmjax.betabinom.fitting.selection import Selection, criteria, select_by_bic
from bmmjax.betabinom.mixture_fits import PER_COMPONENT, PER_SERIES, FittedData, MixtureFits
from bmmjax.betabinom.results import BOUNDARIES, Model


def fit_best(series: NamedSeries, model: Model, is_auto: bool, settings: Settings) -> MixtureFits:
    """Fit `model` to every series or, with `is_auto`, the model within it that has the lowest BIC."""
    if is_auto:
        sizes, overdispersed, fits = select_by_bic(series.source, model, settings)
        options.warn_if_at_limit(sizes, model.n_components)
    else:
        sizes, overdispersed, fits = Selection.of(model, fit_series(series.source, [model], settings)[model])
    options.warn_if_unconverged(fits.converged)
    components = fits.components
    return MixtureFits(
        names=pd.RangeIndex(1, name="series") if series.names is None else series.names,
        family=np.array(options.FAMILIES)[overdispersed.astype(int)],
        n_components=sizes,
        n_observations=fits.observations,
        log_likelihood=fits.log_likelihood,
        converged=fits.converged,
        n_iter=fits.steps,
        weights=components.weights,
        mean=components.mean,
        overdispersion=components.overdispersion,
        alpha=components.alpha,
        beta=components.beta,
        boundary=BOUNDARIES[fits.boundary],
    )


def _of_all_processes(local: MixtureFits, device: Any, data: FittedData) -> MixtureFits:
    """Series without names are numbered on. After the fit, each process works alone."""
    arrays = {name: processes.concatenate(getattr(local, name)) for name in (*PER_SERIES, *PER_COMPONENT)}
    names, numbers = all_labels(local.names), pd.RangeIndex(len(local))
    if all(processes.gather(isinstance(local.names, pd.RangeIndex) and local.names.equals(numbers))):
        names = pd.RangeIndex(len(names), name=names.name)
    return MixtureFits(
        names,
        **arrays,
        device=None if device == DISTRIBUTED else device,
        data=data if len(names) == len(local) else None,
    )


def fit_many(
    h: Any,
    n: Any,
    n_components: int | str = 2,
    *,
    by: Any = None,
    sample_weight: Any = None,
    family: str = "beta-binomial",
    max_components: int | None = None,
    optimizer: Any = None,
    n_starts: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
    device: Any = None,
    checkpoint: Any = None,
) -> MixtureFits:
    """Fit a beta-binomial mixture to each of many series by maximum likelihood.

    Args:
        h: successes, as an observations × series matrix: dense, `scipy.sparse` or a data frame. A sparse
            matrix is never made dense. With `by`, one value per row of a long table.
        n: trials, in the shape of `h` or with one value per observation.
        by: the series of each row of a long table. Series come in the order of their first rows.
        sample_weight: frequency weights for the rows of a long table.
        device: such as "cpu" or "gpu:1". "all" shares the series among this process's devices, and
            "distributed" among all processes, each of which passes its series and gets the fits of all.
        checkpoint: a folder that keeps finished series. The same call, run again, goes on from there.

    The other arguments are those of `BetaBinomialMixture`.

    >>> fits = fit_many([[0, 4], [1, 5], [9, 6], [10, 5]], 10, n_components=1)
    >>> fits.mean.round(2).tolist(), fits.boundary.tolist()
    ([[0.5], [0.5]], [['interior'], ['binomial']])
    """
    model, is_auto = options.largest_model(n_components, family, max_components)
    settings = options.make_settings(random_state, progress, optimizer, n_starts, max_iter, tol)
    series = many_series(h, n, sample_weight, by)
    with using(device, can_distribute=True):
        processes.check_shards(series.source, (model, is_auto, settings.seed))
        is_batch = sum(processes.gather(len(series.source.listed_sizes))) > FEW_SERIES
        fits = fit_best(series, model, is_auto, settings._replace(as_batch=is_batch, checkpoint=checkpoint))
        return _of_all_processes(
            fits, device_name(device), FittedData(series.source, model.overdispersed, settings.seed)
        )


def compare_models(
    h: Any,
    n: Any,
    max_components: int = 3,
    *,
    by: Any = None,
    sample_weight: Any = None,
    n_starts: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
    device: Any = None,
    checkpoint: Any = None,
) -> pd.DataFrame:
    """Fit binomial and beta-binomial mixtures of 1 to `max_components` components, and compare them.

    The data are one series, or many as for `fit_many`. The frame has one row per series and model, with
    `family`, `n_components`, `log_likelihood`, `n_parameters`, `aic`, `bic`, `icl`, `converged`, and
    `best` for the lowest BIC. For many series its first column names the series.

    With ℓ the log-likelihood, p the parameters and N the observations that have trials, AIC = 2p − 2ℓ and
    BIC = p ln N − 2ℓ. ICL is BIC plus twice the entropy of the observations' component probabilities.

    >>> table = compare_models([0, 1, 0, 1, 9, 10, 10, 9, 1, 9], 10, max_components=2)
    >>> table.loc[table.best, ["family", "n_components"]].values.tolist()
    [['binomial', 2]]
    """
    models = options.models_within(options.make_model(max_components, "beta-binomial", "max_components"))
    settings = options.make_settings(random_state, progress, n_starts=n_starts)
    source, names = many_series(h, n, sample_weight, by)
    with using(device):
        fitted = fit_series(source, models, settings._replace(checkpoint=checkpoint))
    aic, bic, icl = np.stack([criteria(model, fits) for model, fits in fitted.items()], axis=-1)
    columns = {
        "family": [options.FAMILIES[model.overdispersed] for model in models],
        "n_components": [model.n_components for model in models],
        "log_likelihood": np.stack([fits.log_likelihood for fits in fitted.values()], axis=1),
        "n_parameters": [model.n_parameters for model in models],
        "aic": aic,
        "bic": bic,
        "icl": icl,
        "converged": np.stack([fits.converged for fits in fitted.values()], axis=1),
        "best": np.arange(len(models)) == bic.argmin(axis=1, keepdims=True),
    }
    table = pd.DataFrame({name: np.broadcast_to(x, bic.shape).ravel() for name, x in columns.items()})
    options.warn_if_unconverged(table["converged"].to_numpy())
    if names is not None:
        table.insert(0, names.name, names.repeat(len(models)), allow_duplicates=True)
    return table
