"""Other values for the caller's arrays, since a verdict is about the code and not about one point.

With small weights a layer is almost linear, with large ones it is saturated, and an identity matrix
hides a transpose. A wrong backward pass can be right at all of these.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from minis2s.backend import Array

Move: TypeAlias = Callable[[Array, np.random.Generator], Array]

LOWEST_FLOATS = -1e38  # float32 ends here, so an entry below it is the fill of a mask
LARGEST = 0.9  # below 1, so that a probability or a cosine stays one


def well_scaled(values: Array, rng: np.random.Generator) -> Array:
    """Random entries, of a size at which a product with the array neither fades nor saturates.

    An array of one sign keeps it, as a variance must. Probabilities still add up to 1, and a
    covariance matrix stays symmetric and positive definite.
    """
    if values.dtype.kind == "c":
        return well_scaled(values.real, rng) + 1j * well_scaled(values.imag, rng)
    new = rng.uniform(0.2, 1, values.shape)
    width = 1 if values.size in (0, *values.shape) else values.size**0.5  # n, for an n × n matrix
    if (values < 0).any() and (values > 0).any():
        new *= rng.choice([-1, 1], values.shape) * min(LARGEST, 1.6 / width**0.5)
    else:  # terms of one sign do not cancel, so they must be smaller
        new *= (-1 if (values < 0).any() else 1) * min(LARGEST, 2 / width)
        for axis in range(values.ndim):
            if values.shape[axis] > 1 and np.allclose(values.sum(axis), 1):
                new /= new.sum(axis, keepdims=True)
    is_symmetric = values.ndim == 2 and np.array_equal(values, values.T)
    if is_symmetric and np.triu(values, 1).any() and np.linalg.eigvalsh(values).min() > 0:
        new = (new @ new.T + np.eye(len(new))) / 2
    return np.where(values > LOWEST_FLOATS, new, values)


def nearby(values: Array, rng: np.random.Generator) -> Array:
    """Zeros grow a little, and other numbers shrink a little."""
    share = rng.uniform(0.1, 0.5, values.shape) * (values.real > LOWEST_FLOATS)
    return np.where(values == 0, share, values * (1 - share))


def at_most_one(values: Array, rng: np.random.Generator) -> Array:
    """For an input with no gradient, whose code may count on its zeros and ones."""
    return np.asarray(values / np.abs(values).max(initial=1))
