"""The time loop of one recurrent layer, and backpropagation through it.

Only the recurrence has to go step by step. What does not depend on it is one matrix product over
all tokens: the input's projection before the loop, the weights' gradients after it.

Shapes: N packed rows (see packing.py), B sequences of which the first n are alive at a step,
E input features, H hidden units, G gates.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module
from minis2s.layers.cell import Cell, State
from minis2s.layers.linear import (
    LinearWeights,
    linear_forward,
    linear_input_gradient,
    linear_weight_gradients,
)
from minis2s.layers.packing import step_rows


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
    xp = array_module(x)
    state = initial
    final = tuple(part.copy() for part in initial)
    outputs, steps = [], []

    zx, _ = linear_forward(x, weights.ih)
    for n, rows in zip(sizes, step_rows(sizes), strict=True):
        previous = tuple(part[:n] for part in state)
        zh, _ = linear_forward(previous[0], weights.hh)
        state, cell_cache = cell.forward(zx[rows], zh, previous)

        outputs.append(state[0])
        steps.append(Step(x[rows], previous[0], cell_cache))
        for kept, part in zip(final, state, strict=True):
            kept[:n] = part  # a sequence that has ended keeps what it had

    return xp.concatenate(outputs), final, steps


def recurrent_backward(
    dy: Array,
    dfinal: State,
    steps: Sequence[Step],
    weights: RecurrentWeights,
    cell: Cell,
    grads: RecurrentWeights,
) -> tuple[Array, State]:
    """Backpropagation through time. Return (dx, dinitial), and write the weights' gradients."""
    xp = array_module(dy)
    sizes = [len(step.x) for step in steps]
    dzx = xp.empty((len(dy), len(weights.hh.bias)), dy.dtype)
    dzh = dzx if cell.adds_projections else xp.empty_like(dzx)

    # The carry is the gradient that reaches a step's state from its future. A sequence's row
    # waits untouched until the loop gets back to that sequence's last step.
    carry = tuple(part.copy() for part in dfinal)
    for step, rows in zip(reversed(steps), reversed(step_rows(sizes)), strict=True):
        dfuture = [part[: len(step.x)] for part in carry]
        dh = dy[rows] + dfuture[0]  # h went two ways, up and onward, so two gradients add
        through_cell = cell.backward((dh, *dfuture[1:]), step.cell_cache)
        dzx[rows] = through_cell.dzx
        if dzh is not dzx:
            dzh[rows] = through_cell.dzh

        # The new carry. h_prev acted through zh = h_prev W_hhᵀ + b_hh, and any part of the previous
        # state may have acted inside the cell, as the LSTM's c_prev did.
        dh_direct, *others = through_cell.dprevious
        dh_prev = linear_input_gradient(through_cell.dzh, weights.hh.weight, out=dfuture[0])
        if dh_direct is not None:
            dh_prev += dh_direct
        for carried, direct in zip(dfuture[1:], others, strict=True):
            carried[...] = 0 if direct is None else direct

    # Every step used the same weights, so their gradients add over time: one product for all rows.
    linear_weight_gradients(dzh, xp.concatenate([step.h_prev for step in steps]), grads.hh)
    linear_weight_gradients(dzx, xp.concatenate([step.x for step in steps]), grads.ih)
    return linear_input_gradient(dzx, weights.ih.weight), carry
