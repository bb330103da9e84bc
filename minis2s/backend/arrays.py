"""Arrays on either device. There is no global switch: code reads the device off its arrays."""

import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from minis2s.backend.trees import Tree, leaves, map_leaves

Array: TypeAlias = NDArray[Any]  # or a cupy.ndarray, which has the same interface
Key = TypeVar("Key")


def array_module(array: object) -> ModuleType:
    """`cupy` for one of its arrays, and `numpy` for anything else."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def device_of(array: object) -> str:
    return "cpu" if array_module(array) is np else "cuda"


def to_host(array: object) -> Array:
    """The array as NumPy's. For a CuPy array this waits for the device."""
    xp = array_module(array)
    return np.asarray(array if xp is np else xp.asnumpy(array))


def kept(array: Any, reuse: bool = False) -> Any:
    """A copy for a cache, since a caller may change its array. `reuse` promises that none will."""
    return array if reuse else array.copy()


def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    """np.concatenate. For more than 8 arrays, CuPy's own cannot be recorded in a graph."""
    xp = array_module(arrays[0])
    if xp is np:
        return np.concatenate(arrays, axis)
    shape = list(arrays[0].shape)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    whole: Array = xp.empty(tuple(shape), arrays[0].dtype)
    start = 0
    for array in arrays:
        end = start + array.shape[axis]
        whole.swapaxes(0, axis)[start:end] = array.swapaxes(0, axis)
        start = end
    return whole


def to_device(xp: ModuleType, tree: Tree) -> Tree:
    """Move a tree's one-dimensional index arrays from the host to a device, in one transfer."""
    return tree if xp is np else as_views(tree, xp.asarray(joined(tree)))


def joined(tree: object) -> Array:
    """A tree's index arrays, end to end."""
    arrays = [leaf for leaf in leaves(tree) if isinstance(leaf, np.ndarray)]
    return np.concatenate(arrays, dtype=np.int64)


def as_views(tree: Tree, buffer: Array) -> Tree:
    """The tree with each array replaced by its part of `buffer`, as `joined` lays them out."""
    start = 0

    def view(leaf: Any) -> object:
        nonlocal start
        if not isinstance(leaf, array_module(leaf).ndarray):
            return leaf
        part = buffer[start : start + leaf.size].reshape(leaf.shape)
        start += leaf.size
        return part

    return map_leaves(view, tree)


class Snapshot(Generic[Key]):
    """The contents of some arrays, to find out which somebody else's function writes into."""

    def __init__(self, arrays: Mapping[Key, Array]) -> None:
        self.arrays = arrays
        self.originals = {key: to_host(array).copy() for key, array in arrays.items()}

    def changed(self) -> list[Key]:
        return self.differing(self.arrays)

    def differing(self, arrays: Mapping[Key, Array]) -> list[Key]:
        """Bytes are compared and not numbers, since NaN does not equal itself."""
        pairs = self.originals.items()
        return [key for key, old in pairs if to_host(arrays[key]).tobytes() != old.tobytes()]

    def restore(self) -> None:
        for key in self.changed():
            array = self.arrays[key]
            array[...] = array_module(array).asarray(self.originals[key])
