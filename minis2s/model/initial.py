"""The weights of a model that has not been trained."""

from types import ModuleType

import numpy as np

from minis2s.errors import InputError
from minis2s.model.cells import find_cell
from minis2s.model.config import INITIAL_RANGE, ModelConfig
from minis2s.model.params import Parameters, count_entries
from minis2s.model.weights import Layout

MAX_PARAMETERS = 2_000_000_000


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
    for side in (params.tree.encoder.side, params.tree.decoder.side):
        side.embedding[...] *= config.embedding_range / INITIAL_RANGE
        for directions in side.layers:
            for layer in directions:
                for name, value in cell.weights(config.hidden, rng).items():
                    layer.cell[name][...] = xp.asarray(value, dtype=config.dtype)
    return params
