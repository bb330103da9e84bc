"""One time loop of a tape: its calls, and all that passed through them, as arrays with names.

A tape keeps only what went into a call and came out. The rest follows by running the plain loop
again on those arguments, with a cell that records. That happens on the host.

Shapes: N packed rows, T steps, B sequences, E input features, H hidden units, G gates, K arrays in
a state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, join_trees, map_leaves, zeros_like
from minis2s.diagnosis.sites import gate_inputs, recording
from minis2s.errors import InputError, checked
from minis2s.layers.cell import Cell, State, split_gates
from minis2s.layers.loop_types import LoopCache, LoopWeights
from minis2s.layers.packing import Packing, plan_packing
from minis2s.layers.recurrent import backward_through_time, begins_a_chunk, forward_through_time
from minis2s.model.budget import loop_entries
from minis2s.study.equations import Twin, recognise

NO_BACKWARD = "no backward pass"
MAX_BYTES = 2 << 30  # for all that a tape keeps, and again for the arrays of one loop
RECORD_ROOM = 3  # a record takes about this many times the memory of the pass itself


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


class Loop:
    """Each array is (T, B, H), in the caller's order, with zeros after a sequence's end."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls, self.cell, self.weights = calls, calls[0].cell, calls[0].weights
        self.hidden = self.weights.hh.weight.shape[1]
        self.twin = recognise(self.cell, self.hidden)
        self.lengths = np.zeros(calls[0].packing.sequences, int)
        places = []
        for call in calls:  # each sequence goes on where the call before left it
            _, sequence, position = call.packing.grid
            places.append((self.lengths[sequence] + position, sequence))
            self.lengths += np.bincount(sequence, minlength=len(self.lengths))
        self._places = join_trees(np.concatenate, places)  # the step and the sequence of each row
        self.steps = sum(call.packing.grid.shape[1] for call in calls)

    @cached_property
    def values(self) -> dict[str, Array]:
        """The states ("h"), the gates ("f") and the gates' inputs ("zf")."""
        return map_leaves(self._padded, self.named(Record.values))

    @cached_property
    def gradients(self) -> dict[str, Array]:
        """∂loss/∂ each state and each gate's input, over all paths."""
        self.require_backward()
        return map_leaves(self._padded, self.named(Record.gradients))

    @cached_property
    def carried(self) -> dict[str, Array]:
        """The part of each state's gradient that came from the next step."""
        self.require_backward()
        return map_leaves(self._padded, self.named(Record.carried))

    @cached_property
    def dx(self) -> Array:
        """The gradient that the loop returned for its input, (T, B, features)."""
        self.require_backward()
        return self._padded(self.rows("dx"))

    def dweight_hh(self) -> Array:
        """Each step's share of dW_hh, which is dzhᵀ h_prev, (T, G·H, H)."""
        self.require_backward()
        require_room("the steps' shares of dW_hh", self.steps * self.weights.hh.weight.size)
        dzh, h_prev = self._padded(self.record.dzh), self._padded(self.record.previous[0])
        return dzh.swapaxes(1, 2) @ h_prev  # this product sums over the sequences

    def jacobian(self, later: int, earlier: int, sequence: int = 0, reverse: bool = False) -> Array:
        """∂(the state at step `later`) / ∂(the state at step `earlier`), (K·H, K·H).

        The rows are the later state's: h, and then c. Across a cut of `truncate` it is zero.
        With `reverse`, the steps are numbered from the last one, as a reverse layer's tokens are.
        """
        sequence = checked_index("sequence", sequence, len(self.lengths))
        order = range(self.lengths[sequence])[:: -1 if reverse else 1]
        last = order[checked_index("later", later, len(order))]
        first = order[checked_index("earlier", earlier, len(order))]
        if last < first:
            way = "from right to left" if reverse else "from left to right"
            problem = f"this layer reads {way}, so step {later} comes before step {earlier}"
            raise InputError(f"{problem}: call jacobian({earlier}, {later})")
        alone, rows = self.only(sequence), np.eye(len(self.cell.states) * self.hidden)
        if any(first < cut <= last for cut in alone.cuts):
            return np.zeros_like(rows)
        for step in range(last, first, -1):
            rows = alone.step_back(step, rows)
        return rows

    def step_back(self, step: int, dstate: Array) -> Array:
        """dstate · ∂state/∂previous, (R, K·H) → (R, K·H), in a loop of one sequence.

        BPTT never builds a Jacobian: it multiplies one row, the gradient, by each step's in turn.
        Here the loop's own backward pass does so to R copies of one step, so any cell will do.
        """
        record, cell, weights, rows = self.record, self.cell, self.weights, [step] * len(dstate)
        zx, previous = record.zx[rows], tuple(part[rows] for part in record.previous)
        _, cell_cache = cell.forward(zx, record.zh[rows], previous, **weights.cell)
        packing = plan_packing(np.ones(len(rows), int))
        cache = LoopCache(packing, weights, zx, previous[0], [cell_cache])
        dy, dfinal = np.zeros_like(previous[0]), tuple(split_gates(dstate, len(cell.states)))
        _, _, dnext = backward_through_time(dy, dfinal, cache, cell, zeros_like(weights.cell), 0)
        return np.hstack([part[: len(rows)] for part in dnext])

    def __repr__(self) -> str:
        shape = self.steps, len(self.lengths), self.hidden
        names = "values, gradients, carried, dx, jacobian(later, earlier) and dweight_hh()"
        return f"<a time loop whose [step, sequence, unit] are {shape}; it has {names}>"

    @cached_property
    def record(self) -> Record:
        entries = self.steps * len(self.lengths) * loop_entries(self.cell, self.hidden)
        require_room("the arrays of this loop", RECORD_ROOM * entries)
        records = [call.replay()._replace(cell=self.cell) for call in self.calls]
        joined: Record = join_trees(np.concatenate, records)
        return joined

    @property
    def cuts(self) -> list[int]:
        """The steps from which `truncate` let no gradient go back."""
        steps = [(t, call.truncate) for call in self.calls for t in range(call.packing.longest)]
        return [k for k, (t, truncate) in enumerate(steps) if begins_a_chunk(t, truncate)]

    def rows(self, name: str) -> Any:
        return join_trees(np.concatenate, [call.by_row[name] for call in self.calls])

    def only(self, sequence: int) -> "Loop":
        """The same loop with a batch of one. Its record has a row for each step."""
        calls = [call for call in self.calls if sequence in call.packing.grid.sequence]
        return Loop([call.only(sequence) for call in calls])

    def require_backward(self) -> None:
        if flaw := max(call.flaw for call in self.calls):
            raise InputError(
                f"the tape saw {flaw} for a call of a loop. Inside `with minis2s.record()`, give "
                "each cache to recurrent_backward once, before any update. Run other passes outside"
            )

    def named(self, arrays: Callable[[Record], dict[str, Array]]) -> dict[str, Array]:
        """A cell that is recognised has its rows under our names as well as under its own."""
        return arrays(self.record) | arrays(self.record.as_twin(self.twin))

    def _padded(self, rows: Array) -> Array:
        padded = np.zeros((self.steps, len(self.lengths), rows.shape[1]))
        padded[self._places] = rows
        return padded


def require_room(what: str, entries: int) -> None:
    if 8 * entries > MAX_BYTES:
        problem = f"{what} would take more memory than the limit of {MAX_BYTES >> 30} GiB"
        raise InputError(f"{problem}: record one pass, with fewer sequences or fewer steps")


def checked_index(name: str, value: object, count: int) -> int:
    """As in a list, a negative index counts from the end."""
    index = checked(name, value, int)
    if not -count <= index < count:
        raise InputError(f"{name} must be from 0 to {count - 1}, not {index}")
    return int(index % count)
