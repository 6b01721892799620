"""The numpyro model, which is the definition of every mixture here."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import logsumexp, ndtr
from jax.typing import ArrayLike

from bmmjax.mixtures.classes import OneMixtureAClass
from bmmjax.mixtures.gibbs import Parameters
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel
from bmmjax.mixtures.priors.base import WeightPrior, Weights


def as_sites(parameters: Parameters) -> Arrays:
    """The parameters under the names of the model's sites."""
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


def checked_groups(groups: ArrayLike | None, prior: WeightPrior, n_rows: int | None) -> Any:
    """Each row's group. A group out of range would silently take the weights of the last one."""
    if groups is None:
        if prior.n_groups > 1:
            raise ValueError(f"The prior has {prior.n_groups} groups. Give each row's group as groups=.")
        return None
    if np.ndim(groups) != 1 or n_rows not in (None, np.shape(groups)[0]):
        raise ValueError(f"groups has shape {np.shape(groups)}, but must have one entry per row.")
    if isinstance(groups, jax.core.Tracer):
        return groups
    if not np.isin(groups, range(prior.n_groups)).all():
        raise ValueError(
            f"groups must be whole numbers from 0 to {prior.n_groups - 1}, the prior's last group."
        )
    return np.asarray(groups, int)


def checked_given(given: Any, kernel: Kernel, n_rows: int | None) -> Any:
    """The given values as (rows, `kernel.n_given`), or None for a kernel that takes none."""
    if given is None and not kernel.n_given:
        return None
    is_traced = isinstance(given, jax.core.Tracer)
    table = given if is_traced else np.asarray(given, float)
    table = table[:, None] if table.ndim == 1 else table
    if table.shape[1:] != (kernel.n_given,) or n_rows not in (None, len(table)):
        raise ValueError(
            f"{type(kernel).__name__} takes {kernel.n_given} given values for each row, but given is "
            f"{'None' if given is None else f'of shape {np.shape(given)}'}."
        )
    if not is_traced and not (is_finite := np.isfinite(table).all(axis=1)).all():
        raise ValueError(
            f"In row {is_finite.argmin()}, given is missing or infinite. Correct or drop the row."
        )
    return table


def sample_kernel(kernel: Kernel, n_components: int) -> tuple[Arrays, Arrays, set[str]]:
    """The hyperparameters and the atoms, and the names of the sites that they were sampled from."""
    with numpyro.handlers.trace() as sites:
        hyper, atoms = kernel.sample_prior(n_components)
    return hyper, atoms, set(sites)


def record_parameters(parameters: Parameters, sampled: set[str]) -> None:
    """As deterministic sites, unless a parameter is one of the `sampled` sites itself."""
    for name, value in as_sites(parameters).items():
        if name not in sampled:
            numpyro.deterministic(name, value)


def observe_rows(log_likelihoods: Array, name: str = "row") -> None:
    with numpyro.plate(name, len(log_likelihoods)):
        numpyro.factor("log_likelihood", log_likelihoods)


def _observe(log_densities: Array, weights: Weights, groups: Array | None) -> Array:
    """Score the rows with the labels and the alternatives summed out. Returns the log-weights of one."""
    row_weights = weights.log_weights if groups is None else weights.log_weights[:, groups]
    by_alternative = logsumexp(row_weights + log_densities.T, -1)
    if len(by_alternative) == 1:
        observe_rows(by_alternative[0])
        return weights.log_weights[0]
    # The alternative ties the rows together, so each row is scored given those before it.
    joint = weights.log_probabilities[:, None] + jnp.cumsum(by_alternative, 1)
    observe_rows(jnp.diff(logsumexp(joint, 0), prepend=0.0))
    # NUTS has no discrete sites, so the alternative is drawn from its posterior through a normal one.
    level = ndtr(numpyro.sample("alternative_score", dist.Normal()))
    chosen = (jnp.cumsum(jax.nn.softmax(joint[:, -1]))[:-1] < level).sum()
    numpyro.deterministic("alternative", chosen)
    return weights.log_weights[chosen]


def _simulate(kernel: Kernel, atoms: Arrays, weights: Weights, groups: Array, given: Array | None) -> Array:
    """Draw labels and data. Returns the log-weights of the alternative that was drawn."""
    chosen = 0
    if len(weights.log_weights) > 1:
        chosen = numpyro.sample("alternative", dist.CategoricalLogits(weights.log_probabilities))
    # As a sample site, `labels` would be replaced by those of the training rows in a posterior's draws.
    labels = jax.random.categorical(numpyro.prng_key(), weights.log_weights[chosen][groups])
    numpyro.deterministic("labels", labels)
    chosen_atoms = {name: jnp.asarray(x)[labels] for name, x in atoms.items()}
    numpyro.deterministic("x", kernel.simulate(numpyro.prng_key(), chosen_atoms, given))
    return weights.log_weights[chosen]


