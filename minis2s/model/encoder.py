"""The encoder reads the source, and sums it up in its final state: the context."""

from typing import Any

from minis2s.backend import array_module
from minis2s.layers.cell import State
from minis2s.layers.stack import Masks
from minis2s.model.batch import Source, pack_source, unpadded
from minis2s.model.params import Parameters
from minis2s.model.side import Side, SideCache, select


class Encoder(Side):
    name = "encoder"

    def __call__(self, source: Any) -> State:
        """Padded ids [length, batch] → (hidden, cell), each [layers, batch, hidden]."""
        xp = array_module(self.params.flat)
        context, _ = self.forward(pack_source(unpadded(source), self.config, xp))
        return context

    def forward(self, source: Source, masks: Masks | None = None) -> tuple[State, SideCache]:
        """Return each sentence's state after its own last token, in the caller's order."""
        sizes, _, inverse = source.packing
        _, final, cache = self._read(source.ids, sizes, self._zero_state(sizes[0]), masks)
        return select(final, inverse), cache

    def backward(
        self, dcontext: State, source: Source, cache: SideCache, grads: Parameters
    ) -> None:
        dfinal = select(dcontext, source.packing.order)
        dy = self._zeros(len(source.ids))  # only the context reaches the loss, not the outputs
        self._read_backward(dy, dfinal, cache, grads)
