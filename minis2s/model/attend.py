"""Attention for packed rows: each row's query looks at the memory of its own sentence.

Shapes: N packed rows, H features of a query, M features of a value.
"""

from typing import NamedTuple

from minis2s.backend import Array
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
from minis2s.layers.packing import Grid, repack, unpack
from minis2s.model.context import Memory


class AttendCache(NamedTuple):
    grid: Grid
    scores: DotCache | AdditiveCache
    attention: AttentionCache


def attend_forward(
    queries: Array, grid: Grid, memory: Memory, score_weight: Array | None
) -> tuple[Array, AttendCache]:
    """queries (N, H) → weighted means of the values (N, M). Dot scores have no `score_weight`."""
    keys, values, mask = memory.select(slice(grid.shape[0]))  # without sentences that have ended
    by_sentence = unpack(queries, grid)
    scores_cache: DotCache | AdditiveCache
    if score_weight is None:
        scores, scores_cache = dot_forward(by_sentence, keys)
    else:
        scores, scores_cache = additive_forward(by_sentence, keys, score_weight[0])
    attended, attention_cache = attention_forward(scores, values, mask)
    return repack(attended, grid), AttendCache(grid, scores_cache, attention_cache)


def attend_backward(
    dattended: Array, cache: AttendCache, dmemory: Memory, dscore_weight: Array | None
) -> Array:
    """Return dqueries. Other spans use the same memory and weight, so add to their gradients."""
    dscores, dvalues = attention_backward(unpack(dattended, cache.grid), cache.attention)
    if isinstance(cache.scores, DotCache):
        dqueries, dkeys = dot_backward(dscores, cache.scores)
    else:
        dqueries, dkeys, dv = additive_backward(dscores, cache.scores)
        dscore_weight += dv
    sentences = cache.grid.shape[0]
    dmemory.keys[:sentences] += dkeys
    dmemory.values[:sentences] += dvalues
    return repack(dqueries, cache.grid)
