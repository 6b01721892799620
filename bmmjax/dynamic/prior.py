"""The prior of a sequence of partitions."""

import dataclasses
from typing import ClassVar

from bmmjax.mixtures.priors.base import GammaPrior
from bmmjax.mixtures.priors.hierarchical import HierarchicalDirichletProcess


@dataclasses.dataclass(frozen=True)
class _Layer(HierarchicalDirichletProcess):
    # Under Gamma(1, 1) priors, draws often cut a cluster into overlapping parts that persist for some times.
    gamma_prior: ClassVar[GammaPrior] = GammaPrior(1.0, 4.0)
    alpha_prior: ClassVar[GammaPrior] = GammaPrior(2.0, 1.0)


@dataclasses.dataclass(frozen=True)
class Telescopic:
    """One hierarchical Dirichlet process per time, whose groups are the clusters of the time before.

    Time t has shared weights β_t ~ Dirichlet(γ_t/K), and the subjects of cluster j at time t − 1 draw their
    next label from π_tj ~ Dirichlet(α_t β_t). At the first time all subjects are in group 0. Unless
    they are given, each time learns its `concentration` γ ~ Gamma(1, rate 4) and its `group_concentration`
    α ~ Gamma(2, rate 1). A small α keeps together those who were together.

    With `independent`, every time is like the first, so that subjects have no identity.
    """

    concentration: float | None = None
    group_concentration: float | None = None
    independent: bool = False

    def layer(self, n_components: int) -> HierarchicalDirichletProcess:
        """The prior of one time, given the one before."""
        groups = 1 if self.independent else n_components
        return _Layer(groups, self.concentration, self.group_concentration)


def tie_probabilities(
    concentration: float, group_concentration: float, n_components: float = float("inf")
) -> tuple[float, float]:
    """The prior probability that two subjects share a cluster if they did the time before, and if not.

    The second is d = (1 + γ/K)/(1 + γ), and the first (1 + αd)/(1 + α), which is larger.

    >>> tie_probabilities(1, 1)
    (0.75, 0.5)
    """
    apart = (1 + concentration / n_components) / (1 + concentration)
    return (1 + group_concentration * apart) / (1 + group_concentration), apart
