"""One call of a time loop as a tape keeps it, and all that passed through it.

A tape keeps only what went into the call and came out. The rest follows by running the plain loop
again on those arguments, with a cell that records. That happens on the host.

Shapes: N packed rows, B sequences, E input features, H hidden units, G gates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, join_trees, map_leaves, zeros_like
from minis2s.diagnosis.sites import gate_inputs, recording
from minis2s.layers.cell import Cell, State
from minis2s.layers.loop_types import LoopWeights
from minis2s.layers.packing import Packing, plan_packing
from minis2s.layers.recurrent import backward_through_time, forward_through_time
from minis2s.study.equations import Twin

NO_BACKWARD = "no backward pass"


class Record(NamedTuple):
    """Each array has a row for each token."""

    cell: Cell
    zx: Array  # (N, G·H)
    zh: Array
    previous: State  # h_prev and c_prev, each (N, H)
    state: State  # h and c
    gates: dict[str, Array]
    dy: Array
    dh: Array  # dy + dh_next
    dnext: State  # dh_next and dc_next
    dzx: Array
    dzh: Array
    dprevious: tuple[Array | None, ...]  # as the cell returned it; None stands for zero
    dstate: State | None  # dh and dc in total, if the cell returns them
    dweights: dict[str, Array]  # (steps, ...) each step's share, for the cell's own weights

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

    def as_twin(self, twin: Twin | None) -> "Record":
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


@dataclass(eq=False)
class Call:
    """Until its backward pass has run, its gradients are zero."""

    packing: Packing
    weights: LoopWeights  # calls that share their weights share this copy
    cell: Cell
    by_row: dict[str, Any]  # x and dx (N, E), dy (N, H), and the norms (N,) that a report draws
    by_sequence: dict[str, State]  # initial, final, dinitial and dfinal, (B, H) for each state
    dtype: Any  # in which it ran; its arrays are kept in float64
    truncate: int = 0
    flaw: str = NO_BACKWARD  # why its gradients cannot be shown, if they cannot

    def only(self, sequence: int) -> "Call":
        """The same call with a batch of one, in float64 for finite differences."""
        rows = self.packing.grid.sequence == sequence
        return replace(
            self,
            dtype=np.float64,
            packing=plan_packing(np.array([rows.sum()])),
            by_row=map_leaves(itemgetter(rows), self.by_row),
            by_sequence=map_leaves(itemgetter([sequence]), self.by_sequence),
        )

    def replay(self) -> Record:
        rows, states, cell = self.by_row, self.by_sequence, recording(self.cell)
        given = rows["x"], rows["dy"], states["initial"], states["dfinal"], self.weights
        x, dy, initial, dfinal, weights = map_leaves(partial(np.asarray, dtype=self.dtype), given)
        _, cache = forward_through_time(x, self.packing, initial, weights, cell)
        dcell = zeros_like(weights.cell)
        dzx, dzh, dnext = backward_through_time(dy, dfinal, cache, cell, dcell, self.truncate)
        dnext = tuple(part[self.packing.sequences :] for part in dnext)

        steps = cache.cell_caches
        forward = [(s.zx, s.zh, s.previous, s.state, s.gates) for s in steps]
        dh = np.concatenate([step.arriving[0] for step in steps])
        returned = [(step.returned.dprevious, step.returned.dstate) for step in steps]
        dweights = {name: np.stack([s.returned.dweights[name] for s in steps]) for name in dcell}
        backward = dy, dh, dnext, dzx, dzh, *join_trees(np.concatenate, returned), dweights
        return Record._make((self.cell, *join_trees(np.concatenate, forward), *backward))
