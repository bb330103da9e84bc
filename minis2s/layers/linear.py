"""An affine map of each token's features.

Shapes: N tokens, E features in, F features out. `matmul(a, b)` is a @ b.
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module, matmul


class LinearWeights(NamedTuple):
    weight: Array  # (F, E)
    bias: Array  # (F,)


class LinearCache(NamedTuple):
    x: Array  # (N, E)
    weight: Array  # (F, E)


def affine(x: Array, weights: LinearWeights, out: Array | None = None) -> Array:
    """y = x Wᵀ + b"""
    y = matmul(x, weights.weight.T, out)
    y += weights.bias
    return y


def linear_forward(
    x: Array, weights: LinearWeights, out: Array | None = None
) -> tuple[Array, LinearCache]:
    """Return y, and what the backward pass needs."""
    return affine(x, weights, out), LinearCache(x, weights.weight)


def linear_backward(dy: Array, cache: LinearCache, grads: LinearWeights) -> Array:
    """Return dx, and write dW and db into `grads`.

    Every token used the same W and b, so their gradients add: both products sum over the N tokens.
    """
    ones = array_module(dy).ones(len(dy), dy.dtype)
    matmul(ones, dy, out=grads.bias)  # db = Σₖ dy[k]
    matmul(dy.T, cache.x, out=grads.weight)  # dW = dyᵀ x
    return matmul(dy, cache.weight)  # dx = dy W
