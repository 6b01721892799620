"""The Gibbs sampler against the numpyro model that defines it."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats

from bmmjax import mixtures
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._runtime.compilation import SHORT_LOOP_OPTIONS
from bmmjax._runtime.devices import double_precision
from bmmjax.dynamic import Gibbs, Telescopic, gibbs, paths, telescopic_model
from bmmjax.dynamic.panel import make_panel, visits_made
from bmmjax.mixtures.gibbs import Parameters
from bmmjax.mixtures.models import as_sites

SUBJECTS, TIMES, K = 4, 3, 4
KERNELS = {
    "full": mixtures.FullStudent(2, stray_share=0.1),
    "mixed": mixtures.Product((mixtures.DiagonalStudent(2, stray_share=0.1), mixtures.Categorical((3,)))),
}
SCALARS = (
    "df",
    "strength",
    "tails",
    "covariance",
    "variance",
    "smoothing",
    "concentration",
    "group_concentration",
)


@pytest.fixture(autouse=True)
def as_the_estimators_run():
    with double_precision():
        yield


def with_gaps(x):
    x = np.array(x, float)
    x[1, 0] = x[2, 1] = x[3, 2] = x[0, 1, 0] = x[1, 2, 1] = np.nan
    return x


def watched(sites):
    """Bounded or light-tailed functions of one draw, none of which depends on label names."""
    z = sites["labels"]
    ties = z[0] == z[1], z[2] == z[3]
    values = [*ties[0], *ties[1], ties[0][0] & ties[0][1], ties[1][1] & ties[1][2]]
    values += [
        jnp.exp(sites["log_weights"][1, z[0, 0], z[0, 1]]),
        jnp.exp(sites["shared_log_weights"][2, z[0, 2]]),
    ]
    for name, value in sorted(sites.items()):
        if (last := name.rpartition(".")[2]) in ("mean", "root", "precision", "log_probability"):
            values += [jnp.log(jnp.abs(value[1, z[0, 1]].ravel()[i]) + 0.1) for i in (0, -1)]
        elif last in SCALARS:
            values += [jnp.log(value.ravel()[i]) for i in (0, -1)]
    return jnp.array(values, float)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["full", "mixed"])
def test_geweke(name):
    """Sweeps that alternate with new data keep the prior as their law, which the model draws directly.

    Short chains that start from the model's draws are independent, where a long one would be slow to mix.
    """
    pattern = with_gaps(np.zeros((SUBJECTS, TIMES, KERNELS[name].width)))
    kernel, panel = KERNELS[name].for_data(visits_made(pattern)), jax.device_put(make_panel(pattern))
    sampler = gibbs.PanelSampler(kernel, Telescopic(), K)
    forward = Predictive(telescopic_model, num_samples=20_000, parallel=True)
    size = {"n_subjects": panel.valid.size, "n_times": TIMES}
    draws = jax.jit(lambda key: forward(key, None, kernel, sampler.prior, K, **size))(jax.random.key(0))

    def step(state, key):
        labels, atoms, stream = state.partition.labels, state.parameters.atoms, RandomStream(key)
        times = np.repeat(np.arange(TIMES), labels.shape[-1])
        x = kernel.simulate(
            stream.key(), {name: atom[times, labels.ravel()] for name, atom in atoms.items()}, None
        )
        fresh = panel._replace(
            values=kernel.with_latent(x.reshape(1, TIMES, -1, kernel.width).swapaxes(2, 3))
        )
        state = state._replace(imputed=gibbs.impute(stream, kernel, atoms, fresh, labels, labels))
        state = sampler.sweep(state, panel, 0)
        return state, watched(as_sites(state.parameters) | {"labels": state.partition.labels[0].T})

    def chain(start):
        key, sites = start
        state = sampler.init(key, sites["labels"].T[None], panel)
        named = ({name: sites[name] for name in part} for part in state.parameters[:3])
        state = state._replace(sweeps=state.sweeps + 1, parameters=Parameters(*named, sites["log_weights"]))
        return jax.lax.scan(step, state, jax.random.split(jax.random.fold_in(key, 7), 25))[1]

    starts = jax.random.split(jax.random.key(1), 1000), {name: x[:1000] for name, x in draws.items()}
    found = np.array(
        jax.jit(lambda every: jax.lax.map(chain, every), compiler_options=SHORT_LOOP_OPTIONS)(starts)
    )
    expected = np.array(jax.jit(jax.vmap(watched))(draws))[1000:]
    for power in (1, 2):
        scores = stats.ttest_ind((found**power).mean(axis=1), expected**power, equal_var=False).statistic
        assert np.abs(scores).max() < 4, scores.round(1)


def test_the_model_and_the_sampler_sum_every_path():
    x, kernel = (
        with_gaps(np.random.default_rng(0).normal(size=(SUBJECTS, TIMES, 2))),
        mixtures.DiagonalNormal(2),
    )

    @jax.jit
    def run(key):
        trace = handlers.trace(handlers.seed(telescopic_model, key)).get_trace(x, kernel, Telescopic(), K)
        sites, panel = {name: site["value"] for name, site in trace.items()}, jax.device_put(make_panel(x))
        sampler = gibbs.PanelSampler(kernel.for_data(visits_made(x)), Telescopic(), K)
        state = sampler.init(key, np.zeros(panel.present.shape, int), panel)
        atoms = {name: sites[name] for name in state.parameters.atoms}
        parameters = state.parameters._replace(atoms=atoms, log_weights=sites["log_weights"])
        value = gibbs.draw_labels(
            RandomStream(key), sampler.kernel, parameters, panel, state.partition.labels
        )[1]
        return parameters, trace["log_likelihood"]["fn"].log_factor.sum(), value

    (_, atoms, _, log_weights), *totals = jax.device_get(run(jax.random.key(3)))
    scores = np.nansum(stats.norm.logpdf(x[:, :, None], atoms["mean"], atoms["precision"] ** -0.5), axis=-1)
    every, times = np.array(list(itertools.product(range(K), repeat=TIMES))), np.arange(TIMES)
    joint = np.exp(
        (log_weights[times, np.pad(every[:, :-1], ((0, 0), (1, 0))), every] + scores[:, times, every]).sum(-1)
    )
    np.testing.assert_allclose(totals, np.log(joint.sum(axis=1)).sum(), rtol=1e-10)

    filtered, _ = paths.forward(log_weights, lambda value: value, np.moveaxis(scores, 0, -1), SUBJECTS)
    marginals = np.einsum("sp,ptk->tks", joint / joint.sum(axis=1, keepdims=True), np.eye(K)[every])
    np.testing.assert_allclose(paths.smooth(log_weights, filtered), marginals, atol=1e-10)


def test_the_program_does_not_grow_with_the_times():
    def length(n_times):
        panel = make_panel(np.zeros((200, n_times, 1)))
        sampler = gibbs.PanelSampler(mixtures.KnownVarianceNormal(1), Telescopic(), K)
        state = jax.eval_shape(lambda: sampler.init(jax.random.key(0), panel.present * 0, panel))
        return jax.jit(sampler.advance).lower(state, panel, 1, 0).as_text().count("\n")

    assert length(4000) < 1.1 * length(400)


@pytest.mark.slow
def test_nuts_and_gibbs_agree():
    """The clusters overlap, since NUTS does not cross between the modes of separate ones."""
    x = np.array([[1.5, 1.0], [1.8, np.nan], [0.2, -1.4], [2.0, 0.9], [-0.3, -1.6]])[..., None]
    found = []
    for kernel in (NUTS(telescopic_model, max_tree_depth=6), Gibbs()):
        mcmc = MCMC(kernel, num_warmup=200, num_samples=2000, progress_bar=False)
        mcmc.run(jax.random.key(0), x, mixtures.KnownVarianceNormal(1, 0.7), Telescopic(), 3)
        draws = jax.device_get(mcmc.get_samples())
        centre = (np.exp(draws["log_weights"][:, 0, 0]) * draws["mean"][:, 0, :, 0]).sum(axis=1)
        found.append(np.c_[np.log(draws["concentration"]), np.log(draws["group_concentration"]), centre])
    np.testing.assert_allclose(found[0].mean(axis=0), found[1].mean(axis=0), atol=0.25)
