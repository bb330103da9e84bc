"""Launch the fused kernels. Each is plain CUDA C, in a .cu file beside its launcher.

CuPy hands a kernel whatever it is given: a Python float as a double, a strided view as if it were
dense. So every launch goes through `Kernel`, which checks its arguments against the C code.
"""

import re
from collections.abc import Callable
from functools import cache, cached_property, wraps
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from minis2s.backend.arrays import Array, array_module

BLOCK = 256  # threads in a block
WARP = 32  # threads that a GPU runs together, so a smaller block gains nothing
REALS = {"float32": "float", "float64": "double"}
INTEGERS = {"int64": np.int64, "uint64": np.uint64}
PRELUDE = f"""\
typedef long long int64;
typedef unsigned long long uint64;
#define BLOCK {BLOCK}
#define THREAD_INDEX ((int64)blockIdx.x * blockDim.x + threadIdx.x)
"""

P = ParamSpec("P")
R = TypeVar("R")


def on_gpu(launcher: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate a NumPy function, so that `launcher` takes its place for arrays on a GPU."""

    def decorate(plain: Callable[P, R]) -> Callable[P, R]:
        @wraps(plain)
        def either(*args: P.args, **kwargs: P.kwargs) -> R:
            function = plain if array_module(args[0]) is np else launcher
            return function(*args, **kwargs)

        return either

    return decorate


class Parameter(NamedTuple):
    const: str
    kind: str  # real, int64 or uint64
    pointer: str
    name: str


class Kernel:
    """The kernel `name` in the .cu file beside `launcher_file`. Its `real` follows the arrays."""

    def __init__(self, launcher_file: str, name: str) -> None:
        self.path = Path(launcher_file).with_suffix(".cu")
        self.name = name

    def source(self, dtype: str) -> str:
        return f"typedef {REALS[dtype]} real;\n{PRELUDE}{self.path.read_text(encoding='utf-8')}"

    @cached_property
    def parameters(self) -> list[Parameter]:
        (signature,) = re.findall(
            rf"__global__ void {self.name}\(([^)]*)\)", self.source("float32")
        )
        found = re.findall(r"(const )?(\w+)(\*?) (\w+)", signature)
        return [Parameter(*parts) for parts in found]

    def over_entries(self, count: int, *args: Any) -> None:
        """A thread for each entry. The last block has spare threads, which must do nothing."""
        self._launch((count + BLOCK - 1) // BLOCK, BLOCK, args)

    def over_rows(self, shape: tuple[int, ...], *args: Any) -> None:
        """A block of threads for each row."""
        rows, width = shape
        threads = 1 << (width - 1).bit_length()  # the width, rounded up to a power of two
        self._launch(rows, min(BLOCK, max(WARP, threads)), args)

    def _launch(self, blocks: int, threads: int, args: tuple[Any, ...]) -> None:
        """The first argument is an array of reals, which settles the device and the precision."""
        xp, dtype = array_module(args[0]), args[0].dtype
        if xp is np or dtype.name not in REALS or len(args) != len(self.parameters):
            raise TypeError(
                f"{self.name} takes {len(self.parameters)} arguments, "
                "the first a CuPy array of float32 or float64"
            )
        pairs = zip(self.parameters, args, strict=True)
        checked = tuple(self._checked(parameter, arg, xp, dtype) for parameter, arg in pairs)
        if blocks:
            _compiled(xp, self, dtype.name)((blocks,), (threads,), checked)

    def _checked(self, parameter: Parameter, arg: Any, xp: ModuleType, real: np.dtype[Any]) -> Any:
        scalar = INTEGERS.get(parameter.kind, real.type)
        if not parameter.pointer:
            return scalar(arg)
        what = f"{self.name}: {parameter.name}"
        if not isinstance(arg, xp.ndarray) or arg.dtype != scalar:
            raise TypeError(f"{what} must be a CuPy array of {np.dtype(scalar)}")
        array: Array = arg
        if array.flags.c_contiguous:
            return array
        if not parameter.const:
            raise TypeError(f"{what} is written to, so it must be contiguous")
        return xp.ascontiguousarray(array)


@cache
def _compiled(xp: ModuleType, kernel: Kernel, dtype: str) -> Any:
    return xp.RawKernel(kernel.source(dtype), kernel.name)
