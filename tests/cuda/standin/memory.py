"""The stand-in's card, which has a size, and its pools, which behave as those of CuPy 14.

A pool keeps freed memory, and splits a block among smaller arrays of the same stream. It frees only
blocks that no array uses. When it runs short it frees its own blocks alone, and if it is dropped it
frees none. Like CUPY_GPU_MEMORY_LIMIT, the card's `limit` holds for each pool on its own.
"""

import gc
import weakref
from bisect import bisect_left, insort
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from types import SimpleNamespace

import cupy as real

ROUNDING = 512
OUT_OF_MEMORY = 2  # CUDA's error code
addresses = count(1)


class Card:
    def __init__(self, size=8 << 30):
        self.size, self.used, self.peak, self.limit = size, 0, 0, 0
        self.live = weakref.WeakValueDictionary()  # each Memory, by its address
        self.blocks_of_pools = []  # this outlives the pools
        self.default_pool = None
        self.allocators = []


state = SimpleNamespace(card=None, streams=[])


def new_card():
    card = state.card = Card()
    card.default_pool = MemoryPool()
    card.allocators.append(card.default_pool.malloc)
    return card


class Memory:
    """cudaMalloc, and cudaFree once nothing refers to it."""

    size = device_id = 0

    def __init__(self, size):
        self.card = state.card
        if self.card.used + size > self.card.size:
            raise real.cuda.runtime.CUDARuntimeError(OUT_OF_MEMORY)
        self.ptr, self.size = next(addresses), size
        self.card.used += size
        self.card.peak = max(self.card.peak, self.card.used)
        self.card.live[self.ptr] = self

    def __del__(self):
        self.card.used -= self.size


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self.owner = ptr, size, owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem


class Chunk:
    """The part of a block that one array has. It also stands for CuPy's pointer to that part."""

    device_id = 0
    mem = property(lambda self: self)

    def __init__(self, pool, address, size):
        self.freed, self.address, self.size = pool.freed, address, size
        self.is_shared_with_eager_work = pool is state.card.default_pool

    @cached_property
    def ptr(self):
        state.card.live[address := next(addresses)] = self
        return address

    def __del__(self):
        self.freed.append((self.address, self.size))  # this may interrupt the pool's own work


class MemoryPool:
    def __init__(self, allocator=None):
        self.allocator = allocator or (lambda size: MemoryPointer(Memory(size), 0))
        self.blocks, self.room, self.stream, self.freed = {}, {}, {}, []  # the dicts are by address
        self.by_room = []  # (stream, room, address) of each block, sorted
        state.card.blocks_of_pools.append(self.blocks)

    def malloc(self, size):
        size = -(-size // ROUNDING) * ROUNDING
        self._take_back()
        stream = state.streams[-1].ptr if state.streams else 0
        best = self.by_room[bisect_left(self.by_room, (stream, size, 0)) :][:1]
        address = best[0][2] if best and best[0][0] == stream else self._new_block(size, stream)
        self._add_room(address, -size)
        return Chunk(self, address, size)

    def free_all_blocks(self):
        self._take_back()
        for address, block in list(self.blocks.items()):
            if self.room[address] == block.size:
                del self.blocks[address], self.room[address]
        self.by_room = sorted(map(self._entry, self.room))

    def total_bytes(self):
        return sum(block.size for block in self.blocks.values())

    def free_bytes(self):
        self._take_back()
        return sum(self.room.values())

    def used_bytes(self):
        return self.total_bytes() - self.free_bytes()

    def get_limit(self):
        return state.card.limit

    def _entry(self, address):
        return self.stream[address], self.room[address], address

    def _new_block(self, size, stream):
        for make_room in (lambda: None, self.free_all_blocks, gc.collect, self.free_all_blocks):
            make_room()
            if 0 < self.get_limit() < self.total_bytes() + size:
                continue
            try:
                block = self.allocator(size).mem
            except real.cuda.runtime.CUDARuntimeError:
                continue
            self.blocks[block.ptr], self.room[block.ptr] = block, size
            self.stream[block.ptr] = stream
            insort(self.by_room, self._entry(block.ptr))
            return block.ptr
        raise real.cuda.memory.OutOfMemoryError(size, self.total_bytes())

    def _take_back(self):
        while self.freed:
            self._add_room(*self.freed.pop())

    def _add_room(self, address, change):
        del self.by_room[bisect_left(self.by_room, self._entry(address))]
        self.room[address] += change
        insort(self.by_room, self._entry(address))


def get_allocator():
    return state.card.allocators[-1]


@contextmanager
def using_allocator(allocator):
    allocators = state.card.allocators
    allocators.append(allocator)
    try:
        yield
    finally:
        allocators.pop()


chunks = weakref.WeakValueDictionary()  # by the id of the NumPy array that stands for the memory


def chunk_of(allocation):
    """A new array gets memory from the current allocator. Its views share that."""
    chunk = chunks.get(id(allocation))
    if chunk is None and allocation.nbytes:
        chunk = chunks[id(allocation)] = get_allocator()(allocation.nbytes)
        chunk.allocation = allocation  # so that no other array gets its id
    return chunk
