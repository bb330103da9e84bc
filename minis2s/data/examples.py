"""Pairs as token ids."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minis2s.data.corpus import Corpus, dropped_note
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError

MAX_TOKENS = 1000  # of a sentence; BPTT keeps every step's values, so this bounds the memory


class Example(NamedTuple):
    source: list[int]
    target: list[int]


class Examples:
    """All ids in one array, which takes a quarter of the memory of a list for each sentence."""

    def __init__(self) -> None:
        self._ids = array("i")
        self._ends = array("q", [0])  # of each source and each target in turn

    def append(self, example: Example) -> None:
        for ids in example:
            self._ids.extend(ids)
            self._ends.append(len(self._ids))

    def __len__(self) -> int:
        return len(self._ends) // 2

    def __getitem__(self, index: int) -> Example:
        start, middle, end = self._ends[2 * index : 2 * index + 3]
        return Example(self._ids[start:middle].tolist(), self._ids[middle:end].tolist())

    def __iter__(self) -> Iterator[Example]:
        return (self[k] for k in range(len(self)))

    def lengths(self) -> list[tuple[int, int]]:
        """The key that batches are sorted by. The target comes first: its steps cost more."""
        sources, targets = np.diff(self._ends).reshape(-1, 2).T.tolist()
        return list(zip(targets, sources, strict=True))


def encode_corpus(
    corpus: Corpus, source: Vocabulary, target: Vocabulary
) -> tuple[Corpus, Examples]:
    """The pairs that are not too long, as text and as ids."""
    examples, kept = Examples(), []
    for text, translation in corpus.pairs:
        example = Example(source.encode(text), target.encode(translation))
        kept.append(max(map(len, example)) <= MAX_TOKENS)
        if kept[-1]:
            examples.append(example)
    if all(kept):
        return corpus, examples
    dropped = corpus.select([not keep for keep in kept]).lines
    reason = f"with a side of over {MAX_TOKENS:,} tokens"
    note = dropped_note(corpus.name, reason, dropped, corpus.unit)
    if not examples:
        raise InputError(f"no pair is left: split the text into sentences. {note}")
    return corpus.select(kept)._replace(notes=(*corpus.notes, note)), examples
