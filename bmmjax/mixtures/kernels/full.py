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

from bmmjax._numerics.arrays import materialise
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.special import log
from bmmjax._numerics.triangular import cholesky, gram, invert_lower, log_diagonal, solve_lower, transform
from bmmjax.mixtures.kernels import marginals, wishart
from bmmjax.mixtures.kernels.base import Arrays, Block, RealKernel, Student

_LOG_2PI = math.log(2 * math.pi)


@dataclasses.dataclass(frozen=True)
class FullNormal(RealKernel):
    """Normal rows of `columns` numbers. Each component has a separate covariance matrix.

    An atom is a `mean` and the lower-triangular `root` R of its precision RᵀR. Missing values are imputed.
    """

    @property
    def n_statistics(self) -> int:
        return (self.columns + 1) * (self.columns + 2) // 2

    @property
    def has_latent(self) -> bool:
        return self.incomplete

    def row_statistics(self, block: Block) -> Array:
        return marginals.products(block.values, block.rounding_variance)

    def natural_parameters(self, atoms: Arrays) -> Array:
        constant = log_diagonal(atoms["root"]) - self.columns / 2 * _LOG_2PI
        is_first = np.arange(self.n_statistics) == 0
        return constant[..., None] * is_first - marginals.quadratic_weights(atoms["mean"], atoms["root"]) / 2

    def initial_hyper(self) -> Arrays:
        return wishart.initial(self.columns) | {"covariance": 0.3 * jnp.eye(self.columns)}

    def _posterior(self, statistics: Array, hyper: Arrays) -> tuple[Array, Array, Array, Array]:
        """The posterior's κ, ν, mean and scatter matrix."""
        position = np.zeros((self.columns + 1,) * 2, int)
        position[np.triu_indices(self.columns + 1)] = np.arange(self.n_statistics)
        count, sums = statistics[..., 0], statistics[..., 1 : self.columns + 1]
        strength = hyper["strength"] + count
        mean = sums / strength[..., None]
        squares = statistics[..., np.maximum(position, position.T)[1:, 1:]]
        prior_scatter = hyper["df"][..., None, None] * hyper["covariance"]
        scatter = prior_scatter + squares - sums[..., None] * mean[..., None, :]
        return strength, hyper["df"] + count, mean, scatter

    def _typical_prior(self, hyper: Arrays) -> tuple[Array, Array]:
        """The degrees of freedom of W's prior, and the inverse of its scale matrix."""
        df, inverse = wishart.scale_prior(self.columns)
        return jnp.array(df), inverse * jnp.eye(self.columns)

    def _sample_typical_prior(self) -> Arrays:
        """Any hyperparameters that `_typical_prior` reads."""
        return {}

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        q, count = self.columns, counted.sum()
        roots = jnp.where(counted[:, None, None], atoms["root"], 0)
        precision = gram(roots.reshape(-1, q))
        prior_df, prior_inverse = self._typical_prior(hyper)
        root = wishart.draw_root(
            stream, prior_df + count * hyper["df"], prior_inverse + hyper["df"] * precision
        )
        covariance = gram(root)
        half_log_determinants = jnp.where(counted, log_diagonal(atoms["root"]) + log_diagonal(root), 0)
        discrepancy = jnp.sum(covariance * precision) - 2 * half_log_determinants.sum()
        return hyper | {
            "df": wishart.update_df(stream, hyper["df"], q, count, discrepancy),
            "strength": wishart.update_strength(
                stream, count * q, jnp.sum(transform(roots, atoms["mean"]) ** 2)
            ),
            "covariance": covariance,
        }

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        q, flat = self.columns, statistics.reshape(-1, self.n_statistics)
        # The first row is an empty component, whose normaliser is the prior's.
        strength, df, _, scatter = self._posterior(jnp.pad(flat, ((1, 0), (0, 0))), hyper)
        normaliser = wishart.log_multigamma(df / 2, q) - df * log_diagonal(cholesky(scatter))
        normaliser -= q / 2 * (jnp.log(strength) + df * math.log(math.pi))
        return (normaliser[1:] - normaliser[0]).reshape(statistics.shape[:-1])

    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        _, df, mean, scatter = self._posterior(statistics, hyper)
        return {"mean": mean, "root": invert_lower(cholesky(scatter / df[..., None, None]))}

    def draw_atoms(self, stream: RandomStream, statistics: Array, hyper: Arrays) -> Arrays:
        strength, df, mean, scatter = self._posterior(statistics, hyper)
        root = wishart.draw_root(stream, df, scatter)
        white = stream.normal(mean.shape) / jnp.sqrt(strength)[..., None]
        return {"mean": mean + transform(invert_lower(root), white), "root": root}

    def _log_normaliser(self, strength: Array, df: Array, size: Array) -> Array:
        """The normaliser of the predictive density of `size` columns, but for the determinant."""
        half_df, widening = (df - self.columns + 1) / 2, math.pi * (1 + 1 / strength)
        return gammaln(half_df + size / 2) - gammaln(half_df) - size / 2 * jnp.log(widening)

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        strength, df, mean, scatter = self._posterior(statistics, hyper)
        strength, df, sizes = strength[:, None], df[:, None], jnp.arange(self.columns + 1)
        return marginals.restrict(mean, scatter, observed)._asdict() | {
            "normaliser": materialise(self._log_normaliser, strength, df, sizes),
            "widening": 1 + 1 / strength,
            "df": df - self.columns + 1,
        }

    def _predictive_distances(self, predictive: Arrays, block: Block) -> marginals.Distances:
        normals = marginals.Normals._make(predictive[name] for name in marginals.Normals._fields)
        return marginals.distances(normals, block.values, block.observed)

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        distance, log_determinant, *_ = self._predictive_distances(predictive, block)
        size = block.observed.sum(0)
        decay = (predictive["df"] + size) * log(1 + distance * (1 / predictive["widening"]))
        return predictive["normaliser"][:, size] - (log_determinant + decay) / 2

    def log_left_out(self, statistics: Array, hyper: Arrays, block: Block, labels: Array) -> Array:
        """Removing a row is a rank-one change to the scatter. Only its rounding variance stays there."""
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
        q, hyper = self.columns, wishart.sample_df_and_strength(self.columns) | self._sample_typical_prior()
        typical = gram(wishart.sample_root("covariance", *self._typical_prior(hyper)))
        root = wishart.sample_root("precision", jnp.full(n_components, hyper["df"]), hyper["df"] * typical)
        scale = invert_lower(root) / jnp.sqrt(hyper["strength"])
        mean = numpyro.sample("centres", dist.MultivariateNormal(jnp.zeros(q), scale_tril=scale).to_event(1))
        return hyper | {"covariance": typical}, {"mean": mean, "root": root}

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        q, typical = self.columns, hyper["covariance"]
        typical_root = jnp.flip(cholesky(jnp.flip(typical))).T
        return (
            wishart.df_and_strength_sites(hyper, q)
            | wishart.root_sites(stream, "covariance", typical_root, self._typical_prior(hyper)[1])
            | wishart.root_sites(stream, "precision", atoms["root"], hyper["df"] * typical)
            | {"centres": atoms["mean"]}
        )

    def simulate(self, key: Array, atoms: Arrays, given: Array | None) -> Array:
        return atoms["mean"] + solve_lower(atoms["root"], jax.random.normal(key, atoms["mean"].shape))

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        if not self.incomplete:
            return super().log_density(atoms, block)

        mean, root = atoms["mean"], atoms["root"]
        measure = marginals.shared_deviance if block.observed.shape[1] == 1 else marginals.row_deviance
        deviance = measure(mean, root, block.values, block.observed) + block.observed.sum(0) * _LOG_2PI
        return -(deviance + (root**2).sum(1) @ block.rounding_variance) / 2

    def _standard_scores(self, atoms: Arrays, block: Block, labels: Array) -> tuple[Array, Array]:
        """Each atom's standard deviations, and each value's standard score under the atom of its label."""
        deviation = jnp.sqrt((invert_lower(atoms["root"]) ** 2).sum(-1))
        return deviation, (block.values - atoms["mean"][labels].T) / deviation[labels].T

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        """An imputed value keeps its standard score across labels. Held fixed, it would pin the label."""
        if not self.incomplete:
            return super().log_density(atoms, block)
        root = atoms["root"]
        deviation, scores = self._standard_scores(atoms, block, labels)
        centred = jnp.where(
            block.observed, block.values - atoms["mean"][..., None], deviation[..., None] * scores
        )
        constant = (
            log_diagonal(root)[:, None]
            - ((root**2).sum(1) @ block.rounding_variance + self.columns * _LOG_2PI) / 2
        )
        return constant - ((root @ centred) ** 2).sum(1) / 2 + jnp.log(deviation) @ ~block.observed

    def impute(self, stream: RandomStream, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        if not self.incomplete:
            return block.values
        deviation, scores = self._standard_scores(atoms, block, old)
        mean, precision, white = atoms["mean"][new].T, gram(atoms["root"]), stream.normal(scores.shape)

        def redraw(j: Array, centred: Array) -> Array:
            row = precision[new, j].T
            drawn = centred[j] - (row * centred).sum(0) / row[j] + white[j] / jnp.sqrt(row[j])
            return centred.at[j].set(jnp.where(block.observed[j], centred[j], drawn))

        centred = jnp.where(block.observed, block.values - mean, deviation[new].T * scores)
        return jnp.where(block.observed, block.values, mean + lax.fori_loop(0, self.columns, redraw, centred))
