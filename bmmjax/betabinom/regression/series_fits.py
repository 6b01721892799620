"""A model and its null, fitted to a block of series at a given overdispersion. Series are the last axis.

The likelihood is multiplied by (μ(1 − μ)) ** (leverage / 4) for each observation. For groups of binomials
that adds a quarter of a success and of a failure to each group, which keeps every estimate finite. Firth's
half makes the test too cautious at low rates, and no penalty makes it too bold.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics.arrays import AnyArray, materialise, reduce_slices
from bmmjax._numerics.special import log
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax.betabinom.digamma import prepare_shape, rising
from bmmjax.betabinom.fitting import descent
from bmmjax.betabinom.objective import Evaluation
from bmmjax.betabinom.regression.objective import numerator_derivatives

# This much information on every coefficient holds those that a series' observations cannot see.
_RIDGE = 1e-8
_MAX_STEPS = 100
_PENALTY = 0.25


class SeriesBlock(NamedTuple):
    """The special functions run in the precision of `h` and `n`, and everything else in float64."""

    h: AnyArray  # (observations, series)
    n: AnyArray
    design: (
        AnyArray  # (columns, observations), with an axis of series too if they have different observations
    )
    offset: AnyArray
    leverage: AnyArray = None
    size: AnyArray = None  # α + β of each series

    def predictor(self, point: Array) -> Array:
        return (
            self.design.T @ point
            if self.design.ndim == 2
            else reduce_slices(jnp.add, self.design * point[:, None])
        )

    def first_moment(self, values: Array) -> Array:
        return (
            self.design @ values if self.design.ndim == 2 else jnp.einsum("aos,os->as", self.design, values)
        )

    def second_moment(self, values: Array) -> Array:
        x, ridge = self.design, _RIDGE * jnp.eye(len(self.design))[..., None]
        return ridge + (
            (x * x[:, None]) @ values if x.ndim == 2 else jnp.einsum("aos,bos->abs", x * values, x)
        )

    def evaluate(self, point: Array) -> Evaluation:
        """The negative penalised log-likelihood, as far as the mean enters. The details are its Hessian."""
        arguments = self.h, self.n, self.predictor(point) + self.offset, self.size, self.leverage * _PENALTY
        found = materialise(
            lambda *parts: numerator_derivatives(*parts)[:3], *(x.astype(self.h.dtype) for x in arguments)
        )
        value, slope, curvature = (x.astype(point.dtype) for x in found)
        hessian = self.second_moment(-curvature)
        loss = _RIDGE / 2 * reduce_slices(jnp.add, point * point) - jnp.ones(len(value)) @ value
        return Evaluation(loss, _RIDGE * point - self.first_moment(slope), hessian, hessian)


def _invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the pivots of positive definite matrices, by the sweep operator."""
    rows = jnp.arange(len(matrix))[:, None]

    def sweep(swept: Array, j: Array) -> tuple[Array, Array]:
        pivot = jnp.maximum(jnp.abs(swept[j, j]), _RIDGE / 2)
        row = jnp.where(rows == j, -1, swept[j]) / pivot
        others = swept - swept[j][:, None] * row
        return jnp.where((rows == j)[:, None], row, jnp.where(rows == j, row[:, None], others)), pivot

    swept, pivots = lax.scan(sweep, matrix, rows[:, 0])
    return -swept, pivots


class Setup(NamedTuple):
    leverage: AnyArray
    start: AnyArray
    has_replicates: AnyArray  # more observations than coefficients that they can tell apart
    df: AnyArray  # how many of the tested columns the series' observations can tell from the others
    is_estimable: AnyArray  # for each contrast


