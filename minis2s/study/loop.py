"""One time loop of a tape, as arrays with names.

Shapes: T steps, B sequences, H hidden units, G gates, K arrays in a state.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from minis2s.backend import Array, join_trees
from minis2s.errors import InputError, checked
from minis2s.layers.recurrent import begins_a_chunk
from minis2s.model.budget import loop_entries
from minis2s.study.equations import recognise
from minis2s.study.jacobian import step_back
from minis2s.study.records import Call, Record

MAX_BYTES = 2 << 30  # for all that a tape keeps, and again for the arrays of one loop
RECORD_ROOM = 3  # a record takes about this many times the memory of the pass itself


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
        return self._named(Record.values)

    @cached_property
    def gradients(self) -> dict[str, Array]:
        """∂loss/∂ each state and each gate's input, over all paths."""
        self.require_backward()
        return self._named(Record.gradients)

    @cached_property
    def carried(self) -> dict[str, Array]:
        """The part of each state's gradient that came from the next step."""
        self.require_backward()
        return self._named(Record.carried)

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
        shares: Array = dzh.swapaxes(1, 2) @ h_prev  # this product sums over the sequences
        return shares

    def jacobian(self, later: int, earlier: int, sequence: int = 0) -> Array:
        """∂(the state at step `later`) / ∂(the state at step `earlier`), (K·H, K·H).

        The rows are the later state's: h, and then c. Across a cut of `truncate` it is zero.
        """
        sequence = checked_index("sequence", sequence, len(self.lengths))
        last = checked_index("later", later, self.lengths[sequence])
        first = checked_index("earlier", earlier, self.lengths[sequence])
        if last < first:
            raise InputError(
                f"step {later} comes before step {earlier} and does not depend on it: "
                f"call jacobian({earlier}, {later})"
            )
        alone, rows = self.only(sequence), np.eye(len(self.cell.states) * self.hidden)
        if any(first < cut <= last for cut in alone.cuts):
            return np.zeros_like(rows)
        for step in range(last, first, -1):
            rows = step_back(alone.record, self.weights, step, rows)
        return rows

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

    def _named(self, arrays: Callable[[Record], dict[str, Array]]) -> dict[str, Array]:
        """A cell that is recognised has its arrays under our names as well as under its own."""
        both = arrays(self.record) | arrays(self.record.as_twin(self.twin))
        return {name: self._padded(rows) for name, rows in both.items()}

    def _padded(self, rows: Array) -> Array:
        padded = np.zeros((self.steps, len(self.lengths), rows.shape[1]))
        padded[self._places] = rows
        return padded


def require_room(what: str, entries: int) -> None:
    if 8 * entries > MAX_BYTES:
        raise InputError(
            f"{what} would take more memory than the limit of {MAX_BYTES >> 30} GiB: record one "
            "pass, with fewer sequences or fewer steps"
        )


def checked_index(name: str, value: object, count: int) -> int:
    """As in a list, a negative index counts from the end."""
    index = checked(name, value, int)
    if not -count <= index < count:
        raise InputError(f"{name} must be from 0 to {count - 1}, not {index}")
    return int(index % count)
