"""One step of the LSTM, with PyTorch's equations and gate order.

Shapes: n sequences, H hidden units. zx and zh are (n, 4H); all else is (n, H).
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module, kept
from minis2s.layers.cell import Cell, CellGradients, State, sigmoid, split_gates


class LSTMCache(NamedTuple):
    i: Array  # input gate: how much of the candidate is written
    f: Array  # forget gate: how much of the old cell state is kept
    g: Array  # candidate
    o: Array  # output gate: how much of the cell state is shown
    c_prev: Array
    tanh_c: Array


def lstm_forward(zx: Array, zh: Array, previous: State) -> tuple[State, LSTMCache]:
    """Return the new state (h, c)."""
    xp = array_module(zx)
    _, c_prev = previous
    zi, zf, zg, zo = split_gates(zx + zh, 4)

    i = sigmoid(zi)
    f = sigmoid(zf)
    g = xp.tanh(zg)
    o = sigmoid(zo)
    c = f * c_prev + i * g
    tanh_c = xp.tanh(c)
    h = o * tanh_c

    return (h, c), LSTMCache(i, f, g, o, kept(c_prev), tanh_c)


def lstm_backward(dstate: State, cache: LSTMCache) -> CellGradients:
    """The forward pass undone from its last line to its first."""
    i, f, g, o, c_prev, tanh_c = cache
    dh, dc_next = dstate

    # h = o ⊙ tanh(c). The cell state reaches the loss twice: through h, and through the next c.
    do = dh * tanh_c
    dc = dh * o * (1 - tanh_c**2) + dc_next

    # c = f ⊙ c_prev + i ⊙ g. From dc to dc_prev there is no weight matrix and no tanh.
    df = dc * c_prev
    dc_prev = dc * f
    di = dc * g
    dg = dc * i

    # The gates, by σ' = σ (1 − σ) and tanh' = 1 − tanh².
    dzo = do * o * (1 - o)
    dzg = dg * (1 - g**2)
    dzf = df * f * (1 - f)
    dzi = di * i * (1 - i)

    # z = zx + zh, so both get the same gradient. h_prev acts through zh alone.
    dz = array_module(dh).concatenate([dzi, dzf, dzg, dzo], axis=1)
    return CellGradients(dzx=dz, dzh=dz, dprevious=(None, dc_prev), dstate=(dh, dc))


LSTM = Cell(("i", "f", "g", "o"), ("h", "c"), lstm_forward, lstm_backward, adds_projections=True)
