"""All that passed through each time loop in one pass of a pair, as arrays on the host.

Each array has a row for each token and copy, in the order of the tokens, also in a reverse layer.

Shapes: n tokens, C copies, T target steps, E input features, H hidden units, G gates.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, map_leaves, to_host
from minis2s.diagnosis.sites import Layer, StepRecord, gate_inputs
from minis2s.layers.cell import Cell, State
from minis2s.layers.loop_types import LoopWeights
from minis2s.layers.recurrent import begins_a_chunk
from minis2s.study.equations import Twin
from minis2s.study.pair import Pair

ROUNDING = 1e-12  # a share of a row's norm that float64's rounding can account for


class LayerRecord(NamedTuple):
    where: Layer
    order: range  # order[k] is the token that step k read, and also the step that read token k
    cell: Cell
    W_hh: Array
    own: dict[str, Array]  # the cell's own weights
    zx: Array  # (n·C, G·H)
    zh: Array
    previous: State  # h_prev and c_prev, each (n·C, H)
    state: State  # h and c
    gates: dict[str, Array]
    dh: Array  # dy + dh_next
    dnext: State  # dh_next and dc_next
    dstate: State | None  # dh and dc in total, if the cell returns them
    dzx: Array
    dzh: Array
    dprevious: tuple[Array | None, ...]  # as the cell returned it; None stands for zero
    dweights: dict[str, Array]  # each step's share of the gradient of the cell's own weights
    dx: Array  # (n·C, E)

    @property
    def dy(self) -> Array:
        """What came from above. If that was nothing, the subtraction would leave rounding."""
        dy = self.dh - self.dnext[0]
        return np.where(abs(dy) > ROUNDING * np.linalg.norm(self.dh, axis=1, keepdims=True), dy, 0)

    def values(self) -> dict[str, Array]:
        zx = self.zx + self.zh if self.cell.adds_projections else self.zx
        states = self._named(self.state) | self._named(self.previous, "_prev")
        return states | self.gates | gate_inputs(self.cell, zx, self.zh)

    def gradients(self) -> dict[str, Array]:
        states = self._named(self.dstate or (self.dh, *self.dnext[1:]))
        inputs = gate_inputs(self.cell, self.dzx, self.dzh)
        return states | inputs | self._named(self.dprevious, "_prev")

    def carried(self) -> dict[str, Array]:
        return self._named(self.dnext)

    def _named(self, state: Sequence[Array | None], ending: str = "") -> dict[str, Array]:
        parts = zip(self.cell.states, state, strict=True)
        return {name + ending: part for name, part in parts if part is not None}

    def as_twin(self, twin: Twin | None) -> "LayerRecord":
        """The same record with the built-in twin's names and gates, and with its total dc if the
        user's cell does not show that. All other gradients stay those that the cell returned.
        """
        if twin is None or twin.cell is self.cell:
            return self
        zx, zh, dzx, dzh = map(twin.reordered, (self.zx, self.zh, self.dzx, self.dzh))
        _, cache = twin.cell.forward(zx, zh, self.previous)
        gates = {name: getattr(cache, name) for name in twin.cell.gates}
        dstate = self.dstate or twin.cell.backward((self.dh, *self.dnext[1:]), cache).dstate
        reordered = self._replace(zx=zx, zh=zh, dzx=dzx, dzh=dzh)
        return reordered._replace(cell=twin.cell, gates=gates, dstate=dstate)


def record(pair: Pair, dlosses: Array, truncate: int) -> list[LayerRecord]:
    """Copy k backpropagates Σₜ dlosses[k, t] · losses[t], where dlosses is (C, T)."""
    steps = pair.frozen(len(dlosses), truncate).record(pair.xp.asarray(dlosses.T.ravel()))
    loops = zip(steps, pair.model.params.tree.recurrent, strict=True)
    return [_layer_record(pair, where, steps[where], weights, truncate) for where, weights in loops]


def input_gradient(side: list[LayerRecord], depth: int) -> Array:
    """Both directions of a layer read the same x, so their gradients add."""
    dx: Array = np.sum([layer.dx for layer in side if layer.where.layer == depth], axis=0)
    return dx


def sent_back(dzh: Array, dprevious: Sequence[Array | None], W_hh: Array) -> list[Array]:
    """What a step sends to the one before, dh_next and dc_next: equations (4.4) and (4.5)."""
    zeros = np.zeros((len(dzh), W_hh.shape[1]))
    dh_direct, *dc_prevs = (zeros if part is None else part for part in dprevious)
    return [dzh @ W_hh + dh_direct, *dc_prevs]


def _layer_record(
    pair: Pair, where: Layer, steps: list[StepRecord], weights: LoopWeights, truncate: int
) -> LayerRecord:
    order = range(len(steps))[:: -1 if where.reverse else 1]
    steps = [steps[k] for k in order]
    inputs = _joined([(step.zx, step.zh, step.previous) for step in steps])
    outputs = _joined([(step.state, step.gates) for step in steps])
    dh, *dc_nexts = _joined([step.arriving for step in steps])
    dzx, dzh, dprevious, dstate = _joined([step.returned[:4] for step in steps])
    # We copy, since a view would keep the whole model in memory.
    W_hh, own = map_leaves(lambda w: to_host(w).copy(), (weights.hh.weight, dict(weights.cell)))

    # The cell saw only the sum dy + dh_next, so dh_next is worked out again from the next step.
    sent = sent_back(dzh, dprevious, W_hh)[0].reshape(len(steps), -1, dh.shape[1])
    dh_next = np.zeros_like(sent)
    for step in range(1, len(steps)):
        if not begins_a_chunk(step, truncate):
            dh_next[order[step - 1]] = sent[order[step]]
    if where.side == "encoder":
        dh_final = to_host(pair.encoder.dfinals[where.layer][0])  # its directions, side by side
        dh_next[order[-1]] = dh_final.reshape(len(dh_final), -1, dh.shape[1])[:, int(where.reverse)]
    dnext = (dh_next.reshape(dh.shape), *dc_nexts)

    dweights = {name: _joined([s.returned.dweights[name][None] for s in steps]) for name in own}
    dx = dzx @ to_host(weights.ih.weight)
    fields: list[Any] = [*inputs, *outputs, dh, dnext, dstate, dzx, dzh, dprevious, dweights, dx]
    return LayerRecord(where, order, pair.model.cell, W_hh, own, *fields)


def _joined(steps: Sequence[Any]) -> Any:
    """One tree of arrays, from a tree for each step."""
    first = steps[0]
    if isinstance(first, dict):
        return {name: _joined([step[name] for step in steps]) for name in first}
    if isinstance(first, tuple | list):
        return tuple(_joined(parts) for parts in zip(*steps, strict=True))
    return None if first is None else np.concatenate([to_host(step) for step in steps])
