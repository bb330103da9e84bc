"""One step of the GRU (Cho et al., 2014), with PyTorch's equations and gate order.

Shapes: B sequences at this step, H hidden units. zx and zh are (B, 3H); all else is (B, H).
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module, kept
from minis2s.layers.cell import Cell, CellGradients, State, sigmoid, split_gates


class GRUCache(NamedTuple):
    r: Array  # reset gate: how much of the old state the candidate sees
    z: Array  # update gate: how much of the old state is kept
    n: Array  # candidate
    zh_n: Array
    h_prev: Array


def gru_forward(zx: Array, zh: Array, previous: State) -> tuple[State, GRUCache]:
    """Return the new state (h,)."""
    (h_prev,) = previous
    zx_r, zx_z, zx_n = split_gates(zx, 3)
    zh_r, zh_z, zh_n = split_gates(zh, 3)

    r = sigmoid(zx_r + zh_r)
    z = sigmoid(zx_z + zh_z)
    n = array_module(zx).tanh(zx_n + r * zh_n)
    h = (1 - z) * n + z * h_prev

    return (h,), GRUCache(r, z, n, kept(zh_n), kept(h_prev))


def gru_backward(dstate: State, cache: GRUCache) -> CellGradients:
    """The forward pass undone from its last line to its first."""
    r, z, n, zh_n, h_prev = cache
    (dh,) = dstate

    # h = (1 − z) ⊙ n + z ⊙ h_prev. As with the LSTM's c, one path back has no weight matrix.
    dn = dh * (1 - z)
    dz = dh * (h_prev - n)
    dh_prev = dh * z

    # n = tanh(zx_n + r ⊙ zh_n). Here the two projections get different gradients.
    dzx_n = dn * (1 - n**2)
    dzh_n = dzx_n * r
    dr = dzx_n * zh_n

    dz_z = dz * z * (1 - z)
    dz_r = dr * r * (1 - r)

    xp = array_module(dh)
    dzx = xp.concatenate([dz_r, dz_z, dzx_n], axis=1)
    dzh = xp.concatenate([dz_r, dz_z, dzh_n], axis=1)
    return CellGradients(dzx, dzh, dprevious=(dh_prev,))


GRU = Cell(("r", "z", "n"), ("h",), gru_forward, gru_backward)
