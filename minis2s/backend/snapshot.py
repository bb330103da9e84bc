"""Find out which arrays somebody else's function has written into."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from minis2s.backend.arrays import Array, array_module, to_host

Key = TypeVar("Key")


class Snapshot(Generic[Key]):
    """The contents of some arrays at this moment."""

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
