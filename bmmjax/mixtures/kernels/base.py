"""The interface of a kernel.

A kernel is an exponential family: log f(x | atom) = natural(atom) · features(x). `statistics` are sums
of features, with any leading axes. Atoms and hyperparameters are dictionaries of arrays, and atoms have
the leading axes of the statistics that they came from.
"""

import abc
import dataclasses
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from bmmjax._numerics.arrays import stage
from bmmjax._numerics.noise import Noise

Arrays: TypeAlias = dict[str, Array]


class Block(NamedTuple):
    """Some rows, which run along the last axis."""

    values: Array  # (columns, rows); a missing value is 0, or its latest imputation
    observed: Array  # (columns, rows), or (columns, 1) if the rows all miss the same
    variance: Array  # (columns, rows or 1): of the rounding within a cell


class Student(NamedTuple):
    """Student's t distributions."""

    location: Array
    scale: Array
    df: Array


@dataclasses.dataclass(frozen=True)
class Kernel(abc.ABC):
    """A kernel is hashable and holds no data, so that it can be a static argument of `jit`."""

    incomplete: bool = dataclasses.field(default=False, kw_only=True, repr=False)

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The number of columns."""

    @property
    @abc.abstractmethod
    def n_features(self) -> int: ...

    @property
    def height(self) -> int:
        """The number of values that the sampler keeps for a row: its columns, and any latent ones."""
        return self.width

    @property
    def imputes(self) -> bool:
        """Whether missing or latent values are drawn. Otherwise missing ones have features of 0."""
        return False

    def for_data(self, x: NDArray) -> Self:
        """This kernel, ready for the missing values of x if it has any."""
        return dataclasses.replace(self, incomplete=bool(np.isnan(x).any()))

    @abc.abstractmethod
    def features(self, block: Block) -> Array:
        """(features, rows)."""

    @abc.abstractmethod
    def natural(self, atoms: Arrays) -> Array: ...

    @abc.abstractmethod
    def initial_hyper(self) -> Arrays: ...

    @abc.abstractmethod
    def update_hyper(self, noise: Noise, hyper: Arrays, atoms: Arrays, occupied: Array) -> Arrays:
        """A Markov step given the occupied atoms. The others must be drawn again afterwards."""

    @abc.abstractmethod
    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array: ...

    @abc.abstractmethod
    def plug_in(self, statistics: Array, hyper: Arrays) -> Arrays:
        """Atoms at the centre of their posterior."""

    @abc.abstractmethod
    def draw(self, noise: Noise, statistics: Array, hyper: Arrays) -> Arrays:
        """Atoms from their posterior."""

    @abc.abstractmethod
    def predictive(self, statistics: Array, hyper: Arrays, block: Block) -> Arrays:
        """Each cluster's law of a new row, with its atom integrated out, over the columns that `block` has.

        The clusters may each have hyperparameters of their own, along a first axis.
        """

    @abc.abstractmethod
    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        """(clusters, rows), with missing values integrated out."""

    def log_left_out(self, statistics: Array, hyper: Arrays, block: Block, labels: Array) -> Array:
        """The predictive density of each row in its own cluster, as if the cluster did not hold it."""

        def of_row(rest: Array, row: Block) -> Array:
            return self.log_predictive(self.predictive(rest[None], hyper, row), row)[0, 0]

        rows = Block(*(jnp.broadcast_to(field, block.values.shape).T[..., None] for field in block))
        return jax.vmap(of_row)(statistics[labels] - self.features(block).T, rows)

    @abc.abstractmethod
    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        """Hyperparameters and atoms, as numpyro sample statements."""

    @abc.abstractmethod
    def simulate(self, key: Array, atoms: Arrays) -> Array:
        """One row for each atom, as (rows, columns)."""

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        """(atoms, rows), with missing values integrated out."""
        return self.natural(atoms) @ stage(self.features, block)

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        """What the label draw weighs, given the rows' current labels and imputations."""
        return self.log_density(atoms, block)

    def impute(self, noise: Noise, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        """The block's values once its labels have gone from `old` to `new`."""
        return block.values

    def with_latent(self, values: Array) -> Array:
        """From (..., width, rows) to the (..., height, rows) that a chain starts with."""
        return values

    def update_latent(self, noise: Noise, hyper: Arrays, blocks: Block, valid: Array) -> tuple[Arrays, Array]:
        """After `impute`, a Markov step for the latent values of a stack of all blocks, and for their law."""
        return hyper, blocks.values

    def positions(self, block: Block) -> Array:
        """Coordinates by which a proposed split finds rows that lie near each other."""
        return block.values

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        """The first column, which is missing, given the others. The arrays broadcast to (clusters, rows)."""
        raise NotImplementedError(f"{type(self).__name__} cannot predict a number.")


@dataclasses.dataclass(frozen=True)
class NumericKernel(Kernel):
    """A kernel for `columns` real numbers."""

    columns: int

    @property
    def width(self) -> int:
        return self.columns
