"""Inverted dropout. The mask is an argument, so a forward pass can be repeated exactly."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, Kernel

LEVELS = 1 << 16  # two random bytes decide each entry, which is far quicker than a random float
MASK = Kernel(__file__, "dropout_mask")


class DropoutCache(NamedTuple):
    mask: Array | None  # shaped like x; None where there is no dropout


def dropout_forward(x: Array, mask: Array | None) -> tuple[Array, DropoutCache]:
    """y = x ⊙ mask"""
    return (x if mask is None else x * mask), DropoutCache(mask)


def drop_rows(x: Array, rows: slice, cache: DropoutCache) -> Array:
    """y = x ⊙ mask[rows], for the x of one span of steps."""
    return x if cache.mask is None else x * cache.mask[rows]


def dropout_backward(dy: Array, cache: DropoutCache) -> Array:
    """dx = dy ⊙ mask, with the same mask as in the forward pass."""
    return dy if cache.mask is None else dy * cache.mask


def dropout_mask(
    shape: tuple[int, int], rate: float, rng: np.random.Generator, dtype: str, xp: ModuleType = np
) -> Array:
    """0 with probability `rate`, otherwise 1 / (1 − rate), so that the mean is 1."""
    count = shape[0] * shape[1]
    draws = (count + 3) // 4  # a random number of 64 bits decides four entries
    dropped = min(round(rate * LEVELS), LEVELS - 1)  # an entry below this level becomes 0
    scale = LEVELS / (LEVELS - dropped)

    if xp is not np and isinstance(rng.bit_generator, np.random.PCG64):
        # The kernel computes NumPy's own random numbers, from the generator's two 128-bit integers.
        stream = rng.bit_generator.state["state"]
        halves = (*divmod(stream["state"], 1 << 64), *divmod(stream["inc"], 1 << 64))
        mask: Array = xp.empty(shape, dtype)
        MASK.over_entries(draws, mask, count, dropped, scale, *halves)
        rng.bit_generator.advance(draws)
    else:
        levels = rng.integers(1 << 64, size=draws, dtype=np.uint64).view(np.uint16)[:count]
        mask = (xp.asarray(levels.reshape(shape)) >= dropped).astype(dtype)
        mask *= scale
    return mask
