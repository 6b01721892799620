"""Posterior draws of one fitted series' parameters."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from bmmjax.betabinom.coordinates import FLOOR, Proportions, component_count
from bmmjax.betabinom.fitting.lanes import cut_strips, take
from bmmjax.betabinom.fitting.search import local_optima
from bmmjax.betabinom.fitting.workspace import Starts, Workspace
from bmmjax.betabinom.inference import ensemble
from bmmjax.betabinom.inference.population import match_labels
from bmmjax.betabinom.objective import Batch
from bmmjax.betabinom.results import Components, Model, to_components

_WALKERS = 128  # in each half
_HALF_SWEEPS = 64  # in one call
_THINNING = 8
_MOST_CELLS = 1500
_LEAST_MODE_MASS = 4.0  # nats below the best


def _scatter(space: Workspace, modes: NDArray, generator: np.random.Generator) -> NDArray:
    """Logits of walkers, each a little way from one of `modes` and clear of the boundary."""
    series = np.zeros(modes.shape[1], int)
    p, q, _, _ = space.decode(modes, series)
    k, members = component_count(modes), space.summary.observations / component_count(modes) + 1
    scale = np.full(modes.shape, 0.3 / np.sqrt(members))
    scale[:k] *= np.minimum(1, np.sqrt((p[k : 2 * k] + 1 / space.summary.depth) / (p * q)[:k]))
    low, high = (
        pad * np.minimum(scale, 0.1) * np.exp(generator.normal(size=modes.shape)) for pad in space.pads
    )
    return np.log((p + low) / (q + high)) + scale * generator.normal(size=modes.shape)


def _to_components(logits: NDArray, model: Model, depth: float) -> Components:
    k = model.n_components
    p, q = expit(logits), expit(-logits)
    if not model.overdispersed:
        p[k : 2 * k], q[k : 2 * k] = FLOOR / depth, 1
    return to_components(Proportions(p, q, None, None), np.full(p.shape[1], k))


def _walk(
    space: Workspace, level: int, walkers: NDArray, model: Model, generator: np.random.Generator
) -> NDArray:
    store, series = space.stores[level], np.zeros(_WALKERS, int)
    lengths = store.lengths[series]
    strips = cut_strips(store.first[series], lengths, max(lengths[0], 1), _WALKERS)
    sizes = np.full(_WALKERS, model.n_components)
    batch = Batch(store.cells, strips, *take((space.pads, space.limits), series), sizes, model.overdispersed)

    # Few cells are cheap to draw for, and leave long tails that need the draws.
    drawing_calls = 12 if lengths[0] <= 150 else 4
    halves, kept = np.stack(np.split(walkers, 2, axis=1)), []
    for _ in range(2 * model.n_components + drawing_calls):
        moves = ensemble.draw_moves(generator, _HALF_SWEEPS, _WALKERS, len(walkers))
        path = np.asarray(ensemble.walk(halves, moves, batch, space.summary.depth[0]))
        halves = path[-2:]
        kept.append(path.reshape(-1, _THINNING, 2, *path.shape[1:])[:, -1])
    return np.concatenate(kept[-drawing_calls:]).transpose(2, 0, 1, 3).reshape(len(walkers), -1)


def _move(draws: Components, origin: Components, target: Components) -> Components:
    """Move `draws` as far as `origin` is from `target`, in the ratios of weights, odds and spreads."""
    weights = draws.weights * target.weights / origin.weights
    odds = draws.alpha / draws.beta * (target.alpha / target.beta) / (origin.alpha / origin.beta)
    shift = target.overdispersion - origin.overdispersion
    size = (
        1 / np.clip(draws.overdispersion + shift, 0.5 * draws.overdispersion, 0.5 + draws.overdispersion / 2)
        - 1
    )
    return Components(weights / weights.sum(1, keepdims=True), size * odds / (1 + odds), size / (1 + odds))


def draw_parameters(space: Workspace, fitted: Components, model: Model, seed: int) -> Components:
    """Draws from the posterior, with their components in the order of `fitted`, which is a single row."""
    generator, depth = np.random.default_rng(seed), float(space.summary.depth[0])
    level = max([0, *(i for i, cells in enumerate(space.levels) if len(cells.count) <= _MOST_CELLS)])
    is_exact = level == len(space.levels) - 1
    if is_exact:
        modes, values = local_optima(space, fitted, model, seed, _LEAST_MODE_MASS)
    else:
        # So many observations leave one mode, and coarse cells have its shape but not quite its place.
        start = Starts(
            np.zeros(1, int),
            np.array([model.n_components]),
            space.encode(fitted.as_mixtures(), np.zeros(1, int)),
        )
        found = space.maximise(space.problems(start, model.overdispersed, 1e-6), model.overdispersed, level)
        modes, values = found.point, found.value
    chosen = generator.choice(len(values), 2 * _WALKERS, p=softmax(values))
    logits = _walk(space, level, _scatter(space, modes[:, chosen], generator), model, generator)
    draws = match_labels(_to_components(logits, model, depth), fitted, depth)
    if is_exact:
        return draws
    origin = match_labels(space.components(modes, np.zeros(1, int)), fitted, depth)
    return _move(draws, origin, fitted)
