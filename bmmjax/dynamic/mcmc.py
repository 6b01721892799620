"""The Gibbs sampler of a panel as a numpyro `MCMCKernel`."""

from collections.abc import Callable
from typing import Any

from jax import Array, lax
from numpy.typing import NDArray

from bmmjax._numerics.random_stream import RandomStream
from bmmjax.dynamic.gibbs import PanelSampler
from bmmjax.dynamic.model import panel_kernel, telescopic_model
from bmmjax.dynamic.panel import Panel, make_panel
from bmmjax.mixtures import mcmc
from bmmjax.mixtures.gibbs import Parameters
from bmmjax.mixtures.kernels.base import Arrays
from bmmjax.mixtures.models import as_sites

_FIRST_CLUSTERS = 3  # few, since pieces of a cluster that persist over several times are slow to merge


class Gibbs(mcmc.Gibbs):
    """Gibbs sampling of `telescopic_model`, with split-merge. `MCMC.run` takes the model's arguments.

    The samples are all the model's sites, and `labels` as (subjects, times). All else is as for
    `mixtures.Gibbs`.

    >>> import jax, numpy as np
    >>> from numpyro.infer import MCMC
    >>> from bmmjax.dynamic import Telescopic
    >>> from bmmjax.mixtures import KnownVarianceNormal
    >>> x = np.array([[-2.0, -1.0], [-2.1, np.nan], [2.0, 1.0]])[..., None]
    >>> sampler = MCMC(Gibbs(), num_warmup=50, num_samples=10, progress_bar=False)
    >>> sampler.run(jax.random.key(0), x, KnownVarianceNormal(1), Telescopic(), 4)
    >>> sampler.get_samples()["labels"].shape
    (10, 3, 2)
    """

    @property
    def model(self) -> Callable[..., None]:
        return telescopic_model

    def _prepare(self, x: NDArray, arguments: dict[str, Any]) -> tuple[PanelSampler, Panel, int]:
        kernel, size = panel_kernel(x, arguments["kernel"]), arguments["n_components"]
        sampler = PanelSampler(kernel, arguments["prior"], size, self.split_merge)
        return sampler, make_panel(x, arguments["cell_variance"]), min(size, _FIRST_CLUSTERS)

    def _site_values(self, stream: RandomStream, parameters: Parameters, labels: Array) -> Arrays:
        hyper, atoms, prior_state, log_weights = parameters
        every_atom = {name: lax.collapse(x, 0, 2) for name, x in atoms.items()}
        layer = self._sampler.prior.layer(self._sampler.n_components)
        return (
            as_sites(parameters)
            | self._sampler.kernel.site_values(stream, hyper, every_atom)
            | layer.site_values(stream, prior_state, log_weights)
            | {"labels": labels}
        )
