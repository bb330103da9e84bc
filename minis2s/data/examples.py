"""Pairs as token ids, and which of them go into which batch."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from minis2s.backend import Array
from minis2s.data.corpus import MAX_CHARACTERS, Corpus
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError
from minis2s.symbols import EOS

MAX_TOKENS = 1000  # of a sentence; BPTT keeps every step's values, so this bounds the memory
MANY_TOKENS = f"pair(s) with a side of over {MAX_TOKENS:,} tokens"
POOL = 50  # batches that are sorted together when batching by length

Lengths = Sequence[int] | Sequence[tuple[int, int]]  # of sentences, or of both sides of pairs


class Examples:
    """All ids in one array, which takes a quarter of the memory of a list for each sentence."""

    def __init__(self, pairs: Iterable[tuple[Iterable[int], Iterable[int]]]) -> None:
        self._ids = array("i")
        self._ends = array("q", [0])  # of each source and each target in turn
        for ids in chain.from_iterable(pairs):
            self._ids.extend(ids)
            self._ends.append(len(self._ids))

    def __len__(self) -> int:
        return len(self._ends) // 2

    def __getitem__(self, k: int) -> tuple[list[int], list[int]]:
        start, middle, end = self._ends[2 * k], self._ends[2 * k + 1], self._ends[2 * k + 2]
        return self._ids[start:middle].tolist(), self._ids[middle:end].tolist()

    def __iter__(self) -> Iterator[tuple[list[int], list[int]]]:
        return (self[k] for k in range(len(self)))

    def ids(self, side: int) -> Array:
        """The ids of all sources (side 0) or of all targets (side 1), end to end."""
        is_on_side = np.arange(2 * len(self)) % 2 == side
        return np.compress(is_on_side.repeat(np.diff(self._ends)), self._ids)

    def log_frequencies(self, vocab_size: int) -> Array:
        """Centred logits of how often each target token occurs.

        With a bias of zero, a model first learns these frequencies by driving its tanh units to ±1,
        where they pass little gradient, and is slow to recover.
        """
        counts = np.bincount(self.ids(1), minlength=vocab_size)
        counts[EOS] = len(self)
        logits: Array = np.log1p(counts)
        return logits - float(logits.mean())

    def tokens_of_one_side(self) -> float:
        """The mean of both sides, since a side's tokens meet only that side's weights."""
        return len(self._ids) / 2

    def lengths(self) -> list[tuple[int, int]]:
        """The key that batches are sorted by. The target comes first: its steps cost more."""
        sources, targets = np.diff(self._ends).reshape(-1, 2).T.tolist()
        return list(zip(targets, sources, strict=True))


def encode_corpus(whole: Corpus, source: Vocabulary, target: Vocabulary) -> tuple[Corpus, Examples]:
    """The pairs that are not too long, as text and as ids."""
    corpus = without_long_pairs(whole, long_lines(whole, source, target))
    return corpus, Examples((source.encode(a), target.encode(b)) for a, b in corpus.pairs)


def beginning(text: str, vocabulary: Vocabulary) -> str:
    """As much of the text as fits both limits. A character gives at most four tokens."""
    text = text[:MAX_CHARACTERS]
    while len(text) > MAX_TOKENS // 4 and (count := len(vocabulary.split(text))) > MAX_TOKENS:
        text = text[: len(text) * MAX_TOKENS // count]
    return text


def long_lines(corpus: Corpus, source: Vocabulary, target: Vocabulary) -> list[int]:
    fitting = ((beginning(a, source), beginning(b, target)) for a, b in corpus.pairs)
    rows = zip(corpus.lines, corpus.pairs, fitting, strict=True)
    return [line for line, pair, part in rows if part != pair]


def without_long_pairs(corpus: Corpus, lines: Collection[int]) -> Corpus:
    if not lines:
        return corpus
    dropped = {*lines, *corpus.skipped.get(MANY_TOKENS, ())}
    kept = corpus.select([line not in dropped for line in corpus.lines])
    kept = kept._replace(skipped={**corpus.skipped, MANY_TOKENS: sorted(dropped)})
    if not kept.pairs:
        problem = "no pair is left: split the text into sentences"
        raise InputError("; ".join([problem, *kept.messages()[1]]))
    return kept


def shuffled_batches(
    lengths: Lengths, size: int, rng: np.random.Generator, similar_lengths: bool = False
) -> list[list[int]]:
    """One epoch's batches. With `similar_lengths`, they are sorted within random pools."""
    indices = rng.permutation(len(lengths)).tolist()
    if not similar_lengths:
        return _cut(indices, size)
    pools = [sorted(pool, key=lengths.__getitem__) for pool in _cut(indices, POOL * size)]
    batches = [batch for pool in pools for batch in _cut(pool, size)]
    return [batches[k] for k in rng.permutation(len(batches))]


def sorted_batches(lengths: Lengths, size: int) -> list[list[int]]:
    """Batches in order of length: the quickest way through data whose order does not matter."""
    return _cut(sorted(range(len(lengths)), key=lengths.__getitem__), size)


def _cut(indices: list[int], size: int) -> list[list[int]]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]
