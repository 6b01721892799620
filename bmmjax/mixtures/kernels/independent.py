"""Normal kernels whose columns are independent within a component."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaln

from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.special import log
from bmmjax.mixtures.kernels import wishart
from bmmjax.mixtures.kernels.base import Arrays, Block, RealKernel, Student

_NORMAL_DF = 1e9  # the degrees of freedom of a Student's t that stands for a normal


@dataclasses.dataclass(frozen=True)
class _IndependentNormal(RealKernel):
    """An atom is a `mean` and a `precision` for each column. Missing values are summed out."""

    @property
    def n_statistics(self) -> int:
        return 2 * self.columns + (self.columns if self.incomplete else 1)

    def row_statistics(self, block: Block) -> Array:
        x, squares = block.values, block.values**2 + block.rounding_variance
        if not self.incomplete:
            return jnp.concatenate([x, squares, jnp.ones_like(x[:1])])
        return jnp.concatenate(
            [jnp.where(block.observed, part, 0) for part in (x, squares, jnp.ones_like(x))]
        )

    def _sums(self, statistics: Array) -> list[Array]:
        """The sums of x and of x², and the counts."""
        return jnp.split(statistics, [self.columns, 2 * self.columns], -1)

    def natural_parameters(self, atoms: Arrays) -> Array:
        mean, precision = atoms["mean"], atoms["precision"]
        constant = (jnp.log(precision / (2 * math.pi)) - precision * mean**2) / 2
        constant = constant if self.incomplete else constant.sum(-1, keepdims=True)
        return jnp.concatenate([precision * mean, -precision / 2, constant], -1)

    def simulate(self, key: Array, atoms: Arrays, given: Array | None) -> Array:
        return atoms["mean"] + jax.random.normal(key, atoms["mean"].shape) / jnp.sqrt(atoms["precision"])


@dataclasses.dataclass(frozen=True)
class DiagonalNormal(_IndependentNormal):
    """Normal rows of `columns` numbers. Each component has a separate variance in each column."""

    def initial_hyper(self) -> Arrays:
        return wishart.initial(1) | {"variance": jnp.full(self.columns, 0.3)}

    def _posterior(self, statistics: Array, hyper: Arrays) -> tuple[Array, Array, Array, Array]:
        sums, squares, count = self._sums(statistics)
        strength, df = hyper["strength"][..., None] + count, hyper["df"][..., None]
        scatter = df * hyper["variance"] + squares - sums**2 / strength
        return strength, df + count, sums / strength, scatter

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        count, precision = counted.sum(), atoms["precision"]
        prior_df, prior_inverse = wishart.scale_prior(1)

        def total(values: Array) -> Array:
            return jnp.where(counted[:, None], values, 0).sum(0)

        gammas = jnp.exp(stream.log_gamma(jnp.full(self.columns, (prior_df + count * hyper["df"]) / 2)))
        variance = 2 * gammas / (prior_inverse + hyper["df"] * total(precision))
        discrepancy = total(variance * precision - jnp.log(variance * precision)).sum()
        numbers = count * self.columns
        return {
            "df": wishart.update_df(stream, hyper["df"], 1, numbers, discrepancy),
            "strength": wishart.update_strength(stream, numbers, total(precision * atoms["mean"] ** 2).sum()),
            "variance": variance,
        }

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        def normaliser(strength: Array, df: Array, _: Array, scatter: Array) -> Array:
            return (gammaln(df / 2) - (df * jnp.log(math.pi * scatter) + jnp.log(strength)) / 2).sum(-1)

        prior = self._posterior(jnp.zeros(self.n_statistics), hyper)
        return normaliser(*self._posterior(statistics, hyper)) - normaliser(*prior)

    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        _, df, mean, scatter = self._posterior(statistics, hyper)
        return {"mean": mean, "precision": df / scatter}

    def draw_atoms(self, stream: RandomStream, statistics: Array, hyper: Arrays) -> Arrays:
        strength, df, mean, scatter = self._posterior(statistics, hyper)
        precision = 2 * jnp.exp(stream.log_gamma(jnp.broadcast_to(df / 2, mean.shape))) / scatter
        return {
            "mean": mean + stream.normal(mean.shape) / jnp.sqrt(strength * precision),
            "precision": precision,
        }

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        strength, df, mean, scatter = self._posterior(statistics, hyper)
        df, scatter = jnp.broadcast_to(df, mean.shape), scatter * (1 + 1 / strength)
        normaliser = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(math.pi * scatter) / 2
        return {"mean": mean, "scatter": scatter, "df": df, "normaliser": normaliser}

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        def add_column(j: Array, total: Array) -> Array:
            mean, scatter, df, normaliser = (
                predictive[name][:, j, None] for name in ("mean", "scatter", "df", "normaliser")
            )
            decay = (df + 1) / 2 * log(1 + (block.values[j] - mean) ** 2 * (1 / scatter))
            return total + jnp.where(block.observed[j], normaliser - decay, 0)

        start = jnp.zeros((len(predictive["mean"]), block.values.shape[1]))
        return lax.fori_loop(0, self.columns, add_column, start)

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        mean, scatter, df = (predictive[name][:, :1] for name in ("mean", "scatter", "df"))
        return Student(mean, jnp.sqrt(scatter / df), df)

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        hyper, (prior_df, prior_inverse) = wishart.sample_df_and_strength(1), wishart.scale_prior(1)
        typical = dist.Gamma(prior_df / 2, prior_inverse / 2).expand([self.columns])
        hyper["variance"] = numpyro.sample("typical_variance", typical.to_event(1))
        relative = dist.Gamma(hyper["df"] / 2, hyper["df"] / 2).expand([n_components, self.columns])
        precision = numpyro.sample("relative_precision", relative.to_event(2)) / hyper["variance"]
        means = dist.Normal(0, 1 / jnp.sqrt(hyper["strength"] * precision))
        return hyper, {"mean": numpyro.sample("centres", means.to_event(2)), "precision": precision}

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        return wishart.df_and_strength_sites(hyper, 1) | {
            "typical_variance": hyper["variance"],
            "relative_precision": atoms["precision"] * hyper["variance"],
            "centres": atoms["mean"],
        }


@dataclasses.dataclass(frozen=True)
class KnownVarianceNormal(_IndependentNormal):
    """Normal rows of `columns` numbers with a given `variance`, one for all columns or one for each.

    Means are N(0, `prior_variance`). With the defaults this is the kernel of Franzolini (2024).
    """

    variance: float | tuple[float, ...] = 0.1
    prior_variance: float = 1.0

    def _atoms(self, mean: Array) -> Arrays:
        return {"mean": mean, "precision": jnp.broadcast_to(1 / jnp.array(self.variance), mean.shape)}

    def _posterior(self, statistics: Array) -> tuple[Array, Array]:
        """The mean and the variance of the component's mean."""
        (sums, _, count), variance = self._sums(statistics), jnp.array(self.variance)
        uncertainty = jnp.broadcast_to(1 / (1 / self.prior_variance + count / variance), sums.shape)
        return uncertainty * sums / variance, uncertainty

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        mean, uncertainty = self._posterior(statistics)
        at_zero = statistics @ self.natural_parameters(self._atoms(jnp.zeros(self.columns)))
        return at_zero + (mean**2 / uncertainty + jnp.log(uncertainty / self.prior_variance)).sum(-1) / 2

    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        return self._atoms(self._posterior(statistics)[0])

    def draw_atoms(self, stream: RandomStream, statistics: Array, hyper: Arrays) -> Arrays:
        mean, uncertainty = self._posterior(statistics)
        return self._atoms(mean + stream.normal(mean.shape) * jnp.sqrt(uncertainty))

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        mean, uncertainty = self._posterior(statistics)
        return {"mean": mean, "precision": 1 / (uncertainty + jnp.array(self.variance))}

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        return Student(
            predictive["mean"][:, :1], predictive["precision"][:, :1] ** -0.5, jnp.array(_NORMAL_DF)
        )

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        means = dist.Normal(0, math.sqrt(self.prior_variance)).expand([n_components, self.columns])
        return {}, self._atoms(numpyro.sample("centres", means.to_event(2)))

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        return {"centres": atoms["mean"]}
