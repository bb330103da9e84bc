"""A model with its vocabularies: text in, text out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minis2s.data.batching import sorted_batches
from minis2s.data.reading import Pair
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, require_at_least
from minis2s.model.batch import Batch
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Seq2Seq

BATCH_SIZE = 128
SPARE_TOKENS = 10  # what any translation may have on top of its share of the source's length


class Example(NamedTuple):
    source: list[int]
    target: list[int]


@dataclass
class Translator:
    model: Seq2Seq
    source_vocab: Vocabulary
    target_vocab: Vocabulary
    length_ratio: float = 2.0  # n source tokens get at most length_ratio · n + 10 target tokens

    def translate(
        self, sentences: Iterable[str], *, beam: int = 1, batch_size: int = BATCH_SIZE
    ) -> list[str]:
        """One translation for each sentence, in order. A blank sentence stays blank."""
        if isinstance(sentences, str):
            raise InputError("translate takes a list of sentences: put a single one in brackets")
        check_search_options(beam, batch_size)
        sources = [self.source_vocab.encode(sentence) for sentence in sentences]
        translations = [""] * len(sources)
        for indices in sorted_batches([len(source) for source in sources], batch_size):
            if indices := [k for k in indices if sources[k]]:
                batch = [sources[k] for k in indices]
                limits = [math.ceil(self.length_ratio * len(ids)) + SPARE_TOKENS for ids in batch]
                for k, ids in zip(indices, greedy_search(self.model, batch, limits), strict=True):
                    translations[k] = self.target_vocab.decode(ids)
        return translations


def check_search_options(beam: int, batch_size: int) -> None:
    require_at_least("batch_size", batch_size, 1)
    if beam != 1:
        raise InputError(f"beam must be 1 (greedy decoding), not {beam}")


def encode_pairs(pairs: Iterable[Pair], source: Vocabulary, target: Vocabulary) -> list[Example]:
    return [Example(source.encode(text), target.encode(answer)) for text, answer in pairs]


def example_lengths(examples: Sequence[Example]) -> list[tuple[int, int]]:
    """The key that batches are sorted by. The target comes first: its steps cost more."""
    return [(len(example.target), len(example.source)) for example in examples]


def batch_of(model: Seq2Seq, examples: Sequence[Example], indices: Sequence[int]) -> Batch:
    return model.batch([examples[k].source for k in indices], [examples[k].target for k in indices])


def fit_length_ratio(examples: Sequence[Example]) -> float:
    """A ratio of 2, or as much more as leaves room for 99.9% of these targets."""
    needed = [(len(target) - SPARE_TOKENS) / len(source) for source, target in examples]
    return max(2.0, float(np.quantile(needed, 0.999, method="higher")))
