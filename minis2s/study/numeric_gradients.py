"""The gradients of one unit's values at each step of a layer, measured by finite differences.

Only forward passes are used here, so these numbers are a check of the backward pass.

Shapes: n steps, K arrays in a state, H hidden units.
"""

import numpy as np

from minis2s.backend import Array
from minis2s.diagnosis.sites import Layer, Site
from minis2s.study.records import LayerRecord, gate_inputs
from minis2s.study.runner import PairRunner

NUDGE = 1e-5  # small enough for the curvature of a LayerNorm, and large enough against rounding


def numeric_gradients(
    runner: PairRunner, where: Layer, layer: LayerRecord, unit: int
) -> dict[str, Array]:
    """∂loss/∂ each state and each of the cell's inputs, (n,)."""
    cell, forward, _ = layer
    state = np.array(forward.state)  # (K, n, H)

    numeric = {}
    for k, name in enumerate(cell.states):
        change = np.zeros_like(state)
        change[k, :, unit] = NUDGE
        numeric[name] = _change_of_loss(runner, where, change) / NUDGE
    by_state = np.array(list(numeric.values()))  # (K, n)

    for name in _inputs(layer):
        above = _nudged_step(layer, name, unit, NUDGE)
        below = _nudged_step(layer, name, unit, -NUDGE)
        change = (above - below) / 2
        if np.delete(change, unit, axis=2).any():  # the cell mixes its units, as a LayerNorm does
            numeric[name] = _change_of_loss(runner, where, change) / NUDGE
        else:  # only this unit's state has moved, so the chain rule can use its measured gradient
            numeric[name] = (by_state * change[:, :, unit]).sum(axis=0) / NUDGE

    for name in cell.states[1:]:  # c was nudged after the cell, so only later steps changed
        numeric[f"{name}_next"] = numeric[name]
    if runner.twin and runner.twin.name == "lstm":  # inside the cell, a nudged c also moves h
        o, c = forward.gates["o"][:, unit], state[1, :, unit]
        change_of_h = (o * np.tanh(c + NUDGE) - o * np.tanh(c - NUDGE)) / 2
        numeric["c"] = numeric["c_next"] + numeric["h"] * change_of_h / NUDGE
    return numeric


def numeric_weight_gradient(runner: PairRunner, weight: Array, index: tuple[int, ...]) -> float:
    """∂loss/∂ one entry of a weight of the runner's model."""
    value = float(weight[index])
    weight[index] = value + NUDGE
    above = runner.losses(copies=1)
    weight[index] = value - NUDGE
    below = runner.losses(copies=1)
    weight[index] = value
    return float((above - below).sum() / (2 * NUDGE))


def _change_of_loss(runner: PairRunner, where: Layer, change: Array) -> Array:
    """How far the loss moves, (n,), if `change` (K, n, H) is added to the state at one step.

    The whole model runs again, with two copies of the pair for each step. One adds that step's
    change, and the other subtracts it.
    """
    _, steps, hidden = change.shape
    changes = []
    for batch in runner.in_batches(range(steps), copies_each=2):
        copies, nudges = 2 * len(batch), {}
        for place, step in enumerate(batch):
            for name, part in zip(runner.cell.states, change, strict=True):
                nudge = np.zeros((copies, hidden))
                nudge[2 * place] = part[step]
                nudge[2 * place + 1] = -part[step]
                nudges[Site(*where, step, name)] = nudge
        losses = runner.losses(copies, nudges)
        above, below = losses[0::2], losses[1::2]
        changes.append((above - below).sum(axis=1) / 2)
    return np.concatenate(changes)


def _nudged_step(layer: LayerRecord, name: str, unit: int, nudge: float) -> Array:
    """The state (K, n, H) that the cell returns at each step, if one of its inputs is nudged."""
    cell, forward, _ = layer
    zx, zh = forward.zx.copy(), forward.zh.copy()
    previous = tuple(part.copy() for part in forward.previous)
    nudged = layer._replace(forward=forward._replace(zx=zx, zh=zh, previous=previous))
    _inputs(nudged)[name][:, unit] += nudge
    state, _ = cell.forward(zx, zh, previous, **forward.weights)
    return np.array(state)


def _inputs(layer: LayerRecord) -> dict[str, Array]:
    """The cell's inputs by name, as views."""
    cell, forward, _ = layer
    names = [f"{state}_prev" for state in cell.states]
    previous = dict(zip(names, forward.previous, strict=True))
    return gate_inputs(cell, forward.zx, forward.zh) | previous
