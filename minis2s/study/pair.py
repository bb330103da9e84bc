"""The model and the sentence pair that `trace` and `inspect` are asked about, checked."""

import os
from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple, TypeAlias

from minis2s.backend import Array
from minis2s.data.datasets import PathLike
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SOS, SPECIALS
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import as_translator

Model: TypeAlias = PathLike | Translator | Seq2Seq
Sentence: TypeAlias = str | Sequence[int] | Array  # text, or ids without <sos> and <eos>


class FramedPair(NamedTuple):
    translator: Translator
    source: list[int]  # <sos> x₁ … xₙ <eos>
    target: list[int]  # <sos> y₁ … yₘ <eos>
    was_cut: bool  # the target is the model's own translation, and it reached the length limit


def open_pair(
    model: Model, source: Sentence, target: Sentence | None, device: str, max_tokens: int
) -> FramedPair:
    """Without a target, the model's own greedy translation takes its place."""
    if isinstance(model, Seq2Seq) and any(isinstance(side, str) for side in (source, target)):
        raise InputError("a Seq2Seq has no vocabulary: give lists of ids, such as [4, 5, 6]")
    translator = open_model(model, device)
    source_ids = _ids("source", source, translator.source_vocab, max_tokens)
    if not source_ids:
        raise InputError("the source is blank, so there is nothing to trace")

    if target is None:
        limit = min(max_tokens, translator.length_limit(source_ids))
        (target_ids,) = greedy_search(translator.model, [source_ids], [limit])
        was_cut = len(target_ids) == limit
    else:
        target_ids = _ids("target", target, translator.target_vocab, max_tokens)
        was_cut = False
    return FramedPair(translator, [SOS, *source_ids, EOS], [SOS, *target_ids, EOS], was_cut)


def whole_number(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(value)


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
        ids = [whole_number(f"each id of the {side}", k) for k in sentence]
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
