"""`record`: a tape of every time loop that runs. layers/door.py shows it each call."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from minis2s.backend import Array, Tree, join_trees, leaves, map_leaves, to_host, zeros_like
from minis2s.errors import InputError, checked_list
from minis2s.layers.cell import Cell, State
from minis2s.layers.door import TAPES
from minis2s.layers.loop_types import LoopCache, LoopWeights
from minis2s.layers.packing import Packing, plan_packing
from minis2s.study.loop import NO_BACKWARD, Call, Loop, checked_index, require_room
from minis2s.study.views import Page, describe_loop, render
from minis2s.study.walk import busiest_unit

MAX_STEPS = 1000  # of a loop in a report; the finite differences take time as the square of this


@contextmanager
def record() -> Iterator["Tape"]:
    """Record each `recurrent_forward` and `recurrent_backward` that runs inside this block."""
    tape = Tape()
    recorder = _Recorder(tape)
    opened = TAPES.set((*TAPES.get(), recorder))
    try:
        yield tape
    finally:
        TAPES.reset(opened)


class Tape:
    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._loops: list[Loop] | None = None

    @property
    def loops(self) -> list[Loop]:
        """In the order of the forward pass. Calls that go on from each other are one loop."""
        if self._loops is None:
            chains: list[list[Call]] = []
            for call in self._calls:
                if chain := next((c for c in reversed(chains) if _goes_on(c[-1], call)), None):
                    chain.append(call)
                else:
                    chains.append([call])
            self._loops = list(map(Loop, chains))
        return self._loops

    def report(self, sequence: int = 0, tokens: Any = None) -> Page:
        """A page about one sequence. `tokens` labels its steps, or is a list for each loop."""
        if not self.loops:
            raise InputError("the tape saw no recurrent_forward inside `with minis2s.record()`")
        sequence = checked_index("sequence", sequence, max(len(one.lengths) for one in self.loops))
        loops = {}
        for k, loop in enumerate(self.loops):
            loop.require_backward()
            if sequence < len(loop.lengths) and loop.lengths[sequence]:
                loops[k] = loop.only(sequence)
        longest = max((loop.lengths[0] for loop in loops.values()), default=0)
        if not 0 < longest <= MAX_STEPS:
            found = f"sequence {sequence} has {longest:,}"
            raise InputError(f"a report shows from 1 to {MAX_STEPS:,} steps, and {found}")

        described, labels = [], _labels(tokens, loops, len(self.loops))
        for k, loop in loops.items():
            uncut = Loop([replace(call, truncate=0) for call in loop.calls]) if loop.cuts else loop
            view = describe_loop(loop, uncut, busiest_unit([uncut]), has_radii=True)
            dinitial = row_norms(loop.calls[0].by_sequence["dinitial"])[:, 0]
            norms = loop.rows("norms") | {"dinitial": dinitial}
            described.append(view | {"name": f"loop {k}", "tokens": labels[k], "norms": norms})
        return render("a recorded model", {"loops": described, "sequence": sequence})

    def __repr__(self) -> str:
        return f"<a tape of {len(self.loops)} time loops; it has loops and report()>"


class _Recorder:
    """It copies, so a later change to an array or to the weights does not reach the tape."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.entries = tape, 0
        self.calls: WeakKeyDictionary[LoopCache, Call] = WeakKeyDictionary()
        self.weights: dict[int, tuple[Array, LoopWeights]] = {}  # each W_hh, and the latest copy

    def saw_forward(self, cache: LoopCache, initial: State, final: State, cell: Cell) -> None:
        x, initial, final = self._copy((cache.x, initial, final))
        by_row = {"x": x, "dy": np.zeros(cache.h_prev.shape)}
        by_sequence = {"initial": initial, "final": final, "dfinal": zeros_like(initial)}
        weights = self._copy_once(cache.weights)
        call = Call(_on_host(cache.packing), weights, cell, by_row, by_sequence, cache.x.dtype)
        self._add(cache, call)

    def saw_backward(
        self, cache: LoopCache, cell: Cell, truncate: int, at_the_ends: Any, inside: Any
    ) -> None:
        if call := self.calls.get(cache):  # otherwise its forward pass ran before the tape began
            dy, dfinal, dx, dinitial = self._copy(at_the_ends)
            h_prev, (dzh, dnext) = map_leaves(_in_float64, (cache.h_prev, inside))
            dnext = [part[cache.packing.sequences :] for part in dnext]
            drawn = {"dy": dy, "dh": dy + dnext[0], "dnext": dnext, "dx": dx}
            # A token adds the outer product dzhᵀ h_prev to dW_hh. Its norm is ‖dzh‖ ‖h_prev‖.
            norms = map_leaves(row_norms, drawn) | {"shares": row_norms(dzh) * row_norms(h_prev)}
            call.by_row |= {"dy": dy, "dx": dx, "norms": norms}
            call.by_sequence |= {"dfinal": dfinal, "dinitial": dinitial}
            if cell is not call.cell:
                call.cell = cell._replace(forward=call.cell.forward)
            call.truncate, self.tape._loops = truncate, None
            call.flaw = "" if call.flaw == NO_BACKWARD else "more than one backward pass"
            if self._copy_once(cache.weights) is not call.weights:
                call.flaw = "the weights change before the backward pass"

    def saw_join(self, caches: Sequence[LoopCache], joined: LoopCache) -> None:
        """Argmax feeding has made one cache of its spans, whose states were sorted by length."""
        spans, packing = [self.calls[cache] for cache in caches], _on_host(joined.packing)
        self.tape._calls = [call for call in self.tape._calls if call not in spans]
        by_row = join_trees(np.concatenate, [span.by_row for span in spans])
        initial = tuple(part[packing.inverse] for part in spans[0].by_sequence["initial"])
        by_sequence = {"initial": initial, "final": (), "dfinal": zeros_like(initial)}
        call = replace(spans[0], packing=packing, by_row=by_row, by_sequence=by_sequence)
        self._add(joined, call)

    def _add(self, cache: LoopCache, call: Call) -> None:
        self.calls[cache] = call
        self.tape._calls.append(call)
        self.tape._loops = None

    def _copy(self, arrays: Tree) -> Tree:
        self.entries += sum(array.size for array in leaves(arrays))
        require_room("this tape", self.entries)
        return map_leaves(_in_float64, arrays)

    def _copy_once(self, weights: LoopWeights) -> LoopWeights:
        W_hh = weights.hh.weight
        _, copy = self.weights.get(id(W_hh), (W_hh, None))
        if not copy or not all(map(np.array_equal, leaves(copy), map(to_host, leaves(weights)))):
            copy = self._copy(weights)
            self.weights[id(W_hh)] = W_hh, copy  # while W_hh lives, no other array has its id
        return copy


