"""The normal kernel with a full covariance matrix."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaln

from bmmjax._numerics.arrays import stage
from bmmjax._numerics.noise import Noise
from bmmjax._numerics.special import log
from bmmjax._numerics.triangular import cholesky, gram, invert_lower, log_diagonal, solve_lower, transform
from bmmjax.mixtures.kernels import marginals, wishart
from bmmjax.mixtures.kernels.base import Arrays, Block, NumericKernel, Student

_LOG_2PI = math.log(2 * math.pi)


@dataclasses.dataclass(frozen=True)
class FullNormal(NumericKernel):
    """Normal rows of `columns` numbers. Each cluster has a covariance matrix of its own.

    An atom is a `mean` and the lower-triangular `root` R of its precision RᵀR. Missing values are imputed.
    """

    @property
    def n_features(self) -> int:
        return (self.columns + 1) * (self.columns + 2) // 2

    @property
    def imputes(self) -> bool:
        return self.incomplete

    def features(self, block: Block) -> Array:
        return marginals.products(block.values, block.variance)

    def natural(self, atoms: Arrays) -> Array:
        constant = log_diagonal(atoms["root"]) - self.columns / 2 * _LOG_2PI
        is_first = np.arange(self.n_features) == 0
        return constant[..., None] * is_first - marginals.quadratic_weights(atoms["mean"], atoms["root"]) / 2

    def initial_hyper(self) -> Arrays:
        return wishart.initial(self.columns) | {"covariance": 0.3 * jnp.eye(self.columns)}

    def _posterior(self, statistics: Array, hyper: Arrays) -> tuple[Array, Array, Array, Array]:
        """The posterior's κ, ν, mean and scatter matrix."""
        position = np.zeros((self.columns + 1,) * 2, int)
        position[np.triu_indices(self.columns + 1)] = np.arange(self.n_features)
        count, sums = statistics[..., 0], statistics[..., 1 : self.columns + 1]
        strength = hyper["strength"] + count
        mean = sums / strength[..., None]
        squares = statistics[..., np.maximum(position, position.T)[1:, 1:]]
        prior_scatter = hyper["df"][..., None, None] * hyper["covariance"]
        scatter = prior_scatter + squares - sums[..., None] * mean[..., None, :]
        return strength, hyper["df"] + count, mean, scatter

    def update_hyper(self, noise: Noise, hyper: Arrays, atoms: Arrays, occupied: Array) -> Arrays:
        q, count = self.columns, occupied.sum()
        roots = jnp.where(occupied[:, None, None], atoms["root"], 0)
        precision = gram(roots.reshape(-1, q))
        prior_df, prior_inverse = wishart.scale_prior(q)
        inverse_scale = prior_inverse * jnp.eye(q) + hyper["df"] * precision
        root = wishart.draw_root(noise, prior_df + count * hyper["df"], inverse_scale)
        covariance = gram(root)
        half_log_determinants = jnp.where(occupied, log_diagonal(atoms["root"]) + log_diagonal(root), 0)
        discrepancy = jnp.sum(covariance * precision) - 2 * half_log_determinants.sum()
        return {
            "df": wishart.update_df(noise, hyper["df"], q, count, discrepancy),
            "strength": wishart.update_strength(
                noise, count * q, jnp.sum(transform(roots, atoms["mean"]) ** 2)
            ),
            "covariance": covariance,
        }

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        q, flat = self.columns, statistics.reshape(-1, self.n_features)
        # The first row is an empty cluster, whose normaliser is the prior's.
        strength, df, _, scatter = self._posterior(jnp.pad(flat, ((1, 0), (0, 0))), hyper)
        normaliser = wishart.log_multigamma(df / 2, q) - df * log_diagonal(cholesky(scatter))
        normaliser -= q / 2 * (jnp.log(strength) + df * math.log(math.pi))
        return (normaliser[1:] - normaliser[0]).reshape(statistics.shape[:-1])

    def plug_in(self, statistics: Array, hyper: Arrays) -> Arrays:
        _, df, mean, scatter = self._posterior(statistics, hyper)
        return {"mean": mean, "root": invert_lower(cholesky(scatter / df[..., None, None]))}

    def draw(self, noise: Noise, statistics: Array, hyper: Arrays) -> Arrays:
        strength, df, mean, scatter = self._posterior(statistics, hyper)
        root = wishart.draw_root(noise, df, scatter)
        white = noise.normal(mean.shape) / jnp.sqrt(strength)[..., None]
        return {"mean": mean + transform(invert_lower(root), white), "root": root}

    def _log_normaliser(self, strength: Array, df: Array, size: Array) -> Array:
        """The normaliser of the predictive density of `size` columns, but for the determinant."""
        half_df, spread = (df - self.columns + 1) / 2, math.pi * (1 + 1 / strength)
        return gammaln(half_df + size / 2) - gammaln(half_df) - size / 2 * jnp.log(spread)

    def predictive(self, statistics: Array, hyper: Arrays, block: Block) -> Arrays:
        strength, df, mean, scatter = self._posterior(statistics, hyper)
        strength, df, sizes = strength[:, None], df[:, None], jnp.arange(self.columns + 1)
        return marginals.restrict(mean, scatter, block.observed)._asdict() | {
            "normaliser": stage(self._log_normaliser, strength, df, sizes),
            "widening": 1 + 1 / strength,
            "df": df - self.columns + 1,
        }

    def _predictive_distances(self, predictive: Arrays, block: Block) -> marginals.Distances:
        normals = marginals.Normals._make(predictive[name] for name in marginals.Normals._fields)
        return marginals.distances(normals, block.values, block.observed)

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        (distance, log_determinant, *_), size = (
            self._predictive_distances(predictive, block),
            block.observed.sum(0),
        )
        decay = (predictive["df"] + size) * log(1 + distance * (1 / predictive["widening"]))
        return predictive["normaliser"][:, size] - (log_determinant + decay) / 2

    def log_left_out(self, statistics: Array, hyper: Arrays, block: Block, labels: Array) -> Array:
        """Removing a row is a rank-one change to the scatter. Only its cell variance stays there."""
        strength, df, mean, scatter = self._posterior(statistics, hyper)
        normals = marginals.restrict(mean, scatter, block.observed)
        distance, log_determinant = (
            jnp.broadcast_to(x, (len(x), len(labels)))[labels, jnp.arange(len(labels))]
            for x in marginals.distances(normals, block.values, block.observed)[:2]
        )
        strength, df, size = strength[labels], df[labels], block.observed.sum(0)
        shrinkage = jnp.log(jnp.maximum(1 - distance / (1 - 1 / strength), 1e-15))
        constant = self._log_normaliser(strength - 1, df - 1, size)
        return constant + ((df - self.columns - 1 + size) * shrinkage - log_determinant) / 2

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        distance, _, location, variance = self._predictive_distances(predictive, block)
        df = predictive["df"] + block.observed.sum(0)
        return Student(location, jnp.sqrt(variance * (predictive["widening"] + distance) / df), df)

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        q, hyper = self.columns, wishart.sample_df_and_strength(self.columns)

        def wishart_root(name: str, df: Array, inverse_scale: Array) -> Array:
            gammas = numpyro.sample(f"{name}_gammas", dist.Gamma(wishart.bartlett_shapes(df, q)).to_event())
            normals = numpyro.sample(f"{name}_normals", dist.Normal().expand((*df.shape, q, q)).to_event())
            return wishart.bartlett_root(gammas, normals, inverse_scale)

        prior_df, prior_inverse = wishart.scale_prior(q)
        hyper["covariance"] = gram(
            wishart_root("covariance", jnp.array(prior_df), prior_inverse * jnp.eye(q))
        )
        root = wishart_root(
            "precision", jnp.full(n_components, hyper["df"]), hyper["df"] * hyper["covariance"]
        )
        spread = dist.MultivariateNormal(
            jnp.zeros(q), scale_tril=invert_lower(root) / jnp.sqrt(hyper["strength"])
        )
        return hyper, {"mean": numpyro.sample("centres", spread.to_event(1)), "root": root}

    def simulate(self, key: Array, atoms: Arrays) -> Array:
        return atoms["mean"] + solve_lower(atoms["root"], jax.random.normal(key, atoms["mean"].shape))

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        if not self.incomplete:
            return super().log_density(atoms, block)

        mean, root = atoms["mean"], atoms["root"]
        measure = marginals.shared_deviance if block.observed.shape[1] == 1 else marginals.row_deviance
        deviance = measure(mean, root, block.values, block.observed) + block.observed.sum(0) * _LOG_2PI
        return -(deviance + (root**2).sum(1) @ block.variance) / 2

    def _standardised_gaps(self, atoms: Arrays, block: Block, labels: Array) -> tuple[Array, Array]:
        """Each atom's standard deviations, and each value's distance from its own atom in those."""
        deviation = jnp.sqrt((invert_lower(atoms["root"]) ** 2).sum(-1))
        return deviation, (block.values - atoms["mean"][labels].T) / deviation[labels].T

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        """An imputed value keeps its standard score across labels. Held fixed, it would pin the label."""
        if not self.incomplete:
            return super().log_density(atoms, block)
        root = atoms["root"]
        deviation, gaps = self._standardised_gaps(atoms, block, labels)
        centred = jnp.where(
            block.observed, block.values - atoms["mean"][..., None], deviation[..., None] * gaps
        )
        constant = (
            log_diagonal(root)[:, None] - ((root**2).sum(1) @ block.variance + self.columns * _LOG_2PI) / 2
        )
        return constant - ((root @ centred) ** 2).sum(1) / 2 + jnp.log(deviation) @ ~block.observed

    def impute(self, noise: Noise, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        if not self.incomplete:
            return block.values
        deviation, gaps = self._standardised_gaps(atoms, block, old)
        mean, precision, white = atoms["mean"][new].T, gram(atoms["root"]), noise.normal(gaps.shape)

        def redraw(j: Array, centred: Array) -> Array:
            row = precision[new, j].T
            drawn = centred[j] - (row * centred).sum(0) / row[j] + white[j] / jnp.sqrt(row[j])
            return centred.at[j].set(jnp.where(block.observed[j], centred[j], drawn))

        centred = jnp.where(block.observed, block.values - mean, deviation[new].T * gaps)
        return jnp.where(block.observed, block.values, mean + lax.fori_loop(0, self.columns, redraw, centred))
