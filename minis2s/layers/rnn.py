"""One step of the plain recurrent network (Elman, 1990), as in PyTorch's `RNN`.

Shapes: n sequences, H hidden units. Every array is (n, H).
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module, kept
from minis2s.layers.cell import Cell, CellGradients, State


class RNNCache(NamedTuple):
    g: Array  # the candidate; there is no gate, so it is the new h


def rnn_forward(zx: Array, zh: Array, previous: State) -> tuple[State, RNNCache]:
    """h = tanh(zx + zh)"""
    g = array_module(zx).tanh(zx + zh)
    return (g,), RNNCache(kept(g))


def rnn_backward(dstate: State, cache: RNNCache) -> CellGradients:
    """Each step back multiplies the gradient by tanh' and W_hh, so it tends to vanish."""
    (dh,) = dstate
    dz = dh * (1 - cache.g**2)
    return CellGradients(dzx=dz, dzh=dz, dprevious=(None,))


RNN = Cell(("g",), ("h",), rnn_forward, rnn_backward, adds_projections=True)
