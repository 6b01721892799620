"""The host loop of the Gibbs samplers: it enlarges a truncation that fills, and runs until chains agree."""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.shapes import pieces
from bmmjax._runtime import processes
from bmmjax._runtime.checkpoints import Checkpoint
from bmmjax._runtime.compilation import make_room_for_programs
from bmmjax._runtime.devices import double_precision, job_devices, on_accelerator
from bmmjax._runtime.progress import progress_bar
from bmmjax._runtime.threads import in_parallel, one_blas_thread
from bmmjax.dynamic.panel import Panel
from bmmjax.mixtures.draws import Draws, Run, Sampler, diagnose, fills, record, stack
from bmmjax.mixtures.gibbs import State
from bmmjax.mixtures.rows import Rows
from bmmjax.mixtures.sharding import Spread

_SETTLING_SWEEPS = 50
WORK_A_CALL = 2e9  # rows × components × features: under a second on a CPU, so that Ctrl-C is heard
_ACCELERATOR_FACTOR = 50
_PATH_WORK = 100  # what a visit of a panel costs for each component, in features
_SECONDS_BETWEEN_SAVES, _WORK_FOR_EACH_SAVE = 2.0, 20


class Plan(NamedTuple):
    n_chains: int
    n_sweeps: int  # of which the first half is warm-up
    max_sweeps: int
    n_draws: int  # a chain
    max_components: int
    from_one: bool  # start from one cluster, and not from as many as there are components
    seed: int
    progress: bool | None
    checkpoint: Any = None
    patient: bool = True  # otherwise the run ends as soon as the chains' partitions disagree


class _Chains:
    """Chains that move in step. Each time they disagree, their length doubles and its second half is kept."""

    def __init__(self, spread: Spread, sampler: Sampler, plan: Plan) -> None:
        self.spread, self.sampler, self.plan = spread, sampler, plan
        self.generator, self.length = np.random.default_rng(plan.seed), plan.n_sweeps
        size = 1 if plan.from_one else sampler.n_components
        self.restart(sampler, [spread.initial_labels(self.generator, size) for _ in range(plan.n_chains)])

    def restart(self, sampler: Sampler, labels: list[NDArray]) -> None:
        self.sampler, self.sweeps = sampler, 0
        self.recorded: list[list[Draws]] = []  # each chain's draw, at each stop so far
        seeds = self.generator.integers(2**62, size=len(labels))
        self.states = [self.spread.init(seed, own, sampler) for seed, own in zip(seeds, labels, strict=True)]

    def _each(self, step: Callable[[State], State]) -> list[State]:
        # Programs that span devices must reach all of them in one order, so their chains take turns.
        return in_parallel(step, self.states) if len(job_devices()) == 1 else list(map(step, self.states))

    def advance(self, n_sweeps: int, tick: Callable[[int], None]) -> None:
        features = self.sampler.kernel.n_features
        features += _PATH_WORK * isinstance(self.spread.own, Panel)
        work = self.states[0].partition.labels.size * self.sampler.n_components * features
        allowed = WORK_A_CALL * len(job_devices()) * (_ACCELERATOR_FACTOR if on_accelerator() else 1)
        for count in pieces(n_sweeps, min(allowed / work, 100)):

            def step(state: State, count: int = count) -> State:
                tuning = self.plan.n_sweeps // 4
                return jax.block_until_ready(self.spread.advance(state, count, tuning, self.sampler))

            self.states = self._each(step)
            self.sweeps += count
            tick(count)

    def is_full(self) -> bool:
        counts = np.array([state.partition.counts for state in self.states])
        in_use = np.count_nonzero(counts.sum(axis=-2), axis=-1)
        return fills(np.median(in_use, axis=0).max(), self.sampler)  # at a panel's fullest time

    def grew(self) -> bool:
        """Double a full truncation. That changes the model, so the chains start again from their labels."""
        size = min(2 * self.sampler.n_components, self.plan.max_components)
        if size <= self.sampler.n_components or not self.is_full():
            return False
        labels = [processes.fetch(state.partition.labels).astype(int) for state in self.states]
        self.restart(self.sampler._replace(n_components=size), labels)
        return True

    def go_on(self, tick: Callable[[int], None]) -> None:
        """A stretch of warm-up, or the sweeps up to the next draw."""
        warm_up = self.length // 2
        if self.sweeps < warm_up:
            self.advance(min(_SETTLING_SWEEPS, warm_up - self.sweeps), tick)
            self.grew()
            return
        rest = self.length - warm_up
        stops = warm_up + np.linspace(0, rest, min(self.plan.n_draws, rest) + 1).astype(int)
        self.advance(int(stops[len(self.recorded) + 1]) - self.sweeps, tick)
        self.recorded.append([record(state, self.spread.place) for state in self.states])

    def result(self) -> Run | None:
        """At the end of their length: the run, unless the chains have to go on."""
        if self.grew():
            return None
        draws, self.recorded = stack(list(zip(*self.recorded, strict=True))), []
        diagnostics = diagnose(draws)
        gives_up = 2 * self.length > self.plan.max_sweeps or not (
            self.plan.patient or diagnostics.partitions_agree
        )
        if diagnostics.converged or gives_up:
            return Run(self.sampler, draws, diagnostics, self.length, self.is_full())
        self.length *= 2
        return None

    def snapshot(self) -> list[NDArray]:
        counters = self.sampler.n_components, self.length, self.sweeps, self.generator.bit_generator.state
        draws = stack(self.recorded) if self.recorded else None
        arrays = jax.tree.leaves(([self.spread.to_host(state) for state in self.states], draws))
        return [np.array(json.dumps(counters)), *arrays]

    def resume(self, snapshot: list[NDArray]) -> None:
        size, self.length, self.sweeps, self.generator.bit_generator.state = json.loads(str(snapshot[0]))
        self.sampler, states = self.sampler._replace(n_components=size), jax.tree.structure(self.states)
        cut = 1 + len(jax.tree.leaves(self.states))
        if columns := snapshot[cut:]:
            layout = jax.tree.structure(record(self.states[0], self.spread.place))
            self.recorded = [
                [
                    jax.tree.unflatten(layout, [x[stop, chain] for x in columns])
                    for chain in range(len(self.states))
                ]
                for stop in range(len(columns[0]))
            ]
        self.states = list(map(self.spread.from_host, jax.tree.unflatten(states, snapshot[1:cut])))


