"""The Gibbs sampler as a numpyro `MCMCKernel`."""

import inspect
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from bmmjax.mixtures import gibbs
from bmmjax.mixtures.kernels.base import Arrays
from bmmjax.mixtures.models import as_sites, kernel_for, mixture_model
from bmmjax.mixtures.rows import make_rows


class GibbsState(NamedTuple):
    z: Arrays
    chain: gibbs.State


class Gibbs(MCMCKernel):
    """Blocked Gibbs sampling of `mixture_model`, with split-merge. `MCMC.run` takes the model's arguments.

    The samples are the model's deterministic sites, and `labels`. Run it with `numpyro.enable_x64()`
    unless the data are few and standardised: sums of squares lose digits in single precision.

    >>> from numpyro.infer import MCMC
    >>> from bmmjax.mixtures import DirichletProcess, KnownVarianceNormal
    >>> mcmc = MCMC(Gibbs(), num_warmup=50, num_samples=10, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), [[-2.0], [-2.1], [2.0]], KnownVarianceNormal(1), DirichletProcess(), 6)
    >>> mcmc.get_samples()["labels"].shape
    (10, 3)
    """

    def __init__(self, *, split_merge: bool = True) -> None:
        self.split_merge = split_merge

    @property
    def sample_field(self) -> str:
        return "z"

    def _with_sites(self, chain: gibbs.State) -> GibbsState:
        labels = chain.partition.labels.ravel()[self._rows.place[: self._n_rows]]
        return GibbsState(as_sites(chain.parameters) | {"labels": labels}, chain)

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> GibbsState:
        bound = inspect.signature(mixture_model).bind(*model_args, **(model_kwargs or {}))
        bound.apply_defaults()
        given = bound.arguments
        x = np.asarray(given["x"], float)
        self._sampler = gibbs.Sampler(
            kernel_for(x, given["kernel"]), given["prior"], given["n_components"], self.split_merge
        )
        self._rows, self._n_rows = make_rows(x, given["groups"], given["cell_variance"]), len(x)
        self._tuning = num_warmup // 2
        labels = gibbs.initial_labels(np.random.default_rng(0), self._rows, given["n_components"])

        def start(key: Array) -> GibbsState:
            with jax.numpy_rank_promotion("allow"):
                return self._with_sites(gibbs.init(key, labels, self._rows, self._sampler))

        return start(rng_key) if is_prng_key(rng_key) else jax.vmap(start)(rng_key)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        def step(chain: gibbs.State) -> GibbsState:
            rows = jax.tree.map(jax.numpy.asarray, self._rows)
            with jax.numpy_rank_promotion("allow"):
                return self._with_sites(gibbs.sweep(chain, rows, self._tuning, self._sampler))

        return jax.vmap(step)(state.chain) if state.chain.sweeps.ndim else step(state.chain)
