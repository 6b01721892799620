"""The likelihood of a beta-binomial mixture, with Rennie's hand-derived gradient attached.

His equations are in three files:

    1, 8, 9 and 13 to 16    digamma.py     the ratios of gamma functions, and their derivatives
    4                       pmf.py         one component's probability G / H
    10 to 12, and the last  this file      the mixture Z, the log-likelihood, and its gradient
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bmmjax._numerics.arrays import materialise, reduce_slices
from bmmjax.betabinom.pmf import align, log_pmf_with_gradient


class Params(NamedTuple):
    """A mixture's parameters, each of shape (K,)."""

    weights: Array
    alpha: Array
    beta: Array


def _prepare(params: Params, h: ArrayLike, n: ArrayLike) -> tuple[Params, Array, Array]:
    """Give everything one rank and a leading component axis, so that observations fill the vectors."""
    weights, alpha, beta = (jnp.asarray(part) for part in params)
    if not weights.shape[-1:] == alpha.shape[-1:] == beta.shape[-1:] != ():
        raise ValueError(
            "weights, alpha and beta need one entry per component, "
            f"but their shapes are {weights.shape}, {alpha.shape} and {beta.shape}."
        )
    weights, alpha, beta = jnp.broadcast_arrays(weights, alpha, beta)
    h, n, alpha, beta = align(jnp.asarray(h)[..., None], jnp.asarray(n)[..., None], alpha, beta)
    weights = weights.astype(alpha.dtype).reshape(alpha.shape)
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), (Params(weights, alpha, beta), h, n))


def _value_and_scores(params: Params, h: Array, n: Array) -> tuple[Array, Params]:
    """Each observation's log-probability and its derivatives (equations 10 and 12, and the last four)."""
    component = materialise(log_pmf_with_gradient, h, n, params.alpha, params.beta)
    # The weights stay out of logarithms, so that one of exactly 0 keeps its one-sided derivative.
    peak = lax.stop_gradient(reduce_slices(jnp.maximum, component.value + jnp.log(params.weights)))[None]
    ceiling = 0.8 * math.log(jnp.finfo(peak.dtype).max)
    relative = jnp.exp(jnp.minimum(component.value - jnp.where(jnp.isneginf(peak), 0, peak), ceiling))
    total = jnp.where(jnp.isneginf(peak), 1, reduce_slices(jnp.add, params.weights * relative)[None])
    responsibility = params.weights * relative / total
    scores = Params(relative / total, responsibility * component.d_alpha, responsibility * component.d_beta)
    return (peak + jnp.log(total))[0], scores


@jax.custom_jvp
def _mixture_log_pmf(params: Params, h: Array, n: Array) -> Array:
    return _value_and_scores(params, h, n)[0]


@_mixture_log_pmf.defjvp
def _mixture_log_pmf_jvp(
    primals: tuple[Params, Array, Array], tangents: tuple[Params, Array, Array]
) -> tuple[Array, Array]:
    value, scores = _value_and_scores(*primals)
    return value, jnp.sum(sum(score * step for score, step in zip(scores, tangents[0], strict=True)), 0)


@jax.jit
def mixture_log_pmf(params: Params, h: ArrayLike, n: ArrayLike) -> Array:
    """ln Σ_k w_k BetaBinomial(h | n, α_k, β_k) for each observation.

    The parameters' last axis is the component. Any axes before it broadcast against the counts.
    """
    return _mixture_log_pmf(*_prepare(params, h, n))


def _weighted_sum(values: Array, sample_weight: ArrayLike | None) -> Array:
    if sample_weight is None:
        return jnp.sum(values)
    weight = jnp.broadcast_to(jnp.asarray(sample_weight), values.shape)
    return jnp.sum(weight * jnp.where((weight == 0) & ~jnp.isfinite(values), 0, values))


@jax.jit
def log_likelihood(
    params: Params, h: ArrayLike, n: ArrayLike, sample_weight: ArrayLike | None = None
) -> Array:
    """The log-likelihood Σ_i c_i ln Σ_k w_k BetaBinomial(h_i | n_i, α_k, β_k), with c the sample weights.

    The binomial coefficient is included. `jax.grad` of this function is the hand-derived `gradient`.

    >>> params = Params(jnp.array([0.5, 0.5]), jnp.array([1.0, 1.0]), jnp.array([1.0, 1.0]))
    >>> round(float(log_likelihood(params, jnp.array([0, 2]), 3)), 4)  # twice ln(1/4)
    -2.7726

    Reference: J. D. M. Rennie, "A Bayesian 2-Mixture Model" (2005), equation 11.
    """
    return _weighted_sum(mixture_log_pmf(params, h, n), sample_weight)


@jax.jit
def gradient(params: Params, h: ArrayLike, n: ArrayLike, sample_weight: ArrayLike | None = None) -> Params:
    """The hand-derived partial derivatives of `log_likelihood`.

    With p_ik the pmf of observation i under component k, Z_i = Σ_k w_k p_ik and s = α + β:

        ∂l/∂w_k = Σ_i p_ik / Z_i
        ∂l/∂α_k = Σ_i (w_k p_ik / Z_i) [ψ(s_k) − ψ(α_k) − ψ(s_k + n_i) + ψ(α_k + h_i)]

    and likewise for β with n − h for h. The weights are free and unnormalised, so the paper's ∂l/∂λ
    is the difference of the two weight derivatives.

    >>> params = Params(jnp.array([1.0]), jnp.array([1.0]), jnp.array([1.0]))
    >>> round(float(gradient(params, 1, 1).alpha[0]), 4)  # of ln(α / (α + β))
    0.5

    Reference: J. D. M. Rennie, "A Bayesian 2-Mixture Model" (2005), equations 12 to 16.
    """
    _, scores = _value_and_scores(*_prepare(params, h, n))
    total = jax.vmap(_weighted_sum, (0, None))
    return Params(*(total(score, sample_weight) for score in scores))
