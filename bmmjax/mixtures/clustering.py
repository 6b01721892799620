"""The default fit of a table: learn the warps, run the chains, and join components into clusters."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.shapes import spans
from bmmjax._runtime import processes
from bmmjax._runtime.threads import one_blas_thread
from bmmjax._tables.distributed import gaps_anywhere
from bmmjax._tables.encoding import LEAST_ROUNDING_VARIANCE
from bmmjax.mixtures import (
    AdaptiveStudent,
    Categorical,
    DiagonalStudent,
    FiniteMixture,
    HierarchicalDirichletProcess,
    Kernel,
    Product,
    WeightPrior,
    geometry,
    merging,
)
from bmmjax.mixtures.chains import Judge, Plan, judge_by_traces
from bmmjax.mixtures.columns.family import WarpFamily
from bmmjax.mixtures.columns.fitting import fit_warps
from bmmjax.mixtures.columns.table import Category, WarpedTable
from bmmjax.mixtures.diagnostics import Diagnostics
from bmmjax.mixtures.draws import Draws, Run
from bmmjax.mixtures.gibbs import Sampler
from bmmjax.mixtures.methods import Table, run_method
from bmmjax.mixtures.options import AUTO_FULL_COLUMNS, MANY_ROWS
from bmmjax.partitions import adjusted_rand, point_estimate
from bmmjax.partitions.agreement import cross_tables
from bmmjax.partitions.support import partition_into, supported_partition

_PILOT_RUNS, _PILOT_SEED, _ROWS_FOR_WARPS = 2, 0, 4000
_DRAWS_FOR_OUTLIERS, _LEAST_OVERLAP = 5, 0.85
_ROWS_EACH = 10.0  # the weight that the prior gives each of a fixed number of components


class Clustering(NamedTuple):
    """Of the sampler's rows, in all processes."""

    run: Run
    labels: NDArray
    outliers: NDArray
    doubtful: NDArray  # whether the row is in a cluster on which two halves of the chains differ


def kernel_for_table(table: WarpedTable) -> Kernel:
    width = len(table.warps)
    numbers = AdaptiveStudent(width)
    if width > AUTO_FULL_COLUMNS:
        numbers = DiagonalStudent(width, stray_share=numbers.stray_share)  # type: ignore[assignment]
    parts = [part for part in (numbers, Categorical(table.levels)) if part.width]
    return parts[0] if len(parts) == 1 else Product(tuple(parts))


def warped_rows(table: WarpedTable, data: Table, sampler: Sampler) -> tuple[Table, Sampler]:
    x, variances = table.moments(data.x)
    variances[:, : len(table.warps)] += LEAST_ROUNDING_VARIANCE
    is_rounded = any(warp.support.width or len(warp.support.limits) for warp in table.warps)
    kernel = kernel_for_table(table).for_data(gaps_anywhere(x))
    data = data._replace(x=x, rounding_variance=variances if is_rounded else variances[0])
    return data, dataclasses.replace(sampler, kernel=kernel)


