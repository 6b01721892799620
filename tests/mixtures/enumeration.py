"""The exact posterior over all partitions of a few rows, from formulas that the sampler does not use."""

import dataclasses
import itertools
import math

import numpy as np
from scipy import special, stats


def frozen(kernel):
    """`kernel` with its hyperparameters held at their initial values."""
    held = type(
        "Frozen", (type(kernel),), {"update_hyper": lambda self, stream, hyper, atoms, occupied: hyper}
    )
    return held(**{field.name: getattr(kernel, field.name) for field in dataclasses.fields(kernel)})


def canonical(labels):
    """Number each row's clusters in the order of their first items."""
    first = (labels[..., None] == labels[..., None, :]).argmax(-1)
    return np.take_along_axis(np.cumsum(first == np.arange(labels.shape[-1]), -1) - 1, first, -1)


def normal_marginal(x, df, strength, covariance, cell_variance=0):
    """By the chain rule, one Student's t a row. The rounding term changes the prior's scatter."""
    q, total = x.shape[1], 0
    mean, scatter = np.zeros(q), df * covariance + len(x) * np.diag(np.broadcast_to(cell_variance, q))
    total += df / 2 * (np.linalg.slogdet(df * covariance)[1] - np.linalg.slogdet(scatter)[1])
    for row in x:
        shape = scatter * (strength + 1) / (strength * (df - q + 1))
        total += stats.multivariate_t(mean, shape, df - q + 1).logpdf(row)
        scatter = scatter + strength / (strength + 1) * np.outer(row - mean, row - mean)
        mean, strength, df = (strength * mean + row) / (strength + 1), strength + 1, df + 1
    return total


def dirichlet_multinomial(concentration, counts):
    total = np.sum(concentration, -1)
    own = special.gammaln(concentration + counts) - special.gammaln(concentration)
    return np.exp(own.sum(-1) + special.gammaln(total) - special.gammaln(total + counts.sum(-1)))


def dirichlet_process(counts):
    """With α ~ Gamma(1, 1) integrated out."""
    nodes, weights = special.roots_laguerre(40)
    k = counts.shape[-1]
    return sum(
        w * dirichlet_multinomial(np.full(k, alpha / k), counts[:, 0])
        for alpha, w in zip(nodes, weights, strict=True)
    )


def finite_mixture(counts):
    return dirichlet_multinomial(np.ones(counts.shape[-1]), counts[:, 0])


def mixture_of_finite_mixtures(counts, expected=3):
    sizes = np.arange(1, counts.shape[-1] + 1)
    chance = stats.geom.pmf(sizes, 1 / expected)
    return sum(
        p * finite_mixture(counts[..., :m]) * (counts[:, 0, m:].sum(-1) == 0)
        for m, p in zip(sizes, chance, strict=True)
    )


def pitman_yor(counts, discount=0.4, concentration=0.7):
    sticks = (
        dirichlet_multinomial(
            np.array([1 - discount, concentration + (k + 1) * discount]),
            np.c_[counts[:, 0, k], counts[:, 0, k + 1 :].sum(-1)],
        )
        for k in range(counts.shape[-1] - 1)
    )
    return math.prod(sticks)


def hierarchical(counts, gamma=1.5, alpha=2.0):
    """Each group's rising factorials are polynomials in β, and Dirichlet moments integrate those."""
    k = counts.shape[-1]

    def moment(table):
        by_tables = np.ones(1)
        for column in table.T:
            polynomial = np.polynomial.polynomial.polyfromroots(
                [-j for count in column for j in range(count)]
            )
            powers = np.arange(len(polynomial))
            by_tables = np.convolve(by_tables, polynomial * alpha**powers * special.poch(gamma / k, powers))
        return by_tables @ (1 / special.poch(gamma, np.arange(len(by_tables))))

    distinct, position = np.unique(counts, axis=0, return_inverse=True)
    return np.array([moment(table) for table in distinct])[position.ravel()]


def exact_posterior(x, marginal, prior, n_components, groups):
    """Every partition, and its probability."""
    labelings = np.array(list(itertools.product(range(n_components), repeat=len(x))))
    counts = np.einsum(
        "lik,ig->lgk", np.eye(n_components, dtype=int)[labelings], np.eye(groups.max() + 1, dtype=int)[groups]
    )
    partitions, position = np.unique(canonical(labelings), axis=0, return_inverse=True)
    subsets = {tuple(partition == k) for partition in partitions for k in set(partition)}
    value = {subset: marginal(x[list(subset)]) for subset in subsets}
    likelihood = [sum(value[tuple(partition == k)] for k in set(partition)) for partition in partitions]
    posterior = np.bincount(position.ravel(), prior(counts)) * np.exp(likelihood)
    return partitions, posterior / posterior.sum()


def distance(draws, partitions, posterior):
    """The total variation between the draws' partitions and the exact posterior."""
    digits = 10 ** np.arange(draws.shape[1])[::-1]
    frequency = np.bincount(
        np.searchsorted(partitions @ digits, canonical(draws) @ digits), minlength=len(posterior)
    )
    return np.abs(frequency / len(draws) - posterior).sum() / 2
