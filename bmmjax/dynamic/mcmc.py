"""The Gibbs sampler of a panel as a numpyro `MCMCKernel`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from bmmjax.dynamic import gibbs
from bmmjax.dynamic.model import panel_kernel, telescopic_model
from bmmjax.dynamic.panel import Panel, make_panel
from bmmjax.mixtures import mcmc


class Gibbs(mcmc.Gibbs):
    """Gibbs sampling of `telescopic_model`, with split-merge. `MCMC.run` takes the model's arguments.

    The samples are the model's deterministic sites, and `labels` as (subjects, times). Like
    `mixtures.Gibbs`, it is best run with `numpyro.enable_x64()`.

    >>> import jax
    >>> from numpyro.infer import MCMC
    >>> from bmmjax.dynamic import Telescopic
    >>> from bmmjax.mixtures import KnownVarianceNormal
    >>> x = np.array([[-2.0, -1.0], [-2.1, np.nan], [2.0, 1.0]])[..., None]
    >>> sampler = MCMC(Gibbs(), num_warmup=50, num_samples=10, progress_bar=False)
    >>> sampler.run(jax.random.key(0), x, KnownVarianceNormal(1), Telescopic(), 4)
    >>> sampler.get_samples()["labels"].shape
    (10, 3, 2)
    """

    _model, _steps = staticmethod(telescopic_model), gibbs

    def _prepare(self, x: NDArray, given: dict[str, Any]) -> tuple[gibbs.Sampler, Panel, NDArray]:
        kernel, panel = panel_kernel(x, given["kernel"]), make_panel(x, given["cell_variance"])
        sampler = gibbs.Sampler(kernel, given["prior"], given["n_components"], self.split_merge)
        return sampler, panel, np.zeros(panel.present.shape, int)

    def _by_row(self, labels: Array) -> Array:
        return jnp.swapaxes(labels, 1, 2).reshape(-1, labels.shape[1])
