"""Which pairs go into which batch."""

from collections.abc import Sequence

import numpy as np

POOL = 50  # batches that are sorted together when batching by length
TOKENS_EACH = 80  # a sorted batch of longer sentences gets fewer of them, to bound its memory

Lengths = Sequence[int] | Sequence[tuple[int, int]]  # of sentences, or of both sides of pairs


def shuffled_batches(
    lengths: Lengths, size: int, rng: np.random.Generator, similar_lengths: bool = False
) -> list[list[int]]:
    """One epoch's batches, as indices of pairs. Every pair occurs once.

    With `similar_lengths`, the shuffled pairs are sorted within pools, so a batch has fewer time
    steps, and yet other members at each epoch.
    """
    indices = rng.permutation(len(lengths)).tolist()
    if not similar_lengths:
        return _cut(indices, size)
    pools = [sorted(pool, key=lengths.__getitem__) for pool in _cut(indices, POOL * size)]
    batches = [batch for pool in pools for batch in _cut(pool, size)]
    return [batches[k] for k in rng.permutation(len(batches))]


def sorted_batches(lengths: Lengths, size: int) -> list[list[int]]:
    """Batches in order of length: the quickest way through data whose order does not matter."""
    batches = []
    for batch in _cut(sorted(range(len(lengths)), key=lengths.__getitem__), size):
        longest = max(1, int(np.max([lengths[k] for k in batch])))
        batches += _cut(batch, max(1, size * TOKENS_EACH // longest))
    return batches


def _cut(indices: list[int], size: int) -> list[list[int]]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]
