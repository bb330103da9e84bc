"""Exercises 11 and 12: the loss of a padded batch, and gradient clipping.

The rules are at the top of backward.py. When these pass too, train a model with your
answers: `minis2s exercises FOLDER --train`.

Shapes: T steps, B sequences.
"""

import numpy as np

Array = np.ndarray
Arrays = tuple[Array, ...]


# 11. The mean loss of the real tokens


def masked_mean_forward(losses: Array, mask: Array) -> tuple[float, Array]:
    """losses and mask are (T, B). The mask is 1.0 at a real token, and 0.0 at padding."""
    mean = np.sum(losses * mask) / np.sum(mask)
    return mean, mask


def masked_mean_backward(dmean: float, cache: Array) -> Array:
    """dmean is a single number, and not always 1. Return dlosses. The mask has no gradient."""
    mask = cache
    dlosses: Array = dmean * mask / mask.sum()  # the answer starts here
    return dlosses


# 12. Clipping
#
# BPTT multiplies by one Jacobian for each step, so a gradient can explode. One huge update would
# then undo much of the training. Clipping limits the gradient's norm, and keeps its direction.


def clip_gradients(grads: list[Array], limit: float) -> list[Array]:
    """Return a list of the clipped gradients, in the same order. Do not change those in `grads`.

    The arrays have any shapes. Think of all their entries as one long vector. If its Euclidean norm
    is above `limit`, scale the vector so that its norm is `limit`. Otherwise keep its values.
    """
    entries = np.concatenate([grad.ravel() for grad in grads])  # the answer starts here
    norm = np.linalg.norm(entries)
    scale = limit / norm if norm > limit else 1.0
    return [grad * scale for grad in grads]
