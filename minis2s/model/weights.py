"""The model's tensors: their tree, their names and their shapes.

The code reaches a tensor through the tree. Names are for files and for users. They and the shapes
are those of the equivalent PyTorch modules.

Shapes: V vocabulary, E embedding, H hidden units, G gates, M features of the encoder's output,
F features that the output layer reads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, Shapes
from minis2s.cells import find_cell, initial_weights
from minis2s.layers.attention import ATTENTIONS
from minis2s.layers.bidirectional import Directions, loops
from minis2s.layers.feedforward import LinearWeights
from minis2s.layers.loop_types import WeightsWithCell
from minis2s.model.config import ModelConfig


class SideWeights(NamedTuple):
    embedding: Array  # (V, E)
    layers: list[Any]  # for each layer, its time loop's weights, or those of both Directions

    @property
    def recurrent(self) -> list[WeightsWithCell]:
        """The weights of every time loop. A reverse direction follows its onward one."""
        return loops(self.layers)


class ContextWeights(NamedTuple):
    bridges: list[LinearWeights]  # (H, M), for each array of the state; only if bidirectional
    keys: Array | None  # (H, M); only with attention


class EncoderWeights(NamedTuple):
    side: SideWeights
    context: ContextWeights | None  # None in the classic model


class ReadoutWeights(NamedTuple):
    query: LinearWeights | None  # (H, H); only for a score that projects its queries
    score: list[Array]  # the score's own weights
    combine: LinearWeights  # (F, H + M)


class DecoderWeights(NamedTuple):
    side: SideWeights
    readout: ReadoutWeights | None  # only with attention
    output: LinearWeights  # (V, F); with tied weights, its matrix is the embedding


class Weights(NamedTuple):
    encoder: EncoderWeights
    decoder: DecoderWeights

    @property
    def sides(self) -> tuple[SideWeights, SideWeights]:
        return self.encoder.side, self.decoder.side

    @property
    def recurrent(self) -> list[WeightsWithCell]:
        """The weights of every time loop, in the order of the forward pass."""
        return self.encoder.side.recurrent + self.decoder.side.recurrent


class Layout:
    """Every tensor's name and shape, in the order of the flat buffer."""

    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.shapes: Shapes = {}
        self.names = Weights(self._encoder(), self._decoder())  # the tree, with names as leaves

    def _encoder(self) -> EncoderWeights:
        config = self.config
        hidden, memory = config.hidden, config.directions("encoder") * config.hidden
        side = self._side("encoder", config.source_vocab_size, config.source_embedding)
        bridges, keys = [], None
        if config.bidirectional:
            for state in find_cell(config.cell).states:
                bridges.append(self._linear(f"encoder.bridge_{state}", hidden, memory))
        if config.attention != "none":
            keys = self._tensor("encoder.keys.weight", hidden, memory)
        is_classic = not bridges and keys is None
        return EncoderWeights(side, None if is_classic else ContextWeights(bridges, keys))

    def _decoder(self) -> DecoderWeights:
        config, vocab_size = self.config, self.config.target_vocab_size
        hidden, memory = config.hidden, config.directions("encoder") * config.hidden
        side = self._side("decoder", vocab_size, config.target_embedding)
        readout = None
        if score := ATTENTIONS[config.attention]:
            query = self._linear("decoder.query", hidden, hidden) if score.projects else None
            shapes = score.weights(hidden).items()
            own = [self._tensor(f"decoder.score.{name}", *shape) for name, shape in shapes]
            combine = self._linear("decoder.combine", config.features, hidden + memory)
            readout = ReadoutWeights(query, own, combine)
        if config.tie_weights:
            output = LinearWeights(side.embedding, self._tensor("decoder.fc_out.bias", vocab_size))
        else:
            output = self._linear("decoder.fc_out", vocab_size, config.features)
        return DecoderWeights(side, readout, output)

    def _side(self, side: str, vocab_size: int, width: int) -> SideWeights:
        embedding = self._tensor(f"{side}.embedding.weight", vocab_size, width)
        endings = ("", "_reverse")[: self.config.directions(side)]
        layers = []
        for layer in range(self.config.layers):
            own = [self._layer(side, f"l{layer}{ending}", width) for ending in endings]
            layers.append(Directions(*own) if len(own) == 2 else own[0])
            width = len(endings) * self.config.hidden
        return SideWeights(embedding, layers)

    def _layer(self, side: str, suffix: str, inputs: int) -> WeightsWithCell:
        cell, hidden = find_cell(self.config.cell), self.config.hidden
        gates = len(cell.gates) * hidden
        w_ih = self._tensor(f"{side}.rnn.weight_ih_{suffix}", gates, inputs)
        w_hh = self._tensor(f"{side}.rnn.weight_hh_{suffix}", gates, hidden)
        b_ih = self._tensor(f"{side}.rnn.bias_ih_{suffix}", gates)
        b_hh = self._tensor(f"{side}.rnn.bias_hh_{suffix}", gates)
        own = {
            name: self._tensor(f"{side}.rnn.cell_{name}_{suffix}", *value.shape)
            for name, value in initial_weights(cell, hidden, np.random.default_rng(0)).items()
        }
        return WeightsWithCell(LinearWeights(w_ih, b_ih), LinearWeights(w_hh, b_hh), own)

    def _linear(self, name: str, outputs: int, inputs: int) -> LinearWeights:
        weight = self._tensor(f"{name}.weight", outputs, inputs)
        return LinearWeights(weight, self._tensor(f"{name}.bias", outputs))

    def _tensor(self, name: str, *shape: int) -> Any:
        self.shapes[name] = shape
        return name


def count_entries(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())
