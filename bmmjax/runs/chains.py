"""The host loop of the Gibbs samplers: it enlarges a truncation that fills, and runs until chains agree."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bmmjax.dynamic import gibbs as panel_gibbs
from bmmjax.dynamic.panel import Panel
from bmmjax.mixtures import gibbs
from bmmjax.mixtures.gibbs import State
from bmmjax.mixtures.rows import Rows
from bmmjax.numerics.runtime import current_device, double_precision, worker_count
from bmmjax.runs.draws import Draws, Run, Sampler, diagnose, fills, record, stack
from bmmjax.runs.progress import progress_bar

_SETTLING_SWEEPS = 50
_WORK_A_CALL = 2e9  # rows × components × features: under a second, so that Ctrl-C is heard
_PATH_WORK = 100  # what a visit of a panel costs for each component, in features


class Plan(NamedTuple):
    n_chains: int
    n_sweeps: int  # of which the first half is warm-up
    max_sweeps: int
    n_draws: int  # a chain
    max_components: int
    from_one: bool  # start from one cluster, and not from as many as there are components
    seed: int
    progress: bool | None


class _Chains:
    """Chains that move in step, on as many threads as suit the device."""

    def __init__(
        self,
        rows: Rows | Panel,
        sampler: Sampler,
        plan: Plan,
        pool: ThreadPoolExecutor,
        tick: Callable[[int], None],
    ) -> None:
        self.plan, self.pool, self.tick, self.device = plan, pool, tick, current_device()
        self.steps: Any = panel_gibbs if isinstance(rows, Panel) else gibbs
        self.rows, self.place = jax.device_put(rows), rows.place[: rows.valid.sum()]
        self.generator = np.random.default_rng(plan.seed)
        size = 1 if plan.from_one else sampler.n_components
        self.restart(
            sampler, [self.steps.initial_labels(self.generator, rows, size) for _ in range(plan.n_chains)]
        )

    def restart(self, sampler: Sampler, labels: list[NDArray]) -> None:
        self.sampler, self.sweeps = sampler, 0
        keys = (jax.random.key(seed) for seed in self.generator.integers(2**62, size=len(labels)))
        self.states = [
            self.steps.init(key, own, self.rows, sampler) for key, own in zip(keys, labels, strict=True)
        ]

    def advance(self, n_sweeps: int) -> None:
        features = self.sampler.kernel.n_features + _PATH_WORK * isinstance(self.rows, Panel)
        work = self.states[0].partition.labels.size * self.sampler.n_components * features
        most = int(np.clip(_WORK_A_CALL // work, 1, 100))
        for count in np.diff([*range(0, n_sweeps, most), n_sweeps]).tolist():

            def step(state: State, count: int = count) -> State:
                with double_precision(self.device):
                    tuning = self.plan.n_sweeps // 4
                    return jax.block_until_ready(
                        self.steps.advance(state, self.rows, count, tuning, self.sampler)
                    )

            self.states = list(self.pool.map(step, self.states))
            self.sweeps += count
            self.tick(count)

    def is_full(self) -> bool:
        counts = np.array([state.partition.counts for state in self.states])
        in_use = np.count_nonzero(counts.sum(axis=-2), axis=-1)
        return fills(np.median(in_use, axis=0).max(), self.sampler)  # at a panel's fullest time

    def grew(self) -> bool:
        """Double a full truncation. That changes the model, so the chains start again from their labels."""
        size = min(2 * self.sampler.n_components, self.plan.max_components)
        if size <= self.sampler.n_components or not self.is_full():
            return False
        labels = [np.asarray(state.partition.labels, int) for state in self.states]
        self.restart(self.sampler._replace(n_components=size), labels)
        return True

    def warm_up(self, until: int) -> None:
        while self.sweeps < until:
            self.advance(min(_SETTLING_SWEEPS, until - self.sweeps))
            self.grew()

    def draw(self, n_sweeps: int) -> Draws:
        chains: list[list[Draws]] = [[] for _ in self.states]
        for gap in np.diff(np.linspace(0, n_sweeps, min(self.plan.n_draws, n_sweeps) + 1).astype(int)):
            self.advance(int(gap))
            for chain, state in zip(chains, self.states, strict=True):
                chain.append(record(state, self.place))
        return stack(chains)


def run_gibbs(rows: Rows | Panel, sampler: Sampler, plan: Plan) -> Run:
    """Each time the chains disagree, their length doubles and its second half is kept."""
    length = plan.n_sweeps
    with (
        double_precision(),
        # The matrices are small, and the chains already use the cores.
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(worker_count(current_device())) as pool,
        progress_bar("Sampling", length, plan.progress) as tick,
    ):
        chains = _Chains(rows, sampler, plan, pool, tick)
        while True:
            chains.warm_up(length // 2)
            draws = chains.draw(length - length // 2)
            if chains.grew():
                continue
            diagnostics = diagnose(draws)
            if diagnostics.converged or 2 * length > plan.max_sweeps:
                return Run(chains.sampler, draws, diagnostics, length, chains.is_full())
            length *= 2
