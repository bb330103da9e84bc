"""A strict stand-in for CuPy, so that the CUDA backend's own code can be tested without a GPU.

Arrays wrap NumPy's, and kernels run on the host. The stand-in refuses host arrays as operands, and
every name or argument that the installed CuPy lacks. It counts waits and uploads. Where CuPy would
go wrong silently it is stricter: `empty` is full of NaN, and an index out of range is an error.
Each array takes memory from a pool, on a card whose size a test may set.

It also records graphs. While it does, it refuses what CuPy refuses and computes nothing. A launch
replays the operations with their Python values frozen, and then poisons the graph's own memory.
"""

from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

from tests.cuda import host
from tests.cuda.standin import device, memory
from tests.cuda.standin.arrays import checked, compute, ndarray, unwrap, wrap, write
from tests.cuda.standin.device import counts

__all__ = ["StandIn", "counts"]


class RawKernel:
    """As unchecked as CuPy's: an int goes as int64, a float as double, and strides are ignored."""

    def __init__(self, code, name):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        if graph := device.state.recording:
            graph.kernels[len(graph.steps)] = self.name
        else:
            counts["launches"] += 1
        write(self._run, *grid, *block, unwrap(args))

    def _run(self, blocks, threads, args):
        raw = [np.uintp(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in args]
        host.launch(self.code, self.name, blocks, threads, [np.asarray(a).tobytes() for a in raw])


def only_genuine(genuine, **members):
    for name in members:
        getattr(genuine, name)
    return SimpleNamespace(**members)


class StandIn(ModuleType):
    __version__ = real.__version__
    ndarray = ndarray
    RawKernel = RawKernel

    def __init__(self):
        super().__init__("cupy")
        device.state.finished = device.state.submitted  # whatever the test before left undone
        card = self.card = memory.new_card()
        runtime = only_genuine(
            real.cuda.runtime,
            CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
            deviceSynchronize=device.synchronize_device,
            driverGetVersion=lambda: 13000,
            runtimeGetVersion=lambda: 13000,
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            setDevice=lambda _: None,
            getDeviceProperties=lambda _: {"name": b"stand-in"},
            memGetInfo=lambda: (card.size - card.used, card.size),
        )
        self.cuda = only_genuine(
            real.cuda,
            runtime=runtime,
            memory=only_genuine(
                real.cuda.memory, OutOfMemoryError=real.cuda.memory.OutOfMemoryError
            ),
            Device=lambda: only_genuine(real.cuda.Device, compute_capability="90"),
            UnownedMemory=memory.UnownedMemory,
            MemoryPointer=memory.MemoryPointer,
            MemoryPool=memory.MemoryPool,
            get_allocator=memory.get_allocator,
            Stream=device.Stream,
            get_current_stream=device.current_stream,
            using_allocator=memory.using_allocator,
        )

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return checked(name, getattr(real, name), getattr(np, name))

    def get_default_memory_pool(self):
        return self.card.default_pool

    def asarray(self, a, dtype=None):
        if isinstance(a, ndarray):
            return compute(np.asarray, unwrap(a), dtype)
        device.upload()
        return wrap(device.submit(lambda: np.array(a, dtype)))

    def array(self, obj, dtype=None):
        return self.asarray(obj, dtype).copy()

    def asnumpy(self, a):
        device.wait()
        return unwrap(a).copy()
