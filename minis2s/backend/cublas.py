"""Matrix products through a cuBLAS handle of our own, called with ctypes.

CuPy refuses to use its handle while a graph is being recorded, although cuBLAS itself can be
recorded. So while graphs.py records, `matmul` goes through the handle in RECORDING.

Shapes: a is (M, K), b is (K, N) and their product is (M, N). Each may have a batch axis in front.
"""

import ctypes
import os
import weakref
from contextvars import ContextVar
from ctypes import byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend.arrays import Array

WORKSPACE_BYTES = 32 << 20  # the most that cuBLAS's manual recommends for any card
DEFAULT_MATH, TF32_MATH = 0, 3  # values of cublasMath_t
PRECISIONS: dict[str, tuple[str, Any]] = {"float32": ("S", c_float), "float64": ("D", c_double)}
RECORDING: "ContextVar[Cublas | None]" = ContextVar("recording", default=None)


def uses_tf32() -> bool:
    """Whether CuPy's switch lets float32 products round their inputs to 10 bits."""
    return os.environ.get("CUPY_TF32", "0") not in ("", "0")


def load_library() -> ctypes.CDLL:
    """The same copy of cuBLAS that CuPy uses."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


class Matrix(NamedTuple):
    """An array's last two axes, as cuBLAS is told of them."""

    array: Any
    transposed: bool  # False if each row is dense, and True if each column is
    leading: int  # the number of entries from one dense row or column to the next

    def arguments(self, batched: bool) -> list[Any]:
        x = self.array
        # The entries from one matrix of a batch to the next. With 0, one matrix serves them all.
        step = x.strides[0] // x.itemsize if x.ndim == 3 and len(x) > 1 else 0
        arguments = [c_void_p(x.data.ptr), c_int(self.leading)]
        return [*arguments, c_longlong(step)] if batched else arguments


def as_matrix(x: Array) -> Matrix:
    """Transposes and slices need no copy, as long as either the rows or the columns are dense."""
    rows, columns = x.shape[-2:]
    down, across = (stride // x.itemsize for stride in x.strides[-2:])
    if min(x.strides) >= 0:
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return Matrix(x, False, down if rows > 1 else columns)
        if (down == 1 or rows == 1) and (across >= rows or columns == 1):
            return Matrix(x, True, across if columns > 1 else rows)
    return Matrix(x.copy(), False, columns)


class Cublas:
    """A handle whose products all go to one stream."""

    def __init__(self, xp: ModuleType, stream: Any) -> None:
        self.xp, self.library, self.handle = xp, load_library(), c_void_p()
        self._call("cublasCreate_v2", byref(self.handle))
        weakref.finalize(self, self.library.cublasDestroy_v2, self.handle).atexit = False

        # Without a workspace, cuBLAS would allocate one inside the graph. Setting the stream
        # resets the workspace, so the stream comes first.
        self.workspace = xp.empty(WORKSPACE_BYTES, np.uint8)
        address, size = c_void_p(self.workspace.data.ptr), c_size_t(WORKSPACE_BYTES)
        self._call("cublasSetStream_v2", self.handle, c_void_p(stream.ptr))
        self._call("cublasSetWorkspace_v2", self.handle, address, size)

    def matmul(self, a: Array, b: Array, out: Array | None = None, add: bool = False) -> Array:
        """a @ b, for arrays of one, two or three axes. With `add`, it is added to `out`."""
        shape, dtype = _product_shape(a, b), np.result_type(a.dtype, b.dtype)
        if dtype.name not in PRECISIONS:
            raise TypeError(f"a recorded product needs float32 or float64, not {dtype}")
        if out is not None and out.shape != shape:
            raise ValueError(f"the product has shape {shape}, but `out` has shape {out.shape}")

        if not (a.size and b.size):
            product: Array = self.xp.zeros(shape, dtype)  # a sum of no terms
        elif out is not None and self._can_write(out, a, b):
            self._gemm(a, b, out, add)
            return out
        else:
            product = self.xp.empty(shape, dtype)
            self._gemm(a.astype(dtype, copy=False), b.astype(dtype, copy=False), product, add=False)
        if out is None:
            return product
        out[...] = out + product if add else product
        return out

    def _can_write(self, out: Array, a: Array, b: Array) -> bool:
        overlaps = self.xp.may_share_memory(out, a) or self.xp.may_share_memory(out, b)
        same_dtype = out.dtype == a.dtype == b.dtype
        return out.flags.c_contiguous and same_dtype and not overlaps

    def _gemm(self, a: Array, b: Array, out: Array, add: bool) -> None:
        """cuBLAS stores columns where we store rows, so it is asked for outᵀ = bᵀ aᵀ."""
        left = as_matrix(a[None] if a.ndim == 1 else a)
        right = as_matrix(b[:, None] if b.ndim == 1 else b)
        (m, k), n = left.array.shape[-2:], right.array.shape[-1]
        batched = 3 in (a.ndim, b.ndim)
        result = Matrix(out.reshape(-1, m, n), False, n)
        letter, real = PRECISIONS[out.dtype.name]

        # CuPy's batched products ignore its switch, so ours do too.
        mode = TF32_MATH if uses_tf32() and not batched else DEFAULT_MATH
        self._call("cublasSetMathMode", self.handle, mode)
        self._call(
            f"cublas{letter}gemmStridedBatched" if batched else f"cublas{letter}gemm_v2",
            self.handle,
            *map(c_int, (right.transposed, left.transposed, n, m, k)),
            byref(real(1)),  # out = 1 · a b + add · out
            *right.arguments(batched),
            *left.arguments(batched),
            byref(real(add)),
            *result.arguments(batched),
            *([c_int(len(result.array))] if batched else []),
        )

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.library, function)(*arguments):
            raise RuntimeError(f"{function} failed with status {status}")


def _product_shape(a: Array, b: Array) -> tuple[int, ...]:
    """NumPy's rule: a vector's axis disappears, and the batch axes are broadcast."""
    if not (1 <= a.ndim <= 3 and 1 <= b.ndim <= 3) or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"a recorded product cannot multiply shapes {a.shape} and {b.shape}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    return (*batch, *rows, *columns)
