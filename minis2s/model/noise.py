"""All that is random in a forward pass, as a value that is drawn before it.

With the same value in each pass, the loss is a smooth function of the weights, as finite
differences need. The same seed is not enough: a nudged weight can flip an argmax that is fed back.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from minis2s.backend import Array, array_module, map_leaves
from minis2s.errors import require_between
from minis2s.layers.packing import Packing
from minis2s.layers.random import dropout_mask
from minis2s.model.batch import Batch
from minis2s.model.config import ModelConfig

Masks: TypeAlias = Sequence[Array | None]  # one for each layer


class Noise(NamedTuple):
    """By default there is no dropout, and the decoder is fed the true tokens."""

    source_masks: Masks = ()  # dropout on the input of each encoder layer
    target_masks: Masks = ()  # and of each decoder layer
    free_steps: tuple[int, ...] | Array = ()  # decoder steps that are fed the argmax of the last
    feature_mask: Array | None = None  # with attention, dropout on the input of the output layer
    fed: Array | None = None  # (N,) the decoder's inputs; a forward pass fills this in

    def select_rows(self, source_rows: Array, target_rows: Array) -> "Noise":
        """The same noise with only these rows of each dropout mask, in this order."""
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


def rows_without_spares(packing: Packing) -> Array:
    """Each row's place if there were no spare rows. A spare row gets that of the row above."""
    rows: Array = packing.real.cumsum() - 1
    return rows


def toss_coins(steps: int, teacher_forcing: float, rng: np.random.Generator) -> tuple[int, ...]:
    """Choose the free steps, with one coin for each step. Step 0 is always fed <sos>."""
    require_between("teacher forcing", teacher_forcing, 0, 1)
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
