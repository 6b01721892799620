"""Any number of new rows against any number of a model's terms, through a few compiled shapes."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.shapes import spans
from bmmjax._runtime.devices import double_precision, on_accelerator
from bmmjax._runtime.threads import in_parallel
from bmmjax.mixtures.kernels.base import Block

Tree = TypeVar("Tree")

TERMS_A_CALL = 128
_FEW_ROWS, _ROWS, _ACCELERATOR_ROWS = 16, 512, 8192


def in_chunks(terms: Tree) -> list[Tree]:
    """Arrays with one entry a term, on the device in equal chunks. The first terms fill up the last chunk."""
    count = len(jax.tree.leaves(terms)[0])
    filled = np.resize(np.arange(count), (-(-count // TERMS_A_CALL), TERMS_A_CALL))
    with double_precision():
        return jax.device_put([jax.tree.map(lambda x, own=own: x[own], terms) for own in filled])


def block_size(n_rows: int) -> int:
    return _ACCELERATOR_ROWS if on_accelerator() and n_rows > _ACCELERATOR_ROWS else _ROWS


def over_rows(work: Callable[[Block, NDArray], NDArray], x: NDArray, groups: NDArray) -> NDArray:
    """`work` on blocks of x and their groups. It and the result have the rows along the last axis.

    Where all rows miss the same columns, or are in the same group, a block says so only once.
    """
    observed, size = ~np.isnan(x), _FEW_ROWS if len(x) <= 2 * _FEW_ROWS else block_size(len(x))
    gaps_shown = 1 if (observed == observed[0]).all() else size
    groups_shown = size if np.ptp(groups) else 1
    anywhere = observed.any(axis=0)

    def of_span(span: slice) -> NDArray:
        rows = np.resize(np.arange(span.start, span.stop), size)
        seen = observed[rows[:gaps_shown]]
        seen[span.stop - span.start :] = anywhere  # so the padding has no gaps to integrate out
        block = Block._make([np.nan_to_num(x[rows].T), seen.T, np.zeros((x.shape[1], 1))])
        return work(jax.device_put(block), groups[rows[:groups_shown]])[..., : span.stop - span.start]

    return np.concatenate(in_parallel(of_span, spans(len(x), size)), axis=-1)
