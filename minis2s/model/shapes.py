"""Every tensor's name and shape, as the equivalent PyTorch modules have them."""

from minis2s.layers.linear import LinearWeights
from minis2s.model.cells import find_cell
from minis2s.model.config import ModelConfig
from minis2s.model.params import Parameters, Shapes


def parameter_shapes(config: ModelConfig) -> Shapes:
    hidden, attends = config.hidden, config.attention != "none"
    memory = config.directions("encoder") * hidden

    shapes = _side("encoder", config.source_vocab_size, config.source_embedding, config)
    if config.bidirectional:
        for state in find_cell(config.cell).states:
            shapes |= _linear(f"encoder.bridge_{state}", hidden, memory)
    if attends:
        shapes["encoder.keys.weight"] = (hidden, memory)

    shapes |= _side("decoder", config.target_vocab_size, config.target_embedding, config)
    if config.attention == "additive":
        shapes |= _linear("decoder.query", hidden, hidden) | {"decoder.score.weight": (1, hidden)}
    if attends:
        shapes |= _linear("decoder.combine", config.features, hidden + memory)
    shapes |= _linear("decoder.fc_out", config.target_vocab_size, config.features)
    if config.tie_weights:
        del shapes["decoder.fc_out.weight"]
    return shapes


def linear_weights(tensors: Parameters, name: str) -> LinearWeights:
    return LinearWeights(tensors[f"{name}.weight"], tensors[f"{name}.bias"])


def layer_suffixes(side: str, config: ModelConfig) -> list[str]:
    """How the names of each recurrent layer's tensors end, in the order of a stack."""
    directions = ("", "_reverse")[: config.directions(side)]
    return [f"l{layer}{direction}" for layer in range(config.layers) for direction in directions]


def _side(side: str, vocab_size: int, embedding: int, config: ModelConfig) -> Shapes:
    gates, directions = len(find_cell(config.cell).gates) * config.hidden, config.directions(side)
    shapes: Shapes = {f"{side}.embedding.weight": (vocab_size, embedding)}
    for k, suffix in enumerate(layer_suffixes(side, config)):
        inputs = embedding if k < directions else directions * config.hidden
        shapes[f"{side}.rnn.weight_ih_{suffix}"] = (gates, inputs)
        shapes[f"{side}.rnn.weight_hh_{suffix}"] = (gates, config.hidden)
        shapes[f"{side}.rnn.bias_ih_{suffix}"] = (gates,)
        shapes[f"{side}.rnn.bias_hh_{suffix}"] = (gates,)
    return shapes


def _linear(name: str, outputs: int, inputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}
