"""The first part of a training step: the gradients of a batch, or of one process's share of it."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, to_device
from minis2s.layers.packing import Packing, plan_packing
from minis2s.model.batch import Batch, pack_batch
from minis2s.model.budget import bytes_needed, memory_budget, parts_within
from minis2s.model.noise import Noise
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.recipe import Recipe


class Share(NamedTuple):
    """The pairs whose gradients this process finds. Without MPI, they are the whole batch."""

    sources: list[Array]  # with <sos> and <eos>
    targets: list[Array]
    tokens: int  # of the whole batch, since the loss is the mean over all of it
    noise: Noise

    @property
    def source_lengths(self) -> Array:
        return np.array([len(source) for source in self.sources])

    @property
    def target_lengths(self) -> Array:
        return np.array([len(target) - 1 for target in self.targets])  # nothing predicts <sos>


class Gradients:
    """Runs the model's forward and backward passes, and leaves the result in `grads`."""

    def __init__(self, model: Seq2Seq, recipe: Recipe) -> None:
        self.model = model
        self.recipe = recipe
        self.xp = array_module(model.params.flat)
        self.grads = model.params.zeros_like()
        self.budget = memory_budget(self.xp)
        # These two are for replay.py, which does the same work on a GPU with fewer launches.
        self.replays = 0  # the number of steps whose gradients came from a graph
        self.fallback: str | None = None  # why graphs were given up

    def prepare(self, share: Share) -> None:
        """This share comes next. A subclass does its host work here, while the GPU is busy."""

    def holding_memory(self) -> AbstractContextManager[None]:
        """The context of a whole run. A subclass gives back the memory that it took."""
        return nullcontext()

    def compute(self, share: Share) -> Array:
        """Return the summed loss, as a scalar on the device."""
        config, pairs = self.model.config, (share.sources, share.targets)
        if not share.sources:  # a small batch can leave a process of the team without a pair
            self.grads.flat.fill(0)
            no_loss: Array = self.xp.zeros((), config.dtype)
            return no_loss
        # Parts need a second array of gradients, so they save nothing if that is the larger.
        if bytes_needed(config, *pairs) > max(self.budget, self.grads.flat.nbytes):
            parts = parts_within(self.budget, config, *pairs)
            if len(parts) > 1:
                return self.in_parts(share, parts)
        batch = to_device(self.xp, pack_batch(*pairs, config))
        return self.forward_and_backward(batch, share.noise, 1 / share.tokens)[0]

    def forward_and_backward(
        self, batch: Batch, noise: Noise, weight: float | Array, add: bool = False
    ) -> tuple[Array, Array]:
        """Put the gradient of weight · loss into `grads`. Return the loss, and the fed tokens."""
        loss, cache = self.model.forward(batch, noise, label_smoothing=self.recipe.label_smoothing)
        self.model.backward(cache, self.grads, weight, truncate=self.recipe.truncate, add=add)
        return loss.total, cache.decoder.side.embedding.ids

    def in_parts(self, share: Share, parts: list[list[int]]) -> Array:
        """Each part gets its own rows of the whole batch's masks, so the sum is the same."""
        all_sources = plan_packing(share.source_lengths)
        all_targets = plan_packing(share.target_lengths)
        total: Array = self.xp.zeros((), self.model.config.dtype)
        self.grads.flat.fill(0)
        for members in parts:
            sources = [share.sources[k] for k in members]
            targets = [share.targets[k] for k in members]
            batch = pack_batch(sources, targets, self.model.config)
            source_rows = _rows_within(all_sources, members, batch.source.packing)
            target_rows = _rows_within(all_targets, members, batch.packing)
            batch, rows = to_device(self.xp, (batch, (source_rows, target_rows)))
            own_noise = share.noise.select_rows(*rows)
            total += self.forward_and_backward(batch, own_noise, 1 / share.tokens, add=True)[0]
        return total


def _rows_within(whole: Packing, members: list[int], part: Packing) -> Array:
    """For each row of `part`, which packs the sequences `members` alone, its row in `whole`."""
    first_row = np.cumsum(whole.sizes) - whole.sizes  # of each step
    rank = np.array(whole.inverse)[members]  # of each of the part's sequences, in the whole
    rows: Array = first_row[part.grid.position] + rank[part.grid.sequence]
    return rows
