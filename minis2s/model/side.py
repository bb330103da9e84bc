"""What the encoder and the decoder have in common: an embedding, then a stack of time loops.

Shapes: N packed rows, H hidden units. A side's state is a list with a State for each layer.

`reuse=True` lets a cache keep an array without a copy. So the model writes `x = x + y`, never `+=`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from minis2s import layers
from minis2s.backend import Array
from minis2s.layers.bidirectional import bidirectional_backward, bidirectional_forward, loops
from minis2s.layers.cell import Cell, State
from minis2s.layers.door import recurrent_backward, recurrent_forward
from minis2s.layers.feedforward import DropoutCache, EmbeddingCache
from minis2s.layers.loop_types import LoopCache
from minis2s.layers.packing import Packing
from minis2s.model.weights import SideWeights


class SideCache(NamedTuple):
    weights: SideWeights
    cell: Cell
    embedding: EmbeddingCache  # with the ids that were fed
    layers: tuple[tuple[DropoutCache, Any], ...]  # each layer's dropout and time loop

    @property
    def steps(self) -> list[LoopCache]:
        """`steps[k][t]` is step t of time loop k. A reverse direction follows its onward one."""
        return loops([steps for _, steps in self.layers])


@dataclass
class Side:
    cell: Cell
    embedding_scale: float
    bidirectional: bool = False
    tied: bool = False  # the output layer uses the embedding's table too

    def forward(
        self,
        ids: Array,
        packing: Packing,
        initials: Sequence[State | None],
        weights: SideWeights,
        masks: Sequence[Array | None],
    ) -> tuple[Array, list[State], SideCache]:
        """Return the top layer's h (N, H), and the final state."""
        loop_forward: Any = bidirectional_forward if self.bidirectional else recurrent_forward
        finals, caches = [], []
        table, scale = weights.embedding, self.embedding_scale
        x, embedding = layers.embedding_forward(ids, table, scale, reuse=True)
        for k, layer in enumerate(weights.layers):
            x, dropout = layers.dropout_forward(x, masks[k] if masks else None, reuse=True)
            y, final, steps = loop_forward(x, packing, initials[k], layer, self.cell, reuse=True)
            x = y  # this layer's output is the next one's input
            finals.append(final)
            caches.append((dropout, steps))
        return x, finals, SideCache(weights, self.cell, embedding, tuple(caches))

    def backward(
        self,
        dx: Array,
        dfinals: Sequence[State | None],
        cache: SideCache,
        grads: SideWeights,
        truncate: int,
    ) -> list[State]:
        """Return the gradient of the initial state."""
        loop_backward: Any = bidirectional_backward if self.bidirectional else recurrent_backward
        dinitials = []
        for k, (dropout, steps) in reversed(list(enumerate(cache.layers))):
            layer, dlayer = cache.weights.layers[k], grads.layers[k]
            dy = dx
            dx, dinitial = loop_backward(dy, dfinals[k], steps, layer, cache.cell, dlayer, truncate)
            dx = layers.dropout_backward(dx, dropout)
            dinitials.append(dinitial)
        layers.embedding_backward(dx, cache.embedding, grads.embedding, add=self.tied)
        return dinitials[::-1]
