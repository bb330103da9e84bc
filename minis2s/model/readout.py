"""The readout: with attention, the layers between the decoder's top layer and the output layer.

    features = dropout(tanh([h, what h attends to] W_cᵀ + b_c))

Nothing here feeds the next step, so all the steps attend at once.

Shapes: N packed target rows, H hidden units, M features of a value, F features of the result.
"""

from typing import NamedTuple

from minis2s import layers
from minis2s.backend import Array, array_module, concatenate
from minis2s.layers.attention import AdditiveCache, AttentionCache, DotCache
from minis2s.layers.feedforward import DropoutCache, LinearCache
from minis2s.layers.packing import Packing
from minis2s.layers.padding import as_rows, by_sequence
from minis2s.model.context import Memory
from minis2s.model.weights import ReadoutWeights


class ReadoutCache(NamedTuple):
    packing: Packing
    memory: Memory
    query: LinearCache | None  # only with additive attention
    scores: DotCache | AdditiveCache
    attention: AttentionCache
    combine: LinearCache  # its x is [h, attended], (N, H + M)
    combined: Array  # (N, F)
    dropout: DropoutCache


def readout_forward(
    h: Array, packing: Packing, memory: Memory, weights: ReadoutWeights, mask: Array | None
) -> tuple[Array, ReadoutCache]:
    """h (N, H) → features (N, F). Each row attends to the memory of its own sentence."""
    grid, query = packing.grid, None
    scoring: DotCache | AdditiveCache
    if weights.query is None or weights.score is None:
        scores, scoring = layers.dot_forward(by_sequence(h, grid), memory.keys)
    else:
        queries, query = layers.linear_forward(h, weights.query)
        queries = by_sequence(queries, grid)
        scores, scoring = layers.additive_forward(queries, memory.keys, weights.score)
    attended, attention = layers.attention_forward(scores, memory.values, memory.mask)

    both = concatenate([h, as_rows(attended, grid)], axis=1)
    z, combine = layers.linear_forward(both, weights.combine)
    combined = array_module(z).tanh(z)
    features, dropout = layers.dropout_forward(combined, mask)
    cache = ReadoutCache(packing, memory, query, scoring, attention, combine, combined, dropout)
    return features, cache


def readout_backward(
    dfeatures: Array, cache: ReadoutCache, grads: ReadoutWeights
) -> tuple[Array, Memory]:
    """Return (dh, dmemory)."""
    grid, H = cache.packing.grid, cache.memory.keys.shape[2]
    dcombined = layers.dropout_backward(dfeatures, cache.dropout)
    dz = dcombined * (1 - cache.combined**2)
    dboth = layers.linear_backward(dz, cache.combine, grads.combine)
    dh_direct, dattended = dboth[:, :H], by_sequence(dboth[:, H:], grid)

    dscores, dvalues = layers.attention_backward(dattended, cache.attention)
    if isinstance(cache.scores, DotCache):
        dqueries, dkeys = layers.dot_backward(dscores, cache.scores)
        dh_query = as_rows(dqueries, grid)
    elif cache.query and grads.query and grads.score is not None:
        dqueries, dkeys, grads.score[...] = layers.additive_backward(dscores, cache.scores)
        dh_query = layers.linear_backward(as_rows(dqueries, grid), cache.query, grads.query)
    dh = dh_direct + dh_query  # h was used twice, so two gradients add
    return dh, Memory(dkeys, dvalues, cache.memory.mask)
