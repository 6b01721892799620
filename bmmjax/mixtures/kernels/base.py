"""What a mixture needs from its kernel, which is the distribution of a row within one component.

A component's parameters are its atom, and those that all components share are the hyperparameters. Both
are dictionaries of arrays, and the components run along the first axis of the atoms.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers

from bmmjax._numerics.arrays import AnyArray, materialise
from bmmjax._numerics.random_stream import RandomStream

Arrays: TypeAlias = dict[str, Array]


class Block(NamedTuple):
    """Some rows, which run along the last axis of every field."""

    values: AnyArray  # (columns, rows); a missing value is 0, or its latest imputation
    observed: AnyArray  # (columns, rows), or (columns, 1) if all rows miss the same columns
    rounding_variance: AnyArray  # (columns, rows) or (columns, 1)
    given: AnyArray = None  # (n_given, rows): values that are not modelled, such as trials or covariates


SumByComponent: TypeAlias = Callable[[Callable[[Block, Array], Array]], Array]
"""Takes a function of a block and its labels that returns (m, rows), and returns its (components, m) sums."""


class Student(NamedTuple):
    """Mixtures of Student's t with one location. The fields broadcast to (parts, components, rows)."""

    location: Array
    scale: Array
    df: Array
    log_share: Array | float = 0.0  # of each part


