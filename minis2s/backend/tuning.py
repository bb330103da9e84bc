"""Quick forms of plain code. A docstring begins with the code that its function must equal."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from minis2s.backend import kernels
from minis2s.backend.arrays import Array, array_module
from minis2s.backend.cublas import RECORDING

CACHE_BYTES = 1 << 20  # about a core's L2 cache
FEW_ROWS = 64  # with up to this many rows in a, (bᵀ aᵀ)ᵀ is faster than a b
VERY_FEW_ROWS = 3  # and with up to this many, a matrix-vector product for each row is faster still
FEW_IDS = 128  # enough for an alphabet
MANY_PRODUCTS = 5  # with this many products, the copy in `for_products` saves more than it costs


def matmul(a: Array, b: Array, out: Array | None = None, add: bool = False) -> Array:
    """a @ b, computed in the way that suits the device. With `add`, it is added to `out`."""
    xp, cublas = array_module(a), RECORDING.get()
    if xp is not np and cublas is not None:
        return cublas.matmul(a, b, out, add)
    multiply = cpu_matmul if xp is np else xp.matmul
    if add and out is not None:
        out += multiply(a, b)
        return out
    return multiply(a, b, out=out)


def cpu_matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """a @ b

    BLAS copies both operands into its own layout on every call. With few rows in `a`, copying a
    large `b` is most of the work: it goes faster as the left operand, and a matrix-vector product
    does not copy it at all.
    """
    if b.nbytes < CACHE_BYTES or len(a) > FEW_ROWS or not a.ndim == b.ndim == 2:
        return np.matmul(a, b, out=out)
    if out is None:
        out = np.empty((len(a), b.shape[1]), np.result_type(a, b))
    if len(a) <= VERY_FEW_ROWS:
        np.matmul(a[:, None], b, out=out[:, None])
    elif b.T.flags.c_contiguous:
        out[...] = (b.T @ a.T).T
    else:
        np.matmul(a, b, out=out)
    return out


def for_products(weight: Array, count: int) -> Array:
    """weight, for `count` products x @ weight.T, in the order that BLAS reads most quickly."""
    if array_module(weight) is np and weight.nbytes <= CACHE_BYTES and count >= MANY_PRODUCTS:
        return np.asfortranarray(weight)
    return weight


@kernels.on_gpu(kernels.scatter_add)
def scatter_add(table: Array, ids: Array, rows: Array) -> None:
    """np.add.at(table, ids, rows), which is table[ids[k]] += rows[k] for every k.

    For a small table, a product with one-hot rows is quickest. Otherwise each entry gets its own
    index, since NumPy has a fast loop for this in one dimension only.
    """
    if len(table) <= FEW_IDS:
        one_hot = np.arange(len(table))[:, None] == ids
        table += one_hot.astype(table.dtype) @ rows
    elif table.flags.c_contiguous:
        width = table.shape[1]
        entries = ids[:, None] * np.int64(width) + np.arange(width)
        np.add.at(table.reshape(-1), entries.reshape(-1), rows.reshape(-1))
    else:
        np.add.at(table, ids, rows)


def in_blocks(work: Callable[..., None], *arrays: Array) -> None:
    """work(*arrays), on a few rows at a time, so that later passes hit the cache.

    `work` must treat each row on its own, and write its results in place.
    """
    total = sum(array.nbytes for array in arrays)
    if array_module(arrays[0]) is not np or total <= CACHE_BYTES:
        work(*arrays)
        return
    size = max(1, len(arrays[0]) * CACHE_BYTES // total)
    for start in range(0, len(arrays[0]), size):
        work(*(array[start : start + size] for array in arrays))


def quick_adam(
    *arrays: Array, t: int, scale: float, lr: float, betas: tuple[float, float], eps: float
) -> None:
    """Adam.update(t, w, scale * grad, m, v), with the corrections 1 − βᵗ in the rate and in ε."""
    beta1, beta2 = betas
    root = (1 - beta2**t) ** 0.5
    rate = lr * root / (1 - beta1**t)
    in_blocks(partial(adam_update, step=(scale, beta1, beta2, rate, eps * root)), *arrays)


@kernels.on_gpu(kernels.adam_update)
def adam_update(w: Array, grad: Array, m: Array, v: Array, step: tuple[float, ...]) -> None:
    """With g = scale · grad. One temporary array, t, is reused, which suits the CPU's cache."""
    scale, beta1, beta2, rate, eps = step

    t = ((1 - beta1) * scale) * grad  # m = β₁ m + (1 − β₁) g
    m *= beta1
    m += t

    np.multiply(grad, (1 - beta2) ** 0.5 * scale, out=t)  # v = β₂ v + (1 − β₂) g²
    t *= t
    v *= beta2
    v += t

    np.sqrt(v, out=t)  # w = w − rate · m / (√v + ε)
    t += eps
    np.divide(m, t, out=t)
    t *= rate
    w -= t


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse freed arrays, or each step pays a page fault for every 4 KB of caches."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_trim_threshold, 1 << 30)  # keep up to 1 GB of freed memory
        mallopt(m_mmap_threshold, 1 << 28)  # and take arrays of up to 256 MB from it
