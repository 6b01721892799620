"""Kernels side by side, for tables that mix kinds of column."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpy.typing import NDArray

from bmmjax._numerics.random_stream import RandomStream
from bmmjax.mixtures.kernels.base import (
    Arrays,
    Block,
    ConjugateKernel,
    Student,
    SumByComponent,
)


class _Split(NamedTuple):
    """Marks an argument that is cut along `axis`, into pieces as long as each part's attribute `size`."""

    array: Array
    size: str = "n_statistics"
    axis: int = -1


def _join(parts: Iterable[Arrays]) -> Arrays:
    return {f"{number}.{name}": value for number, part in enumerate(parts) for name, value in part.items()}


@dataclasses.dataclass(frozen=True)
class Product(ConjugateKernel):
    """The `parts` take the columns in turn, and are independent within a component.

    The names of a part's atoms, hyperparameters and numpyro sites begin with its position, as in "0.mean".
    Every part sees all given values. The product is conjugate if all its parts are.
    """

    parts: tuple[Any, ...]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def n_statistics(self) -> int:
        return sum(part.n_statistics for part in self.parts)

    @property
    def n_sampled(self) -> int:
        return sum(part.n_sampled for part in self.parts)

    @property
    def n_given(self) -> int:
        return max(part.n_given for part in self.parts)

    @property
    def column_kinds(self) -> tuple[str, ...]:
        return tuple(kind for part in self.parts for kind in part.column_kinds)

    @property
    def is_conjugate(self) -> bool:
        return all(part.is_conjugate for part in self.parts)

    @property
    def has_latent(self) -> bool:
        return any(part.has_latent for part in self.parts)

    @property
    def factors(self) -> tuple[Any, ...]:
        return tuple(factor for part in self.parts for factor in part.factors)

    def share(self, number: int, argument: Any) -> Any:
        """What the part at position `number` sees of an argument."""
        if isinstance(argument, _Split):
            edges = [0, *itertools.accumulate(getattr(part, argument.size) for part in self.parts)]
            trailing = (slice(None),) * (-1 - argument.axis)
            return argument.array[..., edges[number] : edges[number + 1], *trailing]
        if isinstance(argument, Block):
            # Only the sampler's values include the latent ones.
            sizes = ("width" if x.shape[-2] == self.width else "n_sampled" for x in argument[:3])
            cuts = (_Split(x, size, -2) for x, size in zip(argument[:3], sizes, strict=True))
            return Block._make([*(self.share(number, cut) for cut in cuts), argument.given])
        if isinstance(argument, dict):
            prefix = f"{number}."
            return {name.removeprefix(prefix): x for name, x in argument.items() if name.startswith(prefix)}
        return argument

    def _each(self, method: str, *arguments: Any) -> Iterator[Any]:
        for number, part in enumerate(self.parts):
            yield getattr(part, method)(*(self.share(number, argument) for argument in arguments))

    def _combine(self, combine: Callable[[list[Any]], Any], method: str, *arguments: Any) -> Any:
        return combine(list(self._each(method, *arguments)))

    def for_data(self, x: NDArray) -> Self:
        return dataclasses.replace(self, parts=tuple(self._each("for_data", _Split(x, "width"))))  # type: ignore[arg-type]

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        scoped = (numpyro.handlers.scope(part.sample_prior, str(i), ".") for i, part in enumerate(self.parts))
        hypers, atoms = zip(*(sample(n_components) for sample in scoped), strict=True)
        return _join(hypers), _join(atoms)

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        return _join(self._each("site_values", stream, hyper, atoms))

    def simulate(self, key: Array, atoms: Arrays, given: Array | None) -> Array:
        parts = enumerate(zip(self.parts, jax.random.split(key, len(self.parts)), strict=True))
        return jnp.concatenate([part.simulate(k, self.share(i, atoms), given) for i, (part, k) in parts], -1)

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        return self._combine(sum, "log_density", atoms, block)

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        return self._combine(sum, "label_scores", atoms, block, labels)

    def initial_hyper(self) -> Arrays:
        return _join(self._each("initial_hyper"))

    def initial_parameters(self, n_components: int) -> tuple[Arrays, Arrays]:
        hypers, atoms = zip(*self._each("initial_parameters", n_components), strict=True)
        return _join(hypers), _join(atoms)

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        return _join(self._each("update_hyper", stream, hyper, atoms, counted))

    def update_atoms(
        self, stream: RandomStream, hyper: Arrays, atoms: Arrays, sum_by_component: SumByComponent
    ) -> Arrays:
        if self.is_conjugate:  # one pass over the rows then serves all parts
            return super().update_atoms(stream, hyper, atoms, sum_by_component)

        def update(number: int) -> Arrays:
            def of_part(values: Callable[[Block, Array], Array]) -> Array:
                return sum_by_component(lambda block, labels: values(self.share(number, block), labels))

            parameters = self.share(number, hyper), self.share(number, atoms)
            return self.parts[number].update_atoms(stream, *parameters, of_part)

        return _join(map(update, range(len(self.parts))))

    def with_latent(self, values: Array) -> Array:
        return jnp.concatenate(list(self._each("with_latent", _Split(values, "width", -2))), -2)

    def impute(self, stream: RandomStream, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        return self._combine(jnp.concatenate, "impute", stream, atoms, block, old, new)

    def update_latent(
        self, stream: RandomStream, hyper: Arrays, blocks: Block, valid: Array
    ) -> tuple[Arrays, Array]:
        hypers, values = zip(*self._each("update_latent", stream, hyper, blocks, valid), strict=True)
        return _join(hypers), jnp.concatenate(values, -2)

    def row_statistics(self, block: Block) -> Array:
        return self._combine(jnp.concatenate, "row_statistics", block)

    def natural_parameters(self, atoms: Arrays) -> Array:
        return jnp.concatenate(list(self._each("natural_parameters", atoms)), -1)

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        return self._combine(sum, "log_marginal", _Split(statistics), hyper)

    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        return _join(self._each("central_atoms", _Split(statistics), hyper))

    def draw_atoms(self, stream: RandomStream, statistics: Array, hyper: Arrays) -> Arrays:
        return _join(self._each("draw_atoms", stream, _Split(statistics), hyper))

    def update_collapsed(self, stream: RandomStream, hyper: Arrays, statistics: Array) -> Arrays:
        return _join(self._each("update_collapsed", stream, hyper, _Split(statistics)))

    def positions(self, block: Block, hyper: Arrays) -> Array:
        return self._combine(jnp.concatenate, "positions", block, hyper)

    def predictive(self, atoms: Arrays, statistics: Array, hyper: Arrays, observed: Array) -> Arrays:
        return _join(
            self._each("predictive", atoms, _Split(statistics), hyper, _Split(observed, "width", -2))
        )

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        return self._combine(sum, "log_predictive", predictive, block)

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        return next(self._each("conditional", predictive, block))

    def log_left_out(self, statistics: Array, hyper: Arrays, block: Block, labels: Array) -> Array:
        return self._combine(sum, "log_left_out", _Split(statistics), hyper, block, labels)
