"""The Gibbs sampler as a numpyro `MCMCKernel`."""

import inspect
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from bmmjax.mixtures import gibbs
from bmmjax.mixtures.kernels.base import Arrays
from bmmjax.mixtures.models import as_sites, kernel_for, mixture_model
from bmmjax.mixtures.rows import make_rows
from bmmjax.mixtures.warm_up import initial_labels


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

    _model: Any = staticmethod(mixture_model)
    _steps: Any = gibbs

    def __init__(self, *, split_merge: bool = True) -> None:
        self.split_merge = split_merge

    @property
    def sample_field(self) -> str:
        return "z"

    def _prepare(self, x: NDArray, given: dict[str, Any]) -> tuple[Any, Any, NDArray]:
        """From the model's arguments: the sampler, the data in its layout, and the labels to start from."""
        size, rows = given["n_components"], make_rows(x, given["groups"], given["cell_variance"])
        sampler = gibbs.Sampler(kernel_for(x, given["kernel"]), given["prior"], size, self.split_merge)
        return sampler, rows, initial_labels(np.random.default_rng(0), rows, size)

    def _by_row(self, labels: Array) -> Array:
        """With the blocks laid end to end along the first axis."""
        return labels.ravel()

    def _with_sites(self, chain: gibbs.State) -> GibbsState:
        labels = self._by_row(chain.partition.labels)[self._rows.place[: self._n_rows]]
        return GibbsState(as_sites(chain.parameters) | {"labels": labels}, chain)

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> GibbsState:
        bound = inspect.signature(self._model).bind(*model_args, **(model_kwargs or {}))
        bound.apply_defaults()
        x = np.asarray(bound.arguments["x"], float)
        self._sampler, self._rows, labels = self._prepare(x, bound.arguments)
        self._n_rows, self._tuning = len(x), num_warmup // 2

        def start(key: Array) -> GibbsState:
            with jax.numpy_rank_promotion("allow"):
                return self._with_sites(self._steps.init(key, labels, self._rows, self._sampler))

        return start(rng_key) if is_prng_key(rng_key) else jax.vmap(start)(rng_key)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        def step(chain: gibbs.State) -> GibbsState:
            rows = jax.tree.map(jax.numpy.asarray, self._rows)
            with jax.numpy_rank_promotion("allow"):
                return self._with_sites(self._steps.sweep(chain, rows, self._tuning, self._sampler))

        return jax.vmap(step)(state.chain) if state.chain.sweeps.ndim else step(state.chain)
