"""Tuning for the CPU. Each function's docstring is its plain twin, which the tests hold it to."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache

import numpy as np

from minis2s.backend.arrays import Array, array_module

CACHE_BYTES = 1 << 20  # about a core's L2 cache


def project(x: Array, weight: Array, out: Array | None = None) -> Array:
    """x @ weight.T

    BLAS copies both operands into its own layout on every call. With few rows in `x`, copying a
    large `weight` is most of the work: it goes faster as the left operand, and a matrix-vector
    product does not copy it at all.
    """
    xp = array_module(x)
    if out is None:
        out = xp.empty((len(x), len(weight)), x.dtype)
    if xp is not np or weight.nbytes < CACHE_BYTES or len(x) > 64:
        xp.matmul(x, weight.T, out=out)
    elif len(x) <= 3:
        np.matmul(x[:, None], weight.T, out=out[:, None])
    elif weight.flags.c_contiguous:
        out[...] = (weight @ x.T).T
    else:
        np.matmul(x, weight.T, out=out)
    return out


def in_blocks(work: Callable[..., None], *arrays: Array) -> None:
    """work(*arrays), for work that treats each row on its own and writes its results in place.

    NumPy makes one pass over memory for each operation. Run on a few rows at a time, all passes
    but the first hit the cache.
    """
    total = sum(array.nbytes for array in arrays)
    if array_module(arrays[0]) is not np or total <= CACHE_BYTES:
        work(*arrays)
        return
    size = max(1, len(arrays[0]) * CACHE_BYTES // total)
    for start in range(0, len(arrays[0]), size):
        work(*(array[start : start + size] for array in arrays))


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse the memory of freed arrays, for the rest of this process.

    By default it hands that memory back to the system after each training step, and the next step
    pays a page fault for every 4 KB of its caches.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_trim_threshold, 1 << 30)
        mallopt(m_mmap_threshold, 1 << 28)
