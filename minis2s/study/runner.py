"""One sentence pair, run through a float64 copy of the model, without dropout.

A batch may hold many copies of the pair, so that one pass can try many nudges or backpropagate
many losses. The copies have equal lengths, so step t of copy k is packed row t · C + k.

Shapes: C copies, T target steps, H hidden units, V target vocabulary.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from minis2s.backend import Array, array_module, device_of, to_device, to_host
from minis2s.diagnosis.sites import Changes, Layer, Loop, Site, changed, cut_steps, recorded_loops
from minis2s.layers.cell import Cell, CellGradients, State
from minis2s.model.batch import Batch, pack_batch
from minis2s.model.noise import Noise
from minis2s.model.seq2seq import Cache, copy_model
from minis2s.model.side import Side
from minis2s.study.pair import FramedPair
from minis2s.study.recognition import recognise

BATCH_ENTRIES = 30_000_000  # roughly the most numbers that the caches of one batch may hold
ENTRIES_PER_UNIT = 24  # an LSTM unit's states, gates and gradients at one step

T = TypeVar("T")


class EncoderSide(Side):
    """It keeps the gradient of its final state, which no cell sees apart from dy."""

    def backward(self, dx: Array, dfinals: Any, *rest: Any) -> list[State]:
        self.dfinals = dfinals
        return super().backward(dx, dfinals, *rest)


class PairRunner:
    def __init__(self, pair: FramedPair, teacher_forcing: float = 1.0, seed: int = 0) -> None:
        original = pair.translator.model
        self.pair = pair
        self.xp = array_module(original.params.flat)
        self.model = copy_model(original, device_of(original.params.flat), dtype="float64")
        self.cell = with_copied_arguments(original.cell)
        self.model.encoder.side = self.encoder = EncoderSide(**vars(self.model.encoder.side))
        self.model.encoder.side.cell = self.model.decoder.side.cell = self.cell
        self.twin = recognise(self.cell, original.config.hidden)
        self.grads = self.model.params.zeros_like()

        # The first pass settles which tokens the decoder is fed. All later ones feed the same.
        batch = self._batch(copies=1)
        noise = self.model.noise(batch, seed, teacher_forcing=teacher_forcing, dropout=False)
        _, cache = self.model.forward(batch, noise)
        self.fed = to_host(cache.noise.fed)  # (T,)

    def forward(
        self, copies: int, nudges: Mapping[Site, Array] | None = None, record: bool = True
    ) -> Cache:
        """Each nudge (C, H) is added at its site, inside a time loop."""
        batch, noise = self._batch(copies), Noise(fed=self.xp.asarray(self.fed.repeat(copies)))
        on_device = {site: self.xp.asarray(nudge) for site, nudge in (nudges or {}).items()}
        with changed(self.model, batch, Changes(on_device, record=record)):
            _, cache = self.model.forward(batch, noise)
        return cache

    def backward(self, cache: Cache, dlosses: Array, truncate: int) -> dict[Layer, State]:
        """Copy k backpropagates Σₜ dlosses[k, t] · losses[t]. The gradients stay in the records.

        Return each time loop's dh_next and dc_next, with the initial state's rows first.
        """
        packed = self.xp.asarray(dlosses.T.ravel())
        self.model.backward(cache, self.grads, packed, truncate=truncate)
        loops = recorded_loops(cache).items()
        return {where: self._carried(where, loop, truncate) for where, loop in loops}

    def _carried(self, where: Layer, loop: Loop, truncate: int) -> State:
        """The time loop's equations (4.4) and (4.5) again, from what the cell returned."""
        xp, (copies, H) = self.xp, loop.steps[0].dstate[0].shape
        dnext = xp.zeros((len(self.cell.states), len(loop.steps) + 1, copies, H))
        for t, step in enumerate(loop.steps):
            if t not in cut_steps(len(loop.steps), truncate):
                dnext[0, t] = step.gradients.dzh @ loop.weights.hh.weight
                for part, direct in zip(dnext, step.gradients.dprevious, strict=True):
                    part[t] += 0 if direct is None else direct
        if where.side == "encoder":
            for part, dfinal in zip(dnext, self.encoder.dfinals[where.layer], strict=True):
                part[-1] = dfinal[:, H:] if where.reverse else dfinal[:, :H]
        return tuple(part.reshape(-1, H) for part in dnext)

    def losses(self, copies: int, nudges: Mapping[Site, Array] | None = None) -> Array:
        """Each token's loss, (C, T)."""
        packed = to_host(self.forward(copies, nudges, record=False).loss.unsmoothed)
        return packed.reshape(-1, copies).T

    def in_batches(self, items: Sequence[T], copies_each: int = 1) -> Iterator[Sequence[T]]:
        """As many items at a time as fit in memory, if each takes this many copies."""
        config, source_steps, target_steps = self.model.config, len(self.pair.source), len(self.fed)
        cells = config.layers * (config.directions("encoder") * source_steps + target_steps)
        scores = source_steps * (config.hidden if config.attention == "additive" else 1)
        entries = ENTRIES_PER_UNIT * cells * config.hidden
        entries += target_steps * (config.target_vocab_size + scores)
        size = max(1, BATCH_ENTRIES // (entries * copies_each))
        for start in range(0, len(items), size):
            yield items[start : start + size]

    def _batch(self, copies: int) -> Batch:
        sources = [np.array(self.pair.source)] * copies
        targets = [np.array(self.pair.target)] * copies
        return to_device(self.xp, pack_batch(sources, targets, self.model.config))


def with_copied_arguments(cell: Cell) -> Cell:
    """The same cell. If it writes into its arguments, the arrays that we show stay as they were."""

    def copied(state: State) -> State:
        return tuple(part.copy() for part in state)

    def forward(zx: Array, zh: Array, previous: State, /, **weights: Array) -> tuple[State, Any]:
        return cell.forward(zx.copy(), zh.copy(), copied(previous), **weights)

    def backward(dstate: State, cache: Any) -> CellGradients:
        return cell.backward(copied(dstate), cache)

    return cell._replace(forward=forward, backward=backward)
