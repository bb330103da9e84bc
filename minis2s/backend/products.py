"""Matrix products. The layers call `matmul` where the derivation writes a product."""

import numpy as np

from minis2s.backend.arrays import Array, array_module
from minis2s.backend.cpu import cpu_matmul


def matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """a @ b, computed in the way that suits the device."""
    xp = array_module(a)
    if xp is np:
        return cpu_matmul(a, b, out)
    product: Array = xp.matmul(a, b, out=out)
    return product
