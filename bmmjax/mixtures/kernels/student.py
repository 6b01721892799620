"""Kernels with heavy tails, so that an outlier stays in its cluster.

A row is normal with its cluster's precision times a latent scale u ~ Gamma(τ/2, τ/2), which makes it
Student's t with τ degrees of freedom. All clusters share τ. A few gross outliers among normal rows would
not lower τ, and would each open a cluster. So a small share of rows are strays, which are Cauchy and ten
times as wide: u ~ Gamma(1/2, 100/2).

Given the scales, the normal kernels' conjugate steps apply to weighted rows. Labels and τ are drawn with
the scales summed out, since either would hardly move given them.
"""

import abc
import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bmmjax._numerics import shards
from bmmjax._numerics.arrays import stage
from bmmjax._numerics.noise import Noise
from bmmjax._numerics.special import log
from bmmjax._numerics.triangular import log_diagonal
from bmmjax.mixtures.kernels.base import Arrays, Block, NumericKernel
from bmmjax.mixtures.kernels.full import FullNormal
from bmmjax.mixtures.kernels.independent import DiagonalNormal

# ln(τ − ½) ~ N(ln 20, 1.5²), which leaves room for Cauchy tails and for normal ones.
_LEAST_DF, _TYPICAL_DF, _DF_SPREAD = 0.5, 20.0, 1.5
_STRAY_DF, _STRAY_SPREAD = 1.0, 100.0
_LOG_2PI = math.log(2 * math.pi)


def _own(by_atom: Array, labels: Array) -> Array:
    return jnp.take_along_axis(by_atom, labels[None], 0, mode="clip")[0]


