"""The shape of a model."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from minis2s.cells import find_cell
from minis2s.errors import InputError, check_fields, option, require_at_least
from minis2s.layers.attention import ATTENTIONS
from minis2s.symbols import SPECIALS

DTYPES = ("float32", "float64")
MAX_LAYERS = 1000  # far more than can be trained, so more must be a typing error
INITIAL_RANGE = 0.08  # weights start uniform in ± this


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """What can be chosen before the data is known. The defaults are the classic model's."""

    cell: str = option("lstm", "lstm, gru, rnn, or a cell from --cell-file")
    layers: int = option(2, "layers in the encoder and in the decoder", least=1)
    hidden: int = option(512, "width of the hidden state", least=1)
    source_embedding: int = option(256, "width of the source embedding", least=1)
    target_embedding: int = option(256, "width of the target embedding", least=1)
    embedding_range: float = option(INITIAL_RANGE, "embeddings start uniform in +/- X", least=0)
    embedding_scale: float = option(1.0, "multiply the embeddings by X", least=0)
    bidirectional: bool = option(False, "the encoder reads in both directions")
    attention: str = option("none", "how attention scores the source", choices=ATTENTIONS)
    tie_weights: bool = option(False, "the target embedding is the output layer's weight too")
    dropout: float = option(0.5, "dropout on embeddings and between layers")
    dtype: str = option("float32", "floating-point precision", choices=DTYPES)

    def __post_init__(self) -> None:
        dtype: object = self.dtype
        if isinstance(dtype, np.dtype) or dtype is np.float32 or dtype is np.float64:
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)  # files hold the name
        check_fields(self)
        find_cell(self.cell)
        if self.layers > MAX_LAYERS:
            raise InputError(f"layers must be at most {MAX_LAYERS}, not {self.layers}")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        if self.tie_weights and self.features != self.target_embedding:
            rule = f"as wide as the hidden state, {self.hidden}, not {self.target_embedding}"
            raise InputError(f"tied weights need --attention, or a target embedding {rule}")

    @classmethod
    def with_plain_switches(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """Turn each saved switch into a bool. A file may hold any value that is true or false."""
        switches = [field.name for field in fields(cls) if field.type is bool]
        return saved | {name: bool(saved[name]) for name in switches if name in saved}

    @property
    def features(self) -> int:
        """The width of what the output layer reads."""
        return self.hidden if self.attention == "none" else self.target_embedding

    def directions(self, side: str) -> int:
        return 2 if self.bidirectional and side == "encoder" else 1

    def architecture(self) -> dict[str, Any]:
        """The fields of this class alone, without those that a subclass adds."""
        return {field.name: getattr(self, field.name) for field in fields(Architecture)}


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Architecture):
    """An architecture, and the sizes of its vocabularies with their four special tokens."""

    source_vocab_size: int
    target_vocab_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("source_vocab_size", self.source_vocab_size, len(SPECIALS))
        require_at_least("target_vocab_size", self.target_vocab_size, len(SPECIALS))
