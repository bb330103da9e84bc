"""Launch the fused kernels. Each is plain CUDA C, in a .cu file beside its launcher.

CuPy hands a kernel whatever it is given: a Python float as a double, a strided view as if it were
dense. So every launch goes through `Kernel`, which checks its arguments against the C code.
"""

import re
from collections.abc import Callable
from functools import cache, cached_property, wraps
from pathlib import Path
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from minis2s.backend.arrays import Array, array_module
from minis2s.errors import InputError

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


class Kernel:
    """The kernel `name` in the .cu file beside `launcher_file`. Its `real` follows the arrays."""

    def __init__(self, launcher_file: str, name: str) -> None:
        self.path = Path(launcher_file).with_suffix(".cu")
        self.name = name

    def source(self, dtype: str) -> str:
        return f"typedef {REALS[dtype]} real;\n{PRELUDE}{self.path.read_text(encoding='utf-8')}"

    @cached_property
    def parameters(self) -> list[tuple[str, ...]]:
        """For each one: "const " or "", its type, "*" or "", and its name."""
        (listed,) = re.findall(rf"__global__ void {self.name}\(([^)]*)\)", self.source("float32"))
        return re.findall(r"(const )?(\w+)(\*?) (\w+)", listed)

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
            first = "the first a CuPy array of float32 or float64"
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, {first}")
        pairs = zip(self.parameters, args, strict=True)
        checked = tuple(self._checked(parameter, arg, xp, dtype) for parameter, arg in pairs)
        if blocks:
            _compiled(xp, self, dtype.name)((blocks,), (threads,), checked)

    def _checked(self, parameter: tuple[str, ...], arg: Any, xp: ModuleType, real: Any) -> Any:
        const, kind, pointer, name = parameter
        scalar = INTEGERS.get(kind, real.type)
        if not pointer:
            return scalar(arg)
        if not isinstance(arg, xp.ndarray) or arg.dtype != scalar:
            raise TypeError(f"{self.name}: {name} must be a CuPy array of {np.dtype(scalar)}")
        if not (const or arg.flags.c_contiguous):
            raise TypeError(f"{self.name}: {name} is written to, so it must be contiguous")
        return arg if arg.flags.c_contiguous else xp.ascontiguousarray(arg)


@cache
def _compiled(xp: ModuleType, kernel: Kernel, dtype: str) -> Any:
    if dtype == "float64" and int(xp.cuda.Device().compute_capability) < 60:  # for its atomicAdd
        raise InputError("float64 needs a GPU of compute capability 6.0: use float32, or the CPU")
    return xp.RawKernel(kernel.source(dtype), kernel.name)


# The launchers of kernels.cu. Each takes the arguments of the NumPy function that it replaces.

PROBABILITIES = Kernel(__file__, "logits_to_probabilities")
GRADIENT = Kernel(__file__, "probabilities_to_gradient")
SQUARES = Kernel(__file__, "sum_of_squares")
MASK = Kernel(__file__, "dropout_mask")
SCATTER_ADD = Kernel(__file__, "scatter_add")
ADAM = Kernel(__file__, "adam_update")


def logits_to_probabilities(z: Array, targets: Array, losses: Array) -> None:
    PROBABILITIES.over_rows(z.shape, z, targets, losses, z.shape[1])


def probabilities_to_gradient(p: Array, targets: Array, dlosses: Array, smoothing: float) -> None:
    GRADIENT.over_rows(p.shape, p, targets, dlosses, smoothing, p.shape[1])


def sum_of_squares(x: Array) -> Array:
    """CuPy's `dot` would make an array of the squares, as large as all the weights together."""
    width = 32 * BLOCK  # each thread adds few terms, so float32 loses little
    sums = array_module(x).empty((x.size + width - 1) // width, x.dtype)
    SQUARES.over_rows((len(sums), min(width, x.size)), x, sums, x.size, width)
    total: Array = sums.sum()
    return total


def fill_mask(mask: Array, dropped: int, scale: float, rng: np.random.Generator) -> None:
    """The kernel computes NumPy's own random numbers, from the two 128-bit integers of a PCG64."""
    generator = rng.bit_generator
    assert isinstance(generator, np.random.PCG64)
    stream = generator.state["state"]
    halves = (*divmod(stream["state"], 1 << 64), *divmod(stream["inc"], 1 << 64))
    draws = (mask.size + 3) // 4
    MASK.over_entries(draws, mask, mask.size, dropped, scale, *halves)
    generator.advance(draws)


def scatter_add(table: Array, ids: Array, rows: Array) -> None:
    SCATTER_ADD.over_entries(rows.size, table, ids, rows, rows.size, table.shape[1])


def adam_update(w: Array, grad: Array, m: Array, v: Array, step: tuple[float, ...]) -> None:
    scale, beta1, beta2, rate, eps = step
    ADAM.over_entries(w.size, w, grad, m, v, w.size, scale, 1 - beta1, 1 - beta2, rate, eps)
