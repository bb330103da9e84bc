"""Exercises 13 and 14: the forward passes are right, and each backward pass has one wrong line.

Run `minis2s exercises FOLDER --check` on this file's folder. Work out the line from which gradients
are wrong and which are right, mend it, and check again. You need no other exercise for these two.

Shapes: N tokens, H features.
"""

import numpy as np

Array = np.ndarray
Arrays = tuple[Array, ...]

EPSILON = 1e-5  # keeps a row of equal entries from being divided by zero


# 13. Layer normalization, which gives each token's features the mean 0 and the variance 1


def norm_forward(x: Array, gain: Array) -> tuple[Array, Arrays]:
    """x is (N, H) and gain (H,)."""
    centered = x - x.mean(axis=1, keepdims=True)
    variance = (centered**2).mean(axis=1, keepdims=True)
    deviation = np.sqrt(variance + EPSILON)
    normal = centered / deviation
    y = normal * gain
    return y, (gain, centered, deviation, normal)


def norm_backward(dy: Array, cache: Arrays) -> Arrays:
    """Return (dx, dgain)."""
    gain, centered, deviation, normal = cache
    dgain = (dy * normal).sum(axis=0)
    dnormal = dy * gain
    ddeviation = -(dnormal * centered).sum(axis=1, keepdims=True) / deviation**2
    dvariance = ddeviation / (2 * deviation)
    dcentered = dnormal / deviation + dvariance * 2 * centered / len(gain)
    dx = dcentered - dcentered.mean(axis=1, keepdims=True)
    return dx, dgain


# 14. The cosine of the angle between two vectors, which measures how alike two words are


def cosine_forward(a: Array, b: Array) -> tuple[Array, Arrays]:
    """a and b are (N, H). There is one cosine for each row, so y is (N, 1)."""
    dot = (a * b).sum(axis=1, keepdims=True)
    norm_a = np.linalg.norm(a, axis=1, keepdims=True)
    norm_b = np.linalg.norm(b, axis=1, keepdims=True)
    norms = norm_a * norm_b
    y = dot / norms
    return y, (a, b, dot, norm_a, norm_b, norms)


def cosine_backward(dy: Array, cache: Arrays) -> Arrays:
    """Return (da, db)."""
    a, b, dot, norm_a, norm_b, norms = cache
    ddot = dy / norms
    dnorms = -dy * dot / norms**2
    dnorm_a = dnorms * norm_b
    dnorm_b = dnorms * norm_a
    da = ddot * b + dnorm_a * a / norm_a
    db = ddot * a + dnorm_b * b / norm_b
    return da, db