def learn_warps(
    families: dict[int, WarpFamily], categories: list[Category], data: Table, sampler: Sampler, plan: Plan
) -> WarpedTable:
    """Fit the warps to the table as one component, and then to the components of some short runs.

    Those have a fixed seed, so that fits with different seeds sample the same posterior.
    """
    warped, counted = np.array(list(families), int), np.flatnonzero(processes.concatenate(data.counted))
    rows = np.sort(np.random.default_rng(_PILOT_SEED).permutation(counted)[:_ROWS_FOR_WARPS])
    x, shapes = processes.concatenate(data.x)[rows][:, warped], list(families.values())

    def table_for(label_draws: NDArray, df: float) -> WarpedTable:
        with one_blas_thread():
            parts = [
                fit_warps(shapes[some], x[:, some], label_draws, df)
                for some in spans(len(shapes), AUTO_FULL_COLUMNS)
            ]
        return WarpedTable(warped, [warp for part in parts for warp in part], categories)

    table, length = table_for(np.zeros((1, len(rows)), int), 0), max(plan.n_sweeps // 4, 8)
    n_runs = _PILOT_RUNS if len(counted) <= MANY_ROWS else 1
    for number in range(0 if all(len(family.support.choices) for family in shapes) else n_runs):
        pilot = Plan(1, length, length, 4, 0, plan.from_one, _PILOT_SEED + number, progress=False)
        draws = run_method("gibbs", *warped_rows(table, data, sampler), pilot).draws
        (df,) = (
            values[0, -1] for name, values in draws.parameters.hyper.items() if name.split(".")[-1] == "df"
        )
        table = table_for(draws.labels[0, -(_ROWS_FOR_WARPS // len(rows)) :][:, rows], float(df))
    return table


def estimate_partition(
    draws: NDArray, has_values: NDArray, estimate: Callable[[NDArray], NDArray]
) -> NDArray:
    """A row without values joins the largest cluster. It could be anywhere, which a loss would hedge."""
    labels = np.zeros(len(has_values), int)
    labels[has_values] = estimate(draws.reshape(-1, len(labels))[:, has_values])
    return labels


def _doubtful(labels: NDArray, others: list[NDArray]) -> NDArray:
    """The rows of the clusters that some other partition has no close match for, by the Jaccard index."""
    overlaps = []
    for other in others:
        (shared,) = cross_tables(labels[None], other, (labels.max() + 1, other.max() + 1))
        overlaps.append(
            (shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared)).max(axis=1)
        )
    overlap = np.min(overlaps, axis=0)
    return (overlap <= max(_LEAST_OVERLAP, overlap.min()))[labels]


def _run_with_exactly(
    n_components: int, method: str, data: Table, sampler: Sampler, plan: Plan, judge: Judge
) -> Run:
    """Under a prior that keeps every component in use."""
    prior: WeightPrior = FiniteMixture(_ROWS_EACH)
    if sampler.prior.n_groups > 1:
        prior = HierarchicalDirichletProcess(sampler.prior.n_groups, _ROWS_EACH * n_components)
    finite = dataclasses.replace(sampler, prior=prior, n_components=n_components)
    return run_method(method, data, finite, plan._replace(max_components=0), judge)._replace(is_full=False)


def find_components(
    method: str, data: Table, sampler: Sampler, plan: Plan, n_clusters: int | None
) -> Clustering:
    """For a kernel whose every component is a cluster."""
    has_values = processes.concatenate(~np.isnan(data.x).all(axis=1))
    if n_clusters is None:
        run = run_method(method, data, sampler, plan)
        labels = estimate_partition(run.draws.labels, has_values, point_estimate)
    else:
        run = _run_with_exactly(n_clusters, method, data, sampler, plan, judge_by_traces)
        labels = estimate_partition(
            run.draws.labels, has_values, lambda draws: partition_into(draws, n_clusters)
        )
    return Clustering(run, labels, *np.zeros((2, len(labels)), bool))


def find_clusters(
    method: str, data: Table, sampler: Sampler, plan: Plan, levels: tuple[int, ...], n_clusters: int | None
) -> Clustering:
    """`data` has the kernel's rows. The chains run until two halves of them give the same clusters."""
    x, variances, counted = map(
        processes.concatenate, (data.x, np.broadcast_to(data.rounding_variance, data.x.shape), data.counted)
    )
    features, has_values = (
        geometry.make_features(x, variances, levels, counted * 1.0),
        ~np.isnan(x).all(axis=1),
    )
    halves: list[NDArray] = []

    def estimate(draws: NDArray) -> NDArray:
        return supported_partition(draws) if n_clusters is None else partition_into(draws, n_clusters)

    def judge(draws: Draws) -> tuple[Draws, Diagnostics]:
        nonlocal features
        labels, size = draws.labels.reshape(-1, len(x)), draws.counts.shape[-1]
        features = geometry.robust(features._replace(weights=counted * 1.0), labels[draws.spaced(3)])
        clusters = merging.merge_components(features, labels, size, n_clusters)
        draws = draws._replace(clusters=clusters.reshape(*draws.labels.shape[:2], size))
        parts = np.array_split(draws.cluster_labels(), 2, axis=0 if len(draws.labels) > 1 else 1)
        halves[:] = (estimate_partition(part, has_values, estimate) for part in parts)
        agreement = float(adjusted_rand(*halves))
        return draws, draws.diagnose()._replace(
            between_halves=agreement, counts_agree=bool(halves[0].max() == halves[1].max())
        )

    run = run_method(method, data, sampler, plan, judge)
    if n_clusters is not None and np.median(run.draws.traces()["n_clusters"]) < n_clusters:
        # The table has fewer components than the clusters that are asked for.
        run = _run_with_exactly(n_clusters, method, data, sampler, plan, judge)
    labels, some = (
        estimate_partition(run.draws.cluster_labels(), has_values, estimate),
        run.draws.flat(_DRAWS_FOR_OUTLIERS),
    )
    outliers = geometry.find_outliers(features, some.labels, some.clusters)
    return Clustering(run, labels, outliers, _doubtful(labels, halves) & (not run.diagnostics.converged))