def _keeper(chains: _Chains, checkpoint: Checkpoint | None) -> Callable[[], None]:
    """Resumes the chains, and returns what saves them whenever that costs little beside the work."""
    if checkpoint is None:
        return lambda: None
    if (snapshot := checkpoint.load("chains")) is not None:
        chains.resume(snapshot)
    if len(set(processes.gather(chains.sweeps))) > 1:
        raise ValueError(
            f"The processes see different checkpoints in {checkpoint.folder}. Name a shared folder."
        )
    due = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def keep() -> None:
        nonlocal due
        start = time.monotonic()
        if processes.gather(start >= due or chains.sweeps == chains.length)[0]:
            arrays = chains.snapshot()
            if processes.position() == 0:
                checkpoint.save("chains", arrays)
            end = time.monotonic()
            due = end + max(_SECONDS_BETWEEN_SAVES, _WORK_FOR_EACH_SAVE * (end - start))

    return keep


def run_gibbs(rows: Rows | Panel, sampler: Sampler, plan: Plan) -> Run:
    make_room_for_programs()
    settings = sampler, plan._replace(progress=None, checkpoint=None), len(job_devices())
    processes.check_shards(rows, settings)
    checkpoint = None if plan.checkpoint is None else Checkpoint(plan.checkpoint, rows, settings)
    with (
        double_precision(),
        one_blas_thread(),
        progress_bar("Sampling", plan.n_sweeps, plan.progress) as tick,
    ):
        chains = _Chains(Spread(rows), sampler, plan)
        keep = _keeper(chains, checkpoint)
        tick(chains.sweeps)
        while True:
            while chains.sweeps < chains.length:
                chains.go_on(tick)
                keep()
            if (run := chains.result()) is not None:
                return run
