"""A tree of arrays as one table of floats, since every argument of a compiled call costs a transfer.

The last axis of each array runs over cases, which are the rows of the table. NumPy or JAX.
"""

import math
from typing import Any, TypeVar

import jax

Tree = TypeVar("Tree")


def pack(tree: Any) -> Any:
    leaves = jax.tree.leaves(tree)
    columns = [x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).T for x in leaves]
    return leaves[0].__array_namespace__().concatenate(columns, axis=1, dtype=float)


def unpack(table: Any, like: Tree) -> Tree:
    """`like` gives the types, and the shapes but for their last axes."""
    columns, first, leaves = table.T, 0, []
    for leaf in jax.tree.leaves(like):
        last = first + math.prod(leaf.shape[:-1])
        leaves.append(
            columns[first:last].reshape(*leaf.shape[:-1], len(table)).astype(leaf.dtype, copy=False)
        )
        first = last
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
