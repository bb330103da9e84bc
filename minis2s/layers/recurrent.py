"""The time loop of one recurrent layer, and backpropagation through time.

`recurrent_backward` is section 4 of docs/backprop.md, and a number such as (4.2) is an equation
there. Only what needs the neighbouring step is in a loop. The rest is one matrix product over all
tokens: x W_ihᵀ before the forward loop, and the weights' gradients after the backward loop.

Shapes: N tokens, B sequences, E input features, H hidden units, G blocks of z (4 in the LSTM).

An array such as x has a row for each token, one step after another. A state array such as h has
B more rows in front, for the initial state. For the sequences a0 a1 a2 and b0 b1:

                 initial   step 0   step 1   step 2
    rows of x              a0 b0    a1 b1    a2         x[tokens] is a step's input
    rows of h    a  b      a0 b0    a1 b1    a2         h[now] is its state, h[before] its h_prev

A State is a tuple of parts: (h, c) for the LSTM, and (h,) for the GRU. So `dc_nexts` and `dc_prevs`
are lists, which hold one array for the LSTM.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from minis2s.backend import Array, array_module, concatenate, for_products, matmul, shapes
from minis2s.backend.shapes import PACK_IT, OptionalState, checked_state, require_shape
from minis2s.errors import InputError
from minis2s.layers import gpu_lstm
from minis2s.layers.cell import Cell, State
from minis2s.layers.feedforward import LinearWeights, linear_forward
from minis2s.layers.lstm import LSTM
from minis2s.layers.packing import Packing
from minis2s.layers.padding import packing_of_sizes

Sizes: TypeAlias = Packing | Sequence[int]


class RecurrentWeights(NamedTuple):
    ih: LinearWeights  # input to gates: W_ih (G·H, E) and b_ih (G·H,)
    hh: LinearWeights  # hidden state to gates: W_hh (G·H, H) and b_hh (G·H,)

    @property
    def cell(self) -> Mapping[str, Array]:
        return {}


class WeightsWithCell(NamedTuple):
    ih: LinearWeights
    hh: LinearWeights
    cell: Mapping[str, Array]  # the cell's own weights, such as those of a peephole


LoopWeights: TypeAlias = RecurrentWeights | WeightsWithCell


class Step(NamedTuple):
    x: Array  # (n, E)
    h_prev: Array  # (n, H)
    cell_cache: Any


class Steps(list[Step]):
    """The cache of a time loop: a Step for each time step, and how their rows are packed."""

    def __init__(self, packing: Packing, weights: LoopWeights) -> None:
        self.packing, self.weights = packing, weights

    def __add__(self, other: Any) -> NoReturn:
        raise InputError("run each cache backward, with the later one's dinitial as its dfinal")

    __iadd__ = __add__


def recurrent_forward(
    x: Array, sizes: Sizes, initial: OptionalState, weights: LoopWeights, cell: Cell
) -> tuple[Array, State, list[Step]]:
    """Return h at each token (N, H), each sequence's last state (B, H), and the cache.

    `sizes` is the packing of x (N, E), and the states are in the caller's order. For rows that
    you sorted yourself it may be each step's number of rows, and then caches join with `+`.
    """
    shapes.require_loop(weights, cell)
    xp, W_ih, W_hh = array_module(x), weights.ih.weight, weights.hh.weight
    packing = sizes if isinstance(sizes, Packing) else packing_of_sizes(sizes, initial, xp)
    B, N, H = packing.sequences, sum(packing.sizes), W_hh.shape[1]
    require_shape("x", x, (N, W_ih.shape[1]), PACK_IT)
    x = x.astype(W_hh.dtype)  # a copy, since the cache keeps it
    if cell is LSTM and xp is not np:  # on a GPU: the same maths as below, in fewer launches
        y, final, steps = gpu_lstm.forward(x, packing, initial, weights)
        return y, final, steps if packing is sizes else list(steps)
    hh = LinearWeights(for_products(W_hh, len(packing.sizes)), weights.hh.bias)

    states = tuple(xp.empty((B + N, H), x.dtype) for _ in cell.states)
    for part, value in zip(states, checked_state("initial", initial, cell, B, H), strict=True):
        part[:B] = 0 if value is None else value[packing.order]

    steps = Steps(packing, weights)
    zx, _ = linear_forward(x, weights.ih)  # zx = x W_ihᵀ + b_ih
    for tokens, now, before in packing.steps:
        previous = tuple([part[before] for part in states])
        zh, _ = linear_forward(previous[0], hh)  # zh = h_prev W_hhᵀ + b_hh
        state, cell_cache = cell.forward(zx[tokens], zh, previous, **weights.cell)
        for part, value in zip(states, state, strict=True):
            part[now] = value
        steps.append(Step(x[tokens], previous[0], cell_cache))

    y = states[0][B:].copy()  # the cache holds these rows too, and the caller may change y
    final = tuple(part[packing.last] for part in states)
    return y, final, steps if packing is sizes else list(steps)


def recurrent_backward(
    dy: Array | None,
    dfinal: OptionalState,
    steps: Sequence[Step],
    weights: LoopWeights,
    cell: Cell,
    grads: LoopWeights,
    truncate: int = 0,
    add: bool = False,
) -> tuple[Array, State]:
    """Return (dx, dinitial). Write the weights' gradients into `grads`, or `add` them to it.

    dy (N, H) is the gradient of the outputs, and dfinal is that of the final state. None is zero.
    With `truncate`, the steps are cut into chunks of that many, and no gradient crosses a cut.
    """
    shapes.require_loop(weights, cell)
    shapes.require_loop_gradients(getattr(steps, "weights", weights), grads)
    shapes.require_truncate(truncate)
    xp, W_ih, W_hh = array_module(steps[0].x), weights.ih.weight, weights.hh.weight
    sizes = [len(step.x) for step in steps]
    packing = steps.packing if isinstance(steps, Steps) else packing_of_sizes(sizes, dfinal, xp)
    B, N, H = packing.sequences, sum(sizes), W_hh.shape[1]
    dy = xp.zeros((N, H), W_hh.dtype) if dy is None else dy
    require_shape("dy", dy, (N, H), PACK_IT)
    if cell is LSTM and xp is not np:  # on a GPU: the same maths as below, in fewer launches
        return gpu_lstm.backward(dy, dfinal, steps, packing, weights, grads, truncate, add)

    # z = zx + zh in the LSTM, so there dzx and dzh are two names for one array, dz.
    dzx = xp.empty((N, len(W_hh)), W_hh.dtype)
    dzh = dzx if cell.adds_projections else xp.zeros_like(dzx)
    if not add:
        for dweight in grads.cell.values():
            dweight.fill(0)

    # dh_next and dc_next are the parts of dh and dc that come from the next step. They start at
    # zero. At each sequence's last token, they are the gradient of the final state.
    dh_next, *dc_nexts = dnext = tuple(xp.zeros((B + N, H), W_hh.dtype) for _ in cell.states)
    for part, dpart in zip(dnext, checked_state("dfinal", dfinal, cell, B, H), strict=True):
        if dpart is not None:
            part[packing.last] = dpart  # (4.1)

    for t, (tokens, now, before) in reversed(list(enumerate(packing.steps))):
        # h went two ways, up to the layer above and onward to the next step, so two gradients add.
        dh = dy[tokens] + dh_next[now]  # (4.2)

        # Through the cell: from dh and dc_next to dz and dc_prev.
        dstate = (dh, *[dc_next[now] for dc_next in dc_nexts])
        step = cell.backward(dstate, steps[t].cell_cache)  # (4.3)
        dh_direct, *dc_prevs = step.dprevious
        dzx[tokens] = step.dzx
        if not cell.adds_projections and step.dzh is not None:
            dzh[tokens] = step.dzh  # in the GRU, it differs from dzx
        for name, dweight in grads.cell.items():
            dweight += step.dweights[name]  # the LSTM has no weights of its own

        if truncate and t > 0 and t % truncate == 0:
            continue  # a chunk begins here, so nothing goes back to the step before

        # Back to the step before. This step used its h in zh = h_prev W_hhᵀ + b_hh, and its c
        # inside the cell.
        dh_next[before] += matmul(dzh[tokens], W_hh)  # (4.4)
        for dc_next, dc_prev in zip(dc_nexts, dc_prevs, strict=True):
            if dc_prev is not None:
                dc_next[before] += dc_prev  # (4.5)
        if dh_direct is not None:  # a cell such as the GRU also uses h_prev itself
            dh_next[before] += dh_direct

    # Every step used the same weights, so their gradients add. Each product sums over all tokens.
    h_prev = concatenate([step.h_prev for step in steps])
    x = concatenate([step.x for step in steps])
    ones = xp.ones(N, dzx.dtype)  # ones @ dz is the sum of the rows of dz
    matmul(dzh.T, h_prev, out=grads.hh.weight, add=add)  # (4.6) dW_hh = dzᵀ h_prev
    matmul(dzx.T, x, out=grads.ih.weight, add=add)  # (4.7) dW_ih = dzᵀ x
    matmul(ones, dzh, out=grads.hh.bias, add=add)  # (4.8) db_hh = Σ dz
    matmul(ones, dzx, out=grads.ih.bias, add=add)  # (4.9) db_ih = Σ dz
    dx = matmul(dzx, W_ih)  # (4.10)

    # Step 0 sent its gradients to the first B rows, which are those of the initial state.
    dinitial = tuple(part[packing.inverse] for part in dnext)  # (4.11)
    return dx, dinitial
