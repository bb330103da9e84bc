"""Take a batch in parts if its forward and backward passes would need too much memory.

The loss is a sum over sentences, so the parts' gradients add up to that of the whole batch.

Shapes: B sentences, S source positions, T target positions, H hidden units.
"""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from minis2s.backend import Array, free_memory
from minis2s.cells import find_cell
from minis2s.layers.attention import ATTENTIONS
from minis2s.model.config import ModelConfig

CPU_BUDGET = 1 << 30  # bytes; it leaves room on a laptop


def memory_budget(xp: ModuleType) -> int:
    """On a GPU, the other half is for what the estimate leaves out, and for CUDA graphs."""
    return CPU_BUDGET if xp is np else free_memory(xp) // 2


def bytes_needed(config: ModelConfig, sources: Sequence[Array], targets: Sequence[Array]) -> int:
    """An estimate of the caches and the temporary arrays of one pass over these framed pairs."""
    cell, hidden = find_cell(config.cell), config.hidden
    source_lengths = [len(source) for source in sources]
    target_lengths = [len(target) - 1 for target in targets]

    # For each token, every time loop keeps its input, its state and about two arrays for each gate.
    # The loop whose backward pass is running also has dz, dh and dx.
    kept = (2 + len(cell.states) + 2 * len(cell.gates)) * hidden
    running = (4 + len(cell.states) + len(cell.gates)) * hidden
    loops = config.layers * config.directions("encoder")
    each_source = loops * kept + running + 3 * config.source_embedding
    each_target = config.layers * kept + running + 3 * config.target_embedding
    each_target += config.target_vocab_size  # the logits
    entries = sum(source_lengths) * each_source + sum(target_lengths) * each_target

    if score := ATTENTIONS[config.attention]:  # it works on padded arrays
        S, T = max(source_lengths), max(target_lengths)
        key_and_value = (1 + config.directions("encoder")) * hidden
        each_score = 4 + score.wide_arrays * hidden
        entries += len(sources) * ((4 * S + 3 * T) * key_and_value + S * T * each_score)
    return entries * np.dtype(config.dtype).itemsize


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