@dataclasses.dataclass(frozen=True)
class _HeavyTails(NumericKernel):
    """Goes before a normal kernel among the bases. A row's latent values are its squared distance and u."""

    tail_df: float | None = None
    stray_share: float = 0.01

    @property
    @abc.abstractmethod
    def _normal(self) -> FullNormal | DiagonalNormal: ...

    @abc.abstractmethod
    def _dimension(self, block: Block) -> Array | int:
        """How many of a row's values the sampler scores."""

    @abc.abstractmethod
    def _counts(self, block: Block) -> Array:
        """The features that count rows, which the scales do not weigh."""

    @abc.abstractmethod
    def _peak(self, atoms: Arrays, block: Block) -> Array:
        """The normal kernel's `label_scores` at a distance of 0."""

    @property
    def height(self) -> int:
        return self.columns + 2

    @property
    def imputes(self) -> bool:
        return True

    def _plain(self, block: Block) -> Block:
        return block._replace(values=block.values[: self.columns])

    def _with_df(self, atoms: Arrays, hyper: Arrays) -> Arrays:
        return atoms | {"tail_df": jnp.broadcast_to(hyper["tails"], atoms["mean"].shape[:-1])}

    def features(self, block: Block) -> Array:
        return jnp.concatenate(
            [self._normal.features(self._plain(block)) * block.values[-1], self._counts(block)]
        )

    def _posterior(self, statistics: Array, hyper: Arrays) -> tuple[Array, Array, Array, Array]:
        weighted, counts = jnp.split(statistics, [self._normal.n_features], -1)
        strength, df, mean, scatter = self._normal._posterior(weighted, hyper)
        return strength, hyper["df"] + counts.reshape(df.shape), mean, scatter

    def initial_hyper(self) -> Arrays:
        return self._normal.initial_hyper() | {"tails": jnp.array(float(self.tail_df or _TYPICAL_DF))}

    def update_hyper(self, noise: Noise, hyper: Arrays, atoms: Arrays, occupied: Array) -> Arrays:
        return hyper | self._normal.update_hyper(noise, hyper, atoms, occupied)

    def draw(self, noise: Noise, statistics: Array, hyper: Arrays) -> Arrays:
        return self._with_df(super().draw(noise, statistics, hyper), hyper)  # type: ignore[safe-super]

    def plug_in(self, statistics: Array, hyper: Arrays) -> Arrays:
        return self._with_df(super().plug_in(statistics, hyper), hyper)  # type: ignore[safe-super]

    def _log_constants(self, df: Array, spread: Array) -> Array:
        """What scales ~ Gamma(df/2, spread/2) add to a normal's peak. The last axis is the dimension."""
        half, dimension = df[..., None] / 2, np.arange(self.columns + 1)
        return gammaln(half + dimension / 2) - gammaln(half) - dimension / 2 * jnp.log(spread[..., None] / 2)

    def _log_parts(self, df: Array, dimension: Array | int, distance: Array) -> tuple[Array, Array]:
        """The joint log-density of a row and of its being regular, or a stray, less the normal's peak."""

        def part(share: float, df: Array, spread: Array) -> Array:
            constant = stage(self._log_constants, df, spread)[..., jnp.atleast_1d(dimension)] + jnp.log(share)
            return constant - (df[..., None] + dimension) / 2 * log(1 + distance * (1 / spread[..., None]))

        stray = jnp.array(_STRAY_DF), jnp.array(_STRAY_SPREAD)
        return part(1 - self.stray_share, df, df), part(self.stray_share, *stray)

    def _log_student(self, atoms: Arrays, peak: Array, distance: Array, dimension: Array | int) -> Array:
        regular, stray = self._log_parts(atoms["tail_df"], dimension, distance)
        return peak + jnp.maximum(regular, stray) + log(1 + jnp.exp(-jnp.abs(regular - stray)))

    def _draw_strays(self, noise: Noise, df: Array, dimension: Array | int, distance: Array) -> Array:
        regular, stray = self._log_parts(df, dimension, distance)
        return noise.uniform(distance.shape) * (1 + jnp.exp(regular - stray)) <= 1

    def _draw_scales(
        self, noise: Noise, df: Array, dimension: Array | int, distance: Array, strays: Array
    ) -> Array:
        gammas = noise.many_gammas((jnp.where(strays, _STRAY_DF, df) + dimension) / 2)
        return 2 * gammas / (jnp.where(strays, _STRAY_SPREAD, df) + distance)

    def _distances(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        scores = self._normal.label_scores(atoms, self._plain(block), labels)
        return jnp.maximum(2 * (self._peak(atoms, block) - scores), 0)

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        distances = self._distances(atoms, block, labels)
        return self._log_student(atoms, self._peak(atoms, block), distances, self._dimension(block))

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        return self.label_scores(atoms, block, jnp.zeros((), int))

    def with_latent(self, values: Array) -> Array:
        distance = (values**2).sum(-2, keepdims=True)
        return jnp.concatenate([values, distance, jnp.ones_like(distance)], -2)

    def impute(self, noise: Noise, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        return block.values.at[-2].set(_own(self._distances(atoms, block, new), new))

    def update_latent(self, noise: Noise, hyper: Arrays, blocks: Block, valid: Array) -> tuple[Arrays, Array]:
        distance, dimension, df = blocks.values[..., -2, :], self._dimension(blocks), hyper["tails"]
        own_noise = shards.for_rows(noise)
        strays = self._draw_strays(own_noise, df, dimension, distance)
        if self.tail_df is None:
            df = self._next_df(noise, df, dimension, distance, valid & ~strays)
        scales = self._draw_scales(own_noise, df, dimension, distance, strays)
        return hyper | {"tails": df}, blocks.values.at[..., -1, :].set(scales)

    def _next_df(
        self, noise: Noise, df: Array, dimension: Array | int, distance: Array, counted: Array
    ) -> Array:
        """A Metropolis step of random length, since the posterior's width depends on τ and on the rows."""

        def log_density(df: Array) -> Array:
            prior = -0.5 * (jnp.log((df - _LEAST_DF) / _TYPICAL_DF) / _DF_SPREAD) ** 2
            terms = stage(lambda df: self._log_parts(df, dimension, distance)[0], df)
            return prior + shards.total(jnp.where(counted, terms, 0).sum())

        length = 2 * (counted.size * shards.count()) ** (-noise.uniform() / 2)
        new = _LEAST_DF + (df - _LEAST_DF) * jnp.exp(length * noise.normal())
        return jnp.where(jnp.log(noise.uniform()) < log_density(new) - log_density(df), new, df)

    def positions(self, block: Block) -> Array:
        # An outlier would otherwise anchor nearly every proposed split.
        return jnp.clip(block.values[: self.columns], -4, 4)

    def predictive(self, statistics: Array, hyper: Arrays, block: Block) -> Arrays:
        raise NotImplementedError("Heavy tails have no closed predictive distribution. Average log_density.")

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        hyper, atoms = self._normal.sample_prior(n_components)
        hyper["tails"] = self.initial_hyper()["tails"]
        if self.tail_df is None:
            excess = numpyro.sample("tail_excess", dist.LogNormal(math.log(_TYPICAL_DF), _DF_SPREAD))
            hyper["tails"] = _LEAST_DF + excess
        return hyper, self._with_df(atoms, hyper)

    def simulate(self, key: Array, atoms: Arrays) -> Array:
        keys, df = jax.random.split(key, 3), atoms["tail_df"][..., None]
        strays = jax.random.bernoulli(keys[0], self.stray_share, df.shape)
        scales = 2 * jax.random.gamma(keys[1], jnp.where(strays, _STRAY_DF, df) / 2)
        scales /= jnp.where(strays, _STRAY_SPREAD, df)
        return atoms["mean"] + (self._normal.simulate(keys[2], atoms) - atoms["mean"]) / jnp.sqrt(scales)


@dataclasses.dataclass(frozen=True)
class DiagonalStudent(_HeavyTails, DiagonalNormal):
    """`DiagonalNormal` with heavy tails. `tail_df` is learned unless given. `stray_share` may be 0."""

    @property
    def _normal(self) -> DiagonalNormal:
        return DiagonalNormal(self.columns, incomplete=self.incomplete)

    @property
    def n_features(self) -> int:
        return self._normal.n_features + (self.columns if self.incomplete else 1)

    def _dimension(self, block: Block) -> Array | int:
        return block.observed.sum(-2) if self.incomplete else self.columns

    def _counts(self, block: Block) -> Array:
        return block.observed.astype(float) if self.incomplete else jnp.ones_like(block.values[:1])

    def _peak(self, atoms: Arrays, block: Block) -> Array:
        each = (jnp.log(atoms["precision"]) - _LOG_2PI) / 2
        return each @ block.observed if self.incomplete else each.sum(-1, keepdims=True)

    def natural(self, atoms: Arrays) -> Array:
        natural, peak = self._normal.natural(atoms), (jnp.log(atoms["precision"]) - _LOG_2PI) / 2
        peak = peak if self.incomplete else peak.sum(-1, keepdims=True)
        return jnp.concatenate([natural.at[..., 2 * self.columns :].add(-peak), peak], -1)


@dataclasses.dataclass(frozen=True)
class FullStudent(_HeavyTails, FullNormal):
    """`FullNormal` with heavy tails. `tail_df` is learned unless given. `stray_share` may be 0."""

    @property
    def _normal(self) -> FullNormal:
        return FullNormal(self.columns, incomplete=self.incomplete)

    @property
    def n_features(self) -> int:
        return self._normal.n_features + 1

    def _dimension(self, block: Block) -> int:
        return self.columns

    def _counts(self, block: Block) -> Array:
        return jnp.ones_like(block.values[:1])

    def _complete_peak(self, atoms: Arrays) -> Array:
        return log_diagonal(atoms["root"])[..., None] - self.columns / 2 * _LOG_2PI

    def _peak(self, atoms: Arrays, block: Block) -> Array:
        if not self.incomplete:
            return self._complete_peak(atoms)
        deviation, _ = self._standardised_gaps(atoms, self._plain(block), jnp.zeros(1, int))
        return self._complete_peak(atoms) + jnp.log(deviation) @ ~block.observed

    def natural(self, atoms: Arrays) -> Array:
        peak = self._complete_peak(atoms)
        return jnp.concatenate([self._normal.natural(atoms).at[..., :1].add(-peak), peak], -1)

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        if not self.incomplete:
            return super().log_density(atoms, block)
        # The peak depends on which columns a row has, so it is the density of a row at the mean.
        plain, centred = self._plain(block), atoms | {"mean": jnp.zeros_like(atoms["mean"])}
        peak = self._normal.log_density(centred, Block(0 * plain.values, plain.observed, 0 * plain.variance))
        distance = jnp.maximum(2 * (peak - self._normal.log_density(atoms, plain)), 0)
        return self._log_student(atoms, peak, distance, block.observed.sum(0))

    def impute(self, noise: Noise, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        if self.incomplete:
            # Stretched about its mean by the root of its scale, a row is normal.
            distance, plain = _own(self._distances(atoms, block, old), new), self._plain(block)
            law = atoms["tail_df"][0], self.columns, distance
            stretch = jnp.sqrt(self._draw_scales(noise, *law, self._draw_strays(noise, *law)))
            mean = atoms["mean"][new].T
            centre = jnp.where(block.observed, mean, atoms["mean"][old].T)
            stretched = plain._replace(values=centre + (plain.values - centre) * stretch)
            drawn = mean + (self._normal.impute(noise, atoms, stretched, old, new) - mean) / stretch
            values = block.values.at[: self.columns].set(jnp.where(block.observed, plain.values, drawn))
            block = block._replace(values=values)
        return super().impute(noise, atoms, block, old, new)
