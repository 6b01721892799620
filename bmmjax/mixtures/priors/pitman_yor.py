"""The Pitman–Yor process, by its truncated stick-breaking construction."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from bmmjax._numerics.random_stream import RandomStream
from bmmjax.mixtures.kernels.base import Arrays
from bmmjax.mixtures.priors import base
from bmmjax.mixtures.priors.base import Proposals, Weights
from bmmjax.mixtures.sites import log_gamma_sites, sample_log_gamma


def _break_sticks(log_gammas: Array) -> Array:
    """Log-weights from the two Gamma variables of each stick. The last component takes the rest."""
    taken, left = jax.nn.log_softmax(log_gammas, axis=0)
    return jnp.pad(taken, (0, 1)) + jnp.pad(jnp.cumsum(left), (1, 0))


@dataclasses.dataclass(frozen=True)
class PitmanYor(base.OneConcentration):
    """Stick k takes a Beta(1 − d, α + kd) share of what is left, which gives many small clusters.

    d is the `discount`. The `concentration` α is learned under a Gamma(1, 1) prior unless it is given.
    """

    discount: float = 0.25
    concentration: float | None = None

    def _shapes(self, concentration: Array, n_components: int) -> tuple[float, Array]:
        return 1 - self.discount, concentration[..., None] + self.discount * jnp.arange(1, n_components)

    def _taken_and_later(self, counts: Array) -> tuple[Array, Array]:
        return counts[0, :-1], counts.sum() - jnp.cumsum(counts[0, :-1])

    def log_probability(self, state: Arrays, counts: Array) -> Array:
        (a, b), (taken, later) = (
            self._shapes(state["concentration"], counts.shape[1]),
            self._taken_and_later(counts),
        )
        return (
            base.log_rising(a, taken) + base.log_rising(b, later) - base.log_rising(a + b, taken + later)
        ).sum(-1)

    def reorder(self, stream: RandomStream, state: Arrays, counts: Array) -> Array:
        """Swap neighbours, so that large clusters find their way to the front."""
        labels = jnp.arange(counts.shape[1])
        first = labels[:-1:2] + (stream.uniform() < 0.5)
        second = jnp.minimum(first + 1, labels[-1])

        def swapped(where: Array | bool) -> Array:
            return (
                labels.at[first]
                .set(jnp.where(where, second, first))
                .at[second]
                .set(jnp.where(where, first, second))
            )

        proposals = Proposals(
            jnp.stack([first, second]), counts[:, swapped(True)], jnp.log(stream.uniform(first.shape))
        )
        return swapped(self.decide(stream, state, counts, proposals)[1])

    def update(
        self, stream: RandomStream, state: Arrays, counts: Array, capacity: int
    ) -> tuple[Arrays, Array]:
        concentration = self.next_concentration(stream, state, counts)
        (a, b), (taken, later) = self._shapes(concentration, counts.shape[1]), self._taken_and_later(counts)
        return {"concentration": concentration}, _break_sticks(
            stream.log_gamma(jnp.stack([a + taken, b + later]))
        )[None]

    def sample_prior(self, n_components: int) -> Weights:
        concentration = base.sample_concentration("alpha", self.concentration)
        gammas = sample_log_gamma(
            "stick", jnp.stack(jnp.broadcast_arrays(*self._shapes(concentration, n_components)))
        )
        return Weights({"concentration": concentration}, _break_sticks(gammas)[None, None], jnp.zeros(1))

    def site_values(self, stream: RandomStream, state: Arrays, log_weights: Array) -> Arrays:
        concentration, (logs,) = state["concentration"], log_weights
        shapes = jnp.stack(jnp.broadcast_arrays(*self._shapes(concentration, len(logs))))
        remaining = jax.lax.cumlogsumexp(logs, reverse=True)
        gammas = jnp.stack([logs[:-1], remaining[1:]]) - remaining[:-1] + stream.log_gamma(shapes.sum(0))
        sites = log_gamma_sites(stream, "stick", shapes, gammas)
        return sites | base.concentration_site("alpha", self.concentration, concentration)
