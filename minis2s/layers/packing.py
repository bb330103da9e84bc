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
"""

from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module


class StepRows(NamedTuple):
    tokens: slice  # this step's rows in a packed array, (N, ...)
    now: slice  # the same rows in a state array, (B + N, ...)
    before: slice  # the rows of the same sequences one step earlier, in a state array


class Grid(NamedTuple):
    """The place of each packed row in a padded array, whose sequences are in the caller's order."""

    shape: tuple[int, int]  # (B, T)
    sequence: Array  # (N,)
    position: Array  # (N,)


class Packing(NamedTuple):
    sizes: tuple[int, ...]  # (T,) the number of rows at each step
    sequences: int  # B
    tokens: int  # the number of rows that are not spare
    longest: int  # the number of tokens in the longest sequence
    order: Array | slice  # (B,) x[order] puts per-sequence rows longest first
    inverse: Array | slice  # (B,) x[inverse] puts them back in the caller's order
    last: Array | slice  # (B,) h[last] is each sequence's h at its end, in the caller's order
    grid: Grid
    real: Array  # (N,) 1 for a token, and 0 for a spare row
    reversal: Array  # (N,) x[reversal] has each sequence's tokens backwards; spare rows stay

    @property
    def steps(self) -> list[StepRows]:
        steps = []
        start = start_before = 0
        for size in self.sizes:
            tokens = slice(start, start + size)
            now = slice(self.sequences + start, self.sequences + start + size)
            steps.append(StepRows(tokens, now, slice(start_before, start_before + size)))
            start, start_before = tokens.stop, now.start
        return steps


def plan_packing(lengths: Array, room: Array | None = None) -> Packing:
    """The packing of sequences of these lengths, in NumPy arrays.

    `room` adds spare rows: the longest sequence gets room[0] rows, the next room[1], and so on.
    """
    order = np.argsort(-lengths, kind="stable")
    inverse = np.argsort(order)
    lengths = lengths[order]
    room = lengths if room is None else room
    sequences, steps = len(lengths), int(room[0])

    has_row = np.arange(steps)[:, None] < room  # (T, B)
    step, rank = np.nonzero(has_row)  # of each packed row; the longest sequence has rank 0
    sizes = has_row.sum(axis=1)
    first_row = np.cumsum(sizes) - sizes  # of each step
    real = step < lengths[rank]

    mirrored_step = np.where(real, lengths[rank] - 1 - step, step)
    first_state_row = np.concatenate([[0], sequences + first_row])  # after 0, 1, 2, ... tokens
    last = first_state_row[lengths] + np.arange(sequences)
    return Packing(
        sizes=tuple(sizes.tolist()),
        sequences=sequences,
        tokens=int(lengths.sum()),
        longest=int(lengths[0]),
        order=order,
        inverse=inverse,
        last=last[inverse],
        grid=Grid((sequences, steps), order[rank], step),
        real=real.astype(np.int64),
        reversal=first_row[mirrored_step] + rank,
    )


def starting_from(initial: tuple[Array, ...], packing: Packing) -> tuple[Array, ...]:
    """State arrays (B + N, H), of which only the rows of the initial state are filled."""
    xp, rows = array_module(initial[0]), packing.sequences + sum(packing.sizes)
    states = tuple(xp.empty((rows, part.shape[1]), part.dtype) for part in initial)
    for state, part in zip(states, initial, strict=True):
        state[: packing.sequences] = part[packing.order]
    return states


def ending_with(final: tuple[Array, ...], packing: Packing) -> tuple[Array, ...]:
    """State arrays (B + N, H) with `final` at each sequence's last token, and zeros elsewhere."""
    xp, rows = array_module(final[0]), packing.sequences + sum(packing.sizes)
    states = tuple(xp.zeros((rows, part.shape[1]), part.dtype) for part in final)
    for state, part in zip(states, final, strict=True):
        state[packing.last] = part
    return states
