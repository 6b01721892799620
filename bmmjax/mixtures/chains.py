"""The host loop of every Gibbs sampler: it enlarges a truncation that fills, and runs until chains agree."""

import dataclasses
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
from bmmjax.mixtures.diagnostics import Diagnostics
from bmmjax.mixtures.draws import Draws, Run, fills, record, stack
from bmmjax.mixtures.gibbs import Sampler, State
from bmmjax.mixtures.sharding import ShardedRows

_SETTLING_SWEEPS = 50
_WORK_PER_CALL = 2e9  # multiplications: under a second on a CPU, so that Ctrl-C is heard
_ACCELERATOR_FACTOR = 50
_SECONDS_BETWEEN_SAVES, _WORK_FOR_EACH_SAVE = 2.0, 20


Judge = Callable[[Draws], tuple[Draws, Diagnostics]]
"""Says whether the chains have converged, and may add to their draws."""


def judge_by_traces(draws: Draws) -> tuple[Draws, Diagnostics]:
    return draws, draws.diagnose()


class Plan(NamedTuple):
    n_chains: int
    n_sweeps: int  # of which the first half is warm-up
    max_sweeps: int
    n_draws: int  # per chain
    max_components: int
    from_one: bool  # start from one cluster, and not from as many as there are components
    seed: int
    progress: bool | None
    checkpoint: Any = None
    patient: bool = True  # otherwise the run ends as soon as the chains' partitions disagree


class Chains:
    """Chains that move in step. `tick` hears of every batch of sweeps."""

    def __init__(
        self, rows: ShardedRows, generator: np.random.Generator, n_tuning: int, tick: Callable[[int], None]
    ) -> None:
        self.rows, self.generator, self.n_tuning, self.tick = rows, generator, n_tuning, tick

    def start(self, sampler: Sampler, labels: list[NDArray]) -> None:
        """Start one chain from each of the `labels`."""
        self.sampler, self.sweeps = sampler, 0
        seeds = self.generator.integers(2**62, size=len(labels))
        self.states = [self.rows.init(sampler, *chain) for chain in zip(seeds, labels, strict=True)]

    def advance_to(self, sweeps: int) -> None:
        mesh = self.rows.mesh
        allowed = _WORK_PER_CALL * (1 if mesh is None else mesh.size)
        allowed *= _ACCELERATOR_FACTOR if on_accelerator() else 1
        work = self.states[0].partition.labels.size * self.sampler.work_per_label
        for count in pieces(int(sweeps) - self.sweeps, min(allowed / work, 100)):

            def step(state: State, count: int = count) -> State:
                return self.rows.advance(self.sampler, state, count, self.n_tuning)

            # Programs that span devices must reach all of them in one order, so their chains take turns.
            self.states = in_parallel(step, self.states) if mesh is None else list(map(step, self.states))
            self.sweeps += count
            self.tick(count)

    def draws(self) -> list[Draws]:
        """The present draw of each chain."""
        return [record(state, self.rows.position) for state in self.states]


class _PlannedChains(Chains):
    """Each time the chains disagree, their length doubles and its second half is kept."""

    def __init__(self, rows: ShardedRows, sampler: Sampler, plan: Plan, tick: Callable[[int], None]) -> None:
        super().__init__(rows, np.random.default_rng(plan.seed), plan.n_sweeps // 4, tick)
        self.plan, self.length = plan, plan.n_sweeps
        self.recorded: list[list[Draws]] = []  # each chain's draw, at each stop so far
        size = 1 if plan.from_one else sampler.n_components
        labels = (sampler.initial_labels(self.generator, rows.local, size) for _ in range(plan.n_chains))
        self.start(sampler, list(map(processes.concatenate, labels)))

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
        self.start(dataclasses.replace(self.sampler, n_components=size), labels)
        self.recorded = []
        return True

    def go_on(self) -> None:
        """A stretch of warm-up, or the sweeps up to the next draw."""
        warm_up = self.length // 2
        if self.sweeps < warm_up:
            self.advance_to(min(self.sweeps + _SETTLING_SWEEPS, warm_up))
            self.grew()
            return
        rest = self.length - warm_up
        stops = warm_up + np.linspace(0, rest, min(self.plan.n_draws, rest) + 1).astype(int)
        self.advance_to(stops[len(self.recorded) + 1])
        self.recorded.append(self.draws())

    def result(self, judge: Judge) -> Run | None:
        """At the end of their length: the run, unless the chains have to go on."""
        if self.grew():
            return None
        draws, self.recorded = stack(list(zip(*self.recorded, strict=True))), []
        draws, diagnostics = judge(draws)
        is_worth_waiting = self.plan.patient or diagnostics.partitions_agree
        if diagnostics.converged or 2 * self.length > self.plan.max_sweeps or not is_worth_waiting:
            return Run(self.sampler, draws, diagnostics, self.length, self.is_full())
        self.length *= 2
        return None

    def snapshot(self) -> list[NDArray]:
        counters = self.sampler.n_components, self.length, self.sweeps, self.generator.bit_generator.state
        draws = stack(self.recorded) if self.recorded else None
        arrays = jax.tree.leaves(([self.rows.to_host(state) for state in self.states], draws))
        return [np.array(json.dumps(counters)), *arrays]

    def resume(self, snapshot: list[NDArray]) -> None:
        size, self.length, self.sweeps, self.generator.bit_generator.state = json.loads(str(snapshot[0]))
        self.sampler = dataclasses.replace(self.sampler, n_components=size)
        states = jax.tree.structure(self.states)
        cut = 1 + len(jax.tree.leaves(self.states))
        if columns := snapshot[cut:]:
            layout, chains = jax.tree.structure(self.draws()[0]), range(len(self.states))
            self.recorded = [
                [jax.tree.unflatten(layout, [x[stop, chain] for x in columns]) for chain in chains]
                for stop in range(len(columns[0]))
            ]
        self.states = list(map(self.rows.from_host, jax.tree.unflatten(states, snapshot[1:cut])))


def _checkpointer(chains: _PlannedChains, checkpoint: Checkpoint | None) -> Callable[[], None]:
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

    def save_if_due() -> None:
        nonlocal due
        start = time.monotonic()
        if processes.gather(start >= due or chains.sweeps == chains.length)[0]:
            arrays = chains.snapshot()
            if processes.position() == 0:
                checkpoint.save("chains", arrays)
            end = time.monotonic()
            due = end + max(_SECONDS_BETWEEN_SAVES, _WORK_FOR_EACH_SAVE * (end - start))

    return save_if_due


def run_gibbs(rows: Any, sampler: Sampler, plan: Plan, judge: Judge = judge_by_traces) -> Run:
    """`rows` are `Rows`, or a `Panel` for its sampler."""
    make_room_for_programs()
    settings = sampler, plan._replace(progress=None, checkpoint=None), len(job_devices())
    processes.check_shards(rows, settings)
    # A run that stopped at a limit goes on from its checkpoint once the limit is raised.
    unlimited = sampler, settings[1]._replace(max_sweeps=0, max_components=0), settings[2]
    checkpoint = None if plan.checkpoint is None else Checkpoint(plan.checkpoint, rows, unlimited)
    with (
        double_precision(),
        one_blas_thread(),
        progress_bar("Sampling", plan.n_sweeps, plan.progress) as tick,
    ):
        chains = _PlannedChains(ShardedRows(rows, job_devices()), sampler, plan, tick)
        save_if_due = _checkpointer(chains, checkpoint)
        tick(chains.sweeps)
        while True:
            while chains.sweeps < chains.length:
                chains.go_on()
                save_if_due()
            if (run := chains.result(judge)) is not None:
                return run
