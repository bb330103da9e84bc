"""All that is random in a forward pass, as a value that is drawn before it.

Replaying the value makes the loss a smooth function of the weights, which finite differences
need. Reseeding would not: nudging a weight can flip an argmax, and so change a token that is fed.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from minis2s.backend import Array, array_module
from minis2s.errors import InputError
from minis2s.layers.cell import Cell
from minis2s.layers.dropout import dropout_mask
from minis2s.layers.packing import Packing
from minis2s.layers.stack import Masks
from minis2s.model.batch import Batch
from minis2s.model.config import ModelConfig

NudgedCells: TypeAlias = Mapping[tuple[int, int, int], Cell]  # by layer, direction and step


class Noise(NamedTuple):
    """By default there is no dropout, and the decoder is fed the true tokens."""

    source_masks: Masks = ()  # dropout on the input of each encoder layer
    target_masks: Masks = ()  # and of each decoder layer
    free_steps: tuple[int, ...] = ()  # decoder steps that are fed the argmax of the step before
    feature_mask: Array | None = None  # with attention, dropout on the input of the output layer
    fed: Array | None = None  # (N,) the decoder's inputs; a forward pass fills this in
    forced: Array | None = None  # (T,) where this is 1, a free step gets the true token after all
    # For finite differences inside the time loop: cells that add a nudge at one step.
    source_nudges: NudgedCells | None = None
    target_nudges: NudgedCells | None = None


NO_NOISE = Noise()


def draw_noise(
    config: ModelConfig,
    batch: Batch,
    rng: np.random.Generator,
    teacher_forcing: float,
    dropout: float,
) -> Noise:
    free_steps = toss_coins(batch.packing.longest, teacher_forcing, rng)
    return draw_masks(config, batch, rng, dropout)._replace(free_steps=free_steps)


def toss_coins(steps: int, teacher_forcing: float, rng: np.random.Generator) -> tuple[int, ...]:
    """The free steps. There is one coin a step for the whole batch, and step 0 is fed <sos>."""
    if not 0 <= teacher_forcing <= 1:
        raise InputError(f"teacher forcing must be from 0 to 1, not {teacher_forcing}")
    coins = rng.random(steps - 1)
    return tuple(step for step, coin in enumerate(coins, start=1) if coin >= teacher_forcing)


def draw_masks(config: ModelConfig, batch: Batch, rng: np.random.Generator, rate: float) -> Noise:
    """Masks are drawn for the real rows only, so spare rows do not change what a seed gives."""
    xp = array_module(batch.inputs)

    def mask(packing: Packing, width: int) -> Array | None:
        if not rate:
            return None
        drawn = dropout_mask((packing.tokens, width), rate, rng, config.dtype, xp)
        if packing.tokens < len(packing.real):
            drawn = drawn[xp.cumsum(packing.real) - 1]  # a spare row borrows the mask above it
        return drawn

    def stack_masks(side: str, packing: Packing, embedding: int) -> Masks:
        widths = [embedding] + [config.directions(side) * config.hidden] * (config.layers - 1)
        return [mask(packing, width) for width in widths]

    return Noise(
        source_masks=stack_masks("encoder", batch.source.packing, config.source_embedding),
        target_masks=stack_masks("decoder", batch.packing, config.target_embedding),
        feature_mask=None if config.attention == "none" else mask(batch.packing, config.features),
    )
