"""The time loop of one recurrent layer, and backpropagation through time.

The backward pass is section 4 of docs/backprop.md, and a number such as (4.2) is an equation there.
It has two halves. `backward_through_time` is the loop, which holds only what needs the neighbouring
step. `backward_through_weights` follows it, with one matrix product over all tokens on each line.
You call them as `recurrent_forward` and `recurrent_backward`, which check your arguments first.

Shapes: N tokens, B sequences, E input features, H hidden units, G blocks of z (4 in the LSTM).

An array such as x has a row for each token, one step after another. A state array such as h has
B more rows in front, for the initial state. For the sequences a0 a1 a2 and b0 b1:

                 initial   step 0   step 1   step 2
    rows of x              a0 b0    a1 b1    a2         x[tokens] is a step's input
    rows of h    a  b      a0 b0    a1 b1    a2         h[now] is its state, h[before] its h_prev

A State is a tuple of parts: (h, c) for the LSTM, and (h,) for the GRU. So `dc_nexts` and `dc_prevs`
are lists, which hold one array for the LSTM.
"""

from minis2s.backend import Array, array_module, concatenate, for_products, matmul
from minis2s.layers.cell import ByName, Cell, State
from minis2s.layers.loop_types import LoopCache, LoopWeights
from minis2s.layers.packing import Packing, ending_with, starting_from


def forward_through_time(
    x: Array, packing: Packing, initial: State, weights: LoopWeights, cell: Cell
) -> tuple[State, LoopCache]:
    """Return the state arrays (B + N, H), and the cache."""
    (W_ih, b_ih), (W_hh, b_hh), steps = weights.ih, weights.hh, packing.steps
    W_hh = for_products(W_hh, len(steps))
    states = starting_from(initial, packing)
    cell_caches = []

    zx = matmul(x, W_ih.T)  # zx = x W_ihᵀ + b_ih, for all steps at once
    zx += b_ih
    for tokens, now, before in steps:
        previous = tuple([part[before] for part in states])
        zh = matmul(previous[0], W_hh.T)  # zh = h_prev W_hhᵀ + b_hh
        zh += b_hh
        state, cell_cache = cell.forward(zx[tokens], zh, previous, **weights.cell)
        for part, value in zip(states, state, strict=True):
            part[now] = value
        cell_caches.append(cell_cache)

    h_prev = concatenate([states[0][before] for _, _, before in steps])
    return states, LoopCache(packing, weights, x, h_prev, cell_caches)


def backward_through_time(
    dy: Array, dfinal: State, cache: LoopCache, cell: Cell, dcell: ByName, truncate: int
) -> tuple[Array, Array, State]:
    """Return dzx and dzh (N, G·H), and the state arrays (dh_next, dc_next). Add to `dcell`."""
    xp, W_hh = array_module(dy), cache.weights.hh.weight
    dzx = xp.empty((len(dy), len(W_hh)), W_hh.dtype)
    dzh = dzx if cell.adds_projections else xp.zeros_like(dzx)  # in the LSTM, both are dz

    # dh_next and dc_next are the parts of dh and dc that come from the next step.
    dh_next, *dc_nexts = dnext = ending_with(dfinal, cache.packing)  # (4.1)

    for t, (tokens, now, before) in reversed(list(enumerate(cache.packing.steps))):
        # h went two ways, up to the layer above and onward to the next step, so two gradients add.
        dh = dy[tokens] + dh_next[now]  # (4.2)

        # Through the cell: from dh and dc_next to dz and dc_prev.
        dstate = (dh, *[dc_next[now] for dc_next in dc_nexts])
        step = cell.backward(dstate, cache.cell_caches[t])  # (4.3)
        dh_direct, *dc_prevs = step.dprevious
        dzx[tokens] = step.dzx
        if dzh is not dzx and step.dzh is not None:
            dzh[tokens] = step.dzh
        for name, dweight in dcell.items():
            dweight += step.dweights[name]  # the LSTM has no weights of its own

        if begins_a_chunk(t, truncate):
            continue

        # Back to the step before. This step used its h in zh, and its c inside the cell.
        dh_next[before] += matmul(dzh[tokens], W_hh)  # (4.4)
        for dc_next, dc_prev in zip(dc_nexts, dc_prevs, strict=True):
            if dc_prev is not None:
                dc_next[before] += dc_prev  # (4.5)
        if dh_direct is not None:  # a cell such as the GRU also uses h_prev itself
            dh_next[before] += dh_direct

    return dzx, dzh, dnext


def backward_through_weights(
    dzx: Array, dzh: Array, dnext: State, cache: LoopCache, grads: LoopWeights, add: bool
) -> tuple[Array, State]:
    """Return (dx, dinitial). Every step used the same weights, so each product sums over time."""
    ones = array_module(dzx).ones(len(dzx), dzx.dtype)  # ones @ dz is the sum of the rows of dz
    matmul(dzh.T, cache.h_prev, out=grads.hh.weight, add=add)  # (4.6) dW_hh = dzᵀ h_prev
    matmul(dzx.T, cache.x, out=grads.ih.weight, add=add)  # (4.7) dW_ih = dzᵀ x
    matmul(ones, dzh, out=grads.hh.bias, add=add)  # (4.8) db_hh = Σ dz
    matmul(ones, dzx, out=grads.ih.bias, add=add)  # (4.9) db_ih = Σ dz
    dx = matmul(dzx, cache.weights.ih.weight)  # (4.10) dx = dz W_ih

    # Step 0 sent its gradients to the first B rows, which are those of the initial state.
    dinitial = tuple(part[cache.packing.inverse] for part in dnext)  # (4.11)
    return dx, dinitial


def begins_a_chunk(step: int, truncate: int) -> bool:
    """Truncated BPTT cuts the steps into chunks, and passes no gradient to the chunk before."""
    return truncate > 0 and step > 0 and step % truncate == 0
