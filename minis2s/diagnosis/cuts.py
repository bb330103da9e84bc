"""The loss of which truncated BPTT computes the exact gradient.

Truncation treats the state that enters a chunk as a constant. Finite differences do not: when they
nudge a weight, that state moves too. If we hold it at its old value, the two must agree.
"""

from functools import partial
from typing import Any

from minis2s.backend import Array
from minis2s.layers.cell import Cell, State
from minis2s.layers.linear import LinearWeights, affine
from minis2s.model.noise import Noise, NudgedCells
from minis2s.model.seq2seq import Cache
from minis2s.model.side import SideCache


def cut_steps(steps: int, truncate: int) -> range:
    """The steps that pass no gradient back to the step before."""
    return range(truncate, steps, truncate) if truncate else range(0)


def with_held_states(noise: Noise, held: Cache, truncate: int) -> Noise:
    """The noise for a forward pass in which each chunk starts from the state that `held` has."""
    return noise._replace(
        source_nudges=_holding_cells(held.encoder.side, noise.source_nudges or {}, truncate),
        target_nudges=_holding_cells(held.decoder.side, noise.target_nudges or {}, truncate),
    )


def _holding_cells(side: SideCache, nudged: NudgedCells, truncate: int) -> NudgedCells:
    cells, steps = dict(nudged), side.packing.steps
    for layer, (_, directions) in enumerate(side.layers):
        for direction, cache in enumerate(directions):
            for step in cut_steps(len(steps), truncate):
                cell = cells.get((layer, direction, step), cache.cell)
                held = tuple(part[steps[step].before] for part in cache.states)
                forward = partial(_forward_from, held, cache.weights.hh, cell)
                cells[layer, direction, step] = cell._replace(forward=forward)
    return cells


def _forward_from(
    held: State, hh: LinearWeights, cell: Cell, zx: Array, /, *_replaced: Any, **own: Array
) -> tuple[State, Any]:
    """A step that replaces the loop's zh and previous state with those of `held`."""
    return cell.forward(zx, affine(held[0], hh), held, **own)
