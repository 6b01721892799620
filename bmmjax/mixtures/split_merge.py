"""Split and merge moves on all labels at once, with no scan over rows.

The labels are paired off. A pair with an empty label proposes to split its other label's rows, and any
other pair proposes to merge. A two-component fit to the pair's rows in one random window gives a logistic
rule for the sides of a split. The fit sees only which rows the pair holds, which the move does not
change, so it also gives the probability of the split that would undo a merge.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from bmmjax._numerics import shards
from bmmjax._numerics.arrays import materialise, reduce_slices
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.special import log
from bmmjax.mixtures.kernels.base import Arrays, Block
from bmmjax.mixtures.partition import Partition, count_rows, regroup, sum_rows
from bmmjax.mixtures.priors.base import Proposals, WeightPrior
from bmmjax.mixtures.rows import BLOCK, Rows

_EM_STEPS = 3


class Splittable(Protocol):
    """As much of a `ConjugateKernel` as the move needs."""

    @property
    def n_statistics(self) -> int: ...
    def row_statistics(self, block: Block) -> Array: ...
    def positions(self, block: Block, hyper: Arrays) -> Array: ...
    def natural_parameters(self, atoms: Arrays) -> Array: ...
    def central_atoms(self, statistics: Array, hyper: Arrays) -> Arrays: ...
    def log_marginal(self, statistics: Array, hyper: Arrays) -> Array: ...


def _pairing(turn: Array, n_components: int) -> tuple[Array, Array]:
    """A round-robin's pairs at this turn, and each label's pair. With an odd K, one label sits out."""
    ring = n_components - 1 + n_components % 2
    step = jnp.arange(n_components % 2, (ring + 1) // 2)
    pairs = jnp.stack([(turn + step) % ring, jnp.where(step == 0, ring, (turn - step) % ring)])
    return pairs, jnp.full(n_components, len(step)).at[pairs].set(jnp.arange(len(step))[None])


def _window(stream: RandomStream, rows: Rows, labels: Array) -> tuple[Block, Array, Array]:
    """Evenly spaced rows from a random offset, which of them are valid, and their labels."""
    size, offset = min(BLOCK, labels.size), stream.uniform()
    if labels.shape == (1, size):
        return rows.block(0), rows.valid[0], labels[0]
    spaced = (jnp.arange(1, size + 1) - offset) * (labels.size / size)
    block, row = jnp.divmod(spaced.astype(int), labels.shape[1])
    window = rows.block(slice(None))
    picked = jax.tree.map(lambda x: x if x.ndim == 2 else x[block, :, row].T, window)
    return picked, rows.valid[block, row], labels[block, row]


def _first_sides(stream: RandomStream, positions: Array, pair: Array, n_pairs: int) -> Array:
    """Whether each row is nearer to its pair's second anchor than to the first, a uniformly chosen one."""

    def distances(chance: Array) -> Array:
        # The largest of chance / Exponential is drawn in proportion to the chance.
        score = chance / (1e-30 - log(stream.uniform(pair.shape)))
        is_anchor = score == jax.ops.segment_max(score, pair, n_pairs + 1)[pair]
        anchor = jax.ops.segment_max(is_anchor * jnp.arange(len(pair)), pair, n_pairs + 1)
        return reduce_slices(jnp.add, metric * (positions - positions[:, anchor][:, pair]) ** 2)

    # Each pair weighs the columns at random, so that one of pure noise does not steer every proposal.
    metric = jnp.exp(2 * stream.normal((len(positions), n_pairs + 1)))[:, pair]
    first = distances(jnp.ones(pair.shape))
    return distances(first) < first


def _splitting_rules(
    stream: RandomStream, kernel: Splittable, hyper: Arrays, block: Block, pair: Array, n_pairs: int
) -> Array:
    """For each pair, the logit of its second side: weights on a row's statistics, and an intercept."""
    statistics = jnp.concatenate([kernel.row_statistics(block), jnp.ones_like(block.values[:1])])
    members = (pair == jnp.arange(n_pairs)[:, None]).astype(float)
    whole = members @ statistics.T

    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        second = (members * carry[0]) @ statistics.T
        sides = jnp.stack([jnp.where(whole == second, 0, whole - second), second])
        natural = kernel.natural_parameters(kernel.central_atoms(sides[..., :-1], hyper))
        natural = jnp.concatenate([natural, jnp.log1p(sides[..., -1:])], -1)
        rules = natural[1] - natural[0]
        return jax.nn.sigmoid(rules @ statistics), rules

    first = members * _first_sides(stream, kernel.positions(block, hyper), pair, n_pairs)
    return lax.fori_loop(0, _EM_STEPS, step, (first, jnp.zeros_like(whole)))[1]


