"""Take a batch in parts if its forward and backward passes would need too much memory.

The loss is a sum over sentences, so the parts' gradients add up to that of the whole batch.

Shapes: B sentences, S source positions, T target positions, H hidden units.
"""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TypeVar

import numpy as np

from minis2s.backend import Array, free_memory
from minis2s.cells import find_cell
from minis2s.layers.attention import ATTENTIONS
from minis2s.layers.cell import Cell
from minis2s.model.config import ModelConfig

CPU_BUDGET = 1 << 30  # bytes; it leaves room on a laptop
BATCH_BYTES = 1 << 28  # for a batch of copies of one pass; larger ones are no quicker
T = TypeVar("T")


def memory_budget(xp: ModuleType) -> int:
    """On a GPU, the other half is for what the estimate leaves out, and for CUDA graphs."""
    return CPU_BUDGET if xp is np else free_memory(xp) // 2


def loop_entries(cell: Cell, hidden: int, loops: int = 1) -> int:
    """The numbers that a stack of time loops holds for each token."""
    # Every loop keeps its input, its state and about two arrays for each gate.
    # The loop whose backward pass is running also has dz, dh and dx.
    kept = 2 + len(cell.states) + 2 * len(cell.gates)
    running = 4 + len(cell.states) + len(cell.gates)
    return (loops * kept + running) * hidden


def bytes_needed(config: ModelConfig, sources: Sequence[Array], targets: Sequence[Array]) -> int:
    """An estimate of the caches and the temporary arrays of one pass over these framed pairs."""
    cell, hidden = find_cell(config.cell), config.hidden
    source_lengths = [len(source) for source in sources]
    target_lengths = [len(target) - 1 for target in targets]

    loops = config.layers * config.directions("encoder")
    each_source = loop_entries(cell, hidden, loops) + 3 * config.source_embedding
    each_target = loop_entries(cell, hidden, config.layers) + 3 * config.target_embedding
    each_target += config.target_vocab_size  # the logits
    entries = sum(source_lengths) * each_source + sum(target_lengths) * each_target

    if score := ATTENTIONS[config.attention]:  # it works on padded arrays
        S, T = max(source_lengths), max(target_lengths)
        key_and_value = (1 + config.directions("encoder")) * hidden
        each_score = 4 + score.wide_arrays * hidden
        entries += len(sources) * ((4 * S + 3 * T) * key_and_value + S * T * each_score)
    return entries * np.dtype(config.dtype).itemsize


def in_batches(items: list[T], bytes_each: int) -> Iterator[list[T]]:
    size = max(1, BATCH_BYTES // bytes_each)
    return (items[start : start + size] for start in range(0, len(items), size))


def parts_within(
    budget: int, config: ModelConfig, sources: Sequence[Array], targets: Sequence[Array]
) -> list[list[int]]:
    """The indices of each part's pairs. A single pair is never split, whatever it needs."""

    def split(members: list[int]) -> list[list[int]]:
        needed = bytes_needed(config, [sources[k] for k in members], [targets[k] for k in members])
        if needed <= budget or len(members) == 1:
            return [members]
        members = sorted(members, key=lambda k: len(sources[k]) + len(targets[k]))
        half = len(members) // 2
        return split(members[:half]) + split(members[half:])

    return split(list(range(len(sources))))
