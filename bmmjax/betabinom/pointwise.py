"""Log-probabilities of any number of observations, through one compiled shape."""

import jax
import numpy as np
from numpy.typing import NDArray

from bmmjax._numerics.shapes import spans
from bmmjax._runtime.devices import double_precision
from bmmjax.betabinom.pmf import log_pmf

_CHUNK = 4096


def log_pmfs(h: NDArray, n: NDArray, alpha: NDArray, beta: NDArray) -> NDArray:
    """`log_pmf` in float64, on NumPy arrays that broadcast."""
    arrays = np.broadcast_arrays(h, n, alpha, beta)
    size = arrays[0].size
    padded = np.ones((4, -(-size // _CHUNK) * _CHUNK))
    for row, array in zip(padded, arrays, strict=True):
        row[:size] = array.ravel()
    with double_precision():
        chunks = [log_pmf(*padded[:, own]) for own in spans(padded.shape[1], _CHUNK)]
    return np.concatenate([*jax.device_get(chunks), []])[:size].reshape(arrays[0].shape)


def log_joint(h: NDArray, n: NDArray, weights: NDArray, alpha: NDArray, beta: NDArray) -> NDArray:
    """ln w_k + ln p_k(h | n), with one row an observation and one column a component."""
    with np.errstate(divide="ignore"):
        return np.log(weights) + log_pmfs(h[:, None], n[:, None], alpha, beta)
