"""The encoder reads the source. Its final state, and for attention its outputs, are the context.

Shapes: N packed source rows, B sentences, L layers, H hidden units, M features of an output.
"""

from typing import Any, NamedTuple

from minis2s.backend import Array, array_module, matmul, to_device
from minis2s.layers.cell import Cell, State
from minis2s.layers.dense import DenseCache, dense_backward, dense_forward
from minis2s.layers.linear import LinearWeights
from minis2s.layers.packing import Grid, Packing, repack, spans, unpack
from minis2s.layers.stack import stack_final
from minis2s.model.batch import Source, pack_source, unpadded
from minis2s.model.config import ModelConfig
from minis2s.model.context import Context, Memory, select
from minis2s.model.noise import NO_NOISE, Noise
from minis2s.model.params import Parameters
from minis2s.model.side import Side, SideCache
from minis2s.model.weights import EncoderWeights


class MemoryCache(NamedTuple):
    grid: Grid
    y: Array  # (N, M) the top layer's h
    key_weight: Array  # (H, M)


class EncoderCache(NamedTuple):
    side: SideCache
    bridges: list[DenseCache]  # for each array of the state; only if bidirectional
    memory: MemoryCache | None  # only with attention


class Encoder:
    def __init__(self, config: ModelConfig, params: Parameters, cell: Cell) -> None:
        self.config = config
        self.params = params
        self.side = Side(config, cell, config.directions("encoder"))

    def __call__(self, source: Any) -> tuple[Array, ...]:
        """Padded ids [length, batch] → (hidden, cell), each [layers, batch, hidden].

        Other cells have other states. Attention adds keys, values and a mask, [length, batch, ...].
        """
        return self.encode(unpadded(source)).flat()

    def encode(self, sources: list[Array]) -> Context:
        """The context of sentences that have their <sos> and <eos>, without dropout."""
        source = to_device(array_module(self.params.flat), pack_source(sources, self.config))
        context, _ = self.forward(source)
        return context

    def forward(self, source: Source, noise: Noise = NO_NOISE) -> tuple[Context, EncoderCache]:
        """Return the context in the caller's order, with each sentence's own last state."""
        ids, packing = source
        weights = self.params.tree.encoder
        initial = self.side.zero_state(packing)
        side = self.side.begin(
            ids, packing, initial, weights.side, noise.source_masks, noise.source_nudges
        )
        (all_steps,) = spans(packing)
        y = self.side.forward(all_steps, side)
        state = stack_final(side.layers)

        bridges: list[DenseCache] = []
        memory = memory_cache = None
        if weights.bridges:
            state, bridges = bridge_forward(state, weights.bridges)
        if weights.keys is not None:
            memory, memory_cache = memory_forward(y, packing, weights.keys)
        context = Context(select(state, packing.inverse), memory)
        return context, EncoderCache(side, bridges, memory_cache)

    def backward(
        self, dcontext: Context, cache: EncoderCache, grads: EncoderWeights, truncate: int = 0
    ) -> None:
        xp, packing = array_module(self.params.flat), cache.side.packing
        dstate, dmemory = select(dcontext.state, packing.order), dcontext.memory

        if dmemory is None or cache.memory is None:  # only the last state reaches the loss
            width = self.side.directions * self.config.hidden
            dy = xp.zeros((len(packing.real), width), self.config.dtype)
        else:
            dy = memory_backward(dmemory, cache.memory, grads.keys)
        if cache.bridges:
            dstate = bridge_backward(dstate, cache.bridges, grads.bridges)
        self.side.backward(dy, dstate, cache.side, grads.side, truncate)


def bridge_forward(final: State, weights: list[LinearWeights]) -> tuple[State, list[DenseCache]]:
    """From both directions to the decoder's width: (L, B, 2H) → tanh(· Wᵀ + b), (L, B, H)."""
    state, caches = [], []
    for part, linear in zip(final, weights, strict=True):
        layers, sentences, width = part.shape
        y, cache = dense_forward(part.reshape(-1, width), linear)
        state.append(y.reshape(layers, sentences, -1))
        caches.append(cache)
    return tuple(state), caches


def bridge_backward(dstate: State, caches: list[DenseCache], grads: list[LinearWeights]) -> State:
    dfinal = []
    for dpart, cache, dlinear in zip(dstate, caches, grads, strict=True):
        layers, sentences, width = dpart.shape
        dx = dense_backward(dpart.reshape(-1, width), cache, dlinear)
        dfinal.append(dx.reshape(layers, sentences, -1))
    return tuple(dfinal)


def memory_forward(y: Array, packing: Packing, key_weight: Array) -> tuple[Memory, MemoryCache]:
    """keys = y W_kᵀ and values = y, sentence by sentence in the caller's order."""
    grid = packing.grid._replace(sequence=packing.order[packing.grid.sequence])
    keys = unpack(matmul(y, key_weight.T), grid)
    values = unpack(y, grid)
    mask = unpack(packing.real, grid) != 0
    return Memory(keys, values, mask), MemoryCache(grid, y, key_weight)


def memory_backward(dmemory: Memory, cache: MemoryCache, dkey_weight: Array | None) -> Array:
    """Return dy. It was used twice, for the keys and as the values, so two gradients add."""
    dvalues = repack(dmemory.values, cache.grid)
    dkeys = repack(dmemory.keys, cache.grid)
    matmul(dkeys.T, cache.y, out=dkey_weight)
    dy: Array = matmul(dkeys, cache.key_weight) + dvalues
    return dy
