"""The weights of a model that has not been trained."""

from collections.abc import Mapping
from types import ModuleType

import numpy as np

from minis2s.backend import Array, array_module
from minis2s.errors import InputError
from minis2s.layers.cell_weights import initial_weights
from minis2s.model.cells import find_cell
from minis2s.model.config import INITIAL_RANGE, ModelConfig
from minis2s.model.params import Parameters, count_entries
from minis2s.model.weights import Layout

MAX_PARAMETERS = 2_000_000_000  # 8 GB in float32, and training with Adam needs four times that


def initial_parameters(config: ModelConfig, rng: np.random.Generator, xp: ModuleType) -> Parameters:
    """Uniform weights, drawn on the host. A cell gives the initial values of its own weights."""
    layout = Layout(config)
    if (count := count_entries(layout.shapes)) > MAX_PARAMETERS:
        raise InputError(
            f"the model would have {count:,} parameters, and the limit is {MAX_PARAMETERS:,}: "
            "lower --hidden, --embedding or --layers"
        )
    flat = rng.random(count, dtype=np.float32)
    flat -= 0.5
    flat *= 2 * INITIAL_RANGE
    params = Parameters(layout, xp.asarray(flat, dtype=config.dtype))

    cell = find_cell(config.cell)
    for side in params.tree.sides:
        side.embedding[...] *= config.embedding_range / INITIAL_RANGE
    for layer in params.tree.recurrent:
        _fill(layer.cell, initial_weights(cell, config.hidden, rng))
    return params


def _fill(tensors: Mapping[str, Array], values: Mapping[str, Array]) -> None:
    expected = {name: tensor.shape for name, tensor in tensors.items()}
    found = {name: value.shape for name, value in values.items()}
    if found != expected:
        raise InputError(
            "the cell's weights must have the same names and shapes at every call, "
            f"but they were {expected} and then {found}"
        )
    for name, tensor in tensors.items():
        tensor[...] = array_module(tensor).asarray(values[name], dtype=tensor.dtype)
