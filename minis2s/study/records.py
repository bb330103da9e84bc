"""One forward and backward pass of a pair, as arrays with a row for each step.

Shapes: n steps, T target steps, S source steps, E input features, H hidden units, G gates,
V target vocabulary.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.diagnosis.sites import Layer, Loop, recorded_loops
from minis2s.layers.cell import Cell, State, split_gates
from minis2s.study.recognition import Twin
from minis2s.study.runner import PairRunner


class Forward(NamedTuple):
    """One layer's values. Row t is the t-th step that it ran, so a reverse layer is reversed."""

    zx: Array  # (n, G·H)
    zh: Array  # (n, G·H)
    previous: State  # h_prev and c_prev, each (n, H)
    state: State  # h and c
    gates: dict[str, Array]  # each (n, H)
    weights: dict[str, Array]  # the cell's own


class Backward(NamedTuple):
    """One layer's gradients, with the same rows."""

    dh: Array  # (n, H) dy + dh_next
    dnext: State  # dh_next and dc_next
    dstate: State | None  # dh and dc in total, if the cell returns them
    dzx: Array
    dzh: Array
    dprevious: tuple[Array | None, ...]  # as the cell returned it; None stands for zero
    dx: Array  # (n, E)
    dweights: dict[str, Array]  # each step's share of the gradient of the cell's own weights


class LayerRecord(NamedTuple):
    cell: Cell  # which names the gates and the states
    forward: Forward
    backward: Backward

    def values_by_name(self) -> dict[str, Array]:
        cell, forward, _ = self
        found = {}
        for name, state, previous in zip(cell.states, forward.state, forward.previous, strict=True):
            found[name] = state
            found[name + "_prev"] = previous
        zx = forward.zx + forward.zh if cell.adds_projections else forward.zx
        return found | forward.gates | gate_inputs(cell, zx, forward.zh)

    def gradients_by_name(self) -> dict[str, Array]:
        cell, _, backward = self
        dstate = backward.dstate or (backward.dh, *backward.dnext[1:])
        found = dict(zip(cell.states, dstate, strict=True))
        found |= gate_inputs(cell, backward.dzx, backward.dzh)
        for name, dprevious in zip(cell.states, backward.dprevious, strict=True):
            if dprevious is not None:
                found[name + "_prev"] = dprevious
        return found

    def carried_by_name(self) -> dict[str, Array]:
        return dict(zip(self.cell.states, self.backward.dnext, strict=True))


class PassRecord(NamedTuple):
    layers: dict[Layer, LayerRecord]
    losses: Array  # (T,)
    probabilities: Array  # (T, V)
    attention: Array | None  # (T, S)


def record(runner: PairRunner, dlosses: Array, truncate: int) -> PassRecord:
    """Backpropagate Σₜ dlosses[t] · losses[t]."""
    cache = runner.forward(copies=1)
    loops = recorded_loops(cache)

    # The values are copied first, since a backward pass may use up its cache.
    forwards = {where: _read_forward(loop, runner.cell) for where, loop in loops.items()}
    losses, probabilities = _copy(cache.loss.unsmoothed), _copy(cache.loss.p)
    readout = cache.decoder.readout
    attention = _copy(readout.attention.weights[0]) if readout else None

    carried = runner.backward(cache, dlosses[None], truncate)
    layers = {
        where: LayerRecord(runner.cell, forwards[where], _read_backward(loop, carried[where]))
        for where, loop in loops.items()
    }
    return PassRecord(layers, losses, probabilities, attention)


def as_twin(layer: LayerRecord, twin: Twin) -> LayerRecord:
    """The same record with the built-in twin's names, and with its gates and total dc if the
    user's cell does not show them. All other gradients stay those that the user's cell returned.
    """
    _, forward, backward = layer
    zx, zh = twin.reordered(forward.zx), twin.reordered(forward.zh)
    _, cache = twin.cell.forward(zx, zh, forward.previous)
    gates = {name: getattr(cache, name) for name in twin.cell.gates}
    for name, own in forward.gates.items():
        if name in gates and np.allclose(own, gates[name]):
            gates[name] = own  # the very numbers that the backward pass used, to the last bit

    arriving = (backward.dh, *backward.dnext[1:])
    dstate = backward.dstate or twin.cell.backward(arriving, cache).dstate
    dzx, dzh = twin.reordered(backward.dzx), twin.reordered(backward.dzh)
    return LayerRecord(
        twin.cell,
        forward._replace(zx=zx, zh=zh, gates=gates),
        backward._replace(dzx=dzx, dzh=dzh, dstate=dstate),
    )


def by_token(where: Layer, steps: Array) -> Array:
    """From the order in which a layer ran its steps to the order of the tokens."""
    return steps[::-1] if where.reverse else steps


def gate_inputs(cell: Cell, zx: Array, zh: Array) -> dict[str, Array]:
    """Each gate's block by name, as views. If the cell only adds zx and zh, zx stands for both."""
    parts = {"z": zx} if cell.adds_projections else {"zx_": zx, "zh_": zh}
    found = {}
    for prefix, z in parts.items():
        for gate, block in zip(cell.gates, split_gates(z, len(cell.gates)), strict=True):
            found[prefix + gate] = block
    return found


def _read_forward(loop: Loop, cell: Cell) -> Forward:
    steps, gates = loop.steps, {}
    for name in cell.gates:  # a gate is known if the cell's cache has a field of its name
        values = [getattr(step.cache, name, None) for step in steps]
        if getattr(values[0], "shape", None) == steps[0].state[0].shape:
            gates[name] = _joined(values)
    return Forward(
        zx=_joined([step.zx for step in steps]),
        zh=_joined([step.zh for step in steps]),
        previous=_joined([step.previous for step in steps]),
        state=_joined([step.state for step in steps]),
        gates=gates,
        weights={name: _copy(weight) for name, weight in loop.weights.cell.items()},
    )


def _read_backward(loop: Loop, dnext: State) -> Backward:
    steps = [step.gradients for step in loop.steps]  # what the cell returned at each
    dzx = _joined([step.dzx for step in steps])
    dweights = {
        name: np.stack([to_host(step.dweights[name]) for step in steps])
        for name in loop.weights.cell
    }
    return Backward(
        dh=_joined([step.dstate[0] for step in loop.steps]),
        dnext=tuple(_copy(part[1:]) for part in dnext),  # row 0 is the initial state's
        dstate=_joined([step.dstate for step in steps]),
        dzx=dzx,
        dzh=_joined([step.dzh for step in steps]),
        dprevious=_joined([step.dprevious for step in steps]),
        dx=dzx @ to_host(loop.weights.ih.weight),
        dweights=dweights,
    )


def _copy(array: Array | None) -> Array:
    return np.array(to_host(array))


def _joined(steps: Sequence[Any]) -> Any:
    """One array from an array for each step, or one State from a State for each step."""
    if steps[0] is None:
        return None
    if isinstance(steps[0], tuple | list):
        return tuple(_joined(parts) for parts in zip(*steps, strict=True))
    return np.concatenate([to_host(step) for step in steps])
