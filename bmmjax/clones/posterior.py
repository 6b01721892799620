"""From entries to clusters: the search, the chains, and what their draws say about each column."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from bmmjax import partitions
from bmmjax._runtime.threads import in_parallel
from bmmjax.clones.entries import Entries
from bmmjax.clones.evidence import Candidate, Fit, Problem, assess, averaged_mode, settle
from bmmjax.clones.laplace import Mode
from bmmjax.clones.sampler import CountSampler, Start, make_pair_rows
from bmmjax.clones.search import search
from bmmjax.mixtures.chains import Plan, run_gibbs
from bmmjax.mixtures.draws import Draws, Run
from bmmjax.mixtures.kernels.beta_binomial import Columns
from bmmjax.mixtures.priors.dirichlet import DirichletProcess
from bmmjax.partitions.agreement import cross_tables, paired_adjusted_rand

_BYTES_OF_DRAWS = 3e8
_LAPLACE_DRAWS = 30
_MULTIPLICATIONS_PER_PAIR = 500


class Clusters(NamedTuple):
    items: NDArray  # those that the chains ran on, which leaves out the doublets
    problem: Problem
    found: Candidate
    run: Run


def _run_chains(problem: Problem, found: Candidate, plan: Plan) -> Run:
    entries, fit = problem.entries, found.fit
    columns = Columns(problem.prior.centre, fit.differs, *averaged_mode(problem, fit)[1:])
    start = Start(fit.labels, fit.separate.mode.logit, problem.pooled.mode.logit[0], columns)
    size = min(4 * (found.n_clusters // 3 + 1), plan.max_components)  # a quarter stays free
    work = entries.held.nnz + _MULTIPLICATIONS_PER_PAIR * (len(entries.group) + entries.n_columns)
    sampler = CountSampler(
        problem.prior.kernel, DirichletProcess(), size, work_per_item=work // entries.n_items
    )
    most_draws = int(_BYTES_OF_DRAWS / (8 * plan.n_chains * (size + len(columns)) * entries.n_columns))
    plan = plan._replace(n_draws=min(plan.n_draws, max(most_draws, 8)))
    return run_gibbs(make_pair_rows(entries, start), sampler, plan)


def count_clusters(draws: Draws) -> NDArray:
    """Components that differ in no column are one cluster."""
    return np.where(np.any(draws.parameters.hyper["differs"], -1), draws.traces()["n_clusters"], 1)


def find_clusters(entries: Entries, plan: Plan, n_starts: int, with_doublets: bool) -> Clusters:
    """Every item must have reads."""
    problem, most = Problem.of(entries), max(3 * plan.max_components // 4, 1)
    searches = in_parallel(
        lambda generator: search(problem, generator, most, with_doublets),
        np.random.default_rng(plan.seed).spawn(n_starts),
    )
    items, problem, found = max(searches, key=lambda result: result.whole.evidence).singles
    run = _run_chains(problem, found, plan)
    # Without a limit, the loss would hedge with separate clusters for the items that are in doubt.
    usual = int(np.median(count_clusters(run.draws)))
    labels = partitions.point_estimate(run.draws.labels, max_clusters=usual)
    if paired_adjusted_rand(labels[None], found.fit.labels[None])[0] < 1:
        found = settle(problem, assess(problem, labels, found.fit.separate.mode))
    while len(np.unique(labels := found.log_probabilities.argmax(1))) < found.n_clusters:
        found = assess(problem, labels, found.fit.separate.mode)  # without the clusters that no item prefers
    return Clusters(items, problem, found, run)


class ColumnSummary(NamedTuple):
    """Posterior means, and the variance of the rates. The first three are (clusters, columns)."""

    rate: NDArray
    variance: NDArray
    overdispersion: NDArray  # 1 / (1 + precision), which is the correlation between an item's trials
    differs: NDArray


def _laplace_moments(problem: Problem, fit: Fit) -> NDArray:
    """The first two moments of the rates."""

    def of_beta(shapes: NDArray) -> NDArray:
        mean = shapes[0] / shapes.sum(0)
        return np.array([mean, mean * (shapes[0] + 1) / (shapes.sum(0) + 1)])

    return fit.differs * of_beta(fit.separate.shapes) + (1 - fit.differs) * of_beta(problem.pooled.shapes)


def _overdispersion(mode: Mode) -> NDArray:
    return expit(-mode.level - 2 * mode.slope * np.log(np.cosh(mode.logit / 2)))


def summarise_columns(clusters: Clusters) -> ColumnSummary:
    """In each draw, a cluster takes the rates of the component that holds most of its items.

    Laplace's approximation counts as some more draws. It steadies the few draws of large data, on which it
    is accurate.
    """
    problem, fit, draws = clusters.problem, clusters.found.fit, clusters.run.draws
    hyper, logits = draws.parameters.hyper, draws.parameters.atoms["logit"]
    totals = _LAPLACE_DRAWS * np.array(
        [*_laplace_moments(problem, fit), _overdispersion(averaged_mode(problem, fit))]
    )
    for at in np.ndindex(draws.log_likelihood.shape):
        table = cross_tables(draws.labels[at][None], fit.labels, (len(logits[at]), totals.shape[1]))[0]
        drawn = Mode(*map(np.asarray, (logits[at][table.argmax(0)], hyper["level"][at], hyper["slope"][at])))
        totals += expit(drawn.logit), expit(drawn.logit) ** 2, _overdispersion(drawn)
    count = draws.log_likelihood.size + _LAPLACE_DRAWS
    rate, square, overdispersion = totals / count
    differs = (np.sum(hyper["differs"], (0, 1)) + _LAPLACE_DRAWS * fit.differs) / count
    return ColumnSummary(rate, square - rate**2, overdispersion, differs)
