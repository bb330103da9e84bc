"""What the time loop needs to know about a cell.

A cell is the elementwise part of one time step. The matrix products belong to the loop, which
hands the cell two projections, each (n, G·H):

    zx = x W_ihᵀ + b_ih        of this step's input
    zh = h_prev W_hhᵀ + b_hh   of the previous hidden state
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minis2s.backend import Array, array_module

State: TypeAlias = tuple[Array, ...]  # h first; for the LSTM, (h, c)
ByName: TypeAlias = Mapping[str, Array]  # a cell's own weights, or their gradients
OptionalState: TypeAlias = Sequence[Array | None] | None  # None stands for zeros


class CellGradients(NamedTuple):
    dzx: Array  # (n, G·H)
    dzh: Array | None  # (n, G·H); None stands for zero, here and in dprevious
    dprevious: tuple[Array | None, ...]  # (dh_prev, dc_prev), without the part that goes through zh
    dstate: State | None = None  # (dh, dc) in total, if paths inside the cell add to them
    dweights: Mapping[str, Array] = {}  # of the cell's own weights


def no_weights(hidden: int, rng: np.random.Generator) -> ByName:
    return {}


class Cell(NamedTuple):
    gates: tuple[str, ...]  # names of the G blocks of zx and zh
    states: tuple[str, ...]  # names of the arrays in a State
    forward: Callable[..., tuple[State, Any]]  # zx, zh, previous, **weights → state, cache
    backward: Callable[[State, Any], CellGradients]  # dstate, cache → gradients
    adds_projections: bool = False  # it uses only zx + zh, so dzx = dzh and one copy will do
    # The initial values of the cell's own weights, by name. `forward` gets them by those names.
    weights: Callable[[int, np.random.Generator], ByName] = no_weights


def split_gates(z: Array, gates: int) -> Array:
    """(n, G·H) → (G, n, H), as a view."""
    return z.reshape(len(z), gates, -1).swapaxes(0, 1)


def sigmoid(z: Array) -> Array:
    """σ(z) = 1 / (1 + exp(−z)) = ½ tanh(z / 2) + ½, a form that cannot overflow."""
    s: Array = 0.5 * z
    array_module(z).tanh(s, out=s)
    s *= 0.5
    s += 0.5
    return s
