"""Names for clusters that last from one time to the next, and what becomes of them. NumPy.

`labels` is (times, subjects). `known` says which of them rest on enough evidence to count.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from bmmjax.partitions.agreement import cross_tables

_SHARED_TO_PERSIST = 1 / 3  # of the smaller cluster's continuing subjects
_SHARED_TO_RETURN = 1 / 2  # of the two clusters' subjects together
# Of a cluster's subjects. With fewer it is made of newcomers, or has dropped out.
_FEWEST_CONTINUING = 1 / 10


class Event(NamedTuple):
    time: int
    kind: str
    before: tuple[int, ...]
    after: tuple[int, ...]
    subjects: int


def flows(before: NDArray, after: NDArray, counted: NDArray) -> NDArray:
    """How many of the counted subjects go from each cluster to each."""
    return cross_tables(before[None, counted], after[None, counted], (before.max() + 1, after.max() + 1))[0]


def _lasting_flows(labels: NDArray, known: NDArray) -> NDArray:
    """`flows` between two times, without the clusters that hardly have subjects at both."""
    table = flows(labels[0], labels[1], known[0] & known[1])
    sizes = [np.bincount(*time) for time in zip(labels, known, strict=True)]
    leaves, arrives = (table.sum(axis=1 - i) >= _FEWEST_CONTINUING * sizes[i] for i in (0, 1))
    return table * leaves[:, None] * arrives


def _persisting(labels: NDArray, known: NDArray) -> Iterator[tuple[int, int]]:
    """The pairs of a cluster and its successor that keep the most subjects in their cluster."""
    table = _lasting_flows(labels, known)
    smaller = np.minimum.outer(table.sum(axis=1), table.sum(axis=0))
    table = np.where(table >= _SHARED_TO_PERSIST * smaller, table, 0)
    pairs = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    return (pair for pair in pairs if table[pair])


def _returning(members: NDArray, counted: NDArray, ended: dict[int, tuple[NDArray, NDArray]]) -> int | None:
    """The latest cluster that has ended and had much the same members."""
    for name, (former, counted_then) in reversed(ended.items()):
        both = counted & counted_then
        if (members & former & both).sum() > _SHARED_TO_RETURN * ((members | former) & both).sum():
            return name
    return None


def name_clusters(labels: NDArray, known: NDArray) -> list[NDArray]:
    """For each time, the name of each of its labels. Names count from 0 in order of appearance."""
    names, fresh = [np.arange(labels[0].max() + 1)], itertools.count(labels[0].max() + 1)
    ended: dict[int, tuple[NDArray, NDArray]] = {}
    for t in range(1, len(labels)):
        current = np.full(labels[t].max() + 1, -1)
        for earlier, later in _persisting(labels[t - 1 : t + 1], known[t - 1 : t + 1]):
            current[later] = names[-1][earlier]
        for label in np.flatnonzero(current < 0):
            name = _returning(labels[t] == label, known[t], ended)
            current[label] = next(fresh) if name is None else name
            ended.pop(current[label], None)
        for label in np.flatnonzero(~np.isin(names[-1], current)):
            ended[names[-1][label]] = labels[t - 1] == label, known[t - 1]
        names.append(current)
    return names


def _branchings(table: NDArray) -> Iterator[tuple[int, tuple[int, ...], int]]:
    """Each row that supplies most of several columns, with those columns and the subjects it gives them."""
    for row, supplies in enumerate(2 * table > table.sum(axis=0)):
        if supplies.sum() > 1:
            yield row, tuple(np.flatnonzero(supplies).tolist()), int(table[row, supplies].sum())


def events(labels: NDArray, known: NDArray) -> Iterator[Event]:
    """From named labels. A birth is a name that begins outside a split, and a death likewise."""
    for t in range(1, len(labels)):
        table = _lasting_flows(labels[t - 1 : t + 1], known[t - 1 : t + 1])
        splits = [Event(t, "split", (one,), several, n) for one, several, n in _branchings(table)]
        merges = [Event(t, "merge", several, (one,), n) for one, several, n in _branchings(table.T)]
        yield from splits + merges
        before, after = (set(np.unique(names).tolist()) for names in labels[t - 1 : t + 1])
        for name in sorted(after.difference(before, *(event.after for event in splits))):
            yield Event(t, "birth", (), (name,), int(known[t, labels[t] == name].sum()))
        for name in sorted(before.difference(after, *(event.before for event in merges))):
            yield Event(t, "death", (name,), (), int(known[t - 1, labels[t - 1] == name].sum()))
