"""The weights of a time loop, and its cache.

Shapes: N tokens, n rows of one step, E input features, H hidden units, G gates.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from minis2s.backend import Array
from minis2s.layers.feedforward import LinearWeights
from minis2s.layers.packing import Packing


class RecurrentWeights(NamedTuple):
    ih: LinearWeights  # input to gates: W_ih (G·H, E) and b_ih (G·H,)
    hh: LinearWeights  # hidden state to gates: W_hh (G·H, H) and b_hh (G·H,)

    @property
    def cell(self) -> Mapping[str, Array]:
        return {}


class WeightsWithCell(NamedTuple):
    ih: LinearWeights
    hh: LinearWeights
    cell: Mapping[str, Array]  # the cell's own weights, such as those of a peephole


LoopWeights: TypeAlias = RecurrentWeights | WeightsWithCell


class Step(NamedTuple):
    x: Array  # (n, E)
    h_prev: Array  # (n, H)
    cell_cache: Any


@dataclass(eq=False, repr=False)
class LoopCache:
    """`cache[t]` shows a reader the part that belongs to step t."""

    packing: Packing
    weights: LoopWeights
    x: Array  # (N, E)
    h_prev: Array  # (N, H)
    cell_caches: list[Any]  # one for each step

    @cached_property
    def _steps(self) -> list[Step]:
        steps = zip(self.packing.steps, self.cell_caches, strict=True)
        return [Step(self.x[rows.tokens], self.h_prev[rows.tokens], own) for rows, own in steps]

    def __getitem__(self, t: int) -> Step:
        return self._steps[t]

    def __len__(self) -> int:
        return len(self.cell_caches)
