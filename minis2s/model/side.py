"""What the encoder and the decoder have in common: an embedding, then recurrent layers.

Shapes: N packed rows, B sequences, L layers, H hidden units, D directions. Each array of a state
is (L, B, D·H), with the sequences in packed order: the longest first.
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module
from minis2s.layers.bptt import LayerCache
from minis2s.layers.cell import Cell, State
from minis2s.layers.embedding import EmbeddingCache, embedding_backward, look_up
from minis2s.layers.packing import Packing, Span
from minis2s.layers.recurrent import Step, as_steps
from minis2s.layers.stack import Masks, StackLayer, stack_backward, stack_begin, stack_forward
from minis2s.model.config import ModelConfig
from minis2s.model.noise import NudgedCells
from minis2s.model.weights import SideWeights


class SideCache(NamedTuple):
    packing: Packing
    table: Array
    embedding: EmbeddingCache  # with the ids that are fed
    layers: list[StackLayer]

    @property
    def recurrent(self) -> list[LayerCache]:
        """Layer by layer, and within a layer the reverse direction second."""
        return [cache for layer in self.layers for cache in layer.directions]

    @property
    def steps(self) -> list[list[Step]]:
        """The same caches step by step: `steps[k][t]` is step t of `recurrent[k]`."""
        return [as_steps(cache) for cache in self.recurrent]


class Side:
    def __init__(self, config: ModelConfig, cell: Cell, directions: int) -> None:
        self.config = config
        self.cell = cell
        self.directions = directions

    def begin(
        self,
        ids: Array,
        packing: Packing,
        initial: State,
        weights: SideWeights,
        masks: Masks,
        nudges: NudgedCells | None,
    ) -> SideCache:
        """A cache for all the steps, which `forward` fills one span at a time."""
        masks = masks or [None] * self.config.layers
        layers = stack_begin(packing, initial, masks, weights.layers, self.cell)
        for (layer, direction, step), cell in (nudges or {}).items():
            layers[layer].directions[direction].nudged[step] = cell
        embedding = EmbeddingCache(ids, self.config.embedding_scale)
        return SideCache(packing, weights.embedding, embedding, layers)

    def forward(self, span: Span, cache: SideCache) -> Array:
        """Feed one span's ids, and return the top layer's h."""
        x = look_up(cache.embedding.ids[span.rows], cache.table, cache.embedding.scale)
        return stack_forward(x, span, cache.layers)

    def backward(
        self,
        dy: Array,
        dfinal: State,
        cache: SideCache,
        grads: SideWeights,
        truncate: int,
        tied: bool = False,
    ) -> State:
        """Write this side's gradients, and return that of its initial state."""
        dx, dinitial = stack_backward(dy, dfinal, cache.layers, grads.layers, truncate)
        embedding_backward(dx, cache.embedding, grads.embedding, add=tied)
        return dinitial

    def zero_state(self, packing: Packing) -> State:
        xp, config = array_module(packing.last), self.config
        shape = config.layers, packing.sizes[0], self.directions * config.hidden
        return tuple(xp.zeros(shape, config.dtype) for _ in self.cell.states)
