"""The one way into a time loop. It holds no maths: for that, read recurrent.py.

It checks the arguments, gives them one form, chooses the plain loop or the GPU's twin, and shows
each call to any tape that is open.

Shapes: N tokens, B sequences, E input features, H hidden units.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, kept, leaves, to_host
from minis2s.backend.shapes import PACK_IT, count_gates, require_gradient, require_shape
from minis2s.backend.trees import leaves_by_path, path_name
from minis2s.errors import InputError, checked, require_at_least, wrong_type
from minis2s.layers import gpu_lstm, recurrent
from minis2s.layers.cell import Cell, OptionalState, State
from minis2s.layers.loop_types import LoopCache, LoopWeights
from minis2s.layers.lstm import LSTM
from minis2s.layers.packing import Packing
from minis2s.layers.padding import packing_of_sizes

TAPES: ContextVar[tuple[Any, ...]] = ContextVar("tapes", default=())  # see minis2s.record


def recurrent_forward(
    x: Array,
    sizes: Packing | Sequence[int],
    initial: OptionalState,
    weights: LoopWeights,
    cell: Cell,
    *,
    reuse: bool = False,
) -> tuple[Array, State, LoopCache]:
    """Return h at each token (N, H), each sequence's last state (B, H), and the cache.

    `sizes` is the packing of x (N, E), and the states are in the caller's order. For rows that
    you sorted yourself, it may be each step's number of rows.
    """
    _require_weights(weights, cell)
    xp, W_ih = array_module(x), weights.ih.weight
    packing = sizes if isinstance(sizes, Packing) else packing_of_sizes(sizes, initial, xp)
    require_shape("x", x, (sum(packing.sizes), W_ih.shape[1]), PACK_IT)
    initial = _whole_state("initial", initial, packing, weights, cell)
    x = kept(x.astype(W_ih.dtype, copy=False), reuse)
    packing = packing._replace(last=kept(packing.last, reuse), inverse=kept(packing.inverse, reuse))

    states, cache = _loop_for(x, cell).forward_through_time(x, packing, initial, weights, cell)
    y = kept(states[0][packing.sequences :], reuse)  # a cell's cache may hold these rows
    final = tuple(part[packing.last] for part in states)
    for tape in TAPES.get():
        tape.saw_forward(cache, initial, final, cell)
    return y, final, cache


def recurrent_backward(
    dy: Array | None,
    dfinal: OptionalState,
    steps: LoopCache,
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
    truncate = checked_truncate(truncate)
    _require_weights(weights, cell)
    _require_cache(steps, weights, grads)
    dy = array_module(steps.x).zeros_like(steps.h_prev) if dy is None else dy
    require_shape("dy", dy, steps.h_prev.shape, PACK_IT)
    dfinal = _whole_state("dfinal", dfinal, steps.packing, weights, cell)
    if not add:  # the loop adds up the gradients of the cell's own weights
        for dweight in grads.cell.values():
            dweight.fill(0)

    loop = _loop_for(dy, cell)
    dzx, dzh, dnext = loop.backward_through_time(dy, dfinal, steps, cell, grads.cell, truncate)
    dx, dinitial = recurrent.backward_through_weights(dzx, dzh, dnext, steps, grads, add)
    for tape in TAPES.get():
        tape.saw_backward(steps, cell, truncate, (dy, dfinal, dx, dinitial), (dzh, dnext))
    return dx, dinitial


def checked_truncate(truncate: int) -> int:
    truncate = checked("truncate", truncate, int)
    require_at_least("truncate", truncate, 0)
    return truncate


def _loop_for(array: Array, cell: Cell) -> Any:
    return gpu_lstm if cell is LSTM and array_module(array) is not np else recurrent


def _require_weights(weights: Any, cell: Cell) -> None:
    if not hasattr(weights, "hh"):
        raise wrong_type("weights", type(weights), "what layers.recurrent_weights returns")
    H = weights.hh.weight.shape[-1]
    require_shape("W_hh", weights.hh.weight, (count_gates(cell) * H, H), ": is this their cell?")
    for linear in (weights.ih, weights.hh):
        require_shape("each bias", linear.bias, (len(weights.hh.weight),))


def _require_cache(cache: LoopCache, weights: LoopWeights, grads: LoopWeights) -> None:
    if not isinstance(cache, LoopCache):
        rule = "the cache must be the third result of one recurrent_forward"
        advice = "run each one backward, with the later one's dinitial as its dfinal, and add=True"
        raise InputError(f"{rule}. Caches cannot be joined: {advice}")
    used, gradients = leaves_by_path(cache.weights), leaves_by_path(grads)
    for path, weight in used.items():
        require_gradient(path_name("grads", path), gradients.get(path), weight)
    for one, other in zip(used.values(), leaves(weights), strict=False):
        if one is not other and not np.array_equal(to_host(one), to_host(other), equal_nan=True):
            raise InputError("these are not the weights with which this cache was made")


def _whole_state(
    name: str, state: OptionalState, packing: Packing, weights: LoopWeights, cell: Cell
) -> State:
    """An array (B, H) for each of the cell's states, of the weights' dtype."""
    W_hh = weights.hh.weight
    xp, shape = array_module(W_hh), (packing.sequences, W_hh.shape[1])
    state = [None] * len(cell.states) if state is None else state
    if getattr(state, "ndim", 3) != 3 or len(state) != len(cell.states):
        given = f"an array {state.shape}" if hasattr(state, "shape") else f"{len(state)} parts"
        each = f"an array of shape {shape} for each of the cell's states ({', '.join(cell.states)})"
        raise InputError(f"{name} must be None, or a tuple with {each}, not {given}")
    parts = [xp.zeros(shape, W_hh.dtype) if part is None else part for part in state]
    for part_name, part in zip(cell.states, parts, strict=True):
        require_shape(f"{name} {part_name}", part, shape)
    return tuple(part.astype(W_hh.dtype, copy=False) for part in parts)
