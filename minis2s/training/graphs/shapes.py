"""Choose shapes with spare rows, so that a few recorded graphs can hold most batches.

A side's shape is its room: the number of rows for the longest sentence, for the second longest,
and so on.
"""

from typing import NamedTuple

import numpy as np

from minis2s.backend import Array

ROWS_PER_STEP = 50  # a time step's launches take about as long as the arithmetic of this many rows
MOST_WASTE = 0.3  # a shape may cost this share more than the batch that it holds


class Shape(NamedTuple):
    source: Array  # (B,) the longest first
    target: Array  # (B,)

    @classmethod
    def exact(cls, source_lengths: Array, target_lengths: Array) -> "Shape":
        return cls(np.sort(source_lengths)[::-1], np.sort(target_lengths)[::-1])

    def roomier(self) -> "Shape":
        """Each sentence gets the room of a somewhat longer one, and one more row."""
        longer = np.arange(len(self.source)) * 3 // 4  # sentence 8 gets the room of sentence 6
        return Shape(self.source[longer] + 1, self.target[longer] + 1)

    def holds(self, other: "Shape") -> bool:
        if len(self.source) != len(other.source):
            return False
        return bool((self.source >= other.source).all() and (self.target >= other.target).all())

    def cost(self) -> int:
        """An estimate of a step's time, in rows."""
        return sum(int(room.sum()) + ROWS_PER_STEP * int(room[0]) for room in self)
