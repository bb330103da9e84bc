"""Bring in a classic model that was trained in PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minis2s.arguments import wrong_type
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError
from minis2s.model.config import ModelConfig
from minis2s.model.seq2seq import Seq2Seq
from minis2s.translation.translator import Translator


def from_pytorch(
    state_dict: Mapping[str, Any],
    source_tokens: Sequence[str],
    target_tokens: Sequence[str],
    *,
    tokenizer: str = "space",
    lowercase: bool = True,
) -> Translator:
    """The tokens are in id order, from <unk>, <pad>, <sos>, <eos>. Sizes follow the tensors."""
    if not isinstance(state_dict, Mapping):
        raise wrong_type("state_dict", type(state_dict), "what model.state_dict() returns")
    tensors = {name: _readable(tensor) for name, tensor in state_dict.items()}
    source = Vocabulary(source_tokens, tokenizer, lowercase)
    target = Vocabulary(target_tokens, tokenizer, lowercase)

    def width(name: str) -> int:
        if name not in tensors or np.ndim(tensors[name]) != 2:
            raise InputError(f"the weights lack {name}: expected those of the classic model")
        return int(np.shape(tensors[name])[1])

    config = ModelConfig(
        source_vocab_size=len(source),
        target_vocab_size=len(target),
        source_embedding=width("encoder.embedding.weight"),
        target_embedding=width("decoder.embedding.weight"),
        hidden=width("encoder.rnn.weight_hh_l0"),
        layers=sum(name.startswith("decoder.rnn.weight_hh_l") for name in state_dict),
    )
    model = Seq2Seq(config)
    model.params.load(tensors)
    return Translator(model, source, target)


def _readable(tensor: Any) -> Any:
    """NumPy cannot read a PyTorch tensor that is on a GPU, needs a gradient or holds bfloat16."""
    return tensor.detach().cpu().float() if hasattr(tensor, "detach") else tensor
