"""Matrix products. The layers call `matmul` where the derivation writes a product."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from minis2s.backend.arrays import Array, array_module
from minis2s.backend.cpu import cpu_matmul
from minis2s.backend.cublas import Cublas

_RECORDING: ContextVar[Cublas | None] = ContextVar("recording", default=None)


def matmul(a: Array, b: Array, out: Array | None = None, add: bool = False) -> Array:
    """a @ b, computed in the way that suits the device. With `add`, it is added to `out`."""
    xp, cublas = array_module(a), _RECORDING.get()
    if xp is not np and cublas is not None:
        return cublas.matmul(a, b, out, add)
    multiply = cpu_matmul if xp is np else xp.matmul
    if add and out is not None:
        out += multiply(a, b)
        return out
    product: Array = multiply(a, b, out=out)
    return product


@contextmanager
def multiplying_with(cublas: Cublas) -> Iterator[None]:
    """While a graph is recorded, `matmul` goes through the recorder's handle."""
    token = _RECORDING.set(cublas)
    try:
        yield
    finally:
        _RECORDING.reset(token)
