"""Token ids, checked and packed.

A sentence is "framed" once it has <sos> before it and <eos> after it.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, require_ids
from minis2s.errors import InputError
from minis2s.layers.packing import Grid, Packing, plan_packing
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
    ids = _packed(sources, packing)
    require_ids("source id", ids, config.source_vocab_size)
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
    inputs = _packed([target[:-1] for target in targets], packing)
    outputs = _packed([target[1:] for target in targets], packing)
    for ids in (inputs, outputs):
        require_ids("target id", ids, config.target_vocab_size)
    return Batch(pack_source(sources, config, source_room), inputs, outputs, packing)


def framed(sentences: Sentences) -> list[Array]:
    """Put <sos> before each sentence and <eos> after it."""
    if len(sentences) == 0:
        raise InputError("a batch needs at least one sentence")
    return [np.array([SOS, *sentence, EOS]) for sentence in sentences]


def single_step(sentences: int, beam: int, xp: ModuleType) -> Packing:
    """The packing of one step of a search, made on the device.

    Each sentence has `beam` consecutive rows. In the grid they share a sequence, so they all attend
    to that sentence's memory.
    """
    count = sentences * beam
    rows = xp.arange(count)
    return Packing(
        sizes=(count,),
        sequences=count,
        tokens=count,
        longest=1,
        order=slice(None),
        inverse=slice(None),
        last=slice(count, None),
        grid=Grid((sentences, beam), sequence=rows // beam, position=rows % beam),
        real=xp.ones(count, np.int64),
        reversal=rows,
    )


def _packed(sentences: Sequence[Array], packing: Packing) -> Array:
    """The sentences' ids as packed rows. Spare rows hold <pad>."""
    lengths = np.array([len(sentence) for sentence in sentences])
    starts = np.cumsum(lengths) - lengths  # when they are laid end to end
    places = starts[packing.grid.sequence] + packing.grid.position
    return np.where(packing.real, np.concatenate(sentences)[places * packing.real], PAD)
