"""The readout: with attention, the layers between the decoder's top layer and the output layer.

    features = dropout(tanh([h, what h attends to] W_cᵀ + b_c))

Nothing here feeds the next step, so all the steps attend at once.

Shapes: N packed target rows, H hidden units, M features of a value, F features of the result.
"""

from typing import Any, NamedTuple

from minis2s import layers
from minis2s.backend import Array, array_module, concatenate
from minis2s.layers.attention import AttentionCache, Score
from minis2s.layers.feedforward import DropoutCache, LinearCache
from minis2s.layers.packing import Packing
from minis2s.layers.padding import as_rows, by_sequence
from minis2s.model.context import Memory
from minis2s.model.weights import ReadoutWeights


class ReadoutCache(NamedTuple):
    h: Array  # (N, H)
    packing: Packing
    memory: Memory
    score: Score
    query: LinearCache | None  # only for a score that projects its queries
    scoring: Any  # the score's own cache
    attention: AttentionCache
    combine: LinearCache  # its x is [h, attended], (N, H + M)
    combined: Array  # (N, F)
    dropout: DropoutCache


def readout_forward(
    h: Array,
    packing: Packing,
    memory: Memory,
    weights: ReadoutWeights,
    score: Score,
    mask: Array | None,
) -> tuple[Array, ReadoutCache]:
    """h (N, H) → features (N, F). Each row attends to the memory of its own sentence."""
    grid, queries, query = packing.grid, h, None
    if weights.query:
        queries, query = layers.linear_forward(h, weights.query, reuse=True)
    scores, scoring = score.forward(by_sequence(queries, grid), memory.keys, *weights.score)
    attended, attention = layers.attention_forward(scores, memory.values, memory.mask, reuse=True)

    both = concatenate([h, as_rows(attended, grid)], axis=1)
    z, combine = layers.linear_forward(both, weights.combine, reuse=True)
    combined = array_module(z).tanh(z)
    features, dropout = layers.dropout_forward(combined, mask, reuse=True)
    caches = query, scoring, attention, combine, combined, dropout
    return features, ReadoutCache(h, packing, memory, score, *caches)


def readout_backward(
    dfeatures: Array, cache: ReadoutCache, grads: ReadoutWeights
) -> tuple[Array, Memory]:
    """Return (dh, dmemory)."""
    grid, H = cache.packing.grid, cache.h.shape[1]
    dcombined = layers.dropout_backward(dfeatures, cache.dropout)
    dz = dcombined * (1 - cache.combined**2)
    dboth = layers.linear_backward(dz, cache.combine, grads.combine)
    dh_direct, dattended = dboth[:, :H], by_sequence(dboth[:, H:], grid)

    dscores, dvalues = layers.attention_backward(dattended, cache.attention)
    dqueries, dkeys, *dweights = cache.score.backward(dscores, cache.scoring)
    for gradient, dweight in zip(grads.score, dweights, strict=True):
        gradient[...] = dweight
    dh_query = as_rows(dqueries, grid)
    if cache.query and grads.query:
        dh_query = layers.linear_backward(dh_query, cache.query, grads.query)
    dh = dh_direct + dh_query  # h was used twice, so two gradients add
    return dh, Memory(dkeys, dvalues, cache.memory.mask)
