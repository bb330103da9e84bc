"""A linear layer followed by tanh.

Shapes: N tokens, E features in, F features out.
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module
from minis2s.layers.linear import LinearCache, LinearWeights, linear_backward, linear_forward


class DenseCache(NamedTuple):
    linear: LinearCache
    y: Array  # (N, F)


def dense_forward(x: Array, weights: LinearWeights) -> tuple[Array, DenseCache]:
    """y = tanh(x Wᵀ + b)"""
    z, linear_cache = linear_forward(x, weights)
    y = array_module(z).tanh(z)
    return y, DenseCache(linear_cache, y)


def dense_backward(dy: Array, cache: DenseCache, grads: LinearWeights) -> Array:
    """Return dx, and write dW and db into `grads`."""
    dz = dy * (1 - cache.y**2)
    return linear_backward(dz, cache.linear, grads)
