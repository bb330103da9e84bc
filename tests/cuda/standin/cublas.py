"""A twin of the cuBLAS functions that we call, on the host, following cuBLAS's manual.

It sees what the library would see: addresses and C values. Matrices are stored column by column.
"""

from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import partialmethod
from types import SimpleNamespace

import numpy as np

from tests.cuda.standin import device
from tests.cuda.standin.arrays import allocations

SUCCESS, INVALID_VALUE = 0, 7
TF32_MATH = 3


def value(argument, ctype):
    """ctypes passes a Python int as a C int, which would cut an address or a stride short."""
    if not isinstance(argument, ctype) and not (ctype is c_int and isinstance(argument, int)):
        raise TypeError(f"cuBLAS expects {ctype.__name__}, and would misread {argument!r}")
    return getattr(argument, "value", argument)


def matrices(address, dtype, shape, leading, stride):
    """The (count, rows, columns) array at an address. NumPy refuses one that leaves its memory."""
    memory = allocations[address]
    if memory.dtype != dtype:
        raise TypeError(f"cuBLAS would read {memory.dtype} as {dtype}")
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    flat = memory.ravel(order="K")
    return np.ndarray(shape, dtype, flat, address - memory.ctypes.data, strides)


class Library:
    def __init__(self):
        self.handles = {}
        self.tf32_products = 0

    def cublasCreate_v2(self, pointer):
        pointer._obj.value = len(self.handles) + 1
        fresh = SimpleNamespace(stream=device.Stream.null, workspace=None, math=0)
        self.handles[pointer._obj.value] = fresh
        return SUCCESS

    def cublasDestroy_v2(self, handle):
        self.handles[value(handle, c_void_p)] = None
        if device.state.recording:  # it waits for the device
            device.state.recording.spoilt = True
        return SUCCESS

    def cublasSetStream_v2(self, handle, stream):
        settings = self.handles[value(handle, c_void_p)]
        settings.stream = device.streams[value(stream, c_void_p)]
        settings.workspace = None
        return SUCCESS

    def cublasSetWorkspace_v2(self, handle, address, size):
        if value(size, c_size_t) > allocations[value(address, c_void_p)].nbytes:
            raise ValueError("the workspace is smaller than its size says")
        self.handles[value(handle, c_void_p)].workspace = address.value
        return SUCCESS

    def cublasSetMathMode(self, handle, mode):
        self.handles[value(handle, c_void_p)].math = value(mode, c_int)
        return SUCCESS

    def _single(self, real, handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        none = c_longlong(0)
        operands = a, lda, none, b, ldb, none, beta, c, ldc, none
        return self._batched(real, handle, ta, tb, m, n, k, alpha, *operands, 1)

    def _batched(self, real, handle, ta, tb, m, n, k, alpha, *rest):
        """C = alpha op(A) op(B) + beta C, where op(A) is (m, k) and op(B) is (k, n)."""
        settings = self.handles[value(handle, c_void_p)]
        of_a, of_b, beta, of_c, (count,) = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10:]
        ta, tb, m, n, k, count = (value(number, c_int) for number in (ta, tb, m, n, k, count))
        alpha, beta = value(alpha._obj, real), value(beta._obj, real)

        operands = []
        for (address, leading, stride), shape, transposed in (
            (of_a, (m, k), ta),
            (of_b, (k, n), tb),
            (of_c, (m, n), False),
        ):
            rows, columns = shape[::-1] if transposed else shape
            leading, stride = value(leading, c_int), value(stride, c_longlong)
            if leading < max(1, rows) or transposed not in (0, 1):
                return INVALID_VALUE
            address = value(address, c_void_p)
            stored = matrices(address, np.dtype(real), (count, rows, columns), leading, stride)
            operands.append(stored.swapaxes(1, 2) if transposed else stored)
        if any(np.shares_memory(operands[2], operand) for operand in operands[:2]):
            raise ValueError("cuBLAS would overwrite an operand while it reads it")

        self.tf32_products += settings.math == TF32_MATH and real is c_float
        if device.state.recording:
            if settings.workspace is None:
                raise RuntimeError("without a workspace, cuBLAS would allocate inside the graph")
            device.state.recording.freeze(allocations[settings.workspace])
            operands = device.state.recording.freeze(operands)
        a, b, c = operands

        def multiply():
            c[...] = alpha * (a @ b) + (beta * c if beta else 0)

        device.submit(multiply, settings.stream)
        return SUCCESS

    cublasSgemm_v2 = partialmethod(_single, c_float)
    cublasDgemm_v2 = partialmethod(_single, c_double)
    cublasSgemmStridedBatched = partialmethod(_batched, c_float)
    cublasDgemmStridedBatched = partialmethod(_batched, c_double)
