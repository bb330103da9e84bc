"""The encoder reads the source. Its final state, and for attention its outputs, are the context.

Shapes: N packed source rows, B sentences, L layers, H hidden units, M features of an output.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module, project
from minis2s.layers.cell import State
from minis2s.layers.dense import DenseCache, dense_backward, dense_forward
from minis2s.layers.packing import repack, unpack
from minis2s.layers.stack import Masks
from minis2s.model.batch import Source, pack_source, unpadded
from minis2s.model.context import Context, Memory
from minis2s.model.params import Parameters
from minis2s.model.shapes import linear_weights
from minis2s.model.side import Side, SideCache

KEYS = "encoder.keys.weight"


class EncoderCache(NamedTuple):
    side: SideCache
    y: Array  # (N, M) the top layer's h
    bridge: list[DenseCache]  # for each array of the state, if the encoder is bidirectional


class Encoder(Side):
    name = "encoder"

    def __call__(self, source: Any) -> tuple[Array, ...]:
        """Padded ids [length, batch] → (hidden, cell), each [layers, batch, hidden].

        Other cells have other states. Attention adds keys, values and a mask, [length, batch, ...].
        """
        xp = array_module(self.params.flat)
        context, _ = self.forward(pack_source(unpadded(source), self.config, xp))
        return context.flat()

    def forward(self, source: Source, masks: Masks | None = None) -> tuple[Context, EncoderCache]:
        """Return the context in the caller's order, with each sentence's own last state."""
        sizes, _, inverse = source.packing
        y, state, side_cache = self.read(
            source.ids, sizes, self._zero_state(sizes[0]), masks, source.reversal
        )
        state, bridge_cache = self._bridge(state) if self.config.bidirectional else (state, [])
        memory = None if self.config.attention == "none" else self._remember(y, sizes)
        return Context(state, memory).select(inverse), EncoderCache(side_cache, y, bridge_cache)

    def backward(
        self, dcontext: Context, source: Source, cache: EncoderCache, grads: Parameters
    ) -> None:
        sizes, order, _ = source.packing
        dstate, dmemory = dcontext.select(order)
        if dmemory is None:
            dy = self._zeros(len(source.ids))  # only the last state reaches the loss
        else:
            dy = self._remember_backward(dmemory, sizes, cache.y, grads)
        if self.config.bidirectional:
            dstate = self._bridge_backward(dstate, cache.bridge, grads)
        self.read_backward(dy, dstate, cache.side, grads)

    def _bridge(self, final: State) -> tuple[State, list[DenseCache]]:
        """From both directions to the decoder's width: (L, B, 2H) → tanh(· Wᵀ + b), (L, B, H)."""
        state, caches = [], []
        for name, part in zip(self.cell.states, final, strict=True):
            weights = linear_weights(self.params, f"encoder.bridge_{name}")
            y, cache = dense_forward(part.reshape(-1, part.shape[2]), weights)
            state.append(y.reshape(*part.shape[:2], -1))
            caches.append(cache)
        return tuple(state), caches

    def _bridge_backward(self, dstate: State, caches: list[DenseCache], grads: Parameters) -> State:
        dfinal = []
        for name, dpart, cache in zip(self.cell.states, dstate, caches, strict=True):
            dweights = linear_weights(grads, f"encoder.bridge_{name}")
            dx = dense_backward(dpart.reshape(-1, dpart.shape[2]), cache, dweights)
            dfinal.append(dx.reshape(*dpart.shape[:2], -1))
        return tuple(dfinal)

    def _remember(self, y: Array, sizes: Sequence[int]) -> Memory:
        """keys = y W_kᵀ and values = y, sentence by sentence."""
        keys, real = project(y, self.params[KEYS]), array_module(y).ones(len(y), bool)
        return Memory(unpack(keys, sizes), unpack(y, sizes), unpack(real, sizes))

    def _remember_backward(
        self, dmemory: Memory, sizes: Sequence[int], y: Array, grads: Parameters
    ) -> Array:
        """Return dy. It was used twice, for the keys and as the values, so two gradients add."""
        dkeys, dvalues = repack(dmemory.keys, sizes), repack(dmemory.values, sizes)
        array_module(y).matmul(dkeys.T, y, out=grads[KEYS])
        dy: Array = dkeys @ self.params[KEYS] + dvalues
        return dy
