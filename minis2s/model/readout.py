"""The readout: with attention, the layers between the decoder's top layer and the output layer.

    features = dropout(tanh([h, what h attends to] W_cᵀ + b_c))

Nothing here feeds the next step, so all the steps of a span attend at once.

Shapes: N packed target rows, H hidden units, M features of a value, F features of the result.
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module
from minis2s.layers.dense import DenseCache, dense_backward
from minis2s.layers.dropout import DropoutCache, drop_rows, dropout_backward
from minis2s.layers.linear import LinearCache, affine, linear_backward
from minis2s.layers.packing import Grid
from minis2s.model.attend import AttendCache, attend_backward, attend_forward
from minis2s.model.context import Memory
from minis2s.model.weights import ReadoutWeights


class ReadoutCache(NamedTuple):
    weights: ReadoutWeights
    memory: Memory
    query: LinearCache | None  # its x is h; only with additive attention
    spans: list[tuple[slice, AttendCache]]  # each span's rows, and its attention
    combine: DenseCache  # its x is [h, attended], (N, H + M)
    dropout: DropoutCache
    features: Array  # (N, F)


def readout_begin(
    h: Array, memory: Memory, mask: Array | None, weights: ReadoutWeights
) -> ReadoutCache:
    """A cache for all the rows of h (N, H). The forward pass fills it one span at a time."""
    xp = array_module(h)
    width, inputs = weights.combine.weight.shape  # F and H + M
    both = xp.empty((len(h), inputs), h.dtype)
    combined, features = xp.empty((2, len(h), width), h.dtype)
    query = None if weights.query is None else LinearCache(h, weights.query.weight)
    combine = DenseCache(LinearCache(both, weights.combine.weight), combined)
    return ReadoutCache(weights, memory, query, [], combine, DropoutCache(mask), features)


def readout_forward(h: Array, rows: slice, grid: Grid, cache: ReadoutCache) -> None:
    """From these rows' h to their features. `grid` says which sentence each row belongs to."""
    xp, weights, hidden = array_module(h), cache.weights, h.shape[1]
    both, combined = cache.combine.linear.x[rows], cache.combine.y[rows]

    queries = h if weights.query is None else affine(h, weights.query)
    attended, attend_cache = attend_forward(queries, grid, cache.memory, weights.score)
    cache.spans.append((rows, attend_cache))

    both[:, :hidden] = h
    both[:, hidden:] = attended
    xp.tanh(affine(both, weights.combine), out=combined)
    cache.features[rows] = drop_rows(combined, rows, cache.dropout)


def readout_backward(
    dfeatures: Array, cache: ReadoutCache, grads: ReadoutWeights
) -> tuple[Array, Memory]:
    """Return (dh, dmemory)."""
    xp = array_module(dfeatures)
    keys, values, mask = cache.memory
    hidden = keys.shape[2]

    dcombined = dropout_backward(dfeatures, cache.dropout)
    dboth = dense_backward(dcombined, cache.combine, grads.combine)
    dh_direct, dattended = dboth[:, :hidden], dboth[:, hidden:]

    dqueries = xp.empty(dh_direct.shape, dboth.dtype)
    dmemory = Memory(xp.zeros_like(keys), xp.zeros_like(values), mask)
    if grads.score is not None:
        grads.score.fill(0)
    for rows, attend_cache in cache.spans:
        dqueries[rows] = attend_backward(dattended[rows], attend_cache, dmemory, grads.score)

    dh_query = dqueries
    if cache.query is not None and grads.query is not None:
        dh_query = linear_backward(dqueries, cache.query, grads.query)
    return dh_direct + dh_query, dmemory  # h was used twice, so two gradients add
