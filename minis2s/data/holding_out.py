"""Set some of the pairs aside for validation."""

from collections import Counter

import numpy as np

from minis2s.data.corpus import Corpus, source_key
from minis2s.errors import InputError

HELD_OUT_SHARE = 0.05
HELD_OUT_MOST = 1000  # pairs; more would slow each epoch and tell little more


def hold_out_sources(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """Return (training, validation), with all the translations of a source on the same side.

    Otherwise the validation loss would reward a model for learning its sources by heart.
    """
    keys = [source_key(source) for source, _ in corpus.pairs]
    translations = Counter(keys)
    sources = list(translations)
    if len(sources) < 2:
        return hold_out_pairs(corpus, seed)

    shuffled = [sources[k] for k in np.random.default_rng(seed).permutation(len(sources))]
    room = _held_out_count(corpus)
    chosen = set()
    for source in shuffled:
        if translations[source] <= room:
            chosen.add(source)
            room -= translations[source]
    if not chosen:  # every source has more translations than there is room for
        chosen.add(min(shuffled, key=translations.__getitem__))
    return corpus.divide([key in chosen for key in keys])


def hold_out_pairs(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """Return (training, validation), without regard to the sources."""
    count = len(corpus.pairs)
    if count < 2:
        raise InputError("one pair is too few to hold one out: add pairs, or give --valid")
    shuffled = np.random.default_rng(seed).permutation(count)
    chosen = set(shuffled[: _held_out_count(corpus)].tolist())
    return corpus.divide([k in chosen for k in range(count)])


def _held_out_count(corpus: Corpus) -> int:
    share = round(len(corpus.pairs) * HELD_OUT_SHARE)
    return min(max(1, share), HELD_OUT_MOST)
