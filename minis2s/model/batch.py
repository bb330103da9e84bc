"""Token ids, checked and packed. Without the check, NumPy would take an id of −1 as the last one.

A sentence is "framed" once it has <sos> before it and <eos> after it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.errors import InputError
from minis2s.layers.packing import Packing, pack, plan_packing
from minis2s.model.config import ModelConfig
from minis2s.symbols import EOS, PAD, SOS

Sentences = Sequence[Sequence[int] | Array]


class Source(NamedTuple):
    ids: Array  # (N,) packed rows of <sos> x₁ … xₙ <eos>
    packing: Packing


class Batch(NamedTuple):
    """Sentence pairs as packed rows. `Seq2Seq.batch` makes one on the model's device."""

    source: Source
    inputs: Array  # (N,) packed rows of <sos> y₁ … yₘ: what teacher forcing feeds the decoder
    targets: Array  # (N,) packed rows of y₁ … yₘ <eos>: what the decoder should predict
    packing: Packing  # of inputs and targets


def pack_source(sources: Sequence[Array], config: ModelConfig, room: Array | None = None) -> Source:
    """Pack framed sources, on the host. With `room`, they get spare rows: see `plan_packing`."""
    packing = plan_packing(np.array([len(source) for source in sources]), room)
    ids = pack(sources, packing, PAD)
    check_ids(ids, config.source_vocab_size, "source")
    return Source(ids, packing)


def pack_batch(
    sources: Sequence[Array],
    targets: Sequence[Array],
    config: ModelConfig,
    source_room: Array | None = None,
    target_room: Array | None = None,
) -> Batch:
    """Pack framed pairs, on the host."""
    if len(sources) != len(targets):
        raise InputError(f"the batch has {len(sources)} sources but {len(targets)} targets")
    packing = plan_packing(np.array([len(target) - 1 for target in targets]), target_room)
    inputs = pack([target[:-1] for target in targets], packing, PAD)
    outputs = pack([target[1:] for target in targets], packing, PAD)
    for ids in (inputs, outputs):
        check_ids(ids, config.target_vocab_size, "target")
    return Batch(pack_source(sources, config, source_room), inputs, outputs, packing)


def framed(sentences: Sentences) -> list[Array]:
    """Put <sos> before each sentence and <eos> after it."""
    if len(sentences) == 0:
        raise InputError("a batch needs at least one sentence")
    return [np.array([SOS, *sentence, EOS]) for sentence in sentences]


def unpadded(padded: Any) -> list[Array]:
    """The columns of a [length, batch] array, each without the <pad>s at its end."""
    columns = [np.trim_zeros(column - PAD, "b") + PAD for column in host_ids(padded, 2).T]
    for index, column in enumerate(columns):
        if len(column) == 0:
            raise InputError(f"source {index} of the batch holds nothing but <pad>")
    return columns


def host_ids(ids: Any, dimensions: int) -> Array:
    """A caller's [length, batch] or [batch] ids as a NumPy array."""
    array = to_host(ids)
    if array.ndim != dimensions or array.size == 0 or array.dtype.kind not in "iu":
        expected = "[length, batch]" if dimensions == 2 else "[batch]"
        raise InputError(
            f"expected integer ids of shape {expected}, not {array.dtype} of shape {array.shape}"
        )
    return array.astype(np.int64)


def check_ids(ids: Array, vocab_size: int, side: str) -> None:
    if ids.dtype.kind not in "iu":
        raise InputError(f"{side} ids must be integers, not {ids.dtype}")
    for extreme in (ids.min(), ids.max()):
        if not 0 <= extreme < vocab_size:
            raise InputError(f"{side} id {extreme} is outside the vocabulary of {vocab_size}")
