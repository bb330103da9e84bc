"""What the layers need drawn at random: their initial weights, and the masks of dropout.

The numbers come from a NumPy generator, so a seed means the same on both devices.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from minis2s.backend import Array, Tree, device_module, kernels, map_leaves
from minis2s.backend.shapes import count_gates, float_arrays
from minis2s.errors import Seed, checked, require_at_least, require_between, seeded_generator
from minis2s.layers.cell import Cell
from minis2s.layers.feedforward import LinearWeights
from minis2s.layers.loop_types import LoopWeights, RecurrentWeights, WeightsWithCell

LEVELS = 1 << 16  # two random bytes decide each entry of a mask, which is quicker than a float


def linear_weights(
    inputs: int, outputs: int, rng: Seed, *, dtype: Any = "float64", device: str = "cpu"
) -> LinearWeights:
    """W (outputs, inputs) and b (outputs,), uniform in ±1/√inputs, as PyTorch's are."""
    inputs, outputs = _sizes(inputs=inputs, outputs=outputs)
    weights = _uniform(inputs, outputs, inputs**-0.5, seeded_generator("rng", rng))
    return _placed(weights, dtype, device)


def embedding_weights(
    tokens: int, features: int, rng: Seed, *, dtype: Any = "float64", device: str = "cpu"
) -> Array:
    """A table (tokens, features) of standard normal numbers, as PyTorch's is."""
    shape = _sizes(tokens=tokens, features=features)
    table: Array = seeded_generator("rng", rng).standard_normal(shape)
    return _placed(table, dtype, device)


def recurrent_weights(
    inputs: int, hidden: int, cell: Cell, rng: Seed, *, dtype: Any = "float64", device: str = "cpu"
) -> LoopWeights:
    """`ih` and `hh`, uniform in ±1/√hidden as PyTorch's are, and any weights of the cell's own."""
    inputs, hidden = _sizes(inputs=inputs, hidden=hidden)
    generator, gates = seeded_generator("rng", rng), count_gates(cell) * hidden
    ih = _uniform(inputs, gates, hidden**-0.5, generator)
    hh = _uniform(hidden, gates, hidden**-0.5, generator)
    own = {name: np.array(value) for name, value in cell.weights(hidden, generator).items()}
    return _placed(WeightsWithCell(ih, hh, own) if own else RecurrentWeights(ih, hh), dtype, device)


def dropout_mask(
    shape: tuple[int, ...], rate: float, rng: Seed, dtype: Any = "float64", xp: ModuleType = np
) -> Array:
    """0 with probability `rate`, otherwise 1 / (1 − rate), so that the mean is 1."""
    require_between("rate", checked("rate", rate, float), 0, 1)
    rng = seeded_generator("rng", rng)
    dropped = min(round(rate * LEVELS), LEVELS - 1)  # an entry below this level becomes 0
    scale = LEVELS / (LEVELS - dropped)

    if xp is not np and isinstance(rng.bit_generator, np.random.PCG64):
        mask: Array = xp.empty(shape, dtype)
        kernels.fill_mask(mask, dropped, scale, rng)
        return mask
    count = math.prod(shape)
    draws = (count + 3) // 4  # a random number of 64 bits decides four entries
    levels = rng.integers(1 << 64, size=draws, dtype=np.uint64).view(np.uint16)[:count]
    kept: Array = (xp.asarray(levels.reshape(shape)) >= dropped).astype(dtype)
    kept *= scale
    return kept


def _uniform(inputs: int, outputs: int, limit: float, rng: np.random.Generator) -> LinearWeights:
    weight = rng.uniform(-limit, limit, (outputs, inputs))
    return LinearWeights(weight, bias=rng.uniform(-limit, limit, outputs))


def _sizes(**sizes: int) -> list[int]:
    for name, size in sizes.items():
        require_at_least(name, checked(name, size, int), 1)
    return [int(size) for size in sizes.values()]


def _placed(weights: Tree, dtype: Any, device: str) -> Tree:
    xp = device_module(device)
    placed = map_leaves(lambda weight: xp.asarray(weight, dtype=dtype), weights)
    float_arrays("weights", placed)  # as integers, they would all be zero
    return placed
