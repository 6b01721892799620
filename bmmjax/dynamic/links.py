"""Split-merge at one time of a panel, by the mixtures' own move.

Given its neighbours, one time is a grouped mixture whose groups are the labels before it. The labels after
it act as one more column, a categorical one whose prior is the next time's Dirichlet(αβ).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.priors.base import log_rising
from bmmjax.mixtures.priors.hierarchical import log_rising_from_log

NO_LABEL = -1
# These shape proposals only.
_PSEUDO_COUNT, _LABEL_SPACING = 0.1, 0.1


class Linked(NamedTuple):
    """A kernel whose values end in three more: whether the visit took place, and the labels around it.

    The label before only guides the proposal, since the weight prior accounts for it.
    """

    kernel: Kernel
    n_links: int  # the labels that a neighbour can have
    log_mass: Array  # ln αβ of the next time

    @property
    def n_features(self) -> int:
        return self.kernel.n_features + 2 * self.n_links

    def _own(self, block: Block) -> Block:
        return block._replace(values=block.values[:-3])

    def _split(self, statistics: Array) -> list[Array]:
        return jnp.split(statistics, [self.kernel.n_features, self.kernel.n_features + self.n_links], -1)

    def features(self, block: Block) -> Array:
        present, *neighbours = block.values[-3:]
        own = jnp.where(present > 0, self.kernel.features(self._own(block)), 0)
        return jnp.concatenate([own, *(labels == jnp.arange(self.n_links)[:, None] for labels in neighbours)])

    def positions(self, block: Block) -> Array:
        own = jnp.where(block.values[-3] > 0, self.kernel.positions(self._own(block)), 0)
        return jnp.concatenate([own, _LABEL_SPACING * block.values[-2:]])

    def plug_in(self, statistics: Array, hyper: Arrays) -> Arrays:
        own, *neighbours = self._split(statistics)
        shares = [(n + _PSEUDO_COUNT) / (n.sum(-1, keepdims=True) + 1) for n in neighbours]
        return self.kernel.plug_in(own, hyper) | {"links": jnp.log(jnp.concatenate(shares, -1))}

    def natural(self, atoms: Arrays) -> Array:
        return jnp.concatenate([self.kernel.natural(atoms), atoms["links"]], -1)

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        own, _, after = self._split(statistics)
        onward = log_rising_from_log(self.log_mass[: self.n_links], after).sum(-1)
        onward -= log_rising(jnp.exp(jax.nn.logsumexp(self.log_mass)), after.sum(-1))
        return self.kernel.log_marginal(own, hyper) + onward
