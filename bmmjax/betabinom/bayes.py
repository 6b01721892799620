"""The beta-binomial mixture for numpyro: a distribution, and a model for full Bayesian inference."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from bmmjax.betabinom.likelihood import Params, mixture_log_pmf
from bmmjax.betabinom.pmf import logit_log_pmf


class MixtureDistribution(dist.Distribution):
    """Successes in `total_count` trials from a mixture of beta-binomials, on the stable log-pmf.

    The last axis of `weights`, `alpha` and `beta` is the component. Their other axes broadcast with
    `total_count` to the batch shape, so each observation can have different parameters.

    >>> uniform = MixtureDistribution(jnp.ones(1), jnp.ones(1), jnp.ones(1), total_count=3)
    >>> round(float(jnp.exp(uniform.log_prob(2))), 4)
    0.25
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "weights": constraints.simplex,
        "alpha": constraints.independent(constraints.positive, 1),
        "beta": constraints.independent(constraints.positive, 1),
        "total_count": constraints.nonnegative_integer,
    }

    def __init__(
        self,
        weights: ArrayLike,
        alpha: ArrayLike,
        beta: ArrayLike,
        total_count: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        parts = [
            jnp.atleast_1d(jnp.asarray(part, jnp.result_type(jnp.asarray(part), float)))
            for part in (weights, alpha, beta)
        ]
        # Broadcasting would repeat a weight for each row, so that the weights add up to more than 1.
        if {part.shape[-1] for part in parts[1:]} - {1, parts[0].shape[-1]}:
            raise ValueError(
                f"weights, alpha and beta have the shapes {[part.shape for part in parts]}, but "
                "the last axis of each must be the component. For one value per row, write alpha[:, None]."
            )
        self.weights, self.alpha, self.beta = jnp.broadcast_arrays(*parts)
        self.total_count = jnp.asarray(total_count)
        batch_shape = jnp.broadcast_shapes(self.weights.shape[:-1], self.total_count.shape)
        super().__init__(batch_shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    def log_prob(self, value: ArrayLike) -> Array:
        # Outside the support this is −inf already. numpyro's check fails on NumPy data under `jit`.
        return mixture_log_pmf(Params(self.weights, self.alpha, self.beta), value, self.total_count)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        component_key, rate_key, count_key = jax.random.split(key, 3)
        shape = (*sample_shape, *self.batch_shape)
        weights, alpha, beta = (
            jnp.broadcast_to(part, (*shape, part.shape[-1])) for part in (self.weights, self.alpha, self.beta)
        )
        component = jax.random.categorical(component_key, jnp.log(weights))[..., None]
        alpha, beta = (jnp.take_along_axis(part, component, -1)[..., 0] for part in (alpha, beta))
        rate = jax.random.beta(rate_key, alpha, beta)
        trials = jnp.broadcast_to(self.total_count, shape).astype(int)
        return jnp.minimum(jax.random.binomial(count_key, trials, rate).astype(int), trials)

    def _moments(self) -> tuple[Array, Array, Array]:
        """The trials, and the mean and the variance of the rate."""
        size = self.alpha + self.beta
        means = self.alpha / size
        mean = jnp.sum(self.weights * means, -1)
        variance = jnp.sum(
            self.weights * (means * (1 - means) / (1 + size) + (means - mean[..., None]) ** 2), -1
        )
        n, mean, variance = jnp.broadcast_arrays(self.total_count.astype(mean.dtype), mean, variance)
        return n, mean, variance

    @property
    def mean(self) -> Array:
        n, mean, _ = self._moments()
        return n * mean

    @property
    def variance(self) -> Array:
        n, mean, variance = self._moments()
        return n * (mean * (1 - mean) + (n - 1) * variance)


class LogitBetaBinomial(dist.Distribution):
    """One beta-binomial, by the logits of its mean and its overdispersion. It is finite at any logits.

    >>> round(float(LogitBetaBinomial(0.0, -jnp.log(2.0), total_count=3).log_prob(2)), 4)  # uniform: ln(1/4)
    -1.3863
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "logit_mean": constraints.real,
        "logit_overdispersion": constraints.real,
        "total_count": constraints.nonnegative_integer,
    }

    def __init__(
        self,
        logit_mean: ArrayLike,
        logit_overdispersion: ArrayLike,
        total_count: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        parts = [jnp.asarray(part) for part in (logit_mean, logit_overdispersion, total_count)]
        self.logit_mean, self.logit_overdispersion, self.total_count = parts
        super().__init__(jnp.broadcast_shapes(*(part.shape for part in parts)), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    def log_prob(self, value: ArrayLike) -> Array:
        return logit_log_pmf(value, self.total_count, self.logit_mean, self.logit_overdispersion)

    def _as_mixture(self) -> MixtureDistribution:
        """With shapes that a float can hold, which no sample or moment could tell from the true ones."""
        mean, size = (
            self.logit_mean.clip(-45, 45)[..., None],
            jnp.exp(-self.logit_overdispersion.clip(-30, 20))[..., None],
        )
        return MixtureDistribution(
            jnp.ones(1), jax.nn.sigmoid(mean) * size, jax.nn.sigmoid(-mean) * size, self.total_count
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._as_mixture().sample(key, sample_shape)

    @property
    def mean(self) -> Array:
        return self._as_mixture().mean

    @property
    def variance(self) -> Array:
        return self._as_mixture().variance


def mixture_model(
    h: ArrayLike | None, n: ArrayLike, n_components: int = 2, sample_weight: ArrayLike | None = None
) -> None:
    """A numpyro model of `h` successes in `n` trials. With `h=None` it simulates them.

    The sites `weights`, `mean`, `overdispersion`, `alpha` and `beta` have one entry per component, in the
    order of the means. The prior is weak: uniform weights, Jeffreys' prior on each mean, and a density
    of 1 / (ρ + 1/depth) on each overdispersion ρ, where depth is Σn² / Σn.
    """
    successes = None if h is None else jnp.asarray(h)
    trials = jnp.atleast_1d(jnp.asarray(n))
    if successes is not None:
        successes, trials = jnp.broadcast_arrays(successes, trials)
    frequency = jnp.ones(trials.shape) if sample_weight is None else jnp.asarray(sample_weight, float)
    depth = jnp.maximum(
        jnp.sum(frequency * trials * trials) / jnp.maximum(jnp.sum(frequency * trials), 1e-30), 1
    )

    weights = jnp.ones(1)
    if n_components == 1:
        numpyro.deterministic("weights", weights)
    else:
        weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(n_components)))
    # Sums of uniform gaps are sorted uniform numbers, and sin² turns those into Jeffreys' prior.
    gaps = numpyro.sample("mean_gaps", dist.Dirichlet(jnp.ones(n_components + 1)))
    mean, rest = (
        jnp.sin(jnp.pi / 2 * part) ** 2 for part in (gaps.cumsum()[:-1], gaps[::-1].cumsum()[-2::-1])
    )
    level = numpyro.sample("overdispersion_level", dist.Uniform(0, 1).expand([n_components]).to_event(1))
    overdispersion = jnp.expm1(level * jnp.log1p(depth)) / depth
    size = -(1 + depth) * jnp.expm1((level - 1) * jnp.log1p(depth)) / (depth * overdispersion)

    numpyro.deterministic("mean", mean)
    numpyro.deterministic("overdispersion", overdispersion)
    alpha, beta = numpyro.deterministic("alpha", mean * size), numpyro.deterministic("beta", rest * size)
    # A scale must be positive, so rows of weight 0 are masked instead.
    with (
        numpyro.plate("observations", len(trials)),
        numpyro.handlers.scale(scale=jnp.where(frequency > 0, frequency, 1)),
        numpyro.handlers.mask(mask=True if sample_weight is None else frequency > 0),
    ):
        numpyro.sample("h", MixtureDistribution(weights, alpha, beta, trials), obs=successes)
