"""From padded arrays to packed rows, and back. Each direction is the other's backward pass.

Shapes: T steps, B sequences, N packed rows.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, require_shape, to_device, to_host
from minis2s.errors import InputError
from minis2s.layers.packing import Grid, Packing, plan_packing


def pack(x: Array, lengths: Sequence[int] | Array | None = None) -> tuple[Array, Packing]:
    """x [T, B, ...] → (rows [N, ...], packing). Sequence b has `lengths[b]` steps, or else all T.

    What stands in x after the end of a sequence is never read.
    """
    xp = array_module(x)
    require_shape("x", x, ("T", "B", "..."), ": pad the shorter sequences")
    steps, sequences = x.shape[:2]
    lengths = [steps] * sequences if lengths is None else lengths
    hint = f", since time comes first in x {x.shape}"
    lengths = whole_numbers("lengths", lengths, (sequences,), hint)
    if lengths.min() < 0 or not 0 < lengths.max() <= steps:
        rule = f"lengths must be from 0 to {steps}, the steps of x {x.shape}, and not all 0"
        raise InputError(f"{rule}; these are from {lengths.min()} to {lengths.max()}")
    packing = to_device(xp, plan_packing(lengths))
    grid = packing.grid._replace(shape=(sequences, steps))  # T may exceed the longest length
    return x[grid.position, grid.sequence], packing._replace(grid=grid)


def unpack(rows: Array, packing: Packing) -> Array:
    """rows [N, ...] → x [T, B, ...], with zeros after the end of each sequence."""
    if not isinstance(packing, Packing):
        raise InputError(f"packing must be the second result of pack, not {packing!r:.60}")
    require_shape("rows", rows, (sum(packing.sizes), "..."))
    return by_sequence(rows, packing.grid).swapaxes(0, 1).copy()


def by_sequence(rows: Array, grid: Grid) -> Array:
    """(N, ...) → (B, T, ...), padded with zeros. Attention needs the sequences to come first."""
    padded: Array = array_module(rows).zeros((*grid.shape, *rows.shape[1:]), rows.dtype)
    padded[grid.sequence, grid.position] = rows
    return padded


def as_rows(padded: Array, grid: Grid) -> Array:
    """(B, T, ...) → (N, ...)"""
    return padded[grid.sequence, grid.position]


def packing_of_sizes(sizes: Any, state: Any, xp: ModuleType) -> Packing:
    """The packing of rows that are sorted already. `state` may have rows of ended sequences too."""
    sizes = whole_numbers("sizes", sizes, ("T",))
    if sizes.min() < 1 or (np.diff(sizes) > 0).any():
        rule = "sizes counts the rows at each step: from 1, and none larger than the one before"
        raise InputError(f"{rule}, not {sizes.tolist()!s:.80}. For lengths of sequences, use pack")
    state_rows = [len(part) for part in (() if state is None else state) if np.ndim(part) == 2]
    sequences = max([sizes[0], *state_rows])
    lengths = (np.arange(sequences)[:, None] < sizes).sum(axis=1)
    return to_device(xp, plan_packing(lengths))


def whole_numbers(name: str, values: Any, shape: tuple[int | str, ...], hint: str = "") -> Array:
    array = to_host(values)
    if array.size == 0 or array.dtype.kind not in "iu":
        raise InputError(f"{name} must be a list of whole numbers, not {values!r:.60}")
    require_shape(name, array, shape, hint)
    return array.astype(np.int64)
