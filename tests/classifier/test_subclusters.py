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


@pytest.mark.parametrize(
    ("heads", "n_subclusters"), [([3, 50, 5, 0, 47], 2), ([30, 24, 36, 0, 29], 1), ([1, 30, 60, 0, 59], 3)]
)
def test_merging_finds_the_most_probable_partition(heads, n_subclusters, x64):
    sizes = np.array([6, 6, 6, 0, 6])  # rows of ten tosses
    statistics, used = np.c_[heads, 10 * sizes - heads].astype(float), sizes > 0

    def log_posterior(labels):
        totals = np.array([statistics[used][np.equal(labels, k)].sum(axis=0) for k in set(labels)])
        return np.sum(special.betaln(*(totals + 1).T) + special.gammaln(totals.sum(axis=1) / 10))

    merged = _merge(Coins(), {}, statistics, sizes)[used]
    assert len(set(merged)) == n_subclusters
    assert log_posterior(merged) == pytest.approx(
        max(map(log_posterior, itertools.product(range(4), repeat=4)))
    )
