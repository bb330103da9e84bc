"""The twin of recurrent.py for the built-in LSTM on a GPU. To learn the maths, read that file.

On a GPU, a small operation costs about as much as its launch. The plain loop has over 20 launches
for each step. This one has two in each direction: a product that adds into its output, and a kernel
of gpu_lstm.cu. The caches are the same, so either backward pass can follow either forward pass.

Shapes: N tokens, B sequences, E input features, H hidden units.
"""

from __future__ import annotations

from collections.abc import Sequence

from minis2s.backend import Array, array_module, matmul
from minis2s.backend.kernels import Kernel
from minis2s.backend.shapes import OptionalState, checked_state, require_shape
from minis2s.layers import recurrent
from minis2s.layers.cell import State
from minis2s.layers.lstm import LSTM, LSTMCache
from minis2s.layers.packing import Packing

FORWARD = Kernel(__file__, "lstm_forward")
BACKWARD = Kernel(__file__, "lstm_backward")


def forward(
    x: Array, packing: Packing, initial: OptionalState, weights: recurrent.LoopWeights
) -> tuple[Array, State, recurrent.Steps]:
    xp, W_hh = array_module(x), weights.hh.weight
    B, N, H, dtype = packing.sequences, len(x), W_hh.shape[1], W_hh.dtype
    biases = [linear.bias.astype(dtype, copy=False) for linear in (weights.ih, weights.hh)]
    for bias in biases:
        require_shape("each bias", bias, (4 * H,))  # a kernel would read past its end

    h, c = xp.empty((B + N, H), dtype), xp.empty((B + N, H), dtype)
    for part, value in zip((h, c), checked_state("initial", initial, LSTM, B, H), strict=True):
        part[:B] = 0 if value is None else value[packing.order]
    y, *kept = (xp.empty((N, H), dtype) for _ in range(6))

    steps = recurrent.Steps(packing, weights)
    z = matmul(x, weights.ih.weight.T, out=xp.empty((N, 4 * H), dtype))
    for size, (tokens, now, before) in zip(packing.sizes, packing.steps, strict=True):
        h_prev, c_prev = h[before], c[before]
        i, f, g, o, tanh_c = (array[tokens] for array in kept)
        z_now = matmul(h_prev, W_hh.T, out=z[tokens], add=True)
        results = i, f, g, o, tanh_c, c[now], h[now], y[tokens]
        FORWARD.over_entries(size * H, z_now, *biases, c_prev, *results, size, H)
        steps.append(recurrent.Step(x[tokens], h_prev, LSTMCache(i, f, g, o, c_prev, tanh_c)))
    return y, (h[packing.last], c[packing.last]), steps


def backward(
    dy: Array,
    dfinal: OptionalState,
    steps: Sequence[recurrent.Step],
    packing: Packing,
    weights: recurrent.LoopWeights,
    grads: recurrent.LoopWeights,
    truncate: int,
    add: bool,
) -> tuple[Array, State]:
    xp, W_ih, W_hh = array_module(dy), weights.ih.weight, weights.hh.weight
    B, (N, H), E, dtype = packing.sequences, dy.shape, W_ih.shape[1], W_hh.dtype
    require_shape("the cache's x", steps[0].x, ("n", E))
    require_shape("the cache's h_prev", steps[0].h_prev, ("n", H))
    dy = xp.ascontiguousarray(dy, dtype)

    dnext = xp.zeros((2, B + N, H), dtype)
    dh_next, dc_next = dnext
    for part, dpart in zip(dnext, checked_state("dfinal", dfinal, LSTM, B, H), strict=True):
        if dpart is not None:
            part[packing.last] = dpart

    dz, x, h_prev = (xp.empty((N, width), dtype) for width in (4 * H, E, H))
    for t, (tokens, now, before) in reversed(list(enumerate(packing.steps))):
        step, size = steps[t], packing.sizes[t]
        carries = not (truncate and t > 0 and t % truncate == 0)
        given = dy[tokens], dh_next[now], dc_next[now], *step.cell_cache
        results = dz[tokens], dc_next[before], carries
        copies = step.x, x[tokens], step.h_prev, h_prev[tokens]
        BACKWARD.over_entries(size * H, *given, *results, *copies, size, H, E)
        if carries:
            matmul(dz[tokens], W_hh, out=dh_next[before], add=True)

    ones = xp.ones(N, dtype)
    for inputs, dlinear in ((h_prev, grads.hh), (x, grads.ih)):
        matmul(dz.T, inputs, out=dlinear.weight, add=add)
        matmul(ones, dz, out=dlinear.bias, add=add)
    return matmul(dz, W_ih), (dh_next[packing.inverse], dc_next[packing.inverse])
