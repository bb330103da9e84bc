"""One forward and backward pass of a pair, copied out of the time loops' own arrays.

Shapes: n steps, T target steps, S source steps, E input features, H hidden units, G gates,
V target vocabulary.
"""

from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.diagnosis.sites import Layer, recurrent_layers, retained
from minis2s.layers.bptt import LayerCache
from minis2s.layers.cell import Cell, State, split_gates
from minis2s.layers.linear import affine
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
    caches = recurrent_layers(cache)

    # The values are copied first, since a backward pass may use up its cache.
    forwards = {where: _read_forward(layer) for where, layer in caches.items()}
    losses, probabilities = _copy(cache.loss.unsmoothed), _copy(cache.loss.p)
    attention = None
    if readout := cache.decoder.readout:
        ((_, attend),) = readout.spans  # the fed tokens are given, so there is one span
        attention = _copy(attend.attention.weights[0])

    runner.backward(cache, dlosses[None], truncate)
    layers = {
        where: LayerRecord(layer.cell, forwards[where], _read_backward(layer))
        for where, layer in caches.items()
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


def _read_forward(layer: LayerCache) -> Forward:
    previous = tuple(part[layer.packing.previous] for part in layer.states)
    gates = {}
    for name in layer.cell.gates:  # a gate is known if the cell's cache has a field of its name
        steps = [getattr(cache, name, None) for cache in layer.cell_caches]
        if getattr(steps[0], "shape", None) == (1, previous[0].shape[1]):
            gates[name] = _joined(steps)
    return Forward(
        zx=_copy(affine(layer.x, layer.weights.ih)),
        zh=_copy(affine(previous[0], layer.weights.hh)),
        previous=tuple(_copy(part) for part in previous),
        state=tuple(_copy(part[1:]) for part in layer.states),  # row 0 is the initial state
        gates=gates,
        weights={name: _copy(weight) for name, weight in layer.weights.cell.items()},
    )


def _read_backward(layer: LayerCache) -> Backward:
    inner = retained(layer)
    steps = [inner.steps[t] for t in sorted(inner.steps)]  # what the cell returned at each

    dstate = None
    if steps[0].dstate is not None:
        by_state = zip(*(step.dstate or () for step in steps), strict=True)
        dstate = tuple(_joined(list(parts)) for parts in by_state)
    by_state = zip(*(step.dprevious for step in steps), strict=True)
    dprevious = tuple(None if parts[0] is None else _joined(list(parts)) for parts in by_state)
    dweights = {
        name: np.stack([to_host(step.dweights[name]) for step in steps])
        for name in layer.weights.cell
    }
    return Backward(
        dh=_copy(inner.dh),
        dnext=tuple(_copy(part[1:]) for part in inner.dnext),
        dstate=dstate,
        dzx=_copy(inner.dzx),
        dzh=_copy(inner.dzh),
        dprevious=dprevious,
        dx=_copy(inner.dzx @ layer.weights.ih.weight),
        dweights=dweights,
    )


def _copy(array: Array | None) -> Array:
    return np.array(to_host(array))


def _joined(steps: list[Array | None]) -> Array:
    return np.concatenate([to_host(step) for step in steps])