@dataclasses.dataclass(frozen=True)
class Kernel(abc.ABC):
    """The distribution of a row within one component, and the prior on its parameters.

    A subclass is a frozen dataclass that holds settings and no data, so that it can be a static argument of
    `jit`. It supplies `width`, `sample_prior`, `log_density`, `update_atoms` and `simulate`.
    """

    incomplete: bool = dataclasses.field(default=False, kw_only=True, repr=False)

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The number of columns that are modelled."""

    @abc.abstractmethod
    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        """The hyperparameters and the atoms, from numpyro sample statements."""

    @abc.abstractmethod
    def log_density(self, atoms: Arrays, block: Block) -> Array:
        """(components, rows): the log-density of each row's observed values."""

    @abc.abstractmethod
    def update_atoms(
        self, stream: RandomStream, hyper: Arrays, atoms: Arrays, sum_by_component: SumByComponent
    ) -> Arrays:
        """A Markov step that keeps the posterior of the atoms, given the labels and the hyperparameters."""

    @abc.abstractmethod
    def simulate(self, key: Array, atoms: Arrays, given: Array | None) -> Array:
        """One row for each atom, as (rows, columns). `given` is (n_given, rows)."""

    # The members below have defaults that suit most kernels.

    @property
    def n_given(self) -> int:
        """The number of given values that each row carries."""
        return 0

    @property
    def column_kinds(self) -> tuple[str, ...]:
        """How an estimator encodes each column for this kernel: "raw", "standardised" or as a "category"."""
        return ("raw",) * self.width

    @property
    def is_conjugate(self) -> bool:
        return False

    @property
    def factors(self) -> tuple["Kernel", ...]:
        """The kernels that take the columns in turn."""
        return (self,)

    def for_data(self, x: NDArray) -> Self:
        """This kernel, with `incomplete` saying whether x has missing values."""
        return dataclasses.replace(self, incomplete=bool(np.isnan(x).any()))

    def initial_parameters(self, n_components: int) -> tuple[Arrays, Arrays]:
        return handlers.seed(self.sample_prior, 0)(n_components)

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        """A Markov step given the `counted` atoms. Those are all, unless the kernel is conjugate."""
        if hyper:
            raise NotImplementedError(f"{type(self).__name__} has hyperparameters, so it needs update_hyper.")
        return hyper

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        """The inverse of `sample_prior`: values of its sample sites that give these parameters."""
        return hyper | atoms

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        """The log-densities that the label draw weighs, which may depend on latent values."""
        return self.log_density(atoms, block)

    # The sampler can keep latent values for each row: imputations, or further columns after the data's.

    @property
    def has_latent(self) -> bool:
        return False

    @property
    def n_sampled(self) -> int:
        """The number of values that the sampler keeps for a row."""
        return self.width

    def with_latent(self, values: Array) -> Array:
        """From (..., width, rows) to the (..., n_sampled, rows) that a chain starts with."""
        return values

    def impute(self, stream: RandomStream, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        """The block's values once its labels have gone from `old` to `new`."""
        return block.values

    def update_latent(
        self, stream: RandomStream, hyper: Arrays, blocks: Block, valid: Array
    ) -> tuple[Arrays, Array]:
        """After `impute`, a Markov step for the latent values of all blocks, and their hyperparameters."""
        return hyper, blocks.values


@dataclasses.dataclass(frozen=True)
class ConjugateKernel(Kernel):
    """An exponential family with a conjugate prior: ln f(x | atom) = natural_parameters · row_statistics.

    The atoms can then be integrated out. That allows split-merge moves, which mix far better than label
    draws alone, and smoother predictions. `statistics` are sums of `row_statistics`, with any leading axes.
    """

    @property
    @abc.abstractmethod
    def n_statistics(self) -> int: ...

    @abc.abstractmethod
    def row_statistics(self, block: Block) -> Array:
        """(n_statistics, rows)."""

    @abc.abstractmethod
    def natural_parameters(self, atoms: Arrays) -> Array: ...

    @abc.abstractmethod
    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        """The log-density of a component's rows, with its atom integrated out."""

    @abc.abstractmethod
    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        """Atoms at the centre of their posterior."""

    @abc.abstractmethod
    def draw_atoms(self, stream: RandomStream, statistics: Array, hyper: Arrays) -> Arrays:
        """Atoms from their posterior."""

    @property
    def is_conjugate(self) -> bool:
        return True

    def initial_hyper(self) -> Arrays:
        return super().initial_parameters(1)[0]

    def initial_parameters(self, n_components: int) -> tuple[Arrays, Arrays]:
        hyper = self.initial_hyper()
        return hyper, self.central_atoms(jnp.zeros((n_components, self.n_statistics)), hyper)

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        return self.natural_parameters(atoms) @ materialise(self.row_statistics, block)

    def update_atoms(
        self, stream: RandomStream, hyper: Arrays, atoms: Arrays, sum_by_component: SumByComponent
    ) -> Arrays:
        return self.draw_atoms(stream, sum_by_component(lambda block, _: self.row_statistics(block)), hyper)

    def update_collapsed(self, stream: RandomStream, hyper: Arrays, statistics: Array) -> Arrays:
        """A further Markov step for the hyperparameters, with the atoms integrated out."""
        return hyper

    def positions(self, block: Block, hyper: Arrays) -> Array:
        """Coordinates by which a proposed split finds rows that lie near each other."""
        return block.values

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        """Each component's distribution of a new row that has at most the `observed` columns.

        The components come from many draws, so the hyperparameters also run along the first axis. A kernel
        integrates its atoms out where that has a closed form, and otherwise uses the drawn ones.
        """
        return atoms

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        """(components, rows): the log-density of each row's observed values."""
        return dataclasses.replace(self, incomplete=True).log_density(predictive, block)

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        """The predictive distribution of the first column, which is missing, given the others."""
        raise NotImplementedError(f"{type(self).__name__} has no conditional distribution of a number.")

    def log_left_out(self, statistics: Array, hyper: Arrays, block: Block, labels: Array) -> Array:
        """Each row's predictive log-density in the component that holds it, as if that did not hold it."""

        def of_row(rest: Array, row: Block) -> Array:
            atoms = self.central_atoms(rest[None], hyper)
            return self.log_predictive(self.predictive(atoms, rest[None], hyper, row.observed), row)[0, 0]

        rows = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(x), len(labels))).T[..., None], block)
        return jax.vmap(of_row)(statistics[labels] - self.row_statistics(block).T, rows)


@dataclasses.dataclass(frozen=True)
class RealKernel(ConjugateKernel):
    """A kernel for `columns` real numbers, whose prior suits standard scores."""

    columns: int

    @property
    def width(self) -> int:
        return self.columns

    @property
    def column_kinds(self) -> tuple[str, ...]:
        return ("standardised",) * self.width
