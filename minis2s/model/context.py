"""The context: everything about the source that the encoder passes to the decoder.

In the classic model it is the encoder's last state. A bidirectional encoder's state is twice as
wide as the decoder's, so it crosses a bridge. Attention adds a memory of every source token.

Shapes: N packed source rows, B sentences, S source positions, H hidden units, M features of the
encoder's output (2H if it is bidirectional, otherwise H).
"""

from typing import NamedTuple

from minis2s.backend import Array, array_module, matmul
from minis2s.layers.cell import State
from minis2s.layers.feedforward import LinearCache, LinearWeights, linear_backward, linear_forward
from minis2s.layers.packing import Packing
from minis2s.layers.padding import as_rows, by_sequence
from minis2s.model.weights import ContextWeights


class Memory(NamedTuple):
    """What attention looks at. Its gradient is a Memory too: dkeys, dvalues and the same mask."""

    keys: Array  # (B, S, H)
    values: Array  # (B, S, M) the encoder's top layer at each token
    mask: Array  # (B, S) False on padding


class Context(NamedTuple):
    """The sentences are in the caller's order."""

    state: list[State]  # the decoder's: for each layer, h and c (B, H)
    memory: Memory | None = None  # only with attention


class BridgeCache(NamedTuple):
    linear: LinearCache
    y: Array  # (B, H)


class MemoryCache(NamedTuple):
    packing: Packing
    y: Array  # (N, M) the top layer's h
    key_weight: Array  # (H, M)


class ContextCache(NamedTuple):
    bridges: list[list[BridgeCache]]  # for each layer, that of h and that of c
    memory: MemoryCache | None


def context_forward(
    y: Array, state: list[State], packing: Packing, weights: ContextWeights
) -> tuple[Context, ContextCache]:
    bridges: list[list[BridgeCache]] = []
    memory = memory_cache = None
    if weights.bridges:
        crossed = [list(map(bridge_forward, parts, weights.bridges)) for parts in state]
        state = [tuple(part for part, _ in layer) for layer in crossed]
        bridges = [[cache for _, cache in layer] for layer in crossed]
    if weights.keys is not None:
        memory, memory_cache = memory_forward(y, packing, weights.keys)
    return Context(state, memory), ContextCache(bridges, memory_cache)


def context_backward(
    dcontext: Context, cache: ContextCache, grads: ContextWeights
) -> tuple[Array | None, list[State]]:
    """Return (dy, dstate). Without attention, y was not used, and dy is None."""
    dy, dstate = None, list(dcontext.state)
    if dcontext.memory and cache.memory:
        dy = memory_backward(dcontext.memory, cache.memory, grads.keys)
    for k, bridges in enumerate(cache.bridges):
        add = k > 0  # all layers crossed the same bridges, so their gradients add
        parts = zip(dstate[k], bridges, grads.bridges, strict=True)
        dstate[k] = tuple(bridge_backward(dpart, bridge, own, add) for dpart, bridge, own in parts)
    return dy, dstate


def bridge_forward(x: Array, weights: LinearWeights) -> tuple[Array, BridgeCache]:
    """y = tanh(x Wᵀ + b), from (B, 2H) to (B, H)."""
    z, linear = linear_forward(x, weights, reuse=True)
    y = array_module(z).tanh(z)
    return y, BridgeCache(linear, y)


def bridge_backward(dy: Array, cache: BridgeCache, grads: LinearWeights, add: bool) -> Array:
    dz = dy * (1 - cache.y**2)
    return linear_backward(dz, cache.linear, grads, add)


def memory_forward(y: Array, packing: Packing, key_weight: Array) -> tuple[Memory, MemoryCache]:
    """keys = y W_kᵀ and values = y, sentence by sentence."""
    keys = by_sequence(matmul(y, key_weight.T), packing.grid)
    values = by_sequence(y, packing.grid)
    mask = by_sequence(packing.real, packing.grid) != 0
    return Memory(keys, values, mask), MemoryCache(packing, y, key_weight)


def memory_backward(dmemory: Memory, cache: MemoryCache, dkey_weight: Array | None) -> Array:
    """Return dy. It was used twice, for the keys and as the values, so two gradients add."""
    dvalues = as_rows(dmemory.values, cache.packing.grid)
    dkeys = as_rows(dmemory.keys, cache.packing.grid)
    matmul(dkeys.T, cache.y, out=dkey_weight)
    dy: Array = matmul(dkeys, cache.key_weight) + dvalues
    return dy
