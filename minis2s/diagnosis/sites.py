"""Places inside the time loops: the gradient that the backward pass has there, and a check of it.

Add a nudge to a value inside the loop, and treat the nudge as a parameter. Then ∂loss/∂nudge equals
∂loss/∂value, so finite differences can check the gradient of a state or a gate.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module
from minis2s.diagnosis.frozen import FrozenBatch
from minis2s.gradcheck.check import check_gradients
from minis2s.gradcheck.report import TensorCheck
from minis2s.layers.bptt import InnerGradients, LayerCache
from minis2s.layers.cell import Cell, State, split_gates
from minis2s.model.noise import Noise
from minis2s.model.seq2seq import Cache

HIDDEN_SIDE = "_hh"  # marks a gate's block of zh, in a cell that keeps zx and zh apart
ENTRIES_CHECKED = 12  # one by one at each site; random directions cover the others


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


def recurrent_layers(cache: Cache) -> dict[Layer, LayerCache]:
    """The cache of each time loop, in the order of the forward pass."""
    found = {}
    for name, side in (("encoder", cache.encoder.side), ("decoder", cache.decoder.side)):
        for layer, (_, directions) in enumerate(side.layers):
            for direction, own in enumerate(directions):
                found[Layer(name, layer, reverse=direction == 1)] = own
    return found


def retain_gradients(cache: Cache) -> None:
    """Ask the backward pass to leave the arrays that it works in inside this cache."""
    for layer in recurrent_layers(cache).values():
        layer.retain_gradients = True


def retained(layer: LayerCache) -> InnerGradients:
    if layer.gradients is None:
        raise RuntimeError("call retain_gradients(cache) before the backward pass")
    return layer.gradients


def inner_gradients(frozen: FrozenBatch) -> dict[Site, Array]:
    """What the backward pass has at each site, in the order in which it gets there."""
    _, cache = frozen.forward()
    retain_gradients(cache)
    frozen.model.backward(cache, truncate=frozen.truncate)

    found = {}
    for where, layer in reversed(recurrent_layers(cache).items()):
        dh, dnext, dzx, dzh, _ = retained(layer)
        for step, (tokens, now, _) in reversed(list(enumerate(layer.packing.steps))):
            dstate = (dh[tokens], *(dc_next[now] for dc_next in dnext[1:]))
            states = zip(layer.cell.states, dstate, strict=True)
            for part, gradient in (*states, *_gates(layer.cell, dzx[tokens], dzh[tokens])):
                found[Site(*where, step, part)] = gradient.copy()
    return found


def check_sites(frozen: FrozenBatch, gradients: Mapping[Site, Array]) -> dict[Site, TensorCheck]:
    """Compare the gradients at these sites with finite differences."""
    nudges = {site: array_module(grad).zeros_like(grad) for site, grad in gradients.items()}
    nudged = frozen._replace(noise=with_nudges(frozen.noise, frozen.model.cell, nudges))
    report = check_gradients(
        nudged.loss,
        {str(site): nudge for site, nudge in nudges.items()},
        {str(site): grad for site, grad in gradients.items()},
        rtol=0,
        max_entries=ENTRIES_CHECKED,
    )
    return dict(zip(gradients, report.tensors.values(), strict=True))


def with_nudges(noise: Noise, cell: Cell, nudges: Mapping[Site, Array]) -> Noise:
    """The noise for a forward pass that adds each nudge (n, H) at its site."""
    by_step: dict[tuple[str, int, int, int], dict[str, Array]] = defaultdict(dict)
    for (side, layer, reverse, step, part), nudge in nudges.items():
        by_step[side, layer, int(reverse), step][part] = nudge

    cells: dict[str, dict[tuple[int, int, int], Cell]] = {"encoder": {}, "decoder": {}}
    for (side, layer, direction, step), own in by_step.items():
        forward = partial(_nudged_forward, cell, own)
        cells[side][layer, direction, step] = cell._replace(forward=forward)
    return noise._replace(source_nudges=cells["encoder"], target_nudges=cells["decoder"])


def _nudged_forward(
    cell: Cell, nudges: Mapping[str, Array], zx: Array, zh: Array, previous: State, /, **own: Array
) -> tuple[State, Any]:
    zx, zh = zx.copy(), zh.copy()
    for name, block in _gates(cell, zx, zh):
        if name in nudges:
            block += nudges[name]
    state, cache = cell.forward(zx, zh, previous, **own)
    named = zip(cell.states, state, strict=True)
    return tuple(part + nudges[name] if name in nudges else part for name, part in named), cache


def _gates(cell: Cell, zx: Array, zh: Array) -> Iterator[tuple[str, Array]]:
    """Each gate's name and its block, as a view."""
    yield from zip(cell.gates, split_gates(zx, len(cell.gates)), strict=True)
    if not cell.adds_projections:
        names = (gate + HIDDEN_SIDE for gate in cell.gates)
        yield from zip(names, split_gates(zh, len(cell.gates)), strict=True)
