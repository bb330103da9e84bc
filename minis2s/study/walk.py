"""The backward pass step by step for one unit of each layer, with finite differences beside it.

The slope by each state is measured through the whole model. A cell is elementwise, so the other
slopes of a step follow from those and from nudging the cell alone. No derivative is used.
"""

from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.diagnosis.sites import Site
from minis2s.layers.cell import Cell
from minis2s.study.equations import DH, EQUATIONS, Equation
from minis2s.study.replay import Replay
from minis2s.study.trace import SideTrace, Trace, gate_inputs

NUDGE = 1e-4


def walk(replay: Replay, whole: Trace, unit: int | None) -> list[dict[str, Any]]:
    """An entry for each side, layer and step, in the order of the backward pass."""
    cell, entries = replay.model.cell, []
    for side, found in (("decoder", whole.decoder), ("encoder", whole.encoder)):
        for row in reversed(range(len(found.layers))):
            busiest = int(np.abs(found.gradients["h"][row]).sum(axis=0).argmax())
            chosen = busiest if unit is None else unit
            entries += _layer_entries(replay, cell, side, found, row, chosen)
    return entries


def equations(cell_name: str, found: SideTrace) -> dict[str, Equation]:
    return EQUATIONS.get(cell_name) or dict.fromkeys(found.gradients, Equation("", "")) | DH


def _layer_entries(
    replay: Replay, cell: Cell, side: str, found: SideTrace, row: int, unit: int
) -> list[dict[str, Any]]:
    layer, *direction = found.layers[row].split()
    order = np.arange(len(found.tokens))[:: -1 if direction else 1]  # each step's token
    sites = [
        Site(side, int(layer), bool(direction), step, state)
        for state in cell.states
        for step in range(len(order))
    ]
    arriving = _state_slopes(replay, sites, unit).reshape(len(cell.states), -1)[:, order]
    measured = _cell_slopes(cell, {n: a[row] for n, a in found.values.items()}, arriving, unit)
    measured |= dict(zip(cell.states, arriving, strict=True))

    numbers = {name: a[row, :, unit] for name, a in found.values.items()}
    numbers |= {f"d{name}": a[row, :, unit] for name, a in found.gradients.items()}
    numbers |= {f"d{name}_next": a[row, :, unit] for name, a in found.carried.items()}
    numbers["dy"] = numbers["dh"] - numbers["dh_next"]
    if replay.model.config.cell == "lstm":  # its dc is a total: a nudged c also moves this h
        above, below = (numbers["o"] * np.tanh(numbers["c"] + e) for e in (NUDGE, -NUDGE))
        measured["c"] = measured["c"] + measured["h"] * (above - below) / (2 * NUDGE)

    return [
        {
            "side": side,
            "row": row,
            "step": int(t),
            "unit": unit,
            "numbers": {name: values[t] for name, values in numbers.items()},
            "measured": {name: slopes[t] for name, slopes in measured.items()},
        }
        for t in order[::-1]
    ]


def _state_slopes(replay: Replay, sites: list[Site], unit: int) -> Array:
    """Each site takes two copies of the pair: one nudged up, and one down."""
    slopes = []
    for batch in replay.in_batches(sites, copies_each=2):
        nudges = np.zeros((len(batch), 2 * len(batch), replay.model.config.hidden))
        for k, nudge in enumerate(nudges):
            nudge[2 * k : 2 * k + 2, unit] = NUDGE, -NUDGE
        losses = replay.losses(2 * len(batch), dict(zip(batch, nudges, strict=True)))
        slopes.append((losses[::2] - losses[1::2]).sum(axis=1) / (2 * NUDGE))
    return np.concatenate(slopes)


def _cell_slopes(
    cell: Cell, values: dict[str, Array], arriving: Array, unit: int
) -> dict[str, Array]:
    """The slope by each input of the cell, at all steps at once. `arriving` is (states, steps)."""
    steps, hidden = values["h"].shape
    zx, zh = np.zeros((2, steps, len(cell.gates) * hidden))
    previous = tuple(np.zeros((len(cell.states), steps, hidden)))
    inputs = gate_inputs(cell, zx, zh)
    inputs |= {f"{name}_prev": part for name, part in zip(cell.states, previous, strict=True)}

    def loss(nudged: str, nudge: float) -> Array:
        for name, part in inputs.items():
            part[...] = values[name]
        inputs[nudged][:, unit] += nudge
        state, _ = cell.forward(zx, zh, previous)
        total: Array = (arriving * np.stack(state)[:, :, unit]).sum(axis=0)
        return total

    return {name: (loss(name, NUDGE) - loss(name, -NUDGE)) / (2 * NUDGE) for name in inputs}