def _draw_sides(
    stream: RandomStream, kernel: Splittable, rows: Rows, labels: Array, pair_of: Array, rules: Array
) -> tuple[Array, Array]:
    """Each row's side, and for each label and side the sums of the statistics and of softplus(logit)."""
    size, uniform = 2 * len(pair_of), shards.for_rows(stream).uniform(labels.shape)

    def add_block(total: Array, index: Array) -> tuple[Array, Array]:
        statistics, held = materialise(kernel.row_statistics, rows.block(index)), labels[index]
        logits = rules[:, :-1] @ statistics + rules[:, -1:]
        logit = jnp.take_along_axis(logits, pair_of[held][None], 0, mode="clip")[0]
        decay = jnp.exp(-jnp.abs(logit))
        side = uniform[index] * (1 + decay) <= jnp.where(logit > 0, 1, decay)
        softplus = jnp.maximum(logit, 0) + log(1 + decay)
        label_and_side = jnp.where(rows.valid[index], 2 * held + side, size)
        return total + jnp.concatenate(
            [sum_rows(part, label_and_side, size) for part in (statistics, softplus[None])], 1
        ), side

    total, sides = lax.scan(add_block, jnp.zeros((size, kernel.n_statistics + 1)), jnp.arange(len(labels)))
    return sides, shards.total(total).reshape(len(pair_of), 2, -1)


def split_merge(
    stream: RandomStream,
    kernel: Splittable,
    prior: WeightPrior,
    hyper: Arrays,
    prior_state: Arrays,
    rows: Rows,
    labels: Array,
    turn: Array,
    n_components: int,
    enabled: Array,
) -> tuple[Arrays, Partition]:
    """One move for every pair, with the atoms and the weights integrated out."""
    pairs, pair_of = _pairing(turn, n_components)
    n_pairs, (window, valid, window_labels) = pairs.shape[1], _window(shards.for_rows(stream), rows, labels)
    rules = _splitting_rules(
        stream, kernel, hyper, window, jnp.where(valid, pair_of[window_labels], n_pairs), n_pairs
    )
    rules = shards.from_any(stream, rules, valid.any())
    sides, sums = _draw_sides(stream, kernel, rows, labels, pair_of, rules)
    counts = count_rows(rows.group, rows.valid, 2 * labels + sides, prior.n_groups, 2 * n_components).reshape(
        -1, n_components, 2
    )
    side_sizes, statistics = counts.sum(0), sums[..., :-1]

    # The larger label of a pair, and the larger side of a split, keep the name. Coins break ties.
    coins = stream.uniform((2, n_pairs)) - 0.5
    sizes = side_sizes.sum(1)[pairs]
    kept, other = jnp.where(sizes[0] - sizes[1] + coins[0] > 0, pairs, pairs[::-1])
    is_split = side_sizes[other].sum(1) == 0
    leaving = (side_sizes[kept, 0] - side_sizes[kept, 1] + coins[1] > 0).astype(int)

    apart = jnp.where(
        is_split[:, None],
        jnp.stack([statistics[kept, 1 - leaving], statistics[kept, leaving]]),
        jnp.stack([statistics[kept].sum(1), statistics[other].sum(1)]),
    )
    apart_sizes = jnp.where(
        is_split,
        jnp.stack([side_sizes[kept, 1 - leaving], side_sizes[kept, leaving]]),
        jnp.sort(sizes, 0)[::-1],
    )
    marginals = kernel.log_marginal(jnp.concatenate([apart, apart.sum(0, keepdims=True)]), hyper)
    logits = (apart * rules[:, :-1]).sum(-1) + apart_sizes * rules[:, -1]
    log_proposal = jnp.logaddexp(*logits) - sums[pairs, :, -1].sum((0, 2))
    for_split = marginals[0] + marginals[1] - marginals[2] - log_proposal
    threshold = jnp.log(stream.uniform((n_pairs,))) - jnp.where(is_split, for_split, -for_split)

    def destinations(accepted: Array) -> Array:
        """The label that each label's two sides go to."""
        stay = jnp.broadcast_to(jnp.arange(n_components)[:, None], (n_components, 2))
        stay = stay.at[kept, leaving].set(jnp.where(accepted & is_split, other, kept))
        return stay.at[other].set(jnp.where(accepted & ~is_split, kept, other)[:, None]).ravel()

    by_side = Partition(
        2 * labels + sides, statistics.reshape(2 * n_components, -1), counts.reshape(-1, 2 * n_components)
    )
    proposed = regroup(by_side, destinations(jnp.ones(n_pairs, bool)), n_components).counts
    proposals = Proposals(pairs, proposed, jnp.where(enabled & (apart_sizes[1] > 0), threshold, jnp.inf))
    prior_state, accepted = prior.decide(stream, prior_state, counts.sum(-1), proposals)
    return prior_state, regroup(by_side, destinations(accepted), n_components)
