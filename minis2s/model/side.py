"""What the encoder and the decoder have in common: an embedding under a recurrent stack."""

from collections.abc import Sequence
from typing import NamedTuple

from minis2s.backend import Array, array_module
from minis2s.layers.bptt import RecurrentWeights, Step
from minis2s.layers.cell import Cell, State
from minis2s.layers.embedding import EmbeddingCache, embedding_backward, embedding_forward
from minis2s.layers.linear import LinearWeights
from minis2s.layers.stack import Masks, stack_backward, stack_forward
from minis2s.model.cells import find_cell
from minis2s.model.config import ModelConfig
from minis2s.model.params import Parameters
from minis2s.model.shapes import layer_suffixes


class SideCache(NamedTuple):
    ids: Array  # (N,) the tokens that were fed
    masks: Masks
    steps: list[list[Step]]  # steps[layer][t]; a bidirectional layer counts as two
    reversal: Array | None = None  # (N,) if it is bidirectional


class Side:
    """States are (L, B, D·H) here, with the sequences in packed order: longest first."""

    name: str

    def __init__(self, config: ModelConfig, params: Parameters) -> None:
        self.config = config
        self.params = params
        self.cell: Cell = find_cell(config.cell)

    def read(
        self,
        ids: Array,
        sizes: Sequence[int],
        initial: State,
        masks: Masks | None,
        reversal: Array | None = None,
    ) -> tuple[Array, State, SideCache]:
        """Feed a span of packed ids. Return the top layer's h, the final state and the cache."""
        masks, weights = masks or [None] * self.config.layers, self._rnn(self.params)
        x, _ = embedding_forward(ids, self._table(self.params), self.config.embedding_scale)
        y, final, steps = stack_forward(x, sizes, initial, masks, weights, self.cell, reversal)
        return y, final, SideCache(ids, masks, steps, reversal)

    def read_backward(
        self, dy: Array, dfinal: State, cache: SideCache, grads: Parameters, tied: bool = False
    ) -> State:
        """Write this side's gradients, and return that of its initial state."""
        weights, dweights = self._rnn(self.params), self._rnn(grads)
        dx, dinitial = stack_backward(
            dy, dfinal, cache.steps, cache.masks, weights, self.cell, dweights, cache.reversal
        )
        embedding_cache = EmbeddingCache(cache.ids, self.config.embedding_scale)
        embedding_backward(dx, embedding_cache, self._table(grads), add=tied)
        return dinitial

    def _zeros(self, *shape: int) -> Array:
        """Zeros of shape (*shape, D·H)."""
        xp = array_module(self.params.flat)
        width = self.config.directions(self.name) * self.config.hidden
        zeros: Array = xp.zeros((*shape, width), self.config.dtype)
        return zeros

    def _zero_state(self, sequences: int) -> State:
        return tuple(self._zeros(self.config.layers, sequences) for _ in self.cell.states)

    def _table(self, tensors: Parameters) -> Array:
        return tensors[f"{self.name}.embedding.weight"]

    def _rnn(self, tensors: Parameters) -> list[RecurrentWeights]:
        def linear(suffix: str) -> LinearWeights:
            prefix = f"{self.name}.rnn"
            return LinearWeights(
                tensors[f"{prefix}.weight_{suffix}"], tensors[f"{prefix}.bias_{suffix}"]
            )

        return [
            RecurrentWeights(linear(f"ih_{suffix}"), linear(f"hh_{suffix}"))
            for suffix in layer_suffixes(self.name, self.config)
        ]
