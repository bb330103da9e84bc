"""Record work on a GPU once, as a CUDA graph, and then replay it with a single launch.

A graph freezes every Python value: shapes, addresses, scalars, and which branch ran. It keeps no
array alive. So the work must read its inputs from arrays that were made before recording, and
leave its results in such arrays.
"""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from minis2s.backend.cublas import RECORDING, Cublas


class Recorder:
    """One stream, one cuBLAS handle and one pool of memory, which all of its graphs share."""

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp
        self.stream = xp.cuda.Stream(non_blocking=True)  # the default stream cannot be recorded
        self._cublas: Cublas | None = Cublas(xp, self.stream)
        self._blocks: list[Any] = []
        self._pool = xp.cuda.MemoryPool(partial(_lend_block, xp, self._blocks))

    @property
    def pool_bytes(self) -> int:
        return sum(block.mem.size for block in self._blocks)

    def close(self) -> None:
        """Give the memory back now, even if a graph is still held. It can launch no more."""
        self._blocks.clear()
        self._cublas = None

    def record(self, work: Callable[[], object]) -> "Graph":
        """Run `work` in Python now. The device does nothing of it until the graph is launched."""
        if self._cublas is None:
            raise RuntimeError("this recorder is closed")
        self.xp.get_default_memory_pool().free_all_blocks()  # this is refused while recording
        eager_products, was_collecting = RECORDING.set(self._cublas), gc.isenabled()
        gc.disable()  # collecting an old recorder waits for the device, which spoils a recording
        try:
            with self.stream, self.xp.cuda.using_allocator(self._pool.malloc):
                self.stream.begin_capture()
                work()
                return Graph(self.stream.end_capture(), self)
        except BaseException:
            with suppress(RuntimeError):  # CUDA ends a spoilt recording, and then reports it
                self.stream.end_capture()
            raise
        finally:
            RECORDING.reset(eager_products)
            if was_collecting:
                gc.enable()


class Graph(NamedTuple):
    recorded: Any  # a cupy.cuda.Graph
    recorder: Recorder  # this keeps the pool's memory alive

    def launch(self) -> None:
        """Replay after the work queued so far, and before any queued later. This does not wait."""
        if self.recorder._cublas is None:
            raise RuntimeError("this graph's recorder is closed, so its memory has been freed")
        ours, current = self.recorder.stream, self.recorder.xp.cuda.get_current_stream()
        ours.wait_event(current.record())
        self.recorded.launch(ours)
        current.wait_event(ours.record())


def _lend_block(xp: ModuleType, blocks: list[Any], size: int) -> Any:
    """The recorder holds each block, since its own pool would free it too early or too late."""
    # A pool that runs short frees blocks that graphs still use, and a dropped pool frees none.
    block = xp.get_default_memory_pool().malloc(size)  # so CUPY_GPU_MEMORY_LIMIT counts it
    blocks.append(block)
    return xp.cuda.MemoryPointer(xp.cuda.UnownedMemory(block.ptr, size, None, block.device_id), 0)
