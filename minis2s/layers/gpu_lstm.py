"""The twin of recurrent.py's two loops for the built-in LSTM on a GPU. To learn, read that file.

On a GPU, a small operation costs about as much as its launch. The plain loop has over 20 launches
for each step. This one has two in each direction: a product that adds into its output, and a kernel
of gpu_lstm.cu. The caches are the same, so either backward pass can follow either forward pass.

Shapes: N tokens, H hidden units.
"""

from minis2s.backend import Array, array_module, matmul
from minis2s.backend.kernels import Kernel
from minis2s.layers.cell import ByName, Cell, State
from minis2s.layers.loop_types import LoopCache, LoopWeights
from minis2s.layers.lstm import LSTMCache
from minis2s.layers.packing import Packing, ending_with, starting_from
from minis2s.layers.recurrent import begins_a_chunk

FORWARD = Kernel(__file__, "lstm_forward")
BACKWARD = Kernel(__file__, "lstm_backward")


def forward_through_time(
    x: Array, packing: Packing, initial: State, weights: LoopWeights, cell: Cell
) -> tuple[State, LoopCache]:
    xp, W_hh = array_module(x), weights.hh.weight
    N, H, dtype = len(x), W_hh.shape[1], W_hh.dtype
    biases = [linear.bias.astype(dtype, copy=False) for linear in (weights.ih, weights.hh)]
    h, c = starting_from(initial, packing)
    h_prev, *saved = (xp.empty((N, H), dtype) for _ in range(6))
    cell_caches = []

    z = matmul(x, weights.ih.weight.T, out=xp.empty((N, 4 * H), dtype))
    for size, (tokens, now, before) in zip(packing.sizes, packing.steps, strict=True):
        i, f, g, o, tanh_c = (array[tokens] for array in saved)
        z_now = matmul(h[before], W_hh.T, out=z[tokens], add=True)
        results = i, f, g, o, tanh_c, c[now], h[now], h_prev[tokens]
        FORWARD.over_entries(size * H, z_now, *biases, h[before], c[before], *results, size, H)
        cell_caches.append(LSTMCache(i, f, g, o, c[before], tanh_c))
    return (h, c), LoopCache(packing, weights, x, h_prev, cell_caches)


def backward_through_time(
    dy: Array, dfinal: State, cache: LoopCache, cell: Cell, dcell: ByName, truncate: int
) -> tuple[Array, Array, State]:
    xp, W_hh, (N, H) = array_module(dy), cache.weights.hh.weight, dy.shape
    dy, dz = xp.ascontiguousarray(dy, W_hh.dtype), xp.empty((N, 4 * H), W_hh.dtype)
    dh_next, dc_next = ending_with(dfinal, cache.packing)

    for t, (tokens, now, before) in reversed(list(enumerate(cache.packing.steps))):
        size, carries = cache.packing.sizes[t], not begins_a_chunk(t, truncate)
        given = dy[tokens], dh_next[now], dc_next[now], *cache.cell_caches[t]
        BACKWARD.over_entries(size * H, *given, dz[tokens], dc_next[before], carries, size, H)
        if carries:
            matmul(dz[tokens], W_hh, out=dh_next[before], add=True)
    return dz, dz, (dh_next, dc_next)
