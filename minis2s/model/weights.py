"""The model's tensors as a tree. The code reaches a tensor through the tree, never by its name.

Names are for files and for users. They and the shapes are those of the equivalent PyTorch modules.

Shapes: V vocabulary, E embedding, H hidden units, G gates, M features of the encoder's output,
F features that the output layer reads.
"""

from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.layers.bptt import LayerWeights
from minis2s.layers.cell_weights import initial_weights
from minis2s.layers.linear import LinearWeights
from minis2s.model.cells import find_cell
from minis2s.model.config import ModelConfig

Shapes = dict[str, tuple[int, ...]]


class SideWeights(NamedTuple):
    embedding: Array  # (V, E)
    layers: list[list[LayerWeights]]  # [layer][direction]


class EncoderWeights(NamedTuple):
    side: SideWeights
    bridges: list[LinearWeights]  # (H, M), for each array of the state; only if bidirectional
    keys: Array | None  # (H, M); only with attention


class ReadoutWeights(NamedTuple):
    query: LinearWeights | None  # (H, H); only with additive attention
    score: Array | None  # (1, H); likewise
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
    def recurrent(self) -> list[LayerWeights]:
        """The weights of every time loop, in the order of the forward pass."""
        return [one for side in self.sides for directions in side.layers for one in directions]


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
        return EncoderWeights(side, bridges, keys)

    def _decoder(self) -> DecoderWeights:
        config, vocab_size = self.config, self.config.target_vocab_size
        hidden, memory = config.hidden, config.directions("encoder") * config.hidden
        side = self._side("decoder", vocab_size, config.target_embedding)
        query = score = readout = None
        if config.attention == "additive":
            query = self._linear("decoder.query", hidden, hidden)
            score = self._tensor("decoder.score.weight", 1, hidden)
        if config.attention != "none":
            combine = self._linear("decoder.combine", config.features, hidden + memory)
            readout = ReadoutWeights(query, score, combine)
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
            layers.append([self._layer(side, f"l{layer}{ending}", width) for ending in endings])
            width = len(endings) * self.config.hidden
        return SideWeights(embedding, layers)

    def _layer(self, side: str, suffix: str, inputs: int) -> LayerWeights:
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
        return LayerWeights(LinearWeights(w_ih, b_ih), LinearWeights(w_hh, b_hh), own)

    def _linear(self, name: str, outputs: int, inputs: int) -> LinearWeights:
        weight = self._tensor(f"{name}.weight", outputs, inputs)
        return LinearWeights(weight, self._tensor(f"{name}.bias", outputs))

    def _tensor(self, name: str, *shape: int) -> Any:
        self.shapes[name] = shape
        return name
