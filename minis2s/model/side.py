"""What the encoder and the decoder have in common: an embedding under a recurrent stack."""

from collections.abc import Sequence
from typing import NamedTuple

from minis2s.backend import Array, array_module
from minis2s.layers.bptt import RecurrentWeights, Step
from minis2s.layers.cell import Cell, State
from minis2s.layers.embedding import EmbeddingCache, embedding_backward, embedding_forward
from minis2s.layers.linear import LinearWeights
from minis2s.layers.stack import Masks, stack_backward, stack_forward
from minis2s.model.config import CELLS, ModelConfig
from minis2s.model.params import Parameters, Shapes


class SideCache(NamedTuple):
    ids: Array  # (N,) the tokens that were fed
    masks: Masks
    steps: list[list[Step]]  # steps[layer][t]


def side_shapes(side: str, vocab_size: int, embedding: int, config: ModelConfig) -> Shapes:
    """The names and shapes of PyTorch's `Embedding` and `LSTM`."""
    gates = len(CELLS[config.cell].gates) * config.hidden
    shapes: Shapes = {f"{side}.embedding.weight": (vocab_size, embedding)}
    for layer in range(config.layers):
        shapes[f"{side}.rnn.weight_ih_l{layer}"] = (gates, config.hidden if layer else embedding)
        shapes[f"{side}.rnn.weight_hh_l{layer}"] = (gates, config.hidden)
        shapes[f"{side}.rnn.bias_ih_l{layer}"] = (gates,)
        shapes[f"{side}.rnn.bias_hh_l{layer}"] = (gates,)
    return shapes


class Side:
    """States are (L, B, H) here, with the sequences in packed order: longest first."""

    name: str

    def __init__(self, config: ModelConfig, params: Parameters) -> None:
        self.config = config
        self.params = params
        self.cell: Cell = CELLS[config.cell]

    def _read(
        self, ids: Array, sizes: Sequence[int], initial: State, masks: Masks | None
    ) -> tuple[Array, State, SideCache]:
        """Feed a span of packed ids. Return the top layer's h, the final state and the cache."""
        masks = masks or [None] * self.config.layers
        x, _ = embedding_forward(ids, self._table(self.params))
        y, final, steps = stack_forward(x, sizes, initial, masks, self._rnn(self.params), self.cell)
        return y, final, SideCache(ids, masks, steps)

    def _read_backward(
        self, dy: Array, dfinal: State, cache: SideCache, grads: Parameters
    ) -> State:
        """Write this side's gradients, and return that of its initial state."""
        weights, dweights = self._rnn(self.params), self._rnn(grads)
        dx, dinitial = stack_backward(
            dy, dfinal, cache.steps, cache.masks, weights, self.cell, dweights
        )
        embedding_backward(dx, EmbeddingCache(cache.ids), self._table(grads))
        return dinitial

    def _zeros(self, *shape: int) -> Array:
        """Zeros of shape (*shape, H)."""
        xp = array_module(self.params.flat)
        zeros: Array = xp.zeros((*shape, self.config.hidden), self.config.dtype)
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
            RecurrentWeights(linear(f"ih_l{layer}"), linear(f"hh_l{layer}"))
            for layer in range(self.config.layers)
        ]


def select(state: State, sequences: Array) -> State:
    """Pick or reorder the sequences of a state."""
    return tuple(part.take(sequences, axis=1) for part in state)
