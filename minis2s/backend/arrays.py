"""Arrays on either device. There is no global switch: code reads the device off its arrays."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]  # or a cupy.ndarray, which has the same interface


def array_module(array: object) -> ModuleType:
    """`cupy` for one of its arrays, and `numpy` for anything else."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: object) -> Array:
    """The array as NumPy's. For a CuPy array this waits for the device."""
    xp = array_module(array)
    return np.asarray(array if xp is np else xp.asnumpy(array))


def to_device(xp: ModuleType, indices: Sequence[Array]) -> list[Array]:
    """Move several one-dimensional index arrays to a device in a single transfer."""
    joined = xp.asarray(np.concatenate(indices, dtype=np.int64))
    ends = np.cumsum([len(part) for part in indices]).tolist()
    return [joined[end - len(part) : end] for part, end in zip(indices, ends, strict=True)]
