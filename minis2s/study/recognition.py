"""Recognise a user's cell as one of ours, from the numbers that its forward pass returns.

Then its gates and equations are known, whatever its names and its cache. The backward pass is not
compared: it may be wrong, and that is what a trace is there to show.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.cells import BUILT_IN
from minis2s.layers.cell import Cell

# One row of random inputs at each scale. The large ones reveal a cell that clips.
SCALES = np.array([[0.1], [1.0], [1.0], [10.0], [50.0]])
ROUNDING = 1e-9  # two ways to write one formula differ by less than this in float64


class Twin(NamedTuple):
    """The built-in cell with the same forward pass."""

    name: str
    cell: Cell
    order: tuple[int, ...]  # its gate k is block order[k] of the user's zx and zh

    def reordered(self, z: Array) -> Array:
        """From the user's order of gates to the twin's, (n, G·H)."""
        blocks = np.split(z, len(self.order), axis=1)
        return np.concatenate([blocks[k] for k in self.order], axis=1)


def recognise(cell: Cell, hidden: int) -> Twin | None:
    rng = np.random.default_rng(0)
    if cell.weights(hidden, rng):
        return None  # no built-in cell has weights of its own
    zx, zh = SCALES * rng.standard_normal((2, len(SCALES), len(cell.gates) * hidden))
    previous = tuple(SCALES * rng.standard_normal((len(cell.states), len(SCALES), hidden)))
    with np.errstate(all="ignore"):
        state, _ = cell.forward(zx, zh, previous)

    for name, ours in BUILT_IN.items():
        if (len(ours.gates), len(ours.states)) != (len(cell.gates), len(cell.states)):
            continue
        for order in permutations(range(len(ours.gates))):
            twin = Twin(name, ours, order)
            expected, _ = ours.forward(twin.reordered(zx), twin.reordered(zh), previous)
            if np.allclose(state, expected, rtol=ROUNDING, atol=ROUNDING):
                return twin
    return None
