"""A panel in the layout that the sampler reads: `Rows` of subjects, with an axis of times."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bmmjax._numerics.arrays import AnyArray
from bmmjax._numerics.shapes import bucket
from bmmjax.mixtures.kernels.base import Block
from bmmjax.mixtures.rows import make_rows


class Panel(NamedTuple):
    """The first two axes run over blocks of subjects and over times, and the last over subjects."""

    values: AnyArray
    observed: AnyArray
    present: AnyArray  # whether the visit has any value
    followed: AnyArray  # whether this visit or a later one has; other labels say nothing, and do not count
    valid: AnyArray  # (blocks, subjects): False for padding
    rounding_variance: AnyArray  # (columns, 1)
    position: AnyArray  # of each original subject, in the flattened blocks

    def block(self, index: Any) -> Block:
        return Block(self.values[index], self.observed[index], self.rounding_variance)


def make_panel(x: NDArray, rounding_variance: ArrayLike = 0.0) -> Panel:
    """From (subjects, times, columns), with NaN for what is missing."""
    n_subjects, n_times, width = x.shape
    rows = make_rows(x.reshape(n_subjects, -1), n_times=n_times)
    # Every time pays for the padding, so a single block keeps less of it than a table's does.
    step = max(16, bucket(n_subjects, 16) // 4)
    used = slice(-(-n_subjects // step) * step if len(rows.valid) == 1 else None)
    values, observed = (
        a.reshape(len(a), n_times, width, -1)[..., used]
        for a in (rows.values, rows.observed & rows.valid[:, None])
    )
    present = observed.any(axis=2)
    followed = np.logical_or.accumulate(present[:, ::-1], axis=1)[:, ::-1].copy()
    variance = np.broadcast_to(np.asarray(rounding_variance, float), width)[:, None]
    return Panel(
        values,
        observed,
        present,
        followed,
        rows.valid[:, used],
        variance,
        rows.position,
    )


def visits_made(x: NDArray) -> NDArray:
    """A visit that was missed altogether is skipped, so only gaps in the others concern the kernel."""
    return x[~np.isnan(x).all(axis=-1)]
