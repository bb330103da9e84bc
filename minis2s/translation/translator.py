"""A model with its vocabularies: text in, text out."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minis2s import errors
from minis2s.backend import array_module, device_of
from minis2s.data.corpus import CHARACTERS_SHOWN, TrainingFile
from minis2s.data.examples import MAX_TOKENS, Examples, sorted_batches
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, check_fields, checked_list, if_out_of_memory, option, warn
from minis2s.model.batch import framed
from minis2s.model.budget import memory_budget, parts_within
from minis2s.model.search import Hypothesis, Progress, beam_search, greedy_search, ignore, part_of
from minis2s.model.seq2seq import Seq2Seq, copy_model
from minis2s.symbols import UNK

# Sentences in a batch. On a GPU a step takes about as long for hundreds of sentences as for one.
BATCH_SIZES = {"cpu": 128, "cuda": 512}
LENGTH_PENALTY = 1.0
MAX_BEAM = 1000  # it also limits the hypotheses in a batch, to bound the memory
SPARE_TOKENS = 10  # added to each length limit, so that a very short source has some room too
LARGEST_WEIGHT = 1e15  # past this, sums of products of two weights can overflow float32


class Translation(NamedTuple):
    text: str
    log_probability: float  # of its tokens and <eos>
    score: float  # log_probability / (the number of those tokens) ** length_penalty


@dataclass
class Translator:
    model: Seq2Seq
    source_vocab: Vocabulary
    target_vocab: Vocabulary
    length_ratio: float = 2.0  # n source tokens get at most length_ratio · n + 10 target tokens
    training_file: TrainingFile | None = None

    def translate(self, sentences: Iterable[str], **options: Any) -> list[str]:
        """One translation for each sentence, in order. A blank sentence stays blank.

        `options` are `beam` (1 by default), `length_penalty` and `batch_size`.
        """
        return Search(self, SearchOptions(**options), in_parts=False).translate(sentences)

    def n_best(
        self, sentences: Iterable[str], *, beam: int = 5, **options: Any
    ) -> list[list[Translation]]:
        """Up to `beam` different translations of each sentence, best first; none of a blank one."""
        return Search(self, SearchOptions(beam, **options), in_parts=False).n_best(sentences)

    def require_usable_weights(self) -> None:
        """A NaN makes every score NaN, and a search would then end at once, with no words."""
        for name, tensor in self.model.params.items():
            largest = max(float(tensor.max()), -float(tensor.min()))
            if not largest < LARGEST_WEIGHT:
                advice = "If its training diverged, train it again with a lower --lr"
                raise InputError(f"the model is broken: {name} holds {largest:.2g}. {advice}")

    def length_limit(self, source: Sequence[int]) -> int:
        return math.ceil(self.length_ratio * len(source)) + SPARE_TOKENS


def fit_length_ratio(examples: Examples) -> float:
    """The smallest ratio, from 2 up, whose length limit allows 99.9% of these targets."""
    needed = [(target - SPARE_TOKENS) / source for target, source in examples.lengths()]
    return max(2.0, float(np.quantile(needed, 0.999, method="higher")))


def moved(translator: Translator, device: str) -> Translator:
    """The translator itself if it is on this device, and otherwise a copy that is."""
    if device_of(translator.model.params.flat) == device:
        return translator
    with if_out_of_memory("the model does not fit on the GPU: give --device cpu"):
        return replace(translator, model=copy_model(translator.model, device))


@dataclass(frozen=True)
class SearchOptions:
    beam: int = option(1, "beam width; default: 1 (greedy decoding)", least=1)
    length_penalty: float = option(LENGTH_PENALTY, "rank by log probability / length^X; default: 1")
    batch_size: int | None = option(None, "sentences per batch; default: by the device", least=1)

    def __post_init__(self) -> None:
        check_fields(self)
        errors.require_between("beam", self.beam, 1, MAX_BEAM)
        errors.require_between("length_penalty", self.length_penalty, 0, 10)


class Search:
    """The translation of one text. If that comes `in_parts`, call `warn` after the last one."""

    def __init__(self, translator: Translator, options: SearchOptions, in_parts: bool) -> None:
        translator.require_usable_weights()
        self.translator, self.options, self.in_parts = translator, options, in_parts
        self.batch_size = options.batch_size or BATCH_SIZES[device_of(translator.model.params.flat)]
        self.show_progress: Progress = ignore  # of each part
        self.places: Sequence[str] = ()  # of the sentences, if not line 1, 2, 3 and so on
        self.lines = self.tokens = self.unknown_tokens = self.unknown_lines = self.cut = 0
        self.first_unknown = ""

    def translate(self, sentences: Iterable[str]) -> list[str]:
        lists = self.n_best(sentences, greedy=self.options.beam == 1)
        return [found[0].text if found else "" for found in lists]

    def n_best(self, sentences: Iterable[str], greedy: bool = False) -> list[list[Translation]]:
        """Search batches of similar length, and put the results back in order."""
        sources = self._encode(sentences)
        model, beam, penalty = self.translator.model, self.options.beam, self.options.length_penalty
        results: list[dict[str, Translation]] = [{} for _ in sources]
        tokens_done, tokens = 0, sum(map(len, sources))
        for indices in self._batches(sources):
            batch = [sources[k] for k in indices]
            limits = [self.translator.length_limit(source) for source in batch]
            size = sum(map(len, batch))
            show_progress = part_of(self.show_progress, tokens_done, size, tokens)
            with if_out_of_memory(memory_advice(len(batch), beam)):
                if greedy:  # it is quicker than a beam of 1, since it needs no probabilities
                    outputs = greedy_search(model, batch, limits, show_progress)
                    found = [[Hypothesis(ids, math.nan, math.nan)] for ids in outputs]
                else:
                    found = beam_search(model, batch, limits, beam, penalty, show_progress)
            for k, limit, hypotheses in zip(indices, limits, found, strict=True):
                self.cut += len(hypotheses[0].ids) == limit
                # Subwords can spell one text in several ways, of which the first is the best.
                for ids, log_probability, score in hypotheses:
                    text = self.translator.target_vocab.decode(ids)
                    results[k].setdefault(text, Translation(text, log_probability, score))
            tokens_done += size
        if not self.in_parts:
            self.warn()
        return [list(by_text.values()) for by_text in results]

    def warn(self) -> None:
        if self.unknown_tokens:
            problem = f"the model does not know {self.unknown_tokens:,} of {self.tokens:,} tokens"
            lines = "1 line" if self.unknown_lines == 1 else f"{self.unknown_lines:,} lines"
            warn(f"{problem}, so {lines} may be translated wrongly. {self.first_unknown}")
        if self.cut:
            problem = f"the length limit cut {self.cut:,} of {self.lines:,} translations"
            warn(f"{problem}, since the model did not end them. It may need more training")

    def _encode(self, sentences: Iterable[str]) -> list[list[int]]:
        sentences = checked_list("sentences", sentences, "a list of strings, in brackets")
        vocabulary, sources = self.translator.source_vocab, []
        for k, sentence in enumerate(sentences):
            ids = vocabulary.encode(sentence)
            if len(ids) > MAX_TOKENS:
                raise InputError(f"sentence {k} has over {MAX_TOKENS:,} tokens: split it")
            sources.append(ids)
            self.lines += 1
            self.tokens += len(ids)
            self.unknown_tokens += ids.count(UNK)
            self.unknown_lines += UNK in ids
            if UNK in ids and not self.first_unknown:
                token = vocabulary.unknown_in(sentence)[0][:CHARACTERS_SHOWN]
                place = self.places[k] if self.places else f"line {self.lines}"
                self.first_unknown = f"The first is {token!r}, on {place}"
        return sources

    def _batches(self, sources: list[list[int]]) -> Iterator[list[int]]:
        """The indices of the sources that are not blank, in batches that fit the memory budget."""
        model, beam = self.translator.model, self.options.beam
        budget = memory_budget(array_module(model.params.flat))
        batch_size = min(self.batch_size, MAX_BEAM // beam) if beam > 1 else self.batch_size
        # A search keeps no past steps. One step of it needs as much as a target of `beam` tokens.
        dummy_target = np.zeros(1 + beam)
        for indices in sorted_batches([len(source) for source in sources], batch_size):
            if indices := [k for k in indices if sources[k]]:
                batch = framed([sources[k] for k in indices])
                targets = [dummy_target] * len(indices)
                for part in parts_within(budget, model.config, batch, targets):
                    yield [indices[k] for k in part]


def memory_advice(sentences: int, beam: int = 1) -> str:
    if sentences > 1:
        return f"a batch of {sentences:,} sentences does not fit: give a --batch-size below that"
    if beam > 1:
        return f"a beam of {beam:,} does not fit, even for one sentence: lower --beam"
    return "even one sentence does not fit beside the model: shorten the longest lines"
