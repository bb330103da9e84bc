"""Sequences of unequal length, stored without padding. All the index arithmetic is here.

The N tokens of a batch are laid out one step after another, the longest sequence first:

    caller's order     packed rows
    a0 a1              step 0:  b0 a0 c0      sizes = (3, 2, 1)
    b0 b1 b2           step 1:  b1 a1         order = (1, 0, 2)
    c0                 step 2:  b2

So a step is a contiguous block of rows, and the sequences that have not ended are the first ones.
A state array, such as h, has B more rows in front. They hold the initial state:

    b a c | b0 a0 c0 | b1 a1 | b2

On a GPU, a sequence may get spare rows after its last token, so that different batches have the
same shape. The loss does not depend on a spare row, so its gradient is zero.

"On the host" means in NumPy arrays, even if the model is on a GPU.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from types import ModuleType
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module


class StepRows(NamedTuple):
    tokens: slice  # this step's rows in a packed array, (N, ...)
    now: slice  # the same rows in a state array, (B + N, ...)
    before: slice  # the rows of the same sequences one step earlier, in a state array


class Span(NamedTuple):
    """Some consecutive steps."""

    steps: range
    rows: slice  # their packed rows


class Grid(NamedTuple):
    """The place of each packed row in a padded array, which has one row for each sequence."""

    shape: tuple[int, int]  # (B, T)
    sequence: Array  # (N,)
    position: Array  # (N,)


class Packing(NamedTuple):
    sizes: tuple[int, ...]  # (T,) the number of rows at each step
    tokens: int  # the number of rows that are not spare
    longest: int  # the number of tokens in the longest sequence
    order: Array  # (B,) x[order] puts per-sequence rows longest first
    inverse: Array  # (B,) x[inverse] puts them back in the caller's order
    grid: Grid
    real: Array  # (N,) 1 for a token, and 0 for a spare row
    previous: Array  # (N,) h[previous] is each row's h_prev
    last: Array  # (B,) h[last] is each sequence's h at its last token
    reversal: Array  # (N,) x[reversal] has each sequence's tokens backwards; spare rows stay

    @property
    def steps(self) -> tuple[StepRows, ...]:
        return _step_rows(self.sizes)


def plan_packing(lengths: Array, room: Array | None = None) -> Packing:
    """The packing of sequences that have one token or more each, on the host.

    `room` adds spare rows: the longest sequence gets room[0] rows, the next room[1], and so on.
    """
    order = np.argsort(-lengths, kind="stable")
    lengths = lengths[order]
    room = lengths if room is None else room
    sequences, steps = len(lengths), int(room[0])

    has_row = np.arange(steps)[:, None] < room  # (T, B)
    step, sequence = np.nonzero(has_row)  # of each packed row
    sizes = has_row.sum(axis=1)
    first_row = np.cumsum(sizes) - sizes  # of each step
    real = step < lengths[sequence]

    mirrored_step = np.where(real, lengths[sequence] - 1 - step, step)
    first_row_before = np.concatenate([[0], sequences + first_row[:-1]])  # in a state array
    return Packing(
        sizes=tuple(sizes.tolist()),
        tokens=int(lengths.sum()),
        longest=int(lengths[0]),
        order=order,
        inverse=np.argsort(order),
        grid=Grid((sequences, steps), sequence, step),
        real=real.astype(np.int64),
        previous=first_row_before[step] + sequence,
        last=sequences + first_row[lengths - 1] + np.arange(sequences),
        reversal=first_row[mirrored_step] + sequence,
    )


def pack(sequences: Sequence[Array], packing: Packing, filler: int = 0) -> Array:
    """The sequences' items as packed rows, on the host. Spare rows hold `filler`."""
    lengths = np.array([len(sequence) for sequence in sequences])
    starts = (np.cumsum(lengths) - lengths)[packing.order]  # when they are laid end to end
    places = starts[packing.grid.sequence] + packing.grid.position
    return np.where(packing.real, np.concatenate(sequences)[places * packing.real], filler)


def rows_within(whole: Packing, members: Sequence[int], part: Packing) -> Array:
    """For each row of `part`, which packs the sequences `members` alone, its row in `whole`."""
    first_row = np.cumsum(whole.sizes) - whole.sizes  # of each step
    rank = whole.inverse[members][part.order]  # of each of the part's sequences, in the whole
    rows: Array = first_row[part.grid.position] + rank[part.grid.sequence]
    return rows


def rows_without_spares(packing: Packing) -> Array:
    """Each row's place if there were no spare rows. A spare row gets that of the row above."""
    rows: Array = packing.real.cumsum() - 1
    return rows


def single_step(rows: int, xp: ModuleType) -> Packing:
    """The packing of sequences that have one token each, made on the device."""
    same = xp.arange(rows)  # the permutation that changes nothing
    zeros = xp.zeros(rows, np.int64)
    return Packing(
        sizes=(rows,),
        tokens=rows,
        longest=1,
        order=same,
        inverse=same,
        grid=Grid((rows, 1), same, zeros),
        real=zeros + 1,
        previous=same,
        last=rows + same,
        reversal=same,
    )


@lru_cache(maxsize=16)
def _step_rows(sizes: tuple[int, ...]) -> tuple[StepRows, ...]:
    sequences, steps = sizes[0], []
    start = start_before = 0
    for size in sizes:
        tokens = slice(start, start + size)
        now = slice(sequences + start, sequences + start + size)
        steps.append(StepRows(tokens, now, slice(start_before, start_before + size)))
        start, start_before = tokens.stop, now.start
    return tuple(steps)


def spans(packing: Packing, cuts: Sequence[int] = ()) -> list[Span]:
    """Cut the steps into spans. A new span begins at each of the steps `cuts`."""
    steps = packing.steps
    cuts = [cut for cut in cuts if cut < len(steps)]  # a part of a batch may have fewer steps
    found = []
    for first, end in pairwise([0, *cuts, len(steps)]):
        rows = slice(steps[first].tokens.start, steps[end - 1].tokens.stop)
        found.append(Span(range(first, end), rows))
    return found


def span_grid(packing: Packing, span: Span) -> Grid:
    """The grid of one span's rows alone."""
    first, grid = span.steps.start, packing.grid
    shape = packing.sizes[first], len(span.steps)
    return Grid(shape, grid.sequence[span.rows], grid.position[span.rows] - first)


def unpack(x: Array, grid: Grid) -> Array:
    """Packed rows (N, ...) → a sequence a row (B, T, ...), padded with zeros."""
    padded: Array = array_module(x).zeros((*grid.shape, *x.shape[1:]), x.dtype)
    padded[grid.sequence, grid.position] = x
    return padded


def repack(padded: Array, grid: Grid) -> Array:
    """(B, T, ...) → (N, ...). Each of `unpack` and `repack` is the other's backward pass."""
    x: Array = padded[grid.sequence, grid.position]
    return x
