"""One design and one test for each of many series."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bmmjax._numerics.shapes import bucket, spans
from bmmjax._runtime.devices import double_precision, local_devices, on_accelerator, using
from bmmjax._runtime.progress import progress_bar
from bmmjax._runtime.threads import in_parallel, one_blas_thread
from bmmjax._tables.row_labels import Place, check_same_order, row_namer
from bmmjax.betabinom import count_input
from bmmjax.betabinom.fitting.sources import PairedTrials, SharedTrials, column_entries, values_at
from bmmjax.betabinom.inference.likelihood_ratio import q_values
from bmmjax.betabinom.regression import formulas, moderation
from bmmjax.betabinom.regression.fitting import orthonormalise
from bmmjax.betabinom.regression.series_fits import NodeFit, SeriesBlock, fit_node, set_up

_BLOCK = 1 << 13  # observations × series, for a CPU's cache
_ACCELERATOR_FACTOR = 256
# Up to this many trials, single precision is good to about 0.001 nat, and twice as fast.
_SINGLE_PRECISION_TRIALS = 3000
_WORTH_A_PROGRAM = 400_000  # observations that take about as long to fit as a program takes to compile
_TOLERANCE = 0.1  # nats left to gain, which are then estimated and added


class TermTest(NamedTuple):
    """The design, orthonormal and with the tested columns last."""

    design: NDArray  # (columns, observations)
    offset: NDArray
    contrasts: NDArray
    names: list[str]


def prepare_test(frame: pd.DataFrame, formula: str, term: str, place: Place) -> TermTest:
    parsed = formulas.parse(formula)
    design = formulas.Design(parsed, formulas.read_covariates(frame, [parsed], place), place)
    tested = design.columns_of(term)
    if len(frame) == len(design.names):
        raise ValueError(
            f"The formula {formula!r} has a coefficient for each of the {len(frame)} observations, so an "
            "effect cannot be told from overdispersion. Add replicates, or drop a term."
        )
    matrix = design.matrix[:, [*np.setdiff1d(np.arange(len(design.names)), tested), *tested]]
    transform = orthonormalise(matrix, np.ones(len(matrix)))
    names = [design.names[j] for j in tested]
    return TermTest((matrix @ transform).T, design.offset, transform[-len(tested) :], names)


def _column_sums(matrix: Any) -> NDArray:
    return np.asarray(matrix.sum(axis=0, dtype=float))


def _scales(source: SharedTrials | PairedTrials) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Each series' successes, trials, depth, and observations with trials."""
    trials = source.trials[:, None] if isinstance(source, SharedTrials) else source.trials
    squares = (
        np.einsum("os,os->s", trials, trials, dtype=float)
        if isinstance(trials, np.ndarray)
        else _column_sums(trials.astype(float) ** 2)
    )
    total = _column_sums(trials)
    parts = (
        _column_sums(source.successes),
        total,
        np.maximum(squares / np.maximum(total, 1), 1),
        _column_sums(trials > 0),
    )
    return np.broadcast_arrays(*parts)  # type: ignore[return-value]


def _read_block(
    source: SharedTrials | PairedTrials, test: TermTest, series: NDArray, length: int
) -> SeriesBlock:
    """If `length` is below the number of observations, each series keeps only those that have trials."""
    h = source.successes[:, series]
    n = (
        np.broadcast_to(source.trials[:, None], h.shape)
        if isinstance(source, SharedTrials)
        else source.trials[:, series]
    )
    if length == h.shape[0]:
        h, n = (x if isinstance(x, np.ndarray) else x.toarray() for x in (h, n))
        return SeriesBlock(h, n, test.design, test.offset[:, None])
    entries = column_entries(n, 0, len(series))
    successes, is_covered = values_at(h, 0, len(series), entries), entries.values > 0
    lane = entries.series[is_covered]
    place = np.arange(len(lane)) - np.searchsorted(lane, lane), lane
    counts, rows = np.zeros((2, length, len(series))), np.zeros((length, len(series)), int)
    counts[0][place], counts[1][place], rows[place] = (
        x[is_covered] for x in (successes, entries.values, entries.rows)
    )
    return SeriesBlock(counts[0], counts[1], test.design[:, rows], test.offset[rows])


