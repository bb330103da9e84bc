"""Attention: each query scores its own sentence's keys, and takes a weighted mean of the values.

Shapes: B sentences, T queries and S source positions each, H features of a query or a key,
M features of a value. Sentences come first here, since each has matrix products of its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module, device_of, kept, matmul, require_shape
from minis2s.errors import InputError
from minis2s.layers.softmax import SoftmaxCache, softmax_backward, softmax_forward


class DotCache(NamedTuple):
    queries: Array  # (B, T, H)
    keys: Array  # (B, S, H)


def dot_forward(queries: Array, keys: Array, *, reuse: bool = False) -> tuple[Array, DotCache]:
    """scores[t, s] = queries[t] · keys[s] / √H (Luong et al., 2015; Vaswani et al., 2017)

    Without the √H, the softmax saturates early in training, and then passes little gradient.
    """
    _require_queries_and_keys(queries, keys)
    products = matmul(queries, keys.swapaxes(1, 2))
    return products * keys.shape[2] ** -0.5, DotCache(kept(queries, reuse), kept(keys, reuse))


def dot_backward(dscores: Array, cache: DotCache) -> tuple[Array, Array]:
    """Return (dqueries, dkeys)."""
    require_shape("dscores", dscores, (*cache.queries.shape[:2], cache.keys.shape[1]))
    dproducts = dscores * cache.keys.shape[2] ** -0.5
    dqueries = matmul(dproducts, cache.keys)
    dkeys = matmul(dproducts.swapaxes(1, 2), cache.queries)
    return dqueries, dkeys


class AdditiveCache(NamedTuple):
    u: Array  # (B, T, S, H) the tanh of each query plus each key
    v: Array  # (H,), or (1, H) as PyTorch keeps it


def additive_forward(queries: Array, keys: Array, v: Array) -> tuple[Array, AdditiveCache]:
    """scores[t, s] = v · tanh(queries[t] + keys[s]) (Bahdanau et al., 2015)"""
    _require_queries_and_keys(queries, keys)
    u = queries[:, :, None] + keys[:, None]
    array_module(u).tanh(u, out=u)
    scores = matmul(u.reshape(-1, v.size), v.reshape(-1)).reshape(u.shape[:3])
    return scores, AdditiveCache(u, v)


def additive_backward(dscores: Array, cache: AdditiveCache) -> tuple[Array, Array, Array]:
    """Return (dqueries, dkeys, dv)."""
    u, v = cache
    require_shape("dscores", dscores, u.shape[:3])
    dv = matmul(dscores.reshape(-1), u.reshape(-1, v.size)).reshape(v.shape)

    # dsum = dscores · v ⊙ (1 − u²). This array is large, so it is computed in place, and v is
    # multiplied in after the sums, whose results are small.
    dsum = u * u
    array_module(u).subtract(1, dsum, out=dsum)
    dsum *= dscores[..., None]
    dqueries = dsum.sum(axis=2) * v  # each query was added to every key
    dkeys = dsum.sum(axis=1) * v  # and each key to every query
    return dqueries, dkeys, dv


class Score(NamedTuple):
    forward: Callable[..., tuple[Array, Any]]  # queries, keys, *weights → scores, cache
    backward: Callable[..., tuple[Array, ...]]  # dscores, cache → dqueries, dkeys, *dweights
    # From H, the name and shape of each of its own weights.
    weights: Callable[[int], dict[str, tuple[int, ...]]] = lambda H: {}
    projects: bool = False  # the queries are a linear layer of h, and not h itself
    wide_arrays: int = 0  # how many of shape (B, T, S, H) it holds at once, for the memory budget


# The choices of --attention.
ATTENTIONS: dict[str, Score | None] = {
    "none": None,
    "dot": Score(partial(dot_forward, reuse=True), dot_backward),
    "additive": Score(
        additive_forward, additive_backward, lambda H: {"weight": (1, H)}, True, wide_arrays=2
    ),
}


class AttentionCache(NamedTuple):
    weights: Array  # (B, T, S) they sum to 1 over S, and are 0 on padding
    values: Array  # (B, S, M)


def attention_forward(
    scores: Array, values: Array, real: Array, *, reuse: bool = False
) -> tuple[Array, AttentionCache]:
    """y[t] = Σₛ softmax(scores[t])[s] · values[s], over the positions s that are `real` (B, S)."""
    require_shape("values", values, ("B", "S", "M"))
    require_shape("scores", scores, (len(values), "T", values.shape[1]))
    require_shape("real", real, values.shape[:2])
    if not reuse or device_of(real) == "cpu":  # to look at a GPU's array means waiting
        _require_mask(real)
    masked = array_module(scores).where(real[:, None], scores, -float("inf"))
    weights, _ = softmax_forward(masked, reuse=True)
    return matmul(weights, values), AttentionCache(weights, kept(values, reuse))


def attention_backward(dy: Array, cache: AttentionCache) -> tuple[Array, Array]:
    """Return (dscores, dvalues). Padding has weight 0, so it gets no gradient and needs no mask."""
    require_shape("dy", dy, (*cache.weights.shape[:2], cache.values.shape[2]))
    dweights = matmul(dy, cache.values.swapaxes(1, 2))
    dvalues = matmul(cache.weights.swapaxes(1, 2), dy)
    return softmax_backward(dweights, SoftmaxCache(cache.weights)), dvalues


def _require_mask(real: Array) -> None:
    if not (real.any(axis=1).all() and (real == real.astype(bool)).all()):
        rule = "real must be True or 1 at each token, and 0 on padding. No sentence may be empty"
        raise InputError(f"{rule}. For a mask of 0 and -inf, give mask == 0")


def _require_queries_and_keys(queries: Array, keys: Array) -> None:
    require_shape("keys", keys, ("B", "S", "H"))
    require_shape("queries", queries, (len(keys), "T", keys.shape[2]))
