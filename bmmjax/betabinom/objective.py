"""The value, gradient and Hessian of many mixture likelihoods at once.

The data are count pairs: the distinct (h, n), each with its frequency. Each lane of the vector unit walks
down a strip of one problem's pairs, and a long problem takes several lanes. Only the number of lanes
and the size of the store are compiled in, so one program serves series of any length.

The value leaves out the binomial coefficient. Lanes and problems are always the last axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bmmjax._numerics.arrays import AnyArray, reduce_slices
from bmmjax._numerics.special import log
from bmmjax.betabinom.coordinates import Pads, Proportions, break_sticks, component_count, decode
from bmmjax.betabinom.digamma import Rising, Shape, prepare_shape, rising


class Strips(NamedTuple):
    """Which pairs each lane reads, and for which problem."""

    problem: Array  # ascending
    start: Array
    length: Array


class Batch(NamedTuple):
    """As many problems as there are lanes."""

    store: Array  # (pairs, 3): successes, trials, frequency
    strips: Strips
    pads: Pads
    limits: tuple[Array, Array]
    sizes: AnyArray  # components in use
    overdispersed: AnyArray  # a scalar; False makes every component an exact binomial

    def evaluate(self, point: Array) -> "Evaluation":
        return evaluate(point, self)


class Evaluation(NamedTuple):
    value: Array
    gradient: Array
    hessian: Array
    details: Any  # to keep from the best point: here the entropy of the observations' component probabilities


class _Components(NamedTuple):
    """What a lane needs of its problem's parameters. θ = 1 / (α + β)."""

    log_rates: Array  # (2, K): ln μ and ln(1 − μ)
    inverse_rates: Array
    size: Array  # 1 / θ
    log_weights: Array
    stick_scores: Array  # (K, K − 1): the derivative of each log-weight in each stick
    shapes: Shape  # α, β and α + β


class _Sums(NamedTuple):
    """Sums over pairs of a probability p's logarithm and derivatives in (μ, θ, sticks)."""

    value: Array
    entropy: Array
    score: Array  # p′ / p
    outer: Array  # its outer product
    mean_mean: Array  # p″ / p, within each component
    mean_theta: Array
    theta_theta: Array


def _components(value: Array, complement: Array, weights: Array) -> _Components:
    k = len(weights)
    rates = jnp.stack([value[:k], complement[:k]])
    size = complement[k : 2 * k] / value[k : 2 * k]
    lead = np.arange(k)[:, None, None] - np.arange(k - 1)[:, None]
    stick_scores = (lead == 0) / value[2 * k :] - (lead > 0) / complement[2 * k :]
    log_weights = jnp.where(weights > 0, log(jnp.where(weights > 0, weights, 1)), -1e300)
    shapes = prepare_shape(jnp.concatenate([rates * size, size[None]]))
    return _Components(log(rates), 1 / rates, size, log_weights, stick_scores, shapes)


def _contributions(components: _Components, pairs: Array, overdispersed: Array) -> _Sums:
    """The contribution of one pair per lane."""
    h, n, frequency = pairs
    counts = jnp.stack([h, n - h, n])[:, None]
    # The branch is also a fusion boundary. Without one, XLA on a CPU recomputes the special
    # functions inside each sum below, and takes ten times as long.
    zero = jnp.zeros_like(components.shapes.x)
    value, first, second = lax.cond(
        overdispersed, lambda: rising(components.shapes, counts), lambda: Rising(zero, zero, zero)
    )
    binomial = counts[:2] * components.log_rates
    joint = components.log_weights + (binomial[0] + binomial[1]) + (value[0] + value[1] - value[2])
    peak = reduce_slices(jnp.maximum, joint)
    relative = jnp.exp(joint - peak)
    total = reduce_slices(jnp.add, relative)
    responsibility, log_total = relative / total, log(total)

    inverse, size = components.inverse_rates, components.size
    slopes = (counts[:2] - first[:2]) * inverse
    curvatures = (counts[:2] - 2 * first[:2] + second[:2]) * inverse * inverse
    crossed = (first[:2] - second[:2]) * inverse
    d_mean, d_theta = slopes[0] - slopes[1], (first[0] + first[1] - first[2]) * size
    d_sticks = reduce_slices(jnp.add, responsibility[:, None] * components.stick_scores)
    score = jnp.concatenate([responsibility * d_mean, responsibility * d_theta, d_sticks])
    share = frequency * responsibility
    return _Sums(
        value=frequency * (peak + log_total),
        entropy=frequency * (log_total - reduce_slices(jnp.add, responsibility * (joint - peak))),
        score=frequency * score,
        outer=(frequency * score)[:, None] * score,
        mean_mean=share * (d_mean * d_mean - curvatures[0] - curvatures[1]),
        mean_theta=share * (d_mean * d_theta + (crossed[1] - crossed[0]) * size),
        theta_theta=share * (d_theta * d_theta - (second[0] + second[1] - second[2]) * size * size),
    )


