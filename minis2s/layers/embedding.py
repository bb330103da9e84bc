"""A learned vector for each token.

Shapes: N tokens, V vocabulary, E features.
"""

from typing import NamedTuple

from minis2s.backend import Array, scatter_add


class EmbeddingCache(NamedTuple):
    ids: Array  # (N,)


def embedding_forward(ids: Array, table: Array) -> tuple[Array, EmbeddingCache]:
    """y[k] = table[ids[k]]"""
    return table[ids], EmbeddingCache(ids)


def embedding_backward(dy: Array, cache: EmbeddingCache, dtable: Array) -> None:
    """dtable[v] = Σ dy[k] over every k where ids[k] = v. The ids themselves have no gradient."""
    dtable.fill(0)
    scatter_add(dtable, cache.ids, dy)  # `dtable[ids] += dy` would count a repeated id only once
