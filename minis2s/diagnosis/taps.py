"""Reach inside the time loop by wrapping its cell: nudge a value, or see what passes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module
from minis2s.diagnosis.frozen import FrozenBatch
from minis2s.gradcheck.check import check_gradients
from minis2s.gradcheck.report import TensorCheck
from minis2s.layers.cell import CellGradients, State, split_gates
from minis2s.model.side import Side

HIDDEN_SIDE = "_hh"  # marks a gate's block of zh, in a cell that keeps zx and zh apart


class Site(NamedTuple):
    side: str
    layer: int
    reverse: bool  # in a bidirectional layer's second direction, whose step 0 reads the last token
    step: int
    part: str  # a state, such as "h", or a gate, such as "f"

    def __str__(self) -> str:
        return " ".join(map(str, self))


Where = tuple[str, int, bool, int]  # a site without its part


@dataclass
class Visit:
    """What the cell took and gave at one step, forward and then backward."""

    zx: Array
    zh: Array
    previous: State
    state: State
    cache: Any
    arriving: State = field(init=False)  # the state's gradient, as the loop hands it to the cell
    gradients: CellGradients = field(init=False)


class Tap:
    """One side's cell. A replayed pass calls it layer by layer and step by step, then backwards."""

    def __init__(self, side: Side, steps: int, nudges: Mapping[Site, Array]) -> None:
        self.cell = side.cell
        self.nudges = nudges
        directions = (False, True)[: side.config.directions(side.name)]
        self.ahead = list(product([side.name], range(side.config.layers), directions, range(steps)))
        self.behind: list[Visit] = []
        self.visits: dict[Where, Visit] = {}

    def forward(self, zx: Array, zh: Array, previous: State) -> tuple[State, Any]:
        where = self.ahead.pop(0)
        zx, zh = zx.copy(), zh.copy()
        for part, block in self._blocks(zx, zh):
            if (nudge := self.nudges.get(Site(*where, part))) is not None:
                block += nudge
        state, cache = self.cell.forward(zx, zh, previous)
        self.visits[where] = Visit(zx, zh, previous, state, cache)
        self.behind.append(self.visits[where])
        nudges = (self.nudges.get(Site(*where, name)) for name in self.cell.states)
        return tuple(s if n is None else s + n for s, n in zip(state, nudges, strict=True)), cache

    def backward(self, dstate: State, cache: Any) -> CellGradients:
        visit = self.behind.pop()
        visit.arriving = tuple(part.copy() for part in dstate)  # the loop will overwrite its carry
        visit.gradients = self.cell.backward(visit.arriving, cache)
        return visit.gradients

    def gradients(self) -> Iterator[tuple[Site, Array]]:
        """In the order in which the backward pass made them."""
        for where, visit in reversed(self.visits.items()):
            states = zip(self.cell.states, visit.arriving, strict=True)
            for part, gradient in (*states, *self._blocks(*visit.gradients[:2])):
                yield Site(*where, part), gradient.copy()

    def _blocks(self, zx: Array, zh: Array) -> Iterator[tuple[str, Array]]:
        gates = self.cell.gates
        yield from zip(gates, split_gates(zx, len(gates)), strict=True)
        if not self.cell.adds_projections:
            names = (gate + HIDDEN_SIDE for gate in gates)
            yield from zip(names, split_gates(zh, len(gates)), strict=True)


@contextmanager
def tapped(trial: FrozenBatch, nudges: Mapping[Site, Array]) -> Iterator[list[Tap]]:
    """For one forward pass, and the backward pass after it. The decoder's tap comes first."""
    model, batch = trial.model, trial.batch
    sides = {model.decoder: batch.packing, model.encoder: batch.source.packing}
    taps = [Tap(side, len(packing.sizes), nudges) for side, packing in sides.items()]
    try:
        for side, tap in zip(sides, taps, strict=True):
            side.cell = tap.cell._replace(forward=tap.forward, backward=tap.backward)
        yield taps
    finally:
        for side, tap in zip(sides, taps, strict=True):
            side.cell = tap.cell


def inner_gradients(trial: FrozenBatch) -> dict[Site, Array]:
    """What the backward pass claims at each site, in the order in which it gets there."""
    with tapped(trial, {}) as taps:
        trial.gradients()
    return {site: gradient for tap in taps for site, gradient in tap.gradients()}


def check_sites(trial: FrozenBatch, gradients: Mapping[Site, Array]) -> dict[Site, TensorCheck]:
    """A nudge added at a site is a parameter like any other, and has that site's gradient."""
    nudges = {site: array_module(grad).zeros_like(grad) for site, grad in gradients.items()}

    def loss(_: object) -> Array:
        with tapped(trial, nudges):
            return trial.loss()

    report = check_gradients(
        loss,
        {str(site): nudge for site, nudge in nudges.items()},
        {str(site): grad for site, grad in gradients.items()},
        rtol=0,
        max_entries=12,
    )
    return dict(zip(gradients, report.tensors.values(), strict=True))
