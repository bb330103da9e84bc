"""Places inside the time loops, and cells that record or nudge what passes there.

Add a nudge to a value inside the loop, and treat the nudge as a parameter. Then ∂loss/∂nudge equals
∂loss/∂value, so finite differences can check the gradient of a state or a gate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minis2s.backend import Array, map_leaves
from minis2s.layers.cell import Cell, CellGradients, State, split_gates
from minis2s.model.config import ModelConfig


class Layer(NamedTuple):
    """One time loop."""

    side: str  # "encoder" or "decoder"
    layer: int
    reverse: bool  # a bidirectional layer's second direction, whose step 0 reads the last token

    @property
    def name(self) -> str:
        return f"{self.layer} reverse" if self.reverse else str(self.layer)

    @property
    def reading(self) -> slice:
        """It turns the order of the steps into that of the tokens, and back."""
        return slice(None, None, -1 if self.reverse else 1)


Site = tuple[Layer, int]  # a time loop, and one of its steps
Nudges = Mapping[Site, Mapping[str, Array]]  # (n, H) for a state, such as "h", or an input, "zf"


def time_loops(config: ModelConfig) -> list[Layer]:
    """In the order of the forward pass."""
    return [
        Layer(side, layer, reverse=direction == 1)
        for side in ("encoder", "decoder")
        for layer in range(config.layers)
        for direction in range(config.directions(side))
    ]


def gate_inputs(cell: Cell, zx: Array, zh: Any) -> dict[str, Array]:
    """Each gate's block by name, as views. If the cell only adds zx and zh, zx stands for both."""
    parts = {"z": zx} if cell.adds_projections else {"zx_": zx, "zh_": zh}
    found = {}
    for prefix, z in parts.items():
        for gate, block in zip(cell.gates, split_gates(z, len(cell.gates)), strict=True):
            found[prefix + gate] = block
    return found


def nudged_step(
    cell: Cell, nudges: Mapping[str, Array], zx: Array, zh: Array, previous: State, /, **own: Array
) -> tuple[State, Any]:
    """The cell's forward pass, with each nudge added to the input or the state of its name."""
    zx, zh, previous = zx.copy(), zh.copy(), tuple(part.copy() for part in previous)
    inputs = gate_inputs(cell, zx, zh)
    inputs |= {f"{name}_prev": part for name, part in zip(cell.states, previous, strict=True)}
    for name in inputs.keys() & nudges.keys():
        inputs[name] += nudges[name]
    state, cache = cell.forward(zx, zh, previous, **own)
    named = zip(cell.states, state, strict=True)
    return tuple(part + nudges[name] if name in nudges else part for name, part in named), cache


@dataclass
class StepRecord:
    """The cache of a recording cell: all that passed through one step, in both directions."""

    zx: Array
    zh: Array
    previous: State
    state: State
    gates: dict[str, Array]  # those for which the cell's cache has a field of that name
    cache: Any  # the cell's own
    arriving: State = field(init=False)  # dh and dc_next
    returned: CellGradients = field(init=False)


def recording(cell: Cell) -> Cell:
    """The same cell, whose cache is a StepRecord. It copies, since a cell may reuse its arrays."""

    def forward(zx: Array, zh: Array, previous: State, /, **own: Array) -> tuple[State, Any]:
        state, cache = cell.forward(*_copied((zx, zh, previous)), **own)
        fields = {name: getattr(cache, name, None) for name in cell.gates}
        shape = previous[0].shape
        gates = {name: f for name, f in fields.items() if getattr(f, "shape", None) == shape}
        return state, StepRecord(zx, zh, previous, _copied(state), _copied(gates), cache)

    def backward(arriving: State, record: StepRecord) -> CellGradients:
        record.arriving = arriving
        returned = cell.backward(_copied(arriving), record.cache)
        record.returned = _copied(returned)
        return returned

    return cell._replace(forward=forward, backward=backward)


def _copied(tree: Any) -> Any:
    return map_leaves(lambda array: array.copy(), tree)
