"""Named tensors in one flat buffer, so that clipping and the optimizers work on a single array."""

import math
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, check_shapes, map_leaves, to_host
from minis2s.cells import find_cell, initial_weights
from minis2s.errors import InputError
from minis2s.model.config import INITIAL_RANGE, ModelConfig
from minis2s.model.weights import Layout, Weights, count_entries

MAX_PARAMETERS = 2_000_000_000  # 8 GB in float32, and training with Adam needs four times that
SAMPLE_SIZE = 8192


class Parameters(Mapping[str, Array]):
    """Weights or gradients: views of `flat`, by name for users and as a `tree` for the model."""

    def __init__(self, layout: Layout, flat: Array) -> None:
        self.layout = layout
        self.shapes = layout.shapes
        self.flat = flat
        self.version = 0  # counts the assignments, and the steps of an optimizer
        self._views = {}
        start = 0
        for name, shape in layout.shapes.items():
            end = start + math.prod(shape)
            self._views[name] = flat[start:end].reshape(shape)
            start = end
        self.tree: Weights = map_leaves(self._views.__getitem__, layout.names)

    def __getitem__(self, name: str) -> Array:
        return self._views[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """Copy `value` in. Rebinding the name would cut the tensor off from the flat buffer."""
        xp = array_module(self.flat)
        tensor = xp.asarray(value if array_module(value) is xp else to_host(value))
        check_shapes({name: self.shapes[name]}, {name: tensor.shape})
        self._views[name][...] = tensor
        self.version += 1

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle must make new views, which point into its own buffer."""
        return Parameters, (self.layout, self.flat)

    @property
    def stamp(self) -> object:
        """It changes when the weights do. The sample notices `weight -= step` in a user's loop."""
        stride = len(self.flat) // SAMPLE_SIZE | 1  # odd, to move through a matrix's columns
        on_cpu = array_module(self.flat) is np  # to read a GPU's array would mean waiting
        return self.version, self.flat[::stride].tobytes() if on_cpu else b""

    def matches(self, other: object) -> bool:
        """Whether the two flat buffers line up, on one device."""
        if not isinstance(other, Parameters) or type(other.flat) is not type(self.flat):
            return False
        return other.shapes == self.shapes and other.flat.dtype == self.flat.dtype

    def zeros_like(self) -> "Parameters":
        return Parameters(self.layout, array_module(self.flat).zeros_like(self.flat))

    def load(self, tensors: Mapping[str, Any]) -> None:
        """Copy in every tensor, from arrays or a PyTorch `state_dict`; on a mismatch, none."""
        check_shapes(self.shapes, {name: tuple(np.shape(t)) for name, t in tensors.items()})
        for name, tensor in tensors.items():
            self[name] = tensor


def initial_parameters(config: ModelConfig, rng: np.random.Generator, xp: ModuleType) -> Parameters:
    """Uniform weights, drawn on the host. A cell gives the initial values of its own weights."""
    layout = Layout(config)
    if (count := count_entries(layout.shapes)) > MAX_PARAMETERS:
        problem = f"the model would have {count:,} parameters, and the limit is {MAX_PARAMETERS:,}"
        raise InputError(f"{problem}: lower --hidden, --embedding or --layers")
    flat = rng.random(count, dtype=np.float32)
    flat -= 0.5
    flat *= 2 * INITIAL_RANGE
    params = Parameters(layout, xp.asarray(flat, dtype=config.dtype))

    cell = find_cell(config.cell)
    for side in params.tree.sides:
        side.embedding[...] *= config.embedding_range / INITIAL_RANGE
    for layer in params.tree.recurrent:
        values = initial_weights(cell, config.hidden, rng)
        expected, found = (map_leaves(lambda w: w.shape, own) for own in (layer.cell, values))
        if found != expected:
            rule = "the cell's weights must have the same names and shapes at every call"
            raise InputError(f"{rule}, but they were {expected} and then {found}")
        for name, tensor in layer.cell.items():
            tensor[...] = xp.asarray(values[name], dtype=tensor.dtype)
    return params
