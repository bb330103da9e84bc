"""`check_cell`: one step of a recurrent cell, on its own."""

from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.errors import InputError
from minis2s.gradcheck.layer import check_layer
from minis2s.gradcheck.report import Report
from minis2s.layers.cell import Cell, CellGradients, State
from minis2s.layers.cell_contract import check_description

SEQUENCES, HIDDEN = 2, 5


def check_cell(cell: Cell, *, seed: int = 0) -> Report:
    """Check the gradients of zx, of zh and of each array of the previous state."""
    check_description(cell)
    rng = np.random.default_rng(seed)
    shapes = dict.fromkeys(("zx", "zh"), (SEQUENCES, len(cell.gates) * HIDDEN))
    shapes |= {f"{state}_prev": (SEQUENCES, HIDDEN) for state in cell.states}
    arguments = {name: rng.standard_normal(shape) for name, shape in shapes.items()}

    def forward(zx: Array, zh: Array, *previous: Array) -> tuple[State, Any]:
        state, cache = cell.forward(zx, zh, previous)
        expected = [part.shape for part in previous]
        if not isinstance(state, tuple) or [np.shape(part) for part in state] != expected:
            raise InputError(
                f"the cell's forward must return (state, cache), where state is a tuple of "
                f"{', '.join(cell.states)} with shapes {expected}"
            )
        return state, cache

    def backward(dstate: State, cache: Any) -> list[Array]:
        found = cell.backward(dstate, cache)
        if not isinstance(found, CellGradients) or len(found.dprevious) != len(cell.states):
            raise InputError(
                "the cell's backward must return CellGradients(dzx, dzh, dprevious), where "
                f"dprevious is a tuple with an array or None for each of {', '.join(cell.states)}"
            )
        dzh = found.dzx if cell.adds_projections else found.dzh  # as the time loop takes it
        zero = np.zeros((SEQUENCES, HIDDEN))
        dzh = np.zeros_like(found.dzx) if dzh is None else dzh
        return [found.dzx, dzh, *(zero if d is None else d for d in found.dprevious)]

    return check_layer(forward, backward, arguments, seed=seed)
