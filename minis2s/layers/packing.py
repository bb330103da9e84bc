"""Sequences of unequal length, stored without padding. All the index arithmetic is here.

The N real tokens of a batch are laid out one step after another, the longest sequence first:

    caller's order     packed rows
    a0 a1              step 0:  b0 a0 c0      sizes = (3, 2, 1)
    b0 b1 b2           step 1:  b1 a1         order = (1, 0, 2)
    c0                 step 2:  b2

So a step is a contiguous block of rows, and the sequences still alive are always the first ones.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module


class Packing(NamedTuple):
    sizes: tuple[int, ...]  # (T,) the number of sequences alive at each step, on the host
    order: Array  # (B,) x[order] puts per-sequence rows longest first
    inverse: Array  # (B,) x[inverse] puts them back in the caller's order


def pack(sequences: Sequence[Array]) -> tuple[Array, Packing]:
    """Pack sequences of one item or more each, on the host."""
    lengths = np.array([len(sequence) for sequence in sequences])
    order = np.argsort(-lengths, kind="stable")
    alive = np.arange(lengths.max())[:, None] < lengths[order]  # (T, B)
    step, rank = np.nonzero(alive)  # of each packed row
    first = np.cumsum(lengths) - lengths  # where each sequence begins, laid end to end
    packed = np.concatenate(sequences)[first[order[rank]] + step]
    return packed, Packing(tuple(alive.sum(axis=1).tolist()), order, np.argsort(order))


def step_rows(sizes: Sequence[int]) -> list[slice]:
    """The packed rows of each step."""
    return [slice(end - n, end) for n, end in zip(sizes, accumulate(sizes), strict=True)]


def spans(sizes: Sequence[int], cuts: Sequence[int]) -> list[tuple[slice, Sequence[int]]]:
    """Cut the steps before each of the steps `cuts`, and return each span's rows and sizes."""
    offsets = [0, *accumulate(sizes)]
    return [
        (slice(offsets[first], offsets[end]), sizes[first:end])
        for first, end in zip([0, *cuts], [*cuts, len(sizes)], strict=True)
    ]


def reversal(sizes: Sequence[int]) -> Array:
    """x[reversal] holds each sequence from its last item to its first. On the host."""
    alive = np.arange(sizes[0]) < np.array(sizes)[:, None]  # (T, B)
    step, rank = np.nonzero(alive)
    first_rows = np.cumsum(sizes) - sizes
    rows: Array = first_rows[alive.sum(axis=0)[rank] - 1 - step] + rank
    return rows


def unpack(x: Array, sizes: Sequence[int]) -> Array:
    """Packed rows (N, ...) → a sequence a row (B, T, ...), padded with zeros."""
    padded: Array = array_module(x).zeros((sizes[0], len(sizes), *x.shape[1:]), x.dtype)
    for t, rows in enumerate(step_rows(sizes)):
        padded[: sizes[t], t] = x[rows]
    return padded


def repack(padded: Array, sizes: Sequence[int]) -> Array:
    """(B, T, ...) → (N, ...). Each of `unpack` and `repack` is the other's backward pass."""
    x: Array = array_module(padded).concatenate([padded[:n, t] for t, n in enumerate(sizes)])
    return x
