import itertools

import numpy as np
import pytest
from jax.scipy.special import betaln
from scipy import special

from bmmjax.classifier.subclusters import _merge


class Coins:
    """A kernel whose statistics are the heads and the tails of a coin with a uniform prior."""

    def log_marginal(self, statistics, hyper):
        return betaln(statistics[:, 0] + 1, statistics[:, 1] + 1)


@pytest.mark.parametrize("heads", [[3, 50, 5, 0, 47], [30, 28, 33, 0, 29], [0, 30, 60, 0, 59]])
def test_merging_finds_the_most_probable_partition(heads, x64):
    sizes = np.array([60, 60, 60, 0, 60])
    statistics = np.c_[heads, sizes - heads].astype(float)

    def log_posterior(labels):
        totals = np.array([statistics[sizes > 0][np.equal(labels, k)].sum(axis=0) for k in set(labels)])
        return np.sum(special.betaln(*(totals + 1).T) + special.gammaln(totals.sum(axis=1)))

    best = max(map(log_posterior, itertools.product(range(4), repeat=4)))
    assert log_posterior(_merge(Coins(), {}, statistics, sizes)[sizes > 0]) == pytest.approx(best)
