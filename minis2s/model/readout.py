"""With attention, what stands between the decoder's top layer and the output layer.

    features = dropout(tanh([h, what h attends to] W_cᵀ + b_c))

Nothing here feeds the next step, so all the steps of a span attend at once.

Shapes: N packed target rows, H hidden units, F features.
"""

from collections.abc import Sequence
from typing import NamedTuple

from minis2s.backend import Array, array_module
from minis2s.layers.attention import (
    AdditiveCache,
    AttentionCache,
    DotCache,
    additive_backward,
    additive_forward,
    attention_backward,
    attention_forward,
    dot_backward,
    dot_forward,
)
from minis2s.layers.dense import DenseCache, dense_backward, dense_forward
from minis2s.layers.dropout import DropoutCache, dropout_backward, dropout_forward
from minis2s.layers.linear import LinearCache, linear_backward, linear_forward
from minis2s.layers.packing import repack, unpack
from minis2s.model.context import Memory
from minis2s.model.params import Parameters
from minis2s.model.shapes import linear_weights

QUERY, SCORE, COMBINE = "decoder.query", "decoder.score.weight", "decoder.combine"


class ReadoutCache(NamedTuple):
    sizes: Sequence[int]
    memory: Memory
    scores: DotCache | tuple[LinearCache, AdditiveCache]
    attention: AttentionCache
    combine: DenseCache
    dropout: DropoutCache


def readout_forward(
    h: Array, sizes: Sequence[int], memory: Memory, mask: Array | None, params: Parameters
) -> tuple[Array, ReadoutCache]:
    """h (N, H) → features (N, F)"""
    memory = memory.select(slice(sizes[0]))  # of the sentences that have not ended
    scores_cache: DotCache | tuple[LinearCache, AdditiveCache]
    if SCORE in params:
        queries, query_cache = linear_forward(h, linear_weights(params, QUERY))
        scores, cache = additive_forward(unpack(queries, sizes), memory.keys, params[SCORE][0])
        scores_cache = query_cache, cache
    else:
        scores, scores_cache = dot_forward(unpack(h, sizes), memory.keys)
    attended, attention_cache = attention_forward(scores, memory.values, memory.real)

    both = array_module(h).concatenate([h, repack(attended, sizes)], axis=1)
    combined, combine_cache = dense_forward(both, linear_weights(params, COMBINE))
    features, dropout_cache = dropout_forward(combined, mask)
    return features, ReadoutCache(
        sizes, memory, scores_cache, attention_cache, combine_cache, dropout_cache
    )


def readout_backward(
    dfeatures: Array, cache: ReadoutCache, grads: Parameters
) -> tuple[Array, Memory]:
    """Return (dh, dmemory)."""
    sizes, hidden = cache.sizes, cache.memory.keys.shape[2]
    dcombined = dropout_backward(dfeatures, cache.dropout)
    dboth = dense_backward(dcombined, cache.combine, linear_weights(grads, COMBINE))
    dh_direct, dattended = dboth[:, :hidden], unpack(dboth[:, hidden:], sizes)

    dscores, dvalues = attention_backward(dattended, cache.attention)
    if isinstance(cache.scores, DotCache):
        dqueries, dkeys = dot_backward(dscores, cache.scores)
        dh_asking = repack(dqueries, sizes)
    else:
        query_cache, additive_cache = cache.scores
        dqueries, dkeys, grads[SCORE][0] = additive_backward(dscores, additive_cache)
        dquery = linear_weights(grads, QUERY)
        dh_asking = linear_backward(repack(dqueries, sizes), query_cache, dquery)
    return dh_direct + dh_asking, Memory(dkeys, dvalues, cache.memory.real)
