"""The model's forward and backward passes for one shape of batch, recorded as a CUDA graph.

A graph repeats its launches on the same arrays. So all that differs between two batches must be
data in those arrays: the ids, the index arrays of the packing, the coins and the dropout masks.
"""

from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, Recorder, leaves, map_leaves
from minis2s.backend.arrays import as_views, joined
from minis2s.backend.trees import Tree
from minis2s.model.batch import Batch, pack_batch
from minis2s.model.config import ModelConfig
from minis2s.model.noise import Noise, rows_without_spares
from minis2s.training.gradients import Gradients, Share
from minis2s.training.graphs.shapes import Shape


class Inputs(NamedTuple):
    """All the integers of one step. They travel to the device in one buffer."""

    batch: Batch  # with spare rows
    source_mask_rows: Array  # (N,) the row of the dropout masks that each packed row uses
    target_mask_rows: Array
    free: Array  # (T,) the coins: 1 where a step is fed an argmax
    tokens: Array  # (1,) the loss is the mean over this many


def pack_inputs(share: Share, shape: Shape, config: ModelConfig) -> Inputs:
    """This runs on the host."""
    batch = pack_batch(share.sources, share.targets, config, shape.source, shape.target)
    free = np.array([t in share.free_steps for t in range(len(batch.packing.sizes))], int)
    source_rows = rows_without_spares(batch.source.packing)
    target_rows = rows_without_spares(batch.packing)
    return Inputs(batch, source_rows, target_rows, free, np.array([share.tokens]))


class Recording:
    def __init__(
        self, gradients: Gradients, recorder: Recorder, example: Inputs, noise: Noise
    ) -> None:
        """Make the arrays that the graph reads and writes, and record it. Nothing is computed."""
        xp, dtype = gradients.xp, gradients.model.config.dtype
        source_rows, target_rows = len(example.source_mask_rows), len(example.target_mask_rows)

        def with_rows(rows: int, masks: Tree) -> Tree:
            return map_leaves(lambda mask: xp.zeros((rows, mask.shape[1]), dtype), masks)

        self.xp = xp
        self.integers = xp.zeros(len(joined(example)), np.int64)
        self.masks = Noise(
            source_masks=with_rows(source_rows, noise.source_masks),
            target_masks=with_rows(target_rows, noise.target_masks),
            feature_mask=with_rows(target_rows, noise.feature_mask),
        )
        self.loss = xp.zeros((), dtype)
        self.fed = xp.zeros(target_rows, np.int64)  # the decoder's inputs, for the check
        self.launches = 0
        inputs = as_views(example, self.integers)
        self.graph = recorder.record(lambda: self._work(gradients, inputs))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.integers, self.fed, *_masks(self.masks)))

    def launch(self, integers: Array, noise: Noise) -> Array:
        """Write one batch into the graph's arrays, and replay. Return the summed loss."""
        self.integers[...] = self.xp.asarray(integers)
        for kept, drawn in zip(_masks(self.masks), _masks(noise), strict=True):
            kept[: len(drawn)] = drawn
        self.graph.launch()
        self.launches += 1
        loss: Array = self.loss
        return loss

    def _work(self, gradients: Gradients, inputs: Inputs) -> None:
        noise = self.masks.select_rows(inputs.source_mask_rows, inputs.target_mask_rows)
        if gradients.recipe.teacher_forcing < 1:
            noise = noise._replace(free_steps=inputs.free != 0)
        weight = (1 / inputs.tokens).astype(self.loss.dtype)
        loss, fed = gradients.forward_and_backward(inputs.batch, noise, weight, gradients.grads)
        self.loss[...] = loss
        self.fed[...] = fed


def _masks(noise: Noise) -> list[Array]:
    return leaves([noise.source_masks, noise.target_masks, noise.feature_mask])
