"""The methods of inference for a table. NUTS and SVI give the same kind of draws as the Gibbs sampler."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, init_to_median
from numpyro.infer.autoguide import AutoNormal

from bmmjax._numerics.random_stream import RandomStream
from bmmjax._runtime.devices import double_precision
from bmmjax.mixtures import gibbs
from bmmjax.mixtures.chains import Judge, Plan, judge_by_traces, run_gibbs
from bmmjax.mixtures.draws import Run, fills, record, stack
from bmmjax.mixtures.gibbs import Parameters, Sampler, State
from bmmjax.mixtures.models import mixture_model
from bmmjax.mixtures.partition import summarise
from bmmjax.mixtures.rows import Rows, make_rows

_SVI_STEPS_PER_SWEEP = 4
_IMPUTATION_SWEEPS = 5


class Table(NamedTuple):
    """The rows that a mixture is fitted to."""

    x: NDArray
    rounding_variance: NDArray  # for each column, or each value
    groups: NDArray | None
    given: NDArray | None
    counted: NDArray  # other rows only have their labels drawn

    def rows(self) -> Rows:
        rows = make_rows(self.x, self.groups, self.rounding_variance, self.given)
        rows.valid.flat[rows.position] = self.counted
        return rows


def _starting_value(site: dict[str, Any] | None = None, *, x: NDArray, generator: np.random.Generator) -> Any:
    """Start the clusters narrow, equal in weight, and at random rows. The prior's median would merge them."""
    assert site is not None
    if site["type"] != "sample" or site["is_observed"]:
        return None
    name, shape = site["name"].rpartition(".")[2], site["fn"].shape()
    if name == "centres":
        return jax.numpy.asarray(np.nan_to_num(x[generator.choice(len(x), shape[0]), : shape[1]]))
    small = {"typical_variance": 0.2, "covariance_gammas": 0.3 * x.shape[1] + 0.5, "mean_strength": 0.2}
    if name in small or name.endswith("_decays"):
        return jax.numpy.full(shape, small.get(name, 0.02))
    return init_to_median(site)


def _nuts(model: Any, start: Any, plan: Plan) -> dict[str, NDArray]:
    n_draws = min(plan.n_draws, plan.n_sweeps // 2)
    mcmc = MCMC(
        NUTS(model, init_strategy=start, max_tree_depth=8),
        num_warmup=plan.n_sweeps // 2,
        num_samples=plan.n_sweeps // 2 // n_draws * n_draws,
        thinning=plan.n_sweeps // 2 // n_draws,
        num_chains=plan.n_chains,
        chain_method="vectorized",
        progress_bar=bool(plan.progress),
    )
    mcmc.run(jax.random.key(plan.seed))
    return jax.device_get(mcmc.get_samples(group_by_chain=True))


def _svi(model: Any, start: Any, plan: Plan) -> dict[str, NDArray]:
    """One variational fit, whose draws are dealt out as chains."""
    import optax

    steps, guide = _SVI_STEPS_PER_SWEEP * plan.n_sweeps, AutoNormal(model, init_loc_fn=start, init_scale=0.02)
    optimizer = optax.chain(optax.zero_nans(), optax.adam(optax.cosine_decay_schedule(0.03, steps, 0.03)))
    fit_key, draw_key = jax.random.split(jax.random.key(plan.seed))
    result = SVI(model, guide, optimizer, Trace_ELBO()).run(fit_key, steps, progress_bar=bool(plan.progress))
    n_draws = plan.n_chains * plan.n_draws
    draws = Predictive(
        guide, params=result.params, num_samples=n_draws, return_sites=list(guide.prototype_trace)
    )(draw_key)
    draws |= Predictive(model, draws)(draw_key)
    return {
        name: np.reshape(x, (plan.n_chains, plan.n_draws, *x.shape[1:]))
        for name, x in jax.device_get(draws).items()
    }


@functools.partial(jax.jit, static_argnames="sampler")
def _with_labels(state: State, sites: dict[str, Array], rows: Rows, sampler: Sampler) -> State:
    """`state` at the parameters in `sites`, with labels drawn given them."""
    kernel, prior, k = sampler.kernel, sampler.prior, sampler.n_components
    key, label_key = jax.random.split(state.key)
    hyper, atoms, prior_state = ({name: sites[name] for name in part} for part in state.parameters[:3])
    parameters = Parameters(hyper, atoms, prior_state, sites["log_weights"])

    def redraw(index: Array, carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        current = rows._replace(values=carry[1]) if kernel.has_latent else rows
        return gibbs.draw_labels(
            RandomStream(jax.random.fold_in(label_key, index)), kernel, parameters, current, carry[0]
        )

    start = state.partition.labels, state.imputed, state.log_likelihood
    labels, imputed, value = jax.lax.fori_loop(
        0, _IMPUTATION_SWEEPS if kernel.has_latent else 1, redraw, start
    )
    partition = summarise(
        kernel, rows._replace(values=imputed) if kernel.has_latent else rows, labels, prior.n_groups, k
    )
    return State(key, state.sweeps, parameters, partition, imputed, value)


def run_method(method: str, data: Table, sampler: Sampler, plan: Plan, judge: Judge = judge_by_traces) -> Run:
    rows = data.rows()
    if method == "gibbs":
        return run_gibbs(rows, sampler, plan, judge)
    every_variance = np.broadcast_to(data.rounding_variance, data.x.shape)
    x, variance, groups, given, _ = jax.tree.map(
        lambda a: a[data.counted], data._replace(rounding_variance=every_variance)
    )
    arguments = x, sampler.kernel, sampler.prior, sampler.n_components
    model = functools.partial(mixture_model, *arguments, groups=groups, given=given, cell_variance=variance)
    start = functools.partial(_starting_value, x=x, generator=np.random.default_rng(plan.seed))
    with double_precision():
        sites = {"nuts": _nuts, "svi": _svi}[method](model, start, plan)
        state = sampler.init(jax.random.key(plan.seed + 1), jax.numpy.zeros(rows.valid.shape, int), rows)
        on_device, chains = jax.device_put(rows), [[] for _ in range(plan.n_chains)]  # type: ignore[var-annotated]
        for index in np.ndindex(sites["log_weights"].shape[:2]):
            state = _with_labels(
                state, {name: values[index] for name, values in sites.items()}, on_device, sampler
            )
            chains[index[0]].append(record(state, rows.position))
    draws = stack(chains)
    return Run(sampler, *judge(draws), plan.n_sweeps, fills(draws.traces()["n_clusters"], sampler))
