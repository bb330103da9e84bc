"""Pairs as token ids."""

from collections.abc import Sequence
from typing import NamedTuple

from minis2s.data.corpus import Corpus, dropped_note
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError

MAX_TOKENS = 1000  # of a sentence


class Example(NamedTuple):
    source: list[int]
    target: list[int]


def encode_corpus(
    corpus: Corpus, source: Vocabulary, target: Vocabulary
) -> tuple[Corpus, list[Example]]:
    """The pairs that are not too long, as text and as ids."""
    examples = [Example(source.encode(text), target.encode(other)) for text, other in corpus.pairs]
    fits = [max(lengths) <= MAX_TOKENS for lengths in example_lengths(examples)]
    if all(fits):
        return corpus, examples
    lines = [line for line, fit in zip(corpus.lines, fits, strict=True) if not fit]
    note = dropped_note(corpus.name, f"with a side of over {MAX_TOKENS:,} tokens", lines)
    if not any(fits):
        raise InputError(f"no pair is left: split the text into sentences. {note}")
    kept = [k for k, fit in enumerate(fits) if fit]
    return corpus.select(kept)._replace(notes=(*corpus.notes, note)), [examples[k] for k in kept]


def example_lengths(examples: Sequence[Example]) -> list[tuple[int, int]]:
    """The key that batches are sorted by. The target comes first: its steps cost more."""
    return [(len(example.target), len(example.source)) for example in examples]
