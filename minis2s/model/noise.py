"""All that is random in a forward pass, as a value that is drawn before it.

Replaying the value makes the loss a smooth function of the weights, which finite differences
need. Reseeding would not: nudging a weight can flip an argmax, and so change a token that is fed.
"""

from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module
from minis2s.errors import InputError
from minis2s.layers.dropout import dropout_mask
from minis2s.layers.stack import Masks
from minis2s.model.batch import Batch
from minis2s.model.config import ModelConfig


class Noise(NamedTuple):
    source_masks: Masks  # dropout on the input of each encoder layer
    target_masks: Masks  # and of each decoder layer
    free_steps: tuple[int, ...]  # decoder steps that are fed the argmax of the step before
    feature_mask: Array | None = None  # with attention, dropout on the input of the output layer
    fed: Array | None = None  # (N,) the decoder's inputs; a forward pass fills this in


def draw_noise(
    config: ModelConfig,
    batch: Batch,
    rng: np.random.Generator,
    teacher_forcing: float,
    dropout: float,
) -> Noise:
    if not 0 <= teacher_forcing <= 1:
        raise InputError(f"teacher forcing must be from 0 to 1, not {teacher_forcing}")
    xp = array_module(batch.inputs)

    def mask(rows: int, width: int) -> Array | None:
        return dropout_mask((rows, width), dropout, rng, config.dtype, xp) if dropout else None

    def masks(side: str, rows: int, embedding: int) -> Masks:
        widths = [embedding] + [config.directions(side) * config.hidden] * (config.layers - 1)
        return [mask(rows, width) for width in widths]

    # One coin a step for the whole batch. Step 0 is always fed <sos>.
    coins = rng.random(len(batch.packing.sizes) - 1)
    return Noise(
        masks("encoder", len(batch.source.ids), config.source_embedding),
        masks("decoder", len(batch.inputs), config.target_embedding),
        tuple(step for step, coin in enumerate(coins, start=1) if coin >= teacher_forcing),
        None if config.attention == "none" else mask(len(batch.inputs), config.features),
    )
