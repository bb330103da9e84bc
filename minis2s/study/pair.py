"""One sentence pair, run through a float64 copy of the model, without dropout.

A batch may hold many copies of the pair, so that one pass can try many nudges or backpropagate
many losses. The copies have equal lengths, so step t of copy k is packed row t · C + k.

Shapes: C copies, T target steps.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from minis2s.backend import Array, array_module, device_of, map_leaves, to_device, to_host
from minis2s.data.datasets import PathLike
from minis2s.data.vocabulary import Vocabulary
from minis2s.diagnosis.frozen import FrozenBatch
from minis2s.diagnosis.sites import Nudges
from minis2s.errors import InputError, Seed, checked
from minis2s.layers.cell import State
from minis2s.model.batch import pack_batch
from minis2s.model.noise import Noise
from minis2s.model.search import Progress, greedy_search
from minis2s.model.seq2seq import Seq2Seq, copy_model
from minis2s.model.side import Side
from minis2s.study.equations import recognise
from minis2s.symbols import EOS, SOS, SPECIALS
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import as_translator

Model: TypeAlias = PathLike | Translator | Seq2Seq
Sentence: TypeAlias = str | Sequence[int] | Array  # text, or ids without <sos> and <eos>
T = TypeVar("T")

BATCH_ENTRIES = 30_000_000  # roughly the most numbers that the caches of one batch may hold
ENTRIES_PER_UNIT = 16  # an LSTM unit's inputs, gates and states at one step of a forward pass


class EncoderSide(Side):
    """It keeps the gradient of its final state, which a cell sees only with dy added."""

    def backward(self, dx: Array, dfinals: Any, *rest: Any) -> list[State]:
        self.dfinals = dfinals
        return super().backward(dx, dfinals, *rest)


class Pair:
    def __init__(
        self, model: Model, source: Sentence, target: Sentence | None, device: str, max_tokens: int
    ) -> None:
        """Without a target, the model's own greedy translation takes its place."""
        if isinstance(model, Seq2Seq) and any(isinstance(side, str) for side in (source, target)):
            raise InputError("a Seq2Seq has no vocabulary: give lists of ids, such as [4, 5, 6]")
        self.translator = translator = open_model(model, device)
        source_ids = _ids("source", source, translator.source_vocab, max_tokens)
        if not source_ids:
            raise InputError("the source is blank, so there is nothing to trace")
        if target is None:
            limit = min(max_tokens, translator.length_limit(source_ids))
            (target_ids,) = greedy_search(translator.model, [source_ids], [limit])
        else:
            target_ids = _ids("target", target, translator.target_vocab, max_tokens)
        self.was_cut = target is None and len(target_ids) == limit
        self.source, self.target = [SOS, *source_ids, EOS], [SOS, *target_ids, EOS]
        self.fed: Array | None = None  # (T,) the decoder's inputs, if they are not the target

        weights = translator.model.params.flat
        self.xp = array_module(weights)
        self.model = copy_model(translator.model, device_of(weights), dtype="float64")
        self.model.encoder.side = self.encoder = EncoderSide(**vars(self.model.encoder.side))
        self.twin = recognise(self.model.cell, self.model.config.hidden)

    @property
    def steps(self) -> int:
        """Of the decoder: one for each token of the target, and one for <eos>."""
        return len(self.target) - 1

    def feed(self, teacher_forcing: float, rng: Seed) -> None:
        """Settle which tokens the decoder is fed. All later passes feed it the same."""
        batch = self.frozen(copies=1).batch
        noise = self.model.noise(batch, rng, teacher_forcing=teacher_forcing, dropout=False)
        self.fed = to_host(self.model.forward(batch, noise)[1].noise.fed)

    def frozen(self, copies: int, truncate: int = 0) -> FrozenBatch:
        sources, targets = [np.array(self.source)] * copies, [np.array(self.target)] * copies
        batch = to_device(self.xp, pack_batch(sources, targets, self.model.config))
        fed = None if self.fed is None else self.xp.asarray(self.fed.repeat(copies))
        return FrozenBatch(self.model, batch, Noise(fed=fed), ([], []), truncate=truncate)

    def losses(self, copies: int, nudges: Nudges) -> Array:
        """Each token's loss, (T, C)."""
        nudged = self.frozen(copies)._replace(nudges=map_leaves(self.xp.asarray, nudges))
        _, cache = nudged.forward()
        return to_host(cache.loss.unsmoothed).reshape(-1, copies)

    def in_batches(self, items: list[T], room: int, show_progress: Progress) -> Iterator[list[T]]:
        """As many items at a time as fit in memory, if each takes the room of this many copies."""
        config, source_steps = self.model.config, len(self.source)
        cells = config.layers * (config.directions("encoder") * source_steps + self.steps)
        scores = source_steps * (config.hidden if config.attention == "additive" else 1)
        entries = ENTRIES_PER_UNIT * cells * config.hidden
        entries += self.steps * (config.target_vocab_size + scores)
        size = max(1, BATCH_ENTRIES // (entries * room))
        for start in range(0, len(items), size):
            yield items[start : start + size]
            show_progress(min(1, (start + size) / len(items)))


def open_model(model: Model, device: str) -> Translator:
    if isinstance(model, Seq2Seq):
        source, target = model.config.source_vocab_size, model.config.target_vocab_size
        return Translator(model, _numerals(source), _numerals(target))
    if isinstance(model, str | os.PathLike | Translator):
        return as_translator(model, device)
    raise InputError(
        f"expected the path of a run, a Translator or a Seq2Seq, not {type(model).__name__}"
    )


def _numerals(size: int) -> Vocabulary:
    """A vocabulary in which each token is named after its id."""
    names = [str(k) for k in range(len(SPECIALS), size)]
    return Vocabulary([*SPECIALS, *names], "space", lowercase=False)


def _ids(side: str, sentence: object, vocabulary: Vocabulary, max_tokens: int) -> list[int]:
    if hasattr(sentence, "tolist"):  # an array
        sentence = sentence.tolist()
    if isinstance(sentence, str):
        ids = vocabulary.encode(sentence)
    elif isinstance(sentence, list | tuple | range):
        ids = [checked(f"each id of the {side}", k, int) for k in sentence]
    else:
        raise InputError(
            f"the {side} must be a string or a list of ids, not {type(sentence).__name__}"
        )

    if len(ids) > max_tokens:
        raise InputError(
            f"the {side} has {len(ids):,} tokens, and at most {max_tokens:,} can be shown: "
            "choose a shorter pair"
        )
    for k in ids:
        if not 0 <= k < len(vocabulary):
            raise InputError(f"{side} id {k} is outside the vocabulary of {len(vocabulary)}")
    return ids
