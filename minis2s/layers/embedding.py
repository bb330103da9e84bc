"""A learned vector for each token.

Shapes: N tokens, V vocabulary, E features.
"""

from typing import NamedTuple

from minis2s.backend import Array, scatter_add


class EmbeddingCache(NamedTuple):
    ids: Array  # (N,)
    scale: float = 1.0


def look_up(ids: Array, table: Array, scale: float) -> Array:
    """y[k] = scale · table[ids[k]]"""
    y: Array = table[ids]
    return y if scale == 1 else scale * y


def embedding_forward(ids: Array, table: Array, scale: float = 1.0) -> tuple[Array, EmbeddingCache]:
    """Return y, and what the backward pass needs."""
    return look_up(ids, table, scale), EmbeddingCache(ids, scale)


def embedding_backward(dy: Array, cache: EmbeddingCache, dtable: Array, add: bool = False) -> None:
    """dtable[v] = scale · Σ dy[k] over every k where ids[k] = v. The ids have no gradient.

    With `add`, the sum is added to `dtable`. Tied weights have the output layer's dW there already.
    """
    if not add:
        dtable.fill(0)
    drows = dy if cache.scale == 1 else cache.scale * dy
    scatter_add(dtable, cache.ids, drows)  # `dtable[ids] += drows` would count a repeated id once
