"""Places inside the time loops, and cells that record or change what passes there.

The model knows nothing of this. Its time loop takes any cell, so we give it a wrapped one.

Add a nudge to a value inside the loop, and treat the nudge as a parameter. Then ∂loss/∂nudge equals
∂loss/∂value, so finite differences can check the gradient of a state or a gate.

Truncation treats the state that enters a chunk as a constant. Finite differences do not: when they
nudge a weight, that state moves too. If we hold it at its old value, the two must agree.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module, map_leaves
from minis2s.layers.cell import Cell, CellGradients, State, split_gates
from minis2s.layers.feedforward import linear_forward
from minis2s.layers.recurrent import LoopWeights
from minis2s.model.batch import Batch
from minis2s.model.seq2seq import Cache, Seq2Seq

HIDDEN_SIDE = "_hh"  # marks a gate's block of zh, in a cell that keeps zx and zh apart


class Layer(NamedTuple):
    side: str  # "encoder" or "decoder"
    layer: int
    reverse: bool  # a bidirectional layer's second direction, whose step 0 reads the last token


class Site(NamedTuple):
    side: str
    layer: int
    reverse: bool
    step: int
    part: str  # a state, such as "h", or a gate, such as "f"

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Place(NamedTuple):
    """The sites of one step whose gradients are wrong: either some states, or some gates."""

    side: str
    layer: int
    reverse: bool
    step: int
    states: tuple[str, ...]  # their gradients are wrong when they arrive at this step
    gates: tuple[str, ...]  # the cell computes their gradients wrongly, from correct ones

    @property
    def parts(self) -> str:
        if self.states:
            return " and ".join(f"d{state}" for state in self.states)
        return f"{'gate' if len(self.gates) == 1 else 'gates'} {', '.join(self.gates)}"

    def __str__(self) -> str:
        return f"{self.side}, layer {layer_name(self)}, step {self.step}, {self.parts}"


def layer_name(where: Layer | Site | Place) -> str:
    return f"{where.layer} reverse" if where.reverse else str(where.layer)


@dataclass
class StepRecord:
    """The cache of a recording cell: all that passed through one step, in both directions."""

    zx: Array
    zh: Array
    previous: State
    state: State
    cache: Any  # the cell's own
    dstate: State = field(init=False)  # dh and dc_next, as they arrived
    gradients: CellGradients = field(init=False)  # as the time loop takes them, so with a dzh


class Loop(NamedTuple):
    """One time loop of a recorded pass."""

    weights: LoopWeights
    steps: list[StepRecord]


def recording(cell: Cell) -> Cell:
    """The same cell, whose cache is a StepRecord. It copies, since a cell may reuse its arrays."""

    def forward(zx: Array, zh: Array, previous: State, /, **own: Array) -> tuple[State, Any]:
        state, cache = cell.forward(zx, zh, previous, **own)
        return state, StepRecord(zx, zh, previous, _copied(state), cache)

    def backward(dstate: State, record: StepRecord) -> CellGradients:
        record.dstate = _copied(dstate)
        gradients = cell.backward(dstate, record.cache)
        kept = _copied(gradients._replace(dzh=None) if cell.adds_projections else gradients)
        if kept.dzh is None:
            zeros_like = array_module(kept.dzx).zeros_like
            kept = kept._replace(dzh=kept.dzx if cell.adds_projections else zeros_like(kept.dzx))
        record.gradients = kept
        return gradients

    return cell._replace(forward=forward, backward=backward)


def recorded_loops(cache: Cache) -> dict[Layer, Loop]:
    """Each time loop of a recorded pass, in the order of the forward pass."""
    found = {}
    for name, side in (("encoder", cache.encoder.side), ("decoder", cache.decoder.side)):
        layers = _layers(name, len(side.layers), len(side.steps) // len(side.layers))
        for where, weights, steps in zip(layers, side.weights.recurrent, side.steps, strict=True):
            found[where] = Loop(weights, [step.cell_cache for step in steps])
    return found


def cut_steps(steps: int, truncate: int) -> range:
    """The steps that pass no gradient back to the step before."""
    return range(truncate, steps, truncate) if truncate else range(0)


class Changes(NamedTuple):
    """What one forward pass does differently inside its time loops."""

    nudges: Mapping[Site, Array] = {}  # each (n, H) is added at its site
    held: Mapping[Layer, Loop] = {}  # a recorded pass, whose states each chunk starts from
    truncate: int = 0  # the length of those chunks
    record: bool = False


@contextmanager
def changed(model: Seq2Seq, batch: Batch, changes: Changes) -> Iterator[None]:
    """For one forward pass, whose noise must give the tokens that are fed."""
    config, sides = model.config, {"encoder": model.encoder.side, "decoder": model.decoder.side}
    packings = {"encoder": batch.source.packing, "decoder": batch.packing}
    cells = {name: side.cell for name, side in sides.items()}
    for name, side in sides.items():
        layers = _layers(name, config.layers, config.directions(name))
        places = product(layers, range(len(packings[name].sizes)))
        cell = _changing(side.cell, places, changes)
        side.cell = recording(cell) if changes.record else cell
    try:
        yield
    finally:
        for name, side in sides.items():
            side.cell = cells[name]


def gate_blocks(cell: Cell, zx: Array, zh: Any) -> Iterator[tuple[str, Array]]:
    """Each gate's name and its block, as a view."""
    yield from zip(cell.gates, split_gates(zx, len(cell.gates)), strict=True)
    if not cell.adds_projections:
        names = (gate + HIDDEN_SIDE for gate in cell.gates)
        yield from zip(names, split_gates(zh, len(cell.gates)), strict=True)


def _changing(cell: Cell, places: Iterator[tuple[Layer, int]], changes: Changes) -> Cell:
    """`places` are the layer and the step of each call, in the order in which a side makes them."""
    by_step: dict[tuple[Layer, int], dict[str, Array]] = defaultdict(dict)
    for (side, layer, reverse, step, part), nudge in changes.nudges.items():
        by_step[Layer(side, layer, reverse), step][part] = nudge

    def forward(zx: Array, zh: Array, previous: State, /, **own: Array) -> tuple[State, Any]:
        where, step = next(places)
        held = changes.held.get(where)
        if held and step in cut_steps(len(held.steps), changes.truncate):
            previous = held.steps[step].previous
            zh, _ = linear_forward(previous[0], held.weights.hh)
        nudges = by_step.get((where, step), {})
        if nudges:
            zx, zh = zx.copy(), zh.copy()
            for name, block in gate_blocks(cell, zx, zh):
                block += nudges.get(name, 0)
        state, cache = cell.forward(zx, zh, previous, **own)
        named = zip(cell.states, state, strict=True)
        return tuple(part + nudges[name] if name in nudges else part for name, part in named), cache

    return cell._replace(forward=forward)


def _layers(side: str, depth: int, directions: int) -> list[Layer]:
    return [Layer(side, *place) for place in product(range(depth), (False, True)[:directions])]


def _copied(tree: Any) -> Any:
    return map_leaves(lambda array: array.copy(), tree)
