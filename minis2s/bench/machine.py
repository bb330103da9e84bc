"""The machine: what it is, how a call is timed on it, and how fast it can go at best."""

import operator
import os
import platform
import re
import sys
import tracemalloc
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from inspect import isclass, isfunction
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from minis2s.backend import device_module, gpu_name, map_leaves, release_memory, synchronize
from minis2s.backend.cublas import uses_tf32

FEWEST_REPEATS, MOST_REPEATS = 5, 200
MATMUL_SIZES = {"cpu": 2048, "cuda": 8192}  # large enough to keep the device busy
UNCACHED_BYTES = 128 << 20  # two arrays of this size do not fit in a device's caches

T = TypeVar("T")


def timed(call: Callable[[], object], xp: ModuleType) -> float:
    """A GPU works on after a call has returned, so every timing waits for it."""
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
        release_memory(xp)
        pool = xp.get_default_memory_pool()  # it grows only when all that it has is in use
        before = pool.used_bytes()
        result = call()
        return result, pool.used_bytes() - before, pool.total_bytes() - before
    tracemalloc.start()
    try:
        return call(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@contextmanager
def watching(
    functions: Container[Any], before: Callable[..., None], after: Callable[[], None]
) -> Iterator[None]:
    """Call before(function, *arguments) and after() around the package's calls of `functions`."""

    def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **options: Any) -> Any:
            before(function, *arguments)
            result = function(*arguments, **options)
            after()
            return result

        return wrapper

    modules = [module for name, module in sys.modules.items() if name.startswith("minis2s.")]
    classes = {value for module in modules for value in vars(module).values() if isclass(value)}
    with ExitStack() as undo:
        for owner in [*modules, *classes]:
            for name, value in vars(owner).items():
                if isfunction(value) and value in functions:
                    setattr(owner, name, wrapped(value))
                    undo.callback(setattr, owner, name, value)
        yield


class Counted(np.ndarray[Any, Any]):
    """An array that counts the NumPy calls which compute with it or copy it. A view is free."""

    calls = 0

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        Counted.calls += 1
        arguments, options = _viewed_as(np.ndarray, (arguments, options))
        return _viewed_as(Counted, function(*arguments, **options))

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), arguments, options)

    def __array_finalize__(self, source: Any) -> None:
        Counted.calls += not np.may_share_memory(*_viewed_as(np.ndarray, (self, source)))  # a copy

    def __setitem__(self, index: Any, value: Any) -> None:
        self.__array_function__(operator.setitem, (), (self, index, value), {})


def _viewed_as(kind: type, tree: T) -> T:
    return map_leaves(lambda x: x.view(kind) if isinstance(x, np.ndarray) else x, tree)


@contextmanager
def counting() -> Iterator[None]:
    """For a while, new arrays are `Counted`, and so is all that is computed from them."""
    from unittest.mock import patch

    def counted(make: Callable[..., Any]) -> Any:
        return lambda *arguments, **options: make(*arguments, **options).view(Counted)

    makers = {name: counted(getattr(np, name)) for name in ("empty", "zeros", "ones", "asarray")}
    with patch.multiple(np, **makers):
        yield


def matmul_gflops(device: str, dtype: str, seconds: float) -> float:
    """The limit of arithmetic: the best rate of a large square product of random numbers."""
    xp, size = device_module(device), MATMUL_SIZES[device]
    a = xp.asarray(np.random.default_rng(0).standard_normal((size, size)).astype(dtype))
    out = xp.empty_like(a)
    return 2 * size**3 / min(repeated(lambda: xp.matmul(a, a, out=out), xp, seconds)) / 1e9


def memory_gbps(device: str, dtype: str, seconds: float) -> float:
    """The limit of memory, in GB/s: the best rate of a += b, which reads twice and writes once."""
    xp = device_module(device)
    a, b = xp.ones((2, UNCACHED_BYTES // np.dtype(dtype).itemsize), dtype)
    return 3 * UNCACHED_BYTES / min(repeated(lambda: xp.add(a, b, out=a), xp, seconds)) / 1e9


def call_seconds(seconds: float) -> float:
    """The limit of overhead on a CPU: the best time of a call that has next to nothing to do."""
    a = np.ones((1, 8))
    return min(repeated(lambda: [(1 - a) * a for _ in range(100)], np, seconds)) / 200


def describe_cpu() -> dict[str, Any]:
    from threadpoolctl import threadpool_info

    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text("utf-8")) if info.exists() else []
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    blas: dict[str, Any] = max(pools, key=lambda pool: "numpy" in pool["filepath"], default={})
    return {
        "name": names[0] if names else platform.processor() or platform.machine(),
        "threads": blas.get("num_threads"),
        "blas": f"{blas['internal_api']} {blas['version']}" if blas else None,
        "blas_kernel": blas.get("architecture"),
        "pinned_kernel": os.environ.get("OPENBLAS_CORETYPE"),
        "numpy": np.__version__,
    }


def describe_gpu(cupy: ModuleType) -> dict[str, Any]:
    runtime = cupy.cuda.runtime
    return {
        "name": gpu_name(cupy),
        "cupy": cupy.__version__,
        "cuda_runtime": runtime.runtimeGetVersion(),
        "cuda_driver": runtime.driverGetVersion(),
        "tf32": uses_tf32(),
    }


def one_line(device: dict[str, Any]) -> str:
    if "cupy" in device:
        version = f"{device['cuda_runtime'] // 1000}.{device['cuda_runtime'] % 1000 // 10}"
        tf32 = "on" if device["tf32"] else "off"
        return f"{device['name']}, CuPy {device['cupy']}, CUDA {version}, TF32 {tf32}"
    blas = "unknown BLAS"
    if device["blas"]:
        blas = f"{device['threads']} threads, {device['blas']}, kernel {device['blas_kernel']}"
    return f"{device['name']}, NumPy {device['numpy']}, {blas}"


def pinned_kernel_warning(device: dict[str, Any]) -> str | None:
    if not device.get("pinned_kernel"):
        return None
    return (
        f"warning: OPENBLAS_CORETYPE={device['pinned_kernel']} pins NumPy's kernel, and an older "
        "one can run at less than half speed. For a fair result, put "
        "`env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE` before the command"
    )
