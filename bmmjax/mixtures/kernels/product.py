"""Kernels side by side, for tables that mix kinds of column."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpy.typing import NDArray

from bmmjax._numerics.noise import Noise
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel, Student


class _Statistics:
    """Marks an argument that is cut by features."""

    def __init__(self, values: Array) -> None:
        self.values = values


def _ranges(sizes: list[int]) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0)))


def _join(parts: list[Arrays]) -> Arrays:
    return {f"{number}/{name}": value for number, part in enumerate(parts) for name, value in part.items()}


def _own(joined: Arrays, number: int) -> Arrays:
    prefix = f"{number}/"
    return {name.removeprefix(prefix): value for name, value in joined.items() if name.startswith(prefix)}


@dataclasses.dataclass(frozen=True)
class Product(Kernel):
    """The `parts` take the columns in turn, and are independent within a cluster.

    The names of a part's atoms, hyperparameters and numpyro sites begin with its position, as in "0/mean".
    """

    parts: tuple[Kernel, ...]

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def n_features(self) -> int:
        return sum(part.n_features for part in self.parts)

    @property
    def height(self) -> int:
        return sum(part.height for part in self.parts)

    @property
    def imputes(self) -> bool:
        return any(part.imputes for part in self.parts)

    def for_data(self, x: NDArray) -> Self:
        columns = _ranges([part.width for part in self.parts])
        parts = tuple(part.for_data(x[:, own]) for part, own in zip(self.parts, columns, strict=True))
        return dataclasses.replace(self, parts=parts)

    def _calls(self, method: str, *arguments: Any) -> Iterator[Any]:
        """Call `method` on each part, with its own share of every block, dictionary and statistics."""
        ranges = (
            _ranges([getattr(p, size) for p in self.parts]) for size in ("width", "height", "n_features")
        )
        for number, (part, own_columns, own_values, own_features) in enumerate(
            zip(self.parts, *ranges, strict=True)
        ):
            shares = []
            for argument in arguments:
                if isinstance(argument, Block):
                    # Only the sampler's values include the latent ones.
                    cuts = (own_columns if x.shape[-2] == self.width else own_values for x in argument)
                    argument = Block(*(x[..., cut, :] for x, cut in zip(argument, cuts, strict=True)))
                elif isinstance(argument, _Statistics):
                    argument = argument.values[..., own_features]
                elif isinstance(argument, dict):
                    argument = _own(argument, number)
                shares.append(argument)
            yield getattr(part, method)(*shares)

    def _combine(self, combine: Callable[[list[Any]], Any], method: str, *arguments: Any) -> Any:
        return combine(list(self._calls(method, *arguments)))

    def features(self, block: Block) -> Array:
        return self._combine(jnp.concatenate, "features", block)

    def natural(self, atoms: Arrays) -> Array:
        return jnp.concatenate(list(self._calls("natural", atoms)), -1)

    def initial_hyper(self) -> Arrays:
        return self._combine(_join, "initial_hyper")

    def update_hyper(self, noise: Noise, hyper: Arrays, atoms: Arrays, occupied: Array) -> Arrays:
        return self._combine(_join, "update_hyper", noise, hyper, atoms, occupied)

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        return self._combine(sum, "log_marginal", _Statistics(statistics), hyper)

    def plug_in(self, statistics: Array, hyper: Arrays) -> Arrays:
        return self._combine(_join, "plug_in", _Statistics(statistics), hyper)

    def draw(self, noise: Noise, statistics: Array, hyper: Arrays) -> Arrays:
        return self._combine(_join, "draw", noise, _Statistics(statistics), hyper)

    def predictive(self, statistics: Array, hyper: Arrays, block: Block) -> Arrays:
        return self._combine(_join, "predictive", _Statistics(statistics), hyper, block)

    def log_predictive(self, predictive: Arrays, block: Block) -> Array:
        return self._combine(sum, "log_predictive", predictive, block)

    def log_left_out(self, statistics: Array, hyper: Arrays, block: Block, labels: Array) -> Array:
        return self._combine(sum, "log_left_out", _Statistics(statistics), hyper, block, labels)

    def conditional(self, predictive: Arrays, block: Block) -> Student:
        return next(self._calls("conditional", predictive, block))

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        return self._combine(sum, "log_density", atoms, block)

    def label_scores(self, atoms: Arrays, block: Block, labels: Array) -> Array:
        return self._combine(sum, "label_scores", atoms, block, labels)

    def impute(self, noise: Noise, atoms: Arrays, block: Block, old: Array, new: Array) -> Array:
        return self._combine(jnp.concatenate, "impute", noise, atoms, block, old, new)

    def with_latent(self, values: Array) -> Array:
        columns = zip(self.parts, _ranges([part.width for part in self.parts]), strict=True)
        return jnp.concatenate([part.with_latent(values[..., own, :]) for part, own in columns], -2)

    def update_latent(self, noise: Noise, hyper: Arrays, blocks: Block, valid: Array) -> tuple[Arrays, Array]:
        hypers, values = zip(*self._calls("update_latent", noise, hyper, blocks, valid), strict=True)
        return _join(list(hypers)), jnp.concatenate(values, -2)

    def positions(self, block: Block) -> Array:
        return self._combine(jnp.concatenate, "positions", block)

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        scoped = (numpyro.handlers.scope(part.sample_prior, str(i)) for i, part in enumerate(self.parts))
        hypers, atoms = zip(*(sample(n_components) for sample in scoped), strict=True)
        return _join(list(hypers)), _join(list(atoms))

    def simulate(self, key: Array, atoms: Arrays) -> Array:
        keys = jax.random.split(key, len(self.parts))
        return jnp.concatenate([p.simulate(keys[i], _own(atoms, i)) for i, p in enumerate(self.parts)], -1)
