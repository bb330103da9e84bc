"""All that is random in a forward pass, as a value that is drawn before it.

Replaying the value makes the loss a smooth function of the weights, which finite differences
need. Reseeding would not: nudging a weight can flip an argmax, and so change a token that is fed.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from minis2s.backend import Array, array_module, map_leaves
from minis2s.errors import InputError
from minis2s.layers.cell import Cell
from minis2s.layers.dropout import dropout_mask
from minis2s.layers.packing import rows_without_spares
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

    def select_rows(self, source_rows: Array, target_rows: Array) -> "Noise":
        """The noise for another packing of the same tokens, whose rows are these rows here."""
        return self._replace(
            source_masks=map_leaves(lambda mask: mask[source_rows], self.source_masks),
            target_masks=map_leaves(lambda mask: mask[target_rows], self.target_masks),
            feature_mask=map_leaves(lambda mask: mask[target_rows], self.feature_mask),
        )


NO_NOISE = Noise()


def draw_noise(
    config: ModelConfig,
    batch: Batch,
    rng: np.random.Generator,
    teacher_forcing: float,
    dropout: float,
) -> Noise:
    """Noise is drawn for the real rows only, so spare rows do not change what a seed gives."""
    xp, source, target = array_module(batch.inputs), batch.source.packing, batch.packing
    free_steps = toss_coins(target.longest, teacher_forcing, rng)
    noise = draw_masks(config, source.tokens, target.tokens, rng, dropout, xp)
    if source.tokens < len(source.real) or target.tokens < len(target.real):
        noise = noise.select_rows(rows_without_spares(source), rows_without_spares(target))
    return noise._replace(free_steps=free_steps)


def toss_coins(steps: int, teacher_forcing: float, rng: np.random.Generator) -> tuple[int, ...]:
    """The free steps. There is one coin a step for the whole batch, and step 0 is fed <sos>."""
    if not 0 <= teacher_forcing <= 1:
        raise InputError(f"teacher forcing must be from 0 to 1, not {teacher_forcing}")
    coins = rng.random(steps - 1)
    return tuple(step for step, coin in enumerate(coins, start=1) if coin >= teacher_forcing)


def draw_masks(
    config: ModelConfig,
    source_rows: int,
    target_rows: int,
    rng: np.random.Generator,
    rate: float,
    xp: ModuleType,
) -> Noise:
    def mask(rows: int, width: int) -> Array | None:
        return dropout_mask((rows, width), rate, rng, config.dtype, xp) if rate else None

    def stack_masks(side: str, rows: int, embedding: int) -> Masks:
        widths = [embedding] + [config.directions(side) * config.hidden] * (config.layers - 1)
        return [mask(rows, width) for width in widths]

    return Noise(
        source_masks=stack_masks("encoder", source_rows, config.source_embedding),
        target_masks=stack_masks("decoder", target_rows, config.target_embedding),
        feature_mask=None if config.attention == "none" else mask(target_rows, config.features),
    )