@functools.partial(jax.jit, compiler_options=SHORT_LOOP_OPTIONS)
def set_up(block: SeriesBlock, contrasts: Array) -> Setup:
    """The tested columns are the last of the design, and `contrasts` turn coefficients into the user's."""
    h, n, covered = (x.astype(float) for x in (block.h, block.n, block.n > 0))
    inverse, pivots = _invert(block.second_moment(covered))
    x = block.design if block.design.ndim == 3 else block.design[..., None]
    leverage = covered * reduce_slices(jnp.add, x * jax.vmap(block.predictor)(inverse))
    # Least squares on the empirical logits.
    pooled = (h.sum(axis=0) + 0.5) / (n.sum(axis=0) + 1)
    logits = covered * (jnp.log((h + pooled) / (n - h + 1 - pooled)) - block.offset)
    start = reduce_slices(jnp.add, inverse * block.first_moment(logits)[:, None])
    unseen = (
        _RIDGE
        * jnp.einsum("ca,abs,cb->cs", contrasts, inverse, contrasts)
        / (contrasts**2).sum(1, keepdims=True)
    )
    df = (pivots[-len(contrasts) :] > 1e3 * _RIDGE).sum(axis=0)
    return Setup(leverage, start, (covered - leverage).sum(axis=0) > 0.5, df, unseen < 1e-3)


class NodeFit(NamedTuple):
    """What one overdispersion gives."""

    evidence: AnyArray  # the model's log-likelihood with its coefficients integrated out, as by Cox and Reid
    statistic: AnyArray
    estimate: AnyArray  # for each contrast
    variance: AnyArray
    gain: AnyArray  # what was left to gain, over the tolerance


def _adjustment(block: SeriesBlock, point: Array, covariance: Array) -> Array:
    """What turns the maximum of `evaluate` into the evidence about the overdispersion θ."""
    logits, ones = block.predictor(point) + block.offset, jnp.ones(len(block.n))
    odds = jnp.exp(-jnp.abs(logits))
    binomial = odds / (1 + odds) ** 2  # μ(1 − μ)
    denominator = materialise(
        lambda size, n: rising(prepare_shape(size), n).value, block.size.astype(block.n.dtype), block.n
    )
    # The penalty favours a large θ at low rates, so it is taken out, and what it cost is put back. A quarter
    # stays: in simulations that makes up for the next term's shortfall where α or β is near 1.
    pull = block.first_moment(_PENALTY * block.leverage * jnp.tanh(logits / 2))
    penalty = 0.75 * ones @ (_PENALTY * block.leverage * log(binomial))
    penalty -= 0.5 * (covariance * pull * pull[:, None]).sum(axis=(0, 1))
    # Cox and Reid need the information on a parameter that is orthogonal to θ. For binomials that is the
    # logit of the mean. For a Beta it is the mean of the logit, which varies more by θ / 2μ(1 − μ).
    excess = jnp.maximum(block.n - 1, 0) / (1 + block.size)
    wider = (excess / (1 + excess)) ** 2 / (2 * binomial * block.size + 1 / (binomial * block.n + 1e-9))
    _, pivots = _invert(block.second_moment(block.n * binomial / ((1 + excess) * (1 + wider))))
    return -ones @ denominator - penalty - 0.5 * reduce_slices(jnp.add, log(pivots))


@functools.partial(jax.jit, compiler_options=SHORT_LOOP_OPTIONS)
def fit_node(block: SeriesBlock, starts: Array, tolerances: Array, contrasts: Array) -> tuple[Array, NodeFit]:
    """Fit the model and its null, each from its one of `starts`. Also returns where both ended."""
    size, lanes = starts.shape[1:]
    is_tested = jnp.arange(size)[:, None] >= size - len(contrasts)
    call = descent.Call(lanes, _MAX_STEPS, _MAX_STEPS, 0)

    def fit(arguments: tuple[Array, Array, Array]) -> descent.Progress:
        start, tolerance, is_null = arguments
        room = jnp.broadcast_to(jnp.where(is_null & is_tested, 0, jnp.inf), start.shape)
        progress = descent.start(start.clip(-room, room), None, jnp.zeros((size, size, lanes)))
        return descent.climb(block, progress, (-room, room), tolerance, call, None)

    found = lax.map(fit, (starts, tolerances, jnp.array([False, True])))
    # The last step is not taken, and what it would gain is added.
    full, null = jnp.minimum(found.gain, tolerances) - found.best_value
    inverse, _ = _invert(found.details[0])
    evidence = full + _adjustment(block, found.point[0], inverse)
    variance = jnp.einsum("ca,abs,cb->cs", contrasts, inverse, contrasts)
    gain = (found.gain / tolerances).max(axis=0)
    return found.point, NodeFit(
        evidence, jnp.maximum(2 * (full - null), 0), contrasts @ found.point[0], variance, gain
    )
