"""Split-merge at one time of a panel, by the mixtures' move.

Given its neighbours, one time is a grouped mixture whose groups are the labels before it. The labels after
it act as one more column, a categorical one whose prior is the next time's Dirichlet(αβ).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bmmjax.mixtures.kernels.base import Arrays, Block, ConjugateKernel
from bmmjax.mixtures.priors.base import log_rising
from bmmjax.mixtures.priors.hierarchical import log_rising_from_log

NO_LABEL = -1
# These shape proposals only.
_PSEUDO_COUNT, _LABEL_SPACING = 0.1, 0.1


class Linked(NamedTuple):
    """A kernel whose values end in three more: whether the visit took place, and the labels around it.

    The label before only guides the proposal, since the weight prior accounts for it.
    """

    kernel: ConjugateKernel
    n_links: int  # the labels that a neighbour can have
    log_mass: Array  # ln αβ of the next time

    @property
    def n_statistics(self) -> int:
        return self.kernel.n_statistics + 2 * self.n_links

    def _visit(self, block: Block) -> Block:
        return block._replace(values=block.values[:-3])

    def _split(self, statistics: Array) -> list[Array]:
        return jnp.split(statistics, [self.kernel.n_statistics, self.kernel.n_statistics + self.n_links], -1)

    def row_statistics(self, block: Block) -> Array:
        present, *neighbours = block.values[-3:]
        visit = jnp.where(present > 0, self.kernel.row_statistics(self._visit(block)), 0)
        return jnp.concatenate(
            [visit, *(labels == jnp.arange(self.n_links)[:, None] for labels in neighbours)]
        )

    def positions(self, block: Block, hyper: Arrays) -> Array:
        visit = jnp.where(block.values[-3] > 0, self.kernel.positions(self._visit(block), hyper), 0)
        return jnp.concatenate([visit, _LABEL_SPACING * block.values[-2:]])

    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays:
        visit, *neighbours = self._split(statistics)
        shares = [(n + _PSEUDO_COUNT) / (n.sum(-1, keepdims=True) + 1) for n in neighbours]
        return self.kernel.central_atoms(visit, hyper) | {"links": jnp.log(jnp.concatenate(shares, -1))}

    def natural_parameters(self, atoms: Arrays) -> Array:
        return jnp.concatenate([self.kernel.natural_parameters(atoms), atoms["links"]], -1)

    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array:
        visit, _, after = self._split(statistics)
        onward = log_rising_from_log(self.log_mass[: self.n_links], after).sum(-1)
        onward -= log_rising(jnp.exp(jax.nn.logsumexp(self.log_mass)), after.sum(-1))
        return self.kernel.log_marginal(visit, hyper) + onward
