"""The Gibbs sampler as a numpyro `MCMCKernel`."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from bmmjax._numerics.random_stream import RandomStream
from bmmjax.mixtures.gibbs import Parameters, Sampler, State
from bmmjax.mixtures.kernels.base import Arrays, Kernel
from bmmjax.mixtures.models import as_sites, checked_given, checked_groups, kernel_for, mixture_model
from bmmjax.mixtures.rows import make_rows


class GibbsState(NamedTuple):
    z: Arrays
    rng_key: Array
    chain: State


def _check_site_values(kernel: Kernel) -> None:
    """A sample site that the draws lack would be taken from the prior by `Predictive`, without a word."""

    def check() -> None:
        with handlers.trace() as sites, handlers.seed(rng_seed=0):
            parameters = kernel.sample_prior(2)
        supplied = kernel.site_values(RandomStream(jax.random.key(0)), *parameters)
        if absent := [
            name for name, site in sites.items() if site["type"] == "sample" and name not in supplied
        ]:
            raise ValueError(
                f"The prior of {type(kernel).__name__} has the sample site {absent[0]!r}, which its draws "
                "would lack. Give the site the name of its atom or hyperparameter, or define site_values."
            )

    with handlers.block(), jax.numpy_rank_promotion("allow"):
        jax.eval_shape(check)


class Gibbs(MCMCKernel):
    """Blocked Gibbs sampling of `mixture_model`, with split-merge. `MCMC.run` takes the model's arguments.

    The samples are all the model's sites and `labels`, so `Predictive`, `log_likelihood` and ArviZ take them
    as they take those of NUTS. Each chain starts from different clusters, or from
    `init_params={"labels": ...}`. Run it with `numpyro.enable_x64()` unless the data are few and
    standardised: sums of squares lose digits in single precision.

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
    def model(self) -> Callable[..., None]:
        return mixture_model

    @property
    def sample_field(self) -> str:
        return "z"

    def _prepare(self, x: NDArray, arguments: dict[str, Any]) -> tuple[Sampler, Any, int]:
        """The sampler, the data in its layout, and the number of clusters to start from."""
        kernel, prior, size = (
            kernel_for(x, arguments["kernel"]),
            arguments["prior"],
            arguments["n_components"],
        )
        groups, given = checked_groups(arguments["groups"], prior, len(x)), arguments["given"]
        rows = make_rows(x, groups, arguments["cell_variance"], checked_given(given, kernel, len(x)))
        return Sampler(kernel, prior, size, self.split_merge), rows, size

    def _site_values(self, stream: RandomStream, parameters: Parameters, labels: Array) -> Arrays:
        kernel, prior = self._sampler.kernel, self._sampler.prior
        hyper, atoms, prior_state, log_weights = parameters
        order = prior.model_order(log_weights)
        atoms, log_weights = {name: x[order] for name, x in atoms.items()}, log_weights[:, order]
        return (
            as_sites(Parameters(hyper, atoms, prior_state, log_weights))
            | kernel.site_values(stream, hyper, atoms)
            | prior.site_values(stream, prior_state, log_weights)
            | {"labels": jnp.argsort(order)[labels]}
        )

    def _with_sites(self, chain: State) -> GibbsState:
        key, site_key = jax.random.split(chain.key)
        blocks = jnp.moveaxis(chain.partition.labels, -1, 1)  # a panel's times come last
        labels = blocks.reshape(-1, *blocks.shape[2:])[self._position]
        return GibbsState(self._site_values(RandomStream(site_key), chain.parameters, labels), key, chain)

    def _given_labels(self, init_params: Any, shape: tuple[int, ...]) -> Array:
        """From `init_params`, in the sampler's layout. The rows have this `shape`."""
        if not isinstance(init_params, dict) or set(init_params) != {"labels"}:
            raise ValueError("Gibbs starts from labels alone. Give init_params={'labels': ...}, or none.")
        labels, size = jnp.asarray(init_params["labels"]), self._sampler.n_components
        if labels.shape != shape or not jnp.issubdtype(labels.dtype, jnp.integer):
            raise ValueError(
                f"init_params['labels'] is {labels.dtype} of shape {labels.shape} for one chain, but must be "
                f"whole numbers of shape {shape}."
            )
        if not isinstance(labels, jax.core.Tracer) and not 0 <= labels.min() <= labels.max() < size:
            raise ValueError(
                f"init_params['labels'] must lie from 0 to n_components − 1, which is {size - 1}."
            )
        flat = jnp.zeros((self._rows.valid.size, *shape[1:]), labels.dtype).at[self._position].set(labels)
        return jnp.moveaxis(flat.reshape(*self._rows.valid.shape, *shape[1:]), 1, -1)

    def _random_labels(self, key: Array, n_clusters: int) -> Array:
        def draw(seed: NDArray) -> NDArray:
            generator = np.random.default_rng(np.asarray(seed))
            return self._sampler.initial_labels(generator, self._rows, n_clusters).astype(np.int32)

        # The key is traced where the chains run in parallel.
        result = jax.ShapeDtypeStruct(self._rows.values[..., 0, :].shape, np.int32)
        return jax.pure_callback(draw, result, jax.random.bits(key, (2,), np.uint32))

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> GibbsState:
        bound = inspect.signature(self.model).bind(*model_args, **(model_kwargs or {}))
        bound.apply_defaults()
        x = np.asarray(bound.arguments["x"], float)
        self._sampler, self._rows, n_clusters = self._prepare(x, bound.arguments)
        self._position, self._n_tuning = self._rows.position, num_warmup // 2
        _check_site_values(self._sampler.kernel)

        @jax.jit
        def from_labels(key: Array, labels: Array) -> GibbsState:
            with jax.numpy_rank_promotion("allow"):
                return self._with_sites(self._sampler.init(key, labels, self._rows))

        def start(key: Array, given: Any) -> GibbsState:
            key, label_key = jax.random.split(key)
            if given is None:
                return from_labels(key, self._random_labels(label_key, n_clusters))
            return from_labels(key, self._given_labels(given, x.shape[:-1]))

        if is_prng_key(rng_key):
            return start(rng_key, init_params)
        chains = [start(key, jax.tree.map(lambda x, i=i: x[i], init_params)) for i, key in enumerate(rng_key)]
        return jax.tree.map(lambda *parts: jnp.stack(parts), *chains)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        def step(key: Array, chain: State) -> GibbsState:
            rows = jax.tree.map(jnp.asarray, self._rows)
            with jax.numpy_rank_promotion("allow"):
                new = self._with_sites(self._sampler.sweep(chain._replace(key=key), rows, self._n_tuning))
            return new._replace(chain=new.chain._replace(key=chain.key))

        return (jax.vmap(step) if state.chain.sweeps.ndim else step)(state.rng_key, state.chain)
