"""An affine map of each token's features.

Shapes: N tokens, E features in, F features out.
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module, project


class LinearWeights(NamedTuple):
    weight: Array  # (F, E)
    bias: Array  # (F,)


class LinearCache(NamedTuple):
    x: Array  # (N, E)
    weight: Array  # (F, E)


def linear_forward(
    x: Array, weights: LinearWeights, out: Array | None = None
) -> tuple[Array, LinearCache]:
    """y = x Wᵀ + b"""
    y = project(x, weights.weight, out)
    y += weights.bias
    return y, LinearCache(x, weights.weight)


def linear_backward(dy: Array, cache: LinearCache, grads: LinearWeights) -> Array:
    """Return dx = dy W, and write dW and db into `grads`."""
    linear_weight_gradients(dy, cache.x, grads)
    return linear_input_gradient(dy, cache.weight)


def linear_weight_gradients(dy: Array, x: Array, grads: LinearWeights) -> None:
    """Every token used the same W and b, so their gradients add: both products sum over N."""
    xp = array_module(dy)
    xp.matmul(xp.ones(len(dy), dy.dtype), dy, out=grads.bias)  # db = Σₖ dy[k]
    xp.matmul(dy.T, x, out=grads.weight)  # dW = Σₖ dy[k]ᵀ x[k]


def linear_input_gradient(dy: Array, weight: Array, out: Array | None = None) -> Array:
    """dx = dy W"""
    return project(dy, weight.T, out)
