"""The numpyro model, which is the definition of every mixture here."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from bmmjax.mixtures.classes import OneMixtureAClass
from bmmjax.mixtures.gibbs import Parameters
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.priors.base import WeightPrior, Weights


def as_sites(parameters: Parameters) -> Arrays:
    """The parameters under the names of the model's deterministic sites."""
    return (
        parameters.hyper | parameters.atoms | parameters.prior_state | {"log_weights": parameters.log_weights}
    )


def kernel_for(x: ArrayLike, kernel: Kernel) -> Kernel:
    """Check the shape of x. Traced data cannot be searched for missing values, so they may have some."""
    if np.ndim(x) != 2 or np.shape(x)[1] != kernel.width:
        raise ValueError(f"x has shape {np.shape(x)}, but the kernel expects (rows, {kernel.width}).")
    return kernel.for_data(
        np.full((1, kernel.width), np.nan) if isinstance(x, jax.core.Tracer) else np.asarray(x)
    )


def _observe(
    x: Array, kernel: Kernel, atoms: Arrays, weights: Weights, groups: Array, variance: Array
) -> Array:
    """Score the data with the labels and the alternatives summed out. Returns the expected log-weights."""
    block = Block(jnp.nan_to_num(x.T), ~jnp.isnan(x.T), variance)
    own_weights = weights.log_weights if weights.log_weights.shape[1] == 1 else weights.log_weights[:, groups]
    joint = weights.log_probabilities + logsumexp(own_weights + kernel.log_density(atoms, block).T, -1).sum(
        -1
    )
    numpyro.factor("log_likelihood", logsumexp(joint))
    if len(joint) > 1:
        numpyro.deterministic("alternative_log_weights", weights.log_weights)
        numpyro.deterministic("alternative_logits", joint)
    return logsumexp(jax.nn.log_softmax(joint)[:, None, None] + weights.log_weights, 0)


def _simulate(kernel: Kernel, atoms: Arrays, weights: Weights, groups: Array) -> Array:
    """Draw labels and data. Returns the log-weights of the alternative that was drawn."""
    log_weights = weights.log_weights[
        numpyro.sample("alternative", dist.CategoricalLogits(weights.log_probabilities))
    ]
    labels = numpyro.sample("labels", dist.CategoricalLogits(log_weights[groups]).to_event(1))
    numpyro.deterministic(
        "x", kernel.simulate(numpyro.prng_key(), {name: a[labels] for name, a in atoms.items()})
    )
    return log_weights


def mixture_model(
    x: ArrayLike | None,
    kernel: Kernel,
    prior: WeightPrior,
    n_components: int = 20,
    *,
    groups: ArrayLike | None = None,
    cell_variance: ArrayLike = 0.0,
    n_rows: int = 1,
) -> None:
    """x_i ~ Σ_k w_k f(x_i | atom_k), with f the `kernel` and w from the `prior`, truncated at `n_components`.

    Given x, the labels are summed out, so that NUTS and SVI run. With `x=None` the model draws the
    sites `labels` and `x`. The deterministic sites hold the kernel's hyperparameters and atoms, the
    prior's parameters, and `log_weights` of shape (groups, K).

    Args:
        x: (rows, columns), with NaN for what is missing. The priors suit standardised numbers.
        groups: each row's group, from 0, for a `HierarchicalDirichletProcess`.
        cell_variance: the variance v of each column's rounding. It multiplies a normal kernel by
            exp(−½ Σ_j v_j precision_jj), which keeps tied values from collapsing a cluster. Simulation
            ignores it.
        n_rows: how many rows to simulate, unless `groups` says.

    >>> from numpyro.infer import Predictive
    >>> from bmmjax.mixtures import DiagonalNormal, DirichletProcess
    >>> simulate = Predictive(mixture_model, num_samples=3)
    >>> simulate(jax.random.key(0), None, DiagonalNormal(2), DirichletProcess(), n_rows=5)["x"].shape
    (3, 5, 2)

    Reference: B. Franzolini, "How to leverage Bayesian mixtures for dynamic clustering and
    classification" (2024), equations 1 and 2.
    """
    if groups is None and prior.n_groups > 1:
        raise ValueError(f"The prior has {prior.n_groups} groups. Give each row's group as groups=.")
    group = jnp.zeros(n_rows, int) if groups is None else jnp.asarray(groups)
    with jax.numpy_rank_promotion("allow"):
        hyper, atoms = kernel.sample_prior(n_components)
        weights = prior.sample_prior(n_components)
        if x is None:
            log_weights = _simulate(kernel, atoms, weights, group)
        else:
            variance = jnp.broadcast_to(jnp.asarray(cell_variance, float), kernel.width)[:, None]
            log_weights = _observe(
                jnp.asarray(x, float), kernel_for(x, kernel), atoms, weights, group, variance
            )
    for name, value in as_sites(Parameters(hyper, atoms, weights.state, log_weights)).items():
        numpyro.deterministic(name, value)


def classifier_model(
    x: ArrayLike,
    y: ArrayLike,
    kernel: Kernel,
    prior: OneMixtureAClass,
    n_components: int = 8,
    *,
    cell_variance: ArrayLike = 0.0,
) -> None:
    """y_i ~ Categorical(π), π ~ Dirichlet(1, ..., 1), and x_i | y_i = c ~ Σ_h w_ch f(x_i | atom_ch).

    Each class has `n_components` atoms of its own. The kernel's hyperparameters and the concentration
    are shared. y holds classes from 0, and −1 where a class is unknown, which is then summed out. The
    deterministic site `class_probabilities` is Bayes' rule for every row, as (rows, classes). The other
    sites, x and `cell_variance` (here also one a cell) are as in `mixture_model`.

    >>> from numpyro.infer import Predictive
    >>> from bmmjax.mixtures import DiagonalNormal
    >>> draw = Predictive(classifier_model, num_samples=3)
    >>> x, y = [[0.1], [2.0]], [0, -1]
    >>> sites = draw(jax.random.key(0), x, y, DiagonalNormal(1), OneMixtureAClass(classes=4))
    >>> sites["class_probabilities"].shape
    (3, 2, 4)

    Reference: B. Franzolini, "How to leverage Bayesian mixtures for dynamic clustering and
    classification" (2024), section 3.
    """
    kernel, values, known = kernel_for(x, kernel), jnp.asarray(x, float), jnp.asarray(y)[:, None]
    with jax.numpy_rank_promotion("allow"):
        hyper, atoms = kernel.sample_prior(prior.n_groups * n_components)
        state, (log_weights,), _ = prior.sample_prior(n_components)
        shares = numpyro.sample("class_shares", dist.Dirichlet(jnp.ones(prior.n_groups)))
        variance = jnp.broadcast_to(jnp.asarray(cell_variance, float), values.shape)
        block = Block(jnp.nan_to_num(values.T), ~jnp.isnan(values.T), variance.T)
        terms = kernel.log_density(atoms, block).T.reshape(-1, *log_weights.shape) + log_weights
        joint = jnp.log(shares) + logsumexp(terms, -1)
        is_possible = (known < 0) | (known == jnp.arange(prior.n_groups))
    numpyro.factor("log_likelihood", logsumexp(joint, -1, where=is_possible).sum())
    numpyro.deterministic("class_probabilities", jax.nn.softmax(joint))
    for name, value in as_sites(Parameters(hyper, atoms, state, log_weights)).items():
        numpyro.deterministic(name, value)
