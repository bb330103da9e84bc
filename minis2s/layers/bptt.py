"""The time loop of one recurrent layer, and backpropagation through time.

`bptt_backward` is section 4 of docs/backprop.md, and a number such as (4.2) is an equation there.

Only what needs the neighbouring step is in a loop. The rest is one matrix product over all tokens:
x W_ihᵀ before the forward loop, and the weights' gradients after the backward loop.

Shapes: N tokens, B sequences (sentences), E input features, H hidden units, G blocks of z (4 in
the LSTM). xp is NumPy, or CuPy on a GPU.

An array such as x has a row for each token, one step after another. A state array such as h has
B more rows in front, for the initial state. For the sequences a0 a1 a2 and b0 b1:

                 initial   step 0   step 1   step 2
    rows of x              a0 b0    a1 b1    a2
    rows of h    a  b      a0 b0    a1 b1    a2

`packing.sizes` counts each step's rows, here (2, 2, 1), so sizes[0] is B. A step is three slices:

    x[tokens]   its input                               at step 2: a2
    h[now]      its state                               at step 2: a2
    h[before]   the state that it starts from, h_prev   at step 2: a1

A State is a tuple of parts: (h, c) for the LSTM, and (h,) for the GRU. So `dc_nexts` and `dc_prevs`
are lists, which hold one array for the LSTM.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module, for_products, matmul
from minis2s.layers.cell import Cell, CellGradients, State
from minis2s.layers.linear import LinearWeights, affine
from minis2s.layers.packing import Packing, Span


class LayerWeights(NamedTuple):
    ih: LinearWeights  # input to gates: W_ih (G·H, E) and b_ih (G·H,)
    hh: LinearWeights  # hidden state to gates: W_hh (G·H, H) and b_hh (G·H,)
    cell: Mapping[str, Array]  # the cell's own weights, if it has any


class InnerGradients(NamedTuple):
    """The arrays that the backward pass works in. The trace and the diagnosis read them."""

    dh: Array  # (N, H)
    dnext: State  # dh_next and dc_next, each (B + N, H)
    dzx: Array  # (N, G·H)
    dzh: Array  # (N, G·H)
    steps: dict[int, CellGradients]  # what the cell returned at each step


@dataclass
class LayerCache:
    packing: Packing
    weights: LayerWeights
    cell: Cell
    x: Array  # (N, E)
    states: State  # h and c, each (B + N, H)
    cell_caches: list[Any]  # one for each step
    # Training uses none of the rest.
    nudged: dict[int, Cell] = field(default_factory=dict)  # finite differences change these steps
    retain_gradients: bool = False  # set this, and the backward pass fills in `gradients`
    gradients: InnerGradients | None = None

    @property
    def y(self) -> Array:
        """h at each token, (N, H)."""
        return self.states[0][self.packing.sizes[0] :]

    @property
    def final(self) -> State:
        """Each sequence's state at its own last token, (B, H)."""
        return tuple(part[self.packing.last] for part in self.states)


def bptt_begin(packing: Packing, initial: State, weights: LayerWeights, cell: Cell) -> LayerCache:
    """A cache that holds the initial state. The forward pass fills in the other rows."""
    xp, dtype = array_module(initial[0]), weights.hh.weight.dtype
    rows, (sequences, hidden) = sum(packing.sizes), initial[0].shape
    x = xp.empty((rows, weights.ih.weight.shape[1]), dtype)
    states = tuple(xp.empty((sequences + rows, hidden), dtype) for _ in initial)
    for part, value in zip(states, initial, strict=True):
        part[:sequences] = value
    return LayerCache(packing, weights, cell, x, states, cell_caches=[])


def bptt_forward(x: Array, span: Span, cache: LayerCache) -> Array:
    """Run a span of consecutive steps, whose input is x, and return their h."""
    weights, states, steps = cache.weights, cache.states, cache.packing.steps
    h = states[0]
    # for_products changes only the layout in memory, for speed.
    hh = LinearWeights(for_products(weights.hh.weight, len(span.steps)), weights.hh.bias)

    cache.x[span.rows] = x
    zx = affine(x, weights.ih)  # zx = x W_ihᵀ + b_ih
    first = span.rows.start  # x and zx hold only the span's rows, which begin here

    for t in span.steps:
        tokens, now, before = steps[t]
        in_span = slice(tokens.start - first, tokens.stop - first)
        cell = cache.nudged.get(t, cache.cell)

        zh = affine(h[before], hh)  # zh = h_prev W_hhᵀ + b_hh
        previous = tuple(part[before] for part in states)
        state, cell_cache = cell.forward(zx[in_span], zh, previous, **weights.cell)

        for part, value in zip(states, state, strict=True):
            part[now] = value
        cache.cell_caches.append(cell_cache)

    return cache.y[span.rows]


