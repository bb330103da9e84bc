"""Time and memory of a call. A GPU works asynchronously, so every timing waits for it."""

import gc
import tracemalloc
from collections.abc import Callable
from time import perf_counter
from types import ModuleType
from typing import TypeVar

import numpy as np

from minis2s.backend import synchronize

FEWEST_REPEATS, MOST_REPEATS = 5, 200

T = TypeVar("T")


def timed(call: Callable[[], object], xp: ModuleType) -> float:
    synchronize(xp)
    start = perf_counter()
    call()
    synchronize(xp)
    return perf_counter() - start


def repeated(call: Callable[[], object], xp: ModuleType, seconds: float) -> list[float]:
    """The times of at least five calls, and of more until `seconds` are spent."""
    times: list[float] = []
    while len(times) < FEWEST_REPEATS or (sum(times) < seconds and len(times) < MOST_REPEATS):
        times.append(timed(call, xp))
    return times


def allocated(call: Callable[[], T], xp: ModuleType) -> tuple[T, int, int]:
    """The call's result, the bytes that it left allocated, and the most that it had at once."""
    if xp is not np:
        pool = xp.cuda.MemoryPool()  # a fresh pool grows only when all that it has is in use
        with xp.cuda.using_allocator(pool.malloc):
            return call(), pool.used_bytes(), pool.total_bytes()
    tracemalloc.start()
    try:
        return call(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def release_gpu_memory(cupy: ModuleType) -> None:
    """CuPy keeps freed memory for later arrays, where the next row's own pool cannot use it."""
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
