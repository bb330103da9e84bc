"""The layers that treat each token on its own: the linear layer, the embedding and dropout.

A backward pass writes the gradients of its weights into `grads`. If the forward pass used the same
weights twice, give the second backward pass `add=True`, and it adds to what the first one wrote.

Shapes: N tokens, E features in, F features out, V vocabulary. `matmul(a, b)` is a @ b.
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module, kept, matmul, scatter_add
from minis2s.backend.shapes import PACK_IT, require_gradient, require_ids, require_shape


class LinearWeights(NamedTuple):
    weight: Array  # (F, E)
    bias: Array  # (F,)


class LinearCache(NamedTuple):
    x: Array  # (N, E)
    weight: Array  # (F, E)


def linear_forward(
    x: Array, weights: LinearWeights, out: Array | None = None, *, reuse: bool = False
) -> tuple[Array, LinearCache]:
    """y = x Wᵀ + b"""
    require_shape("x", x, ("...", weights.weight.shape[1]))
    require_shape("the bias", weights.bias, weights.weight.shape[:1])
    cache = LinearCache(kept(x, reuse), weights.weight)
    y = matmul(x, weights.weight.T, out)
    y += weights.bias
    return y, cache


def linear_backward(
    dy: Array, cache: LinearCache, grads: LinearWeights, add: bool = False
) -> Array:
    """Return dx. Every token used the same W and b, so both products sum over the N tokens."""
    require_shape("the x of the forward pass", cache.x, ("N", "E"), PACK_IT)
    require_shape("dy", dy, (len(cache.x), len(cache.weight)))
    require_gradient("grads.weight", getattr(grads, "weight", None), cache.weight)
    ones = array_module(dy).ones(len(dy), cache.weight.dtype)
    matmul(ones, dy, out=grads.bias, add=add)  # db = Σₖ dy[k]
    matmul(dy.T, cache.x, out=grads.weight, add=add)  # dW = dyᵀ x
    return matmul(dy, cache.weight)  # dx = dy W


class EmbeddingCache(NamedTuple):
    ids: Array  # (N,)
    table: Array  # (V, E)
    scale: float


def embedding_forward(
    ids: Array, table: Array, scale: float = 1.0, *, reuse: bool = False
) -> tuple[Array, EmbeddingCache]:
    """y[k] = scale · table[ids[k]], from a table (V, E) that has a learned row for each token."""
    ids = array_module(table).asarray(ids)
    require_ids("id", ids, len(table), may_wait=not reuse)
    rows = table[ids]
    y = rows if scale == 1 else scale * rows
    return y, EmbeddingCache(kept(ids, reuse), table, scale)


def embedding_backward(dy: Array, cache: EmbeddingCache, dtable: Array, add: bool = False) -> None:
    """dtable[v] = scale · Σ dy[k] over every k where ids[k] = v. The ids have no gradient."""
    require_shape("the ids of the forward pass", cache.ids, ("N",), PACK_IT)
    require_gradient("dtable", dtable, cache.table)
    require_shape("dy", dy, (len(cache.ids), dtable.shape[1]))
    if not add:
        dtable.fill(0)
    drows = dy if cache.scale == 1 else cache.scale * dy
    scatter_add(dtable, cache.ids, drows)  # `dtable[ids] += drows` would count a repeated id once


class DropoutCache(NamedTuple):
    mask: Array | None  # shaped like x; None where there is no dropout


def dropout_forward(
    x: Array, mask: Array | None, *, reuse: bool = False
) -> tuple[Array, DropoutCache]:
    """y = x ⊙ mask. The mask is an argument, so that a forward pass can be repeated exactly."""
    if mask is None:
        return kept(x, reuse), DropoutCache(None)
    require_shape("mask", mask, x.shape, ": layers.dropout_mask draws one")
    return x * mask, DropoutCache(kept(mask, reuse))


def dropout_backward(dy: Array, cache: DropoutCache) -> Array:
    """dx = dy ⊙ mask, with the same mask as in the forward pass."""
    if cache.mask is None:
        return dy
    require_shape("dy", dy, cache.mask.shape)
    dx: Array = dy * cache.mask
    return dx
