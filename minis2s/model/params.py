"""Named tensors in one flat buffer, so that clipping and the optimizers work on a single array."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import InputError

Shapes = dict[str, tuple[int, ...]]


def count_entries(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


class Parameters(Mapping[str, Array]):
    """A mapping from name to a view of `flat`. Gradients use the same class and layout."""

    def __init__(self, shapes: Shapes, flat: Array) -> None:
        self.shapes = shapes
        self.flat = flat
        self._views = {}
        start = 0
        for name, shape in shapes.items():
            end = start + math.prod(shape)
            self._views[name] = flat[start:end].reshape(shape)
            start = end

    def __getitem__(self, name: str) -> Array:
        return self._views[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """Copy `value` in. Rebinding the name would cut the tensor off from the flat buffer."""
        self._views[name][...] = self._checked(name, value)

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles make their views anew, of their own buffer."""
        return Parameters, (self.shapes, self.flat)

    def zeros_like(self) -> "Parameters":
        return Parameters(self.shapes, array_module(self.flat).zeros_like(self.flat))

    def load(self, tensors: Mapping[str, Any]) -> None:
        """Copy in every tensor, from arrays or a PyTorch `state_dict`; on a mismatch, none."""
        if missing := [name for name in self if name not in tensors]:
            raise InputError(f"the weights lack {', '.join(missing)}")
        if unknown := [name for name in tensors if name not in self]:
            raise InputError(f"this model has no {', '.join(unknown)}")
        checked = {name: self._checked(name, tensors[name]) for name in self}
        for name, tensor in checked.items():
            self._views[name][...] = tensor

    def _checked(self, name: str, value: Any) -> Any:
        xp = array_module(self.flat)
        tensor = xp.asarray(value if array_module(value) is xp else to_host(value))
        if tensor.shape != self.shapes[name]:
            raise InputError(f"{name} has shape {self.shapes[name]} here, not {tensor.shape}")
        return tensor