def _sum_pairs(batch: Batch, proportions: Proportions, wanted: int) -> list[Array]:
    """The first `wanted` of each problem's `_Sums`."""
    problem, start, length = batch.strips
    weights = break_sticks(proportions, batch.sizes)
    per_lane = jnp.concatenate([proportions.value, proportions.complement, weights]).at[:, problem]
    d, k, lanes = len(proportions.value), len(weights), len(problem)
    components = _components(*jnp.split(per_lane.get(mode="promise_in_bounds"), [d, 2 * d]))

    def add_row(row: Array, sums: list[Array]) -> list[Array]:
        # The store ends with a pair of frequency 0, which lanes read once their strip runs out.
        index = jnp.where(row < length, start + row, len(batch.store) - 1)
        pairs = batch.store.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False).T
        added = _contributions(components, pairs, batch.overdispersed)
        return [total + part for total, part in zip(sums, added, strict=False)]

    shapes = [(), (), (d,), (d, d), (k,), (k,), (k,)][:wanted]
    sums = lax.fori_loop(0, length.max(), add_row, [jnp.zeros((*shape, lanes)) for shape in shapes])
    rows = [part.reshape(-1, lanes) for part in sums]
    totals = jax.ops.segment_sum(jnp.concatenate(rows).T, problem, lanes, indices_are_sorted=True).T
    parts = jnp.split(totals, np.cumsum([len(part) for part in rows])[:-1])
    return [part.reshape(*shape, lanes) for part, shape in zip(parts, shapes, strict=True)]


def log_likelihoods(proportions: Proportions, batch: Batch) -> Array:
    """Each problem's log-likelihood alone."""
    return _sum_pairs(batch, proportions, 1)[0]


def _hessian(sums: _Sums, proportions: Proportions) -> Array:
    """The Hessian in (μ, θ, sticks), which is Σ p″/p less the outer product of the scores."""
    k = component_count(sums.score)
    kind, component = (index[:, None, None] for index in np.divmod(np.arange(3 * k - 1), k))
    other_kind, other = kind.transpose(1, 0, 2), component.transpose(1, 0, 2)
    padding = jnp.zeros_like(sums.score[k:])

    # p is linear in each stick, so its mixed derivative in a stick and anything that the stick
    # scales is the derivative in the latter, over the share that the stick leaves it.
    scales_same = (kind == 2) & (other_kind < 2) & (other == component)
    scales_later = (kind == 2) & (other > component)
    factor = (
        scales_same * (1 / proportions.value)[:, None] - scales_later * (1 / proportions.complement)[:, None]
    )
    is_pair = (kind == 0) & (other_kind == 1) & (other == component)
    triangle = factor * sums.score + is_pair * jnp.concatenate([sums.mean_theta, padding])[:, None]
    diagonal = jnp.concatenate([sums.mean_mean, sums.theta_theta, padding[k:]])
    return triangle + triangle.transpose(1, 0, 2) + np.eye(3 * k - 1)[..., None] * diagonal - sums.outer


def evaluate(point: Array, batch: Batch) -> Evaluation:
    """Each problem's negative log-likelihood at `point`, with its derivatives in the coordinates."""
    proportions = decode(point, batch.pads, batch.limits)
    sums = _Sums(*_sum_pairs(batch, proportions, len(_Sums._fields)))

    # The sums are in θ = ρ / (1 − ρ), not in the overdispersion ρ itself.
    is_theta = np.arange(len(point))[:, None] // component_count(point) == 1
    growth = proportions.slope / proportions.complement
    slope = jnp.where(is_theta, growth / proportions.complement, proportions.slope)
    bend = jnp.where(is_theta, proportions.bend + 2 * growth, proportions.bend)
    gradient = sums.score * slope
    hessian = _hessian(sums, proportions) * slope * slope[:, None]
    hessian += np.eye(len(point))[..., None] * (gradient * bend)
    return Evaluation(-sums.value, -gradient, -hessian, sums.entropy)
