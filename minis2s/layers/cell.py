"""What the time loop needs to know about a cell.

A cell is the elementwise part of one time step. The matrix products belong to the loop, which
hands the cell two projections, each (n, G·H):

    zx = x W_ihᵀ + b_ih        of this step's input
    zh = h_prev W_hhᵀ + b_hh   of the previous hidden state
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from minis2s.backend import Array

State: TypeAlias = tuple[Array, ...]  # h first; for the LSTM, (h, c)


class CellGradients(NamedTuple):
    dzx: Array  # (n, G·H)
    dzh: Array  # (n, G·H)
    dprevious: tuple[Array | None, ...]  # of the previous state, leaving out the path through zh
    dstate: State  # of this step's state in total, with the paths inside the cell


class Cell(NamedTuple):
    gates: tuple[str, ...]  # names of the G blocks of zx and zh
    states: tuple[str, ...]  # names of the arrays in a State
    forward: Callable[[Array, Array, State], tuple[State, Any]]  # zx, zh, previous → state, cache
    backward: Callable[[State, Any], CellGradients]  # dstate, cache → gradients
    adds_projections: bool = False  # it uses only zx + zh, so dzx = dzh and one copy will do