def _on_host(packing: Packing) -> Packing:
    sorted_lengths = (np.arange(packing.sequences)[:, None] < packing.sizes).sum(axis=1)
    inverse = packing.inverse if isinstance(packing.inverse, slice) else to_host(packing.inverse)
    own = plan_packing(sorted_lengths[inverse])
    return own._replace(grid=own.grid._replace(shape=packing.grid.shape))  # T may be larger


def _goes_on(earlier: Call, later: Call) -> bool:
    """Whether `later` starts where `earlier` ended. It may leave out the last sequences."""
    final, initial = earlier.by_sequence["final"], later.by_sequence["initial"]
    if earlier.weights is not later.weights or not final:
        return False
    return np.array_equal(np.array(final)[:, : later.packing.sequences], initial)


def _labels(tokens: Any, loops: dict[int, Loop], count: int) -> dict[int, list[str]]:
    """Each loop's tokens, in the order in which it read them. Without any, they are empty."""
    labels = {k: [""] * loop.lengths[0] for k, loop in loops.items()}
    if tokens is None:
        return labels
    given = list(tokens) if isinstance(tokens, str) else checked_list("tokens", tokens, "a list")
    for_each = len(given) == count and all(isinstance(own, list | tuple) for own in given)
    inputs = {k: loop.rows("x") for k, loop in loops.items()}
    fitting: list[int] = []
    for k in loops:
        own = [str(token) for token in (given[k] if for_each else given)]
        if len(own) == len(labels[k]):
            # A reverse direction shows itself: its input is an earlier loop's, backwards.
            mirrors = [j for j in fitting if np.array_equal(inputs[j][::-1], inputs[k])]
            is_reverse = mirrors and not for_each and (inputs[k] != inputs[k][::-1]).any()
            labels[k] = labels[mirrors[0]][::-1] if is_reverse else own
            fitting.append(k)
    if len(fitting) < (len(loops) if for_each else 1):
        steps = ", ".join(str(len(own)) for own in labels.values())
        raise InputError(f"tokens must have one entry for each step, and the loops have {steps}")
    return labels


def row_norms(rows: Any) -> Array:
    """Each row is scaled first, since the squares of a vanishing gradient would round to zero."""
    scale = np.abs(rows).max(axis=-1, initial=np.finfo(float).tiny)
    scaled = rows / scale[..., None]
    norms: Array = scale * np.sqrt(np.vecdot(scaled, scaled))
    return norms


def _in_float64(array: Array) -> Array:
    return to_host(array).astype(np.float64)
