"""One sentence pair, run through the ordinary model in float64.

A batch holds copies of the pair, so that one pass can trace many losses or try many nudges.

Shapes: C copies, T target steps, H hidden units.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.diagnosis.frozen import FrozenBatch, converted
from minis2s.diagnosis.sites import Site, retain_gradients, with_nudges
from minis2s.errors import InputError
from minis2s.model.seq2seq import Cache
from minis2s.translation.translator import Translator

BATCH_ENTRIES = 30_000_000  # roughly the most numbers that the caches of one batch may hold

T = TypeVar("T")


class Recording(NamedTuple):
    cache: Cache  # its time loops have retained their gradients
    probabilities: Array  # (T, V) of the first copy


class Replay:
    def __init__(
        self,
        translator: Translator,
        source: Sequence[int],
        target: Sequence[int],
        teacher_forcing: float = 1.0,
        seed: int = 0,
    ) -> None:
        if not source:
            raise InputError("the source is blank, so there is nothing to trace")
        self.translator, self.source, self.target = translator, source, target
        self.xp = array_module(translator.model.params.flat)
        device = "cpu" if self.xp is np else "cuda"
        self.model = converted(translator.model, device, dtype="float64")
        self.grads = self.model.params.zeros_like()

        batch = self.model.batch([source], [target])
        noise = self.model.noise(batch, seed, teacher_forcing=teacher_forcing, dropout=False)
        self.noise = noise
        self.fed = to_host(self.model.forward(batch, noise)[1].noise.fed)

    def losses(self, copies: int, nudges: Mapping[Site, Array]) -> Array:
        """Each token's loss (C, T), with nudges (C, H) added inside the time loops."""
        frozen = self._copies(copies)
        on_device = {site: self.xp.asarray(nudge) for site, nudge in nudges.items()}
        noise = with_nudges(frozen.noise, self.model.cell, on_device)
        _, cache = self.model.forward(frozen.batch, noise)
        return to_host(cache.loss.unsmoothed).reshape(-1, copies).T

    def record(self, dlosses: Array) -> Recording:
        """Forward and backward. Copy k backpropagates Σₜ dlosses[k, t] · losses[t]."""
        _, cache = self._copies(len(dlosses)).forward()
        probabilities = to_host(cache.loss.p)[:: len(dlosses)].copy()
        retain_gradients(cache)
        self.model.backward(cache, self.grads, self.xp.asarray(dlosses.T.ravel()))
        return Recording(cache, probabilities)

    def in_batches(self, items: Sequence[T], copies_each: int = 1) -> Iterator[Sequence[T]]:
        config, source, target = self.model.config, len(self.source) + 2, len(self.fed)
        cells = (config.directions("encoder") * source + target) * config.layers * config.hidden
        scores = source * config.hidden if config.attention == "additive" else source
        entries = 24 * cells + target * (config.target_vocab_size + scores)
        size = max(1, BATCH_ENTRIES // (entries * copies_each))
        return (items[start : start + size] for start in range(0, len(items), size))

    def _copies(self, copies: int) -> FrozenBatch:
        batch = self.model.batch([self.source] * copies, [self.target] * copies)
        fed = self.xp.asarray(self.fed.repeat(copies))  # equal lengths pack without reordering
        return FrozenBatch(self.model, batch, self.noise._replace(fed=fed))
