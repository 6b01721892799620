"""Subjects' paths through the clusters, given the atoms and weights: a hidden Markov chain.

`log_weights` is (times, groups, K), with one group or one for each cluster of the time before. Subjects run
along the last axis of everything else.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics.arrays import materialise, reduce_slices
from bmmjax._numerics.random_stream import weighted_choice
from bmmjax._numerics.special import log


def _transitions(log_weights: Array) -> Array:
    """(times, K, K). The floor keeps a subject whom no likely cluster fits from having probability 0."""
    floor = jnp.log(jnp.finfo(log_weights.dtype).tiny) / 2
    n_times, _, k = log_weights.shape
    return jnp.broadcast_to(jnp.exp(jnp.maximum(log_weights, floor)), (n_times, k, k))


def forward(
    log_weights: Array, score: Callable[[Any], Array], visits: Any, n_subjects: int
) -> tuple[Array, Array]:
    """Each label's probability given the visits so far, as (times, K, subjects), and the log-likelihoods.

    `score` turns one time of `visits` into (K, subjects) log-densities, which are 0 for a missed visit.
    """

    def step(carry: tuple[Array, Array], time: tuple[Array, Any]) -> tuple[tuple[Array, Array], Array]:
        (before, log_likelihood), (transition, visit) = carry, time
        scores = materialise(score, visit)
        peak = lax.stop_gradient(materialise(functools.partial(reduce_slices, jnp.maximum), scores))
        joint = (transition.T @ before) * jnp.exp(scores - peak[None])
        total = reduce_slices(jnp.add, joint)
        filtered = joint * (1 / total)[None]
        return (filtered, log_likelihood + peak + log(total)), filtered

    start = jnp.zeros((log_weights.shape[-1], n_subjects)).at[0].set(1), jnp.zeros(n_subjects)
    (_, log_likelihood), filtered = lax.scan(step, start, (_transitions(log_weights), visits))
    return filtered, log_likelihood


def _onward(log_weights: Array) -> Array:
    """The transitions out of each time. Those out of the last say nothing."""
    return jnp.roll(_transitions(log_weights), -1, 0).at[-1].set(1)


def draw_paths(uniform: Array, log_weights: Array, filtered: Array) -> Array:
    """(times, subjects) labels, drawn backwards from as many uniform numbers on (0, 1]."""

    def step(later: Array, time: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        chance, transition, so_far = time
        label, _ = weighted_choice(so_far * transition.at[:, later].get(mode="promise_in_bounds"), chance)
        return label, label

    start = jnp.zeros(uniform.shape[1], jnp.int32)
    return lax.scan(step, start, (uniform, _onward(log_weights), filtered), reverse=True)[1]


def smooth(log_weights: Array, filtered: Array) -> Array:
    """Each label's probability given all of a subject's visits, as (times, K, subjects)."""

    def step(later: Array, time: tuple[Array, Array]) -> tuple[Array, Array]:
        transition, so_far = time
        smoothed = so_far * (transition @ (later / (transition.T @ so_far)))
        return smoothed, smoothed

    return lax.scan(step, filtered[-1], (_onward(log_weights), filtered), reverse=True)[1]


def simulate_paths(key: Array, log_weights: Array, n_subjects: int) -> Array:
    """(times, subjects) labels from the prior."""

    def step(before: Array, time: tuple[Array, Array]) -> tuple[Array, Array]:
        labels = jax.random.categorical(time[0], time[1][before % len(time[1])])
        return labels, labels

    keys = jax.random.split(key, len(log_weights))
    return lax.scan(step, jnp.zeros(n_subjects, int), (keys, log_weights))[1]
