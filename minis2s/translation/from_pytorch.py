"""Bring in a classic model that was trained in PyTorch, or say how the weights differ from one."""

from collections.abc import Mapping, Sequence
from typing import Any

from minis2s.backend import Array, to_host
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, checked, wrong_type
from minis2s.model.config import ModelConfig
from minis2s.model.seq2seq import Seq2Seq
from minis2s.translation.translator import Translator

Tokens = Sequence[str] | Mapping[str, int] | Mapping[int, str]

PARTS = {"source": "encoder", "target": "decoder"}
CELLS = {4: "lstm", 3: "gru", 1: "rnn"}  # by the number of gates that are stacked in W_hh
CLASSIC = (
    "from_pytorch reads the model of the pytorch-seq2seq tutorial's notebook 1, with an LSTM, a "
    "GRU or an RNN: embedding and rnn in both encoder and decoder, and decoder.fc_out"
)


def from_pytorch(
    state_dict: Mapping[str, Any],
    source_tokens: Tokens,
    target_tokens: Tokens,
    *,
    tokenizer: str = "space",
    lowercase: bool | None = None,
    reverse_source: bool = False,
) -> Translator:
    """The tokens are lists in id order, or dicts with their ids. Sizes follow the tensors.

    By default, a side's text is lower-cased if its vocabulary has no capital letter.
    """
    tensors = _arrays(state_dict)
    source = _vocabulary("source_tokens", source_tokens, tokenizer, lowercase)
    target = _vocabulary("target_tokens", target_tokens, tokenizer, lowercase)
    source.reverse = checked("reverse_source", reverse_source, bool)
    model = Seq2Seq(_config(tensors))
    try:
        model.params.load(tensors)
    except InputError as error:
        raise InputError(f"the weights do not fit the classic model: {error}. {CLASSIC}") from None
    for (side, part), size in zip(PARTS.items(), (len(source), len(target)), strict=True):
        if size != (rows := len(tensors[f"{part}.embedding.weight"])):
            problem = f"{side}_tokens has {size:,} tokens, but its embedding has {rows:,} rows"
            raise InputError(f"{problem}: give the model's own vocabularies, the source's first")
    return Translator(model, source, target)


def _arrays(state_dict: object) -> dict[str, Array]:
    """NumPy's arrays, by their names without what DataParallel or torch.compile puts in front."""
    if not isinstance(state_dict, Mapping):
        expected = "what model.state_dict() returns, or what torch.load reads from a .pt file"
        raise wrong_type("state_dict", type(state_dict), expected)
    arrays = {}
    for key, tensor in state_dict.items():
        if isinstance(tensor, Mapping):
            inner = ", ".join(repr(k) for k, v in state_dict.items() if isinstance(v, Mapping))
            raise InputError(f"this checkpoint holds dicts ({inner}): give the model's state_dict")
        if hasattr(tensor, "detach"):  # it may be on a GPU, need a gradient or hold bfloat16
            tensor = tensor.detach().cpu().float()
        parts = [part for part in str(key).split(".") if part not in ("module", "_orig_mod")]
        arrays[".".join(parts)] = to_host(tensor)
    return arrays


def _vocabulary(name: str, tokens: Any, tokenizer: str, lowercase: bool | None) -> Vocabulary:
    # torchtext's Vocab has get_itos(), or in its older releases the list itos.
    tokens = tokens.get_itos() if hasattr(tokens, "get_itos") else getattr(tokens, "itos", tokens)
    if isinstance(tokens, Mapping):
        pairs = [(token, k) for k, token in tokens.items()] if 0 in tokens else tokens.items()
        by_id = {checked(f"each id in {name}", k, int): token for token, k in pairs}
        if by_id.keys() != set(range(len(tokens))):
            raise InputError(f"the ids in {name} must be 0 to {len(tokens) - 1:,}, each once")
        tokens = [by_id[k] for k in range(len(tokens))]
    vocabulary = Vocabulary(tokens, tokenizer, lowercase or False)
    if lowercase is None:
        vocabulary.lowercase = all(token == token.lower() for token in vocabulary.tokens)
    return vocabulary


def _config(tensors: dict[str, Array]) -> ModelConfig:
    def shape(name: str) -> tuple[int, ...]:
        if name not in tensors or tensors[name].ndim != 2:
            raise InputError(f"the weights lack {name}, and begin {list(tensors)[:3]}. {CLASSIC}")
        return tensors[name].shape

    sizes: dict[str, Any] = {}
    for side, part in PARTS.items():
        sizes[f"{side}_vocab_size"], sizes[f"{side}_embedding"] = shape(f"{part}.embedding.weight")
    stacked, hidden = shape("encoder.rnn.weight_hh_l0")
    if "encoder.rnn.weight_hh_l0_reverse" in tensors:
        raise InputError(f"the encoder is bidirectional, as in notebook 3. {CLASSIC}")
    if shape("decoder.rnn.weight_ih_l0")[1] == sizes["target_embedding"] + hidden:
        raise InputError(f"the decoder reads the context at each step, as in notebook 2. {CLASSIC}")
    layers = sum(name.startswith("encoder.rnn.weight_hh_l") for name in tensors)
    cell = CELLS.get(stacked // hidden, "lstm")
    return ModelConfig(cell=cell, hidden=hidden, layers=layers, **sizes)