def mixture_model(
    x: ArrayLike | None,
    kernel: Kernel,
    prior: WeightPrior,
    n_components: int = 20,
    *,
    groups: ArrayLike | None = None,
    given: ArrayLike | None = None,
    cell_variance: ArrayLike = 0.0,
    n_rows: int = 1,
) -> None:
    """x_i ~ Σ_k w_k f(x_i | atom_k), with f the `kernel` and w from the `prior`, truncated at `n_components`.

    Given x, the labels are summed out, so that NUTS and SVI run, and the site `log_likelihood` has one
    entry per row. With `x=None` the model draws the sites `labels` and `x`. Further sites hold the
    kernel's hyperparameters and atoms, the prior's parameters, and `log_weights` of shape (groups, K).

    Args:
        x: (rows, columns), with NaN for what is missing. The priors suit standardised numbers.
        groups: each row's group, from 0, for a `HierarchicalDirichletProcess`.
        given: (rows, `kernel.n_given`), for a kernel that takes given values such as trials.
        cell_variance: the variance v of rounding, for each column or each value. It multiplies a normal
            kernel by exp(−½ Σ_j v_j precision_jj), which keeps tied values from collapsing a cluster.
            Simulation ignores it.
        n_rows: how many rows to simulate, unless `groups` or `given` says.

    >>> from numpyro.infer import Predictive
    >>> from bmmjax.mixtures import DiagonalNormal, DirichletProcess
    >>> simulate = Predictive(mixture_model, num_samples=3)
    >>> simulate(jax.random.key(0), None, DiagonalNormal(2), DirichletProcess(), n_rows=5)["x"].shape
    (3, 5, 2)

    Reference: B. Franzolini, "How to leverage Bayesian mixtures for dynamic clustering and
    classification" (2024), equations 1 and 2.
    """
    n_observed = None if x is None else np.shape(x)[0]
    group, table = checked_groups(groups, prior, n_observed), checked_given(given, kernel, n_observed)
    columns = None if table is None else jnp.asarray(table).T
    with jax.numpy_rank_promotion("allow"):
        hyper, atoms, sampled = sample_kernel(kernel, n_components)
        weights = prior.sample_prior(n_components)
        if x is None:
            group = jnp.zeros(n_rows if table is None else len(table), int) if group is None else group
            log_weights = _simulate(kernel, atoms, weights, group, columns)
        else:
            kernel, values = kernel_for(x, kernel), jnp.asarray(x, float).T
            variance = jnp.broadcast_to(jnp.asarray(cell_variance, float), values.shape[::-1]).T
            block = Block(jnp.nan_to_num(values), ~jnp.isnan(values), variance, columns)
            log_weights = _observe(kernel.log_density(atoms, block), weights, group)
    record_parameters(Parameters(hyper, atoms, weights.state, log_weights), sampled)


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

    Each class has `n_components` separate atoms. The kernel's hyperparameters and the concentration
    are shared. y holds classes from 0, and −1 where a class is unknown, which is then summed out. The
    deterministic site `class_probabilities` is Bayes' rule for every row, as (rows, classes). The other
    sites, x and `cell_variance` are as in `mixture_model`.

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
        hyper, atoms, sampled = sample_kernel(kernel, prior.n_groups * n_components)
        state, (log_weights,), _ = prior.sample_prior(n_components)
        shares = numpyro.sample("class_shares", dist.Dirichlet(jnp.ones(prior.n_groups)))
        variance = jnp.broadcast_to(jnp.asarray(cell_variance, float), values.shape)
        block = Block(jnp.nan_to_num(values.T), ~jnp.isnan(values.T), variance.T)
        by_atom = kernel.log_density(atoms, block).T.reshape(-1, *log_weights.shape) + log_weights
        joint = jnp.log(shares) + logsumexp(by_atom, -1)
        is_possible = (known < 0) | (known == jnp.arange(prior.n_groups))
    observe_rows(logsumexp(joint, -1, where=is_possible))
    numpyro.deterministic("class_probabilities", jax.nn.softmax(joint))
    record_parameters(Parameters(hyper, atoms, state, log_weights), sampled)
