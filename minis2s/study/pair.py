"""One sentence pair, run through a float64 copy of the model, without dropout.

A batch may hold many copies of the pair, so that one pass can backpropagate many losses. The copies
have equal lengths, so step t of copy k is packed row t · C + k.

Shapes: C copies, T target steps, E features of an embedding.
"""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minis2s.backend import Array, array_module, device_of, to_device, to_host
from minis2s.data.datasets import PathLike
from minis2s.data.vocabulary import Vocabulary
from minis2s.diagnosis.sites import Layer, time_loops
from minis2s.errors import InputError, checked, wrong_type
from minis2s.layers.feedforward import EmbeddingCache
from minis2s.model.batch import pack_batch
from minis2s.model.noise import Noise
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Cache, Seq2Seq, copy_model
from minis2s.study.loop import Loop
from minis2s.study.tape import record
from minis2s.symbols import EOS, SOS, SPECIALS
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import as_translator

Model: TypeAlias = PathLike | Translator | Seq2Seq
Sentence: TypeAlias = str | Sequence[int] | Array  # text, or ids without <sos> and <eos>
SIDES = ("encoder", "decoder")


class Taped(NamedTuple):
    """One side of a recorded pass."""

    loops: dict[Layer, Loop]
    dembeddings: Array  # (steps · C, E)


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
        self.noise = Noise()  # it may have steps at which the decoder is fed its argmax

        weights = translator.model.params.flat
        self.xp = array_module(weights)
        self.model = copy_model(translator.model, device_of(weights), dtype="float64")
        self._dembeddings: dict[str, Array] = {}
        for name in SIDES:
            side = getattr(self.model, name).side
            side.backward = partial(self._watching_embeddings, name, side.backward)

    @property
    def steps(self) -> int:
        """Of the decoder: one for each token of the target, and one for <eos>."""
        return len(self.target) - 1

    def forward(self, copies: int) -> Cache:
        sources, targets = [np.array(self.source)] * copies, [np.array(self.target)] * copies
        batch = to_device(self.xp, pack_batch(sources, targets, self.model.config))
        return self.model.forward(batch, self.noise)[1]

    def record(self, dlosses: Array, truncate: int) -> dict[str, Taped]:
        """Copy k backpropagates Σₜ dlosses[k, t] · losses[t], where dlosses is (C, T)."""
        with record() as tape:
            cache, packed = self.forward(len(dlosses)), self.xp.asarray(dlosses.T.ravel())
            self.model.backward(cache, dlosses=packed, truncate=truncate)
        sides = {name: Taped({}, to_host(self._dembeddings[name])) for name in SIDES}
        for where, loop in zip(time_loops(self.model.config), tape.loops, strict=True):
            sides[where.side].loops[where] = loop
        return sides

    def _watching_embeddings(self, name: str, backward: Any, *arguments: Any) -> Any:
        """Give each token a row of its own in the table, so that no two gradients are added."""
        dx, dfinals, cache, grads, truncate = arguments
        ids, table, _ = cache.embedding
        table, dtable = self.xp.zeros((2, len(ids), table.shape[1]))
        self._dembeddings[name] = dtable
        cache = cache._replace(embedding=EmbeddingCache(self.xp.arange(len(ids)), table, scale=1))
        return backward(dx, dfinals, cache, grads._replace(embedding=dtable), truncate)


def open_model(model: Model, device: str) -> Translator:
    if isinstance(model, Seq2Seq):
        source, target = model.config.source_vocab_size, model.config.target_vocab_size
        return Translator(model, _numerals(source), _numerals(target))
    if isinstance(model, str | os.PathLike | Translator):
        return as_translator(model, device)
    raise wrong_type("the model", model, "the path of a run, a Translator or a Seq2Seq")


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
        raise wrong_type(f"the {side}", sentence, "a string or a list of ids")

    if len(ids) > max_tokens:
        raise InputError(
            f"the {side} has {len(ids):,} tokens, and at most {max_tokens:,} can be shown: "
            "choose a shorter pair"
        )
    for k in ids:
        if not 0 <= k < len(vocabulary):
            raise InputError(f"{side} id {k} is outside the vocabulary of {len(vocabulary)}")
    return ids
