"""The time loop of bptt.py as one pair of functions, whose cache has an entry for each step.

The model does not call these. They are for programs that want a recurrent layer on its own.

Shapes: N packed rows, B sequences of which the first n have a row at a step, E input features,
H hidden units, G gates.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, to_device
from minis2s.errors import InputError
from minis2s.layers.bptt import LayerCache, LayerWeights, bptt_backward, bptt_begin, bptt_forward
from minis2s.layers.cell import Cell, State, no_weights
from minis2s.layers.linear import LinearWeights
from minis2s.layers.packing import Packing, plan_packing, spans


class RecurrentWeights(NamedTuple):
    ih: LinearWeights  # input to gates: (G·H, E) and (G·H,)
    hh: LinearWeights  # hidden state to gates: (G·H, H) and (G·H,)


class Step(NamedTuple):
    """One time step's cache. A span's cache is a list of these, so spans join end to end."""

    x: Array  # (n, E)
    h_prev: Array  # (n, H)
    cell_cache: Any


def recurrent_forward(
    x: Array, sizes: Sequence[int], initial: State, weights: RecurrentWeights, cell: Cell
) -> tuple[Array, State, list[Step]]:
    """Run a span of steps, with `sizes[t]` rows of x (N, E) at step t.

    Return h at every step (N, H), each sequence's state after its own last step (B, H), and the
    cache.
    """
    cache = _begin(sizes, initial, weights, cell)
    (span,) = spans(cache.packing)
    y = bptt_forward(x, span, cache)
    return y.copy(), _with_ended(cache.final, initial), as_steps(cache)


def recurrent_backward(
    dy: Array,
    dfinal: State,
    steps: Sequence[Step],
    weights: RecurrentWeights,
    cell: Cell,
    grads: RecurrentWeights,
) -> tuple[Array, State]:
    """Backpropagation through time. Return (dx, dinitial), and write the weights' gradients."""
    sizes = [len(step.x) for step in steps]
    cache = _begin(sizes, dfinal, weights, cell)  # dfinal gives only the shape of the state
    for step, (tokens, _, before) in zip(steps, cache.packing.steps, strict=True):
        cache.x[tokens] = step.x
        cache.states[0][before] = step.h_prev
        cache.cell_caches.append(step.cell_cache)
    dstarted = tuple(part[: sizes[0]] for part in dfinal)
    dx, dinitial = bptt_backward(dy, dstarted, cache, LayerWeights(grads.ih, grads.hh, {}))
    return dx, _with_ended(dinitial, dfinal)


def as_steps(cache: LayerCache) -> list[Step]:
    steps = zip(cache.packing.steps, cache.cell_caches, strict=True)
    return [Step(cache.x[rows.tokens], cache.states[0][rows.before], own) for rows, own in steps]


def _begin(sizes: Sequence[int], state: State, weights: RecurrentWeights, cell: Cell) -> LayerCache:
    if cell.weights is not no_weights:
        raise InputError("this cell has weights of its own: register it, and use it in a Seq2Seq")
    lengths = (np.arange(sizes[0])[:, None] < np.array(sizes)).sum(axis=1)
    packing: Packing = to_device(array_module(state[0]), plan_packing(lengths))
    started = tuple(part[: sizes[0]] for part in state)
    return bptt_begin(packing, started, LayerWeights(weights.ih, weights.hh, {}), cell)


def _with_ended(started: State, everyone: State) -> State:
    """Sequences that ended before this span keep the rows that they had."""
    xp = array_module(started[0])
    pairs = zip(started, everyone, strict=True)
    return tuple(xp.concatenate([new, old[len(new) :]]) for new, old in pairs)
