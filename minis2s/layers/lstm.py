"""One step of the LSTM, with PyTorch's equations and gate order.

Shapes: n sequences, H hidden units. zx and zh are (n, 4H); all else is (n, H).
"""

from typing import NamedTuple

from minis2s.backend import Array, Kernel, array_module, by_device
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

    return (h, c), LSTMCache(i, f, g, o, c_prev, tanh_c)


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


# On a GPU the same equations run as one kernel a pass, from lstm.cu.
FORWARD = Kernel(__file__, "lstm_forward")
BACKWARD = Kernel(__file__, "lstm_backward")


def fused_forward(zx: Array, zh: Array, previous: State) -> tuple[State, LSTMCache]:
    _, c_prev = previous
    i, f, g, o, c, tanh_c, h = array_module(zx).empty((7, *c_prev.shape), zx.dtype)
    FORWARD.over_entries(h.size, zx, zh, c_prev, i, f, g, o, c, tanh_c, h, h.size, h.shape[1])
    return (h, c), LSTMCache(i, f, g, o, c_prev, tanh_c)


def fused_backward(dstate: State, cache: LSTMCache) -> CellGradients:
    dh, dc_next = dstate
    xp, (n, hidden) = array_module(dh), dh.shape
    dz = xp.empty((n, 4 * hidden), dh.dtype)
    dc, dc_prev = xp.empty((2, n, hidden), dh.dtype)
    BACKWARD.over_entries(dh.size, dh, dc_next, *cache, dz, dc, dc_prev, dh.size, hidden)
    return CellGradients(dzx=dz, dzh=dz, dprevious=(None, dc_prev), dstate=(dh, dc))


LSTM = Cell(
    gates=("i", "f", "g", "o"),
    states=("h", "c"),
    forward=by_device(lstm_forward, fused_forward),
    backward=by_device(lstm_backward, fused_backward),
    adds_projections=True,
)