def _fit_nodes(block: SeriesBlock, start: NDArray, sizes: NDArray, contrasts: NDArray) -> NodeFit:
    """From the largest overdispersion down. Each fit starts where the path of those before it leads."""
    fits: list[NodeFit] = []
    starts, tolerances, peak = np.stack([start, start]), np.full((2, start.shape[1]), _TOLERANCE), -np.inf
    ends = None
    for size in sizes[::-1]:
        earlier, (ends, fit) = (
            ends,
            jax.device_get(fit_node(block._replace(size=size), starts, tolerances, contrasts)),
        )
        starts = ends if earlier is None else ends + 0.8 * (ends - earlier)
        fits, peak = [fit, *fits], np.maximum(peak, fit.evidence)
        # Little precision is needed where the overdispersion is implausible, or the statistic large.
        loose = _TOLERANCE + 0.05 * np.maximum(peak - fit.evidence - 4, 0)
        tolerances = np.stack([loose, loose + 0.005 * fit.statistic])
    return jax.tree.map(lambda *nodes: np.stack(nodes), *fits)


def _plan(covered: NDArray, kinds: NDArray, n_observations: int) -> list[tuple[NDArray, int, int]]:
    """Blocks of series of one kind: their series, their observations per series, and their lanes."""
    short = np.minimum(4 ** np.ceil(np.log2(np.maximum(covered, 16)) / 2), max(covered.max(), 1)).astype(int)
    lengths, blocks = np.where(4 * short <= n_observations, short, n_observations), []
    for length, longer in itertools.pairwise(np.unique(lengths)):
        if (lengths == length).sum() * (longer - length) < _WORTH_A_PROGRAM:
            lengths[lengths == length] = longer
    for length in np.unique(lengths).tolist():
        most = bucket(_BLOCK * (_ACCELERATOR_FACTOR if on_accelerator() else 1) // length, 8)
        lanes = min(most, bucket((lengths == length).sum(), 64))
        for kind in np.unique(kinds[lengths == length]):
            series = np.flatnonzero((lengths == length) & (kinds == kind))
            blocks += [(series[span], length, lanes) for span in spans(len(series), lanes)]
    return blocks


def regress_series(
    source: SharedTrials | PairedTrials, names: pd.Index, test: TermTest, progress: bool | None
) -> pd.DataFrame:
    successes, trials, depth, covered = _scales(source)
    nodes, devices = moderation.node_counts(depth), local_devices()
    is_small = trials <= _SINGLE_PRECISION_TRIALS
    is_small &= covered[is_small].sum() > _WORTH_A_PROGRAM
    plan = _plan(covered, 2 * nodes + is_small, source.successes.shape[0])
    df, is_estimable = np.zeros(len(names), int), np.zeros((len(test.names), len(names)), bool)
    has_replicates = np.zeros(len(names), bool)

    def fit_block(number: int) -> moderation.Profile:
        series, length, lanes = plan[number]
        filled = np.resize(series, lanes)
        with double_precision(devices[number % len(devices)]):
            block, dtype = (
                _read_block(source, test, filled, length),
                np.float32 if is_small[series[0]] else float,
            )
            block = jax.device_put(block._replace(h=block.h.astype(dtype), n=block.n.astype(dtype)))
            setup = set_up(block, test.contrasts)
            sizes = 1 / moderation.theta_at(np.linspace(0, 1, nodes[series[0]]), depth[filled])
            fits = _fit_nodes(
                block._replace(leverage=setup.leverage), np.asarray(setup.start), sizes, test.contrasts
            )
        for of_all, found in zip((has_replicates, df, is_estimable), setup[2:], strict=True):
            of_all[..., series] = np.asarray(found)[..., : len(series)]
        advance(len(series))
        fits = jax.tree.map(lambda x: x[..., : len(series)], fits)
        return moderation.Profile(series, depth[series], fits, int(np.clip(0.8 * np.sqrt(length), 4, 64)))

    with one_blas_thread():
        with progress_bar("Fitting", len(names), progress) as advance:
            profiles = in_parallel(fit_block, range(len(plan)))
        varies = (successes > 0) & (successes < trials)
        prior = moderation.learn_prior(
            profiles, successes / np.maximum(trials, 1), depth, varies & (depth > 1) & has_replicates
        )
        parts = in_parallel(lambda profile: moderation.moderate(profile, prior, df[profile.series]), profiles)
    order = np.argsort(np.concatenate([profile.series for profile in profiles]))
    found = jax.tree.map(lambda *blocks: np.concatenate(blocks, axis=-1)[..., order], *parts)
    is_stuck = np.concatenate([~(profile.fits.gain <= 1).all(axis=0) for profile in profiles])[order]
    conditions = {
        "no trials": trials == 0,
        "not estimable": df == 0,
        "no variation": ~varies,
        "not converged": is_stuck,
        "partly estimable": ~is_estimable.all(axis=0),
    }
    status = np.select(list(conditions.values()), list(conditions), "ok")
    is_tested = (df > 0) & varies

    estimates, errors = (np.where(is_estimable, x, np.nan) for x in (found.estimate, np.sqrt(found.variance)))
    clearest = np.nan_to_num(np.abs(estimates) / errors, nan=-1).argmax(axis=0), np.arange(len(names))
    p_values = np.where(is_tested, found.p_value, np.where(df > 0, 1, np.nan))
    columns = {
        "estimate": estimates[clearest],
        "standard_error": errors[clearest],
        "p_value": p_values,
        "q_value": np.where(df > 0, q_values(p_values, is_tested), np.nan),
        "statistic": np.where(df > 0, found.statistic * varies, np.nan),
        "df": df,
        "rate": np.divide(successes, trials, out=np.full(len(names), np.nan), where=trials > 0),
        "overdispersion": np.where(varies & (depth > 1), found.overdispersion, np.nan),
        "status": status,
    }
    for name, estimate, error in zip(
        test.names if len(test.names) > 1 else [], estimates, errors, strict=False
    ):
        columns |= {f"estimate_{name}": estimate, f"standard_error_{name}": error}
    return pd.DataFrame(columns, names)


def regress_many(
    h: Any,
    n: Any,
    frame: Any,
    formula: str,
    test: str,
    *,
    by: Any = None,
    progress: bool | None = None,
    device: Any = None,
) -> pd.DataFrame:
    """Test one term of a beta-binomial regression in each of many series, which share their design.

    The series borrow strength for their overdispersions, so the test holds its size with three samples per
    group. Every estimate is finite, also where a group has no successes.

    Args:
        h: successes, as an observations × series matrix: dense, `scipy.sparse` or a data frame. With `by`,
            one value per row of a long table.
        n: trials, in the shape of `h` or with one value per observation.
        frame: the covariates, with one row per observation.
        formula: the terms of the logit of the mean, as for `BetaBinomialRegression`.
        test: the term to test, several joined by "+", or the name of one coefficient.
        by: the series of each row of a long table.

    Returns:
        One row per series:

        estimate, standard_error  the log odds ratio. Of several coefficients it is the one furthest
                                  from 0 in standard errors, and further columns give each.
        p_value, q_value          of the likelihood-ratio test, and after Benjamini and Hochberg's adjustment
        statistic, df             the likelihood-ratio statistic, and its degrees of freedom
        rate, overdispersion      all successes over all trials, and the posterior mean of 1 / (1 + α + β)
        status                    "ok", "no trials", "not estimable", "partly estimable", "no variation"
                                  or "not converged"

    >>> h = [[2, 9], [4, 12], [3, 8], [19, 11], [17, 9], [18, 10]]
    >>> table = regress_many(h, 20, {"group": list("aaabbb")}, "group", test="group")
    >>> (table.p_value < 0.01).tolist()
    [True, False]
    """
    frame = formulas.as_table(frame, "frame")
    check_same_order(pd.Series(index=frame.index), h, ("frame", "h"))
    source, names = count_input.as_matrices(h, n, by)
    if (rows := source.successes.shape[0]) != len(frame):
        raise ValueError(
            f"h has {rows:,} rows and frame has {len(frame):,}. Both need one row per observation"
            + (", so transpose h and n." if len(names) == len(frame) else ".")
        )
    with using(device):
        return regress_series(source, names, prepare_test(frame, formula, test, row_namer(frame)), progress)
