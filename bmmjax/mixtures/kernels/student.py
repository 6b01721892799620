"""Kernels with heavy tails, so that an outlier stays in its cluster.

A row is normal with its component's precision times a latent scale u ~ Gamma(τ/2, τ/2), which makes it
Student's t with τ degrees of freedom. All components share τ. A few gross outliers among normal rows would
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
from bmmjax._numerics.arrays import materialise
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.special import log
from bmmjax._numerics.triangular import gram, invert_lower, log_diagonal
from bmmjax.mixtures.kernels import marginals
from bmmjax.mixtures.kernels.base import Arrays, Block, RealKernel, Student
from bmmjax.mixtures.kernels.full import FullNormal
from bmmjax.mixtures.kernels.independent import DiagonalNormal

# ln(τ − ½) ~ N(ln 20, 1.5²), which leaves room for Cauchy tails and for normal ones.
_LEAST_DF, _TYPICAL_DF, _DF_SD = 0.5, 20.0, 1.5
_STRAY_DF, _STRAY_RATE = 1.0, 100.0
_LOG_2PI = math.log(2 * math.pi)


def _at_labels(by_atom: Array, labels: Array) -> Array:
    return jnp.take_along_axis(by_atom, labels[None], 0, mode="clip")[0]


@dataclasses.dataclass(frozen=True)
class _HeavyTails(RealKernel):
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
        """The statistics that count rows, which the scales do not weigh."""

    @abc.abstractmethod
    def _peak(self, atoms: Arrays, block: Block) -> Array:
        """The normal kernel's `label_scores` at a distance of 0."""

    @property
    def n_sampled(self) -> int:
        return self.columns + 2

    @property
    def has_latent(self) -> bool:
        return True

    def _plain(self, block: Block) -> Block:
        return block._replace(values=block.values[: self.columns])

    def _with_df(self, atoms: Arrays, hyper: Arrays) -> Arrays:
        return atoms | {"tail_df": jnp.broadcast_to(hyper["tails"], atoms["mean"].shape[:-1])}

    def row_statistics(self, block: Block) -> Array:
        return jnp.concatenate(
            [self._normal.row_statistics(self._plain(block)) * block.values[-1], self._counts(block)]
        )

    def _posterior(self, statistics: Array, hyper: Arrays) -> tuple[Array, Array, Array, Array]:
        weighted, counts = jnp.split(statistics, [self._normal.n_statistics], -1)
        strength, df, mean, scatter = self._normal._posterior(weighted, hyper)
        return strength, hyper["df"] + counts.reshape(df.shape), mean, scatter

    def initial_hyper(self) -> Arrays:
        return self._normal.initial_hyper() | {"tails": jnp.array(float(self.tail_df or _TYPICAL_DF))}

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        return hyper | self._normal.update_hyper(stream, hyper, atoms, counted)

    def draw_atoms(self, stream: RandomStream, statistics: Array, hyper: Arrays) -> Arrays:
        return self._with_df(super().draw_atoms(stream, statistics, hyper), hyper)  # type: ignore[safe-super]

    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        return self._with_df(super().central_atoms(statistics, hyper), hyper)  # type: ignore[safe-super]

    def _log_constants(self, df: Array, rate: Array) -> Array:
        """What scales ~ Gamma(df/2, rate/2) add to a normal's peak. The last axis is the dimension."""
        half, dimension = df[..., None] / 2, np.arange(self.columns + 1)
        return gammaln(half + dimension / 2) - gammaln(half) - dimension / 2 * jnp.log(rate[..., None] / 2)

    def _log_parts(self, df: Array, dimension: Array | int, distance: Array) -> tuple[Array, Array]:
        """The joint log-density of a row and of its being regular, or a stray, less the normal's peak."""

        def part(share: float, df: Array, rate: Array) -> Array:
            constant = materialise(self._log_constants, df, rate)[..., jnp.atleast_1d(dimension)] + jnp.log(
                share
            )
            return constant - (df[..., None] + dimension) / 2 * log(1 + distance * (1 / rate[..., None]))

        stray = jnp.array(_STRAY_DF), jnp.array(_STRAY_RATE)
        return part(1 - self.stray_share, df, df), part(self.stray_share, *stray)

    def _log_student(self, atoms: Arrays, peak: Array, distance: Array, dimension: Array | int) -> Array:
        regular, stray = self._log_parts(atoms["tail_df"], dimension, distance)
        return peak + jnp.maximum(regular, stray) + log(1 + jnp.exp(-jnp.abs(regular - stray)))

    def _draw_strays(self, stream: RandomStream, df: Array, dimension: Array | int, distance: Array) -> Array:
        regular, stray = self._log_parts(df, dimension, distance)
        return stream.uniform(distance.shape) * (1 + jnp.exp(regular - stray)) <= 1

    def _draw_scales(
        self, stream: RandomStream, df: Array, dimension: Array | int, distance: Array, strays: Array
    ) -> Array:
        gammas = stream.many_gammas((jnp.where(strays, _STRAY_DF, df) + dimension) / 2)
        return 2 * gammas / (jnp.where(strays, _STRAY_RATE, df) + distance)

    def _distances(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        scores = self._normal.label_scores(atoms, self._plain(block), labels)
        return jnp.maximum(2 * (self._peak(atoms, block) - scores), 0)

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        distances = self._distances(atoms, block, labels)
        peak, dimension = self._peak(atoms, block), self._dimension(block)
        return materialise(lambda distances: self._log_student(atoms, peak, distances, dimension), distances)

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        return self.label_scores(atoms, block, jnp.zeros((), int))

    def with_latent(self, values: Array) -> Array:
        distance = (values**2).sum(-2, keepdims=True)
        return jnp.concatenate([values, distance, jnp.ones_like(distance)], -2)

    def impute(self, stream: RandomStream, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        return block.values.at[-2].set(_at_labels(self._distances(atoms, block, new), new))

    def update_latent(
        self, stream: RandomStream, hyper: Arrays, blocks: Block, valid: Array
    ) -> tuple[Arrays, Array]:
        distance, dimension, df = blocks.values[..., -2, :], self._dimension(blocks), hyper["tails"]
        row_stream = shards.for_rows(stream)
        strays = self._draw_strays(row_stream, df, dimension, distance)
        if self.tail_df is None:
            df = self._next_df(stream, df, dimension, distance, valid & ~strays)
        scales = self._draw_scales(row_stream, df, dimension, distance, strays)
        return hyper | {"tails": df}, blocks.values.at[..., -1, :].set(scales)

    def _next_df(
        self, stream: RandomStream, df: Array, dimension: Array | int, distance: Array, counted: Array
    ) -> Array:
        """A Metropolis step of random length, since the posterior's width depends on τ and on the rows."""

        def log_density(df: Array) -> Array:
            prior = -0.5 * (jnp.log((df - _LEAST_DF) / _TYPICAL_DF) / _DF_SD) ** 2
            by_row = materialise(lambda df: self._log_parts(df, dimension, distance)[0], df)
            return prior + shards.total(jnp.where(counted, by_row, 0).sum())

        length = 2 * (counted.size * shards.count()) ** (-stream.uniform() / 2)
        new = _LEAST_DF + (df - _LEAST_DF) * jnp.exp(length * stream.normal())
        return jnp.where(jnp.log(stream.uniform()) < log_density(new) - log_density(df), new, df)

    def positions(self, block: Block, hyper: Arrays) -> Array:
        # An outlier would otherwise anchor nearly every proposed split.
        return jnp.clip(block.values[: self.columns], -4, 4)

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        """The atoms stay as drawn, since with heavy tails they cannot be integrated out."""
        return atoms

    def _conditional(self, df: Array, size: Array, distance: Array, mean: Array, variance: Array) -> Student:
        """The regular and the stray part, from the normal's conditional given `size` observed columns."""
        log_shares = jax.nn.log_softmax(jnp.stack(self._log_parts(df, size, distance)), axis=0)
        dfs, rates = (jnp.stack([df, jnp.full_like(df, x)])[..., None] for x in (_STRAY_DF, _STRAY_RATE))
        return Student(mean, jnp.sqrt(variance * (rates + distance) / (dfs + size)), dfs + size, log_shares)

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        tails = {"tail_excess": hyper["tails"] - _LEAST_DF} if self.tail_df is None else {}
        return self._normal.site_values(stream, hyper, atoms) | tails

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        hyper, atoms = self._normal.sample_prior(n_components)
        hyper["tails"] = self.initial_hyper()["tails"]
        if self.tail_df is None:
            excess = numpyro.sample("tail_excess", dist.LogNormal(math.log(_TYPICAL_DF), _DF_SD))
            hyper["tails"] = _LEAST_DF + excess
        return hyper, self._with_df(atoms, hyper)

    def simulate(self, key: Array, atoms: Arrays, given: Array | None) -> Array:
        keys, df = jax.random.split(key, 3), atoms["tail_df"][..., None]
        strays = jax.random.bernoulli(keys[0], float(self.stray_share), df.shape)
        scales = 2 * jax.random.gamma(keys[1], jnp.where(strays, _STRAY_DF, df) / 2)
        scales /= jnp.where(strays, _STRAY_RATE, df)
        return atoms["mean"] + (self._normal.simulate(keys[2], atoms, given) - atoms["mean"]) / jnp.sqrt(
            scales
        )


@dataclasses.dataclass(frozen=True)
class DiagonalStudent(_HeavyTails, DiagonalNormal):
    """`DiagonalNormal` with heavy tails. `tail_df` is learned unless given. `stray_share` may be 0."""

    @property
    def _normal(self) -> DiagonalNormal:
        return DiagonalNormal(self.columns, incomplete=self.incomplete)

    @property
    def n_statistics(self) -> int:
        return self._normal.n_statistics + (self.columns if self.incomplete else 1)

    def _dimension(self, block: Block) -> Array | int:
        return block.observed.sum(-2) if self.incomplete else self.columns

    def _counts(self, block: Block) -> Array:
        return block.observed.astype(float) if self.incomplete else jnp.ones_like(block.values[:1])

    def _peak(self, atoms: Arrays, block: Block) -> Array:
        each = (jnp.log(atoms["precision"]) - _LOG_2PI) / 2
        return each @ block.observed if self.incomplete else each.sum(-1, keepdims=True)

    def natural_parameters(self, atoms: Arrays) -> Array:
        natural, peak = self._normal.natural_parameters(atoms), (jnp.log(atoms["precision"]) - _LOG_2PI) / 2
        peak = peak if self.incomplete else peak.sum(-1, keepdims=True)
        return jnp.concatenate([natural.at[..., 2 * self.columns :].add(-peak), peak], -1)

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        return dataclasses.replace(self, incomplete=True).log_density(predictive, block)

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        distance = dataclasses.replace(self, incomplete=True)._distances(
            predictive, block, jnp.zeros((), int)
        )
        mean, variance = predictive["mean"][:, :1], 1 / predictive["precision"][:, :1]
        return self._conditional(predictive["tail_df"], block.observed.sum(0), distance, mean, variance)


@dataclasses.dataclass(frozen=True)
class FullStudent(_HeavyTails, FullNormal):
    """`FullNormal` with heavy tails. `tail_df` is learned unless given. `stray_share` may be 0."""

    @property
    def _normal(self) -> FullNormal:
        return FullNormal(self.columns, incomplete=self.incomplete)

    @property
    def n_statistics(self) -> int:
        return self._normal.n_statistics + 1

    def _dimension(self, block: Block) -> int:
        return self.columns

    def _counts(self, block: Block) -> Array:
        return jnp.ones_like(block.values[:1])

    def _complete_peak(self, atoms: Arrays) -> Array:
        return log_diagonal(atoms["root"])[..., None] - self.columns / 2 * _LOG_2PI

    def _peak(self, atoms: Arrays, block: Block) -> Array:
        if not self.incomplete:
            return self._complete_peak(atoms)
        deviation, _ = self._standard_scores(atoms, self._plain(block), jnp.zeros(1, int))
        return self._complete_peak(atoms) + jnp.log(deviation) @ ~block.observed

    def natural_parameters(self, atoms: Arrays) -> Array:
        peak = self._complete_peak(atoms)
        return jnp.concatenate([self._normal.natural_parameters(atoms).at[..., :1].add(-peak), peak], -1)

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        if not self.incomplete:
            return super().log_density(atoms, block)
        # The peak depends on which columns a row has, so it is the density of a row at the mean.
        plain, centred = self._plain(block), atoms | {"mean": jnp.zeros_like(atoms["mean"])}
        peak = self._normal.log_density(
            centred, Block(0 * plain.values, plain.observed, 0 * plain.rounding_variance)
        )
        distance = jnp.maximum(2 * (peak - self._normal.log_density(atoms, plain)), 0)
        return self._log_student(atoms, peak, distance, block.observed.sum(0))

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        covariance = gram(jnp.swapaxes(invert_lower(atoms["root"]), 1, 2))
        return marginals.restrict(atoms["mean"], covariance, observed)._asdict() | {
            "tail_df": atoms["tail_df"]
        }

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        distance, log_determinant, *_ = self._predictive_distances(predictive, block)
        size = block.observed.sum(0)
        return self._log_student(predictive, -(log_determinant + size * _LOG_2PI) / 2, distance, size)

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        distance, _, mean, variance = self._predictive_distances(predictive, block)
        return self._conditional(predictive["tail_df"], block.observed.sum(0), distance, mean, variance)

    def impute(self, stream: RandomStream, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        if self.incomplete:
            # Stretched about its mean by the root of its scale, a row is normal.
            distance, plain = _at_labels(self._distances(atoms, block, old), new), self._plain(block)
            arguments = atoms["tail_df"][0], self.columns, distance
            stretch = jnp.sqrt(self._draw_scales(stream, *arguments, self._draw_strays(stream, *arguments)))
            mean = atoms["mean"][new].T
            centre = jnp.where(block.observed, mean, atoms["mean"][old].T)
            stretched = plain._replace(values=centre + (plain.values - centre) * stretch)
            drawn = mean + (self._normal.impute(stream, atoms, stretched, old, new) - mean) / stretch
            values = block.values.at[: self.columns].set(jnp.where(block.observed, plain.values, drawn))
            block = block._replace(values=values)
        return super().impute(stream, atoms, block, old, new)
