"""Random numbers for one step of a sampler, from as few calls to the generator as possible.

Each call to `jax.random` is compiled anew, and `loggamma` takes about a second. A step needs dozens
of small draws, so they are cut from shared pools.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from bmmjax._numerics.arrays import materialise, reduce_slices
from bmmjax._numerics.special import log

_POOL = 4096
_GAMMA_TRIES = 5  # each succeeds with probability 0.95 or more
_GRID = 16


def _try_gamma(d: Array, x: Array, log_uniform: Array) -> tuple[Array, Array]:
    """Marsaglia and Tsang's try at Gamma(d + 1/3) from a normal x: ln(value / d), and whether it counts."""
    root = 1 + x * jax.lax.rsqrt(9 * d)
    log_v = 3 * log(jnp.maximum(root, 1e-10))
    return log_v, log_uniform < x * x / 2 + d * (1 - root**3 + log_v)


class RandomStream:
    """Hands out independent random numbers while a function is traced. Make one for each trace."""

    def __init__(self, key: Array) -> None:
        self._key, self._calls = key, 0
        self._pools: dict[str, Array] = {}

    def key(self) -> Array:
        self._calls += 1
        return jax.random.fold_in(self._key, self._calls)

    def _take(self, kind: str, draw: Callable[[Array, tuple[int]], Array], shape: tuple[int, ...]) -> Array:
        size = math.prod(shape)
        if size > _POOL:
            return draw(self.key(), (size,)).reshape(shape)
        if kind not in self._pools or len(self._pools[kind]) < size:
            self._pools[kind] = draw(self.key(), (_POOL,))
        taken, self._pools[kind] = jnp.split(self._pools[kind], [size])
        return taken.reshape(shape)

    def uniform(self, shape: tuple[int, ...] = ()) -> Array:
        """On (0, 1], so that its logarithm is finite."""
        return 1 - self._take("uniform", jax.random.uniform, shape)

    def normal(self, shape: tuple[int, ...] = ()) -> Array:
        return self._take("normal", jax.random.normal, shape)

    def log_gamma(self, shape_parameter: Array) -> Array:
        """The logarithm of Gamma(a, 1) variables, which stays finite however small a is.

        Marsaglia and Tsang's method for a + 1, with all its tries made at once, times U^(1/a).
        """
        a = jnp.asarray(shape_parameter, float)
        d, tries = a + 2 / 3, (_GAMMA_TRIES, *a.shape)
        x, log_u = self.normal(tries), jnp.log(self.uniform((_GAMMA_TRIES + 1, *a.shape)))
        log_v, accepted = _try_gamma(d[None], x, log_u[1:])
        chosen = jnp.zeros_like(a)
        for ok, value in zip(accepted, log_v, strict=True):
            chosen = jnp.where(ok, value, chosen)
        return jnp.log(d) + chosen + log_u[0] / jnp.maximum(a, 1e-30)

    def many_gammas(self, shape_parameter: Array) -> Array:
        """Gamma(a, 1) variables, several times as fast as `log_gamma`, which makes every try for all.

        Its first try fails for under 5%, and only those are drawn again.
        """

        def first_try(a: Array, x: Array, uniform: Array) -> tuple[Array, Array]:
            log_v, accepted = _try_gamma(a + 2 / 3, x, log(uniform[1]))
            return (a + 2 / 3) * jnp.exp(log_v + log(uniform[0]) / a), ~accepted

        a = shape_parameter.ravel()
        gammas, failed = materialise(first_try, a, self.normal(a.shape), self.uniform((2, a.size)))
        (again,) = jnp.nonzero(failed, size=a.size // 12 + 32, fill_value=a.size)
        redrawn = jnp.exp(self.log_gamma(a.at[again].get(mode="clip")))
        return gammas.at[again].set(redrawn, mode="drop").reshape(shape_parameter.shape)

    def log_dirichlet(self, concentration: Array) -> Array:
        """The logarithm of Dirichlet variables along the last axis."""
        return jax.nn.log_softmax(self.log_gamma(concentration))

    def grid_step(self, log_density: Callable[[Array], Array], x: Array) -> Array:
        """A Markov step for independent real numbers, each with its own density.

        A grid of random spacing is laid at a random offset through x, and one of its points is drawn
        in proportion to the density. `log_density` gets the grid, along a new first axis.
        """
        spacing = 0.5 * jnp.exp(-4 * self.uniform(x.shape))
        offsets = jnp.arange(1, _GRID + 1).reshape(-1, *(1,) * x.ndim) - jnp.ceil(
            _GRID * self.uniform(x.shape)
        )
        grid = x + spacing * offsets
        index, _ = categorical(log_density(grid), self.uniform(x.shape))
        return jnp.take_along_axis(grid, index[None], 0)[0]


def weighted_choice(weights: Array, uniform: Array) -> tuple[Array, Array]:
    """An index along the first axis for each uniform number on (0, 1], and the sum of the weights."""
    total = reduce_slices(jnp.add, weights)
    index, running, target = jnp.zeros(total.shape, jnp.int32), jnp.zeros_like(total), uniform * total
    for weight in weights[:-1]:
        running += weight
        index += running < target
    return index, total


def categorical(logits: Array, uniform: Array) -> tuple[Array, Array]:
    """`weighted_choice` on the scale of logarithms."""
    peak = materialise(functools.partial(reduce_slices, jnp.maximum), logits)
    index, total = weighted_choice(jnp.exp(logits - peak), uniform)
    return index, peak + log(total)