def bptt_backward(
    dy: Array, dfinal: State, cache: LayerCache, grads: LayerWeights, truncate: int = 0
) -> tuple[Array, State]:
    """Return (dx, dinitial), and write the weights' gradients into `grads`.

    dy (N, H) is the gradient of the outputs, and dfinal is that of the final state.
    With `truncate`, the steps are cut into chunks of that many, and no gradient crosses a cut.
    """
    xp, packing, cell = array_module(dy), cache.packing, cache.cell
    W_ih, W_hh = cache.weights.ih.weight, cache.weights.hh.weight
    # z = zx + zh in the LSTM, so there dzx and dzh are two names for one array, dz.
    dh, dnext, dzx, dzh, retained = inner = _begin_backward(dy, cache, grads)

    # dh_next and dc_next are the parts of dh and dc that come from the next step. They start at
    # zero. At each sequence's last token, they are the gradient of the final state.
    dh_next, *dc_nexts = dnext
    for part, dpart in zip(dnext, dfinal, strict=True):
        part[packing.last] = dpart  # (4.1)

    for t, (tokens, now, before) in reversed(list(enumerate(packing.steps))):
        # h went two ways, up to the layer above and onward to the next step, so two gradients add.
        dh[tokens] = dy[tokens] + dh_next[now]  # (4.2)

        # Through the cell: from dh and dc_next to dz and dc_prev.
        dstate = (dh[tokens], *(dc_next[now] for dc_next in dc_nexts))
        step = cell.backward(dstate, cache.cell_caches[t])  # (4.3)
        dh_direct, *dc_prevs = step.dprevious
        dzx[tokens] = step.dzx

        # Training an LSTM needs none of the next three blocks.
        if not cell.adds_projections and step.dzh is not None:
            dzh[tokens] = step.dzh  # in the GRU, it differs from dzx
        for name, dweight in grads.cell.items():
            dweight += step.dweights[name]  # a cell's own weights
        if cache.retain_gradients:
            retained[t] = step  # for the trace and the diagnosis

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
    h_prev = cache.states[0][packing.previous]  # h[before] of all steps, (N, H)
    ones = xp.ones(len(dy), dy.dtype)  # ones @ dz is the sum of the rows of dz
    matmul(dzh.T, h_prev, out=grads.hh.weight)  # (4.6) dW_hh = dzᵀ h_prev
    matmul(dzx.T, cache.x, out=grads.ih.weight)  # (4.7) dW_ih = dzᵀ x
    matmul(ones, dzh, out=grads.hh.bias)  # (4.8) db_hh = Σ dz
    matmul(ones, dzx, out=grads.ih.bias)  # (4.9) db_ih = Σ dz
    dx = matmul(dzx, W_ih)  # (4.10)

    if cache.retain_gradients:
        cache.gradients = inner
    # Step 0 sent its gradients to the first B rows, which are those of the initial state.
    dinitial = tuple(part[: packing.sizes[0]].copy() for part in dnext)  # (4.11)
    return dx, dinitial


def _begin_backward(dy: Array, cache: LayerCache, grads: LayerWeights) -> InnerGradients:
    """Make the arrays. Those in which the loop adds up gradients start at zero."""
    xp = array_module(dy)
    for dweight in grads.cell.values():
        dweight.fill(0)
    dh = xp.empty(dy.shape, dy.dtype)
    dnext = tuple(xp.zeros_like(part) for part in cache.states)
    dzx = xp.empty((len(dy), len(cache.weights.hh.bias)), dy.dtype)
    # A cell that uses only z = zx + zh gives both the same gradient, dz. One array is enough then.
    dzh = dzx if cache.cell.adds_projections else xp.zeros_like(dzx)
    return InnerGradients(dh, dnext, dzx, dzh, steps={})
