"""A strict stand-in for CuPy, so that the CUDA backend's own code can be tested without a GPU.

Arrays wrap NumPy's, and kernels run on the host. The stand-in refuses host arrays as operands, and
every name or argument that the installed CuPy lacks. It counts waits and uploads. Where CuPy would
go wrong silently it is stricter: `empty` is full of NaN, and an index out of range is an error.
"""

import ast
import inspect
import operator
import re
from collections import Counter
from contextlib import nullcontext
from functools import cache
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

from tests.cuda import host

counts = Counter()  # of "waits", "uploads" and "launches"

WAITING = {"item", "tolist", "nonzero", "flatnonzero", "argwhere", "argpartition", "unique"}
ATTRIBUTES = {"shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "T"}


@cache
def signature(function):
    """Compiled functions give their signature only as the first line of their docstring."""
    try:
        return inspect.signature(function)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1].replace("\\", "")
    listed = re.sub(r"\b\w+ (?=\w+)", "", listed)  # C types
    arguments = ast.unparse(ast.parse(f"def f({listed}): pass").body[0].args)
    return inspect.signature(eval(f"lambda {arguments}: None"))


def unwrap(value):
    if isinstance(value, ndarray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)(map(unwrap, value))
    return value


def wrap(value):
    """Even a reduction gives an array on the device."""
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return tuple(map(wrap, value)) if isinstance(value, tuple) else value


def checked(name, genuine, function):
    def call(*args, **kwargs):
        signature(genuine).bind(*args, **kwargs)
        if isinstance(function, np.ufunc) and list in map(type, args):
            raise TypeError("Unsupported type <class 'list'>")
        counts["waits"] += name in WAITING
        result = function(*unwrap(args), **{key: unwrap(arg) for key, arg in kwargs.items()})
        if name in ("empty", "empty_like"):
            result.fill(np.nan if result.dtype.kind == "f" else -(2**30))
        return wrap(result) if kwargs.get("out") is None else kwargs["out"]

    return call


class ndarray:
    __array_ufunc__ = None  # NumPy leaves mixed operations to us, and we refuse them
    __hash__ = None

    def __init__(self, data):
        self._data = data

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        genuine = getattr(real.ndarray, name)
        if name in ATTRIBUTES:
            return wrap(getattr(self._data, name))
        method = checked(name, genuine, getattr(np.ndarray, name))
        return lambda *args, **kwargs: method(self, *args, **kwargs)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index):
        return wrap(self._data[self._index(index)])

    def __setitem__(self, index, value):
        self._data[self._index(index)] = unwrap(value)

    def _index(self, index):
        if isinstance(index, tuple):
            return tuple(map(self._index, index))
        if isinstance(index, np.ndarray | list):
            counts["uploads"] += 1
            return index
        counts["waits"] += isinstance(index, ndarray) and index.dtype == bool
        return unwrap(index)


def _add_operators():
    def method(function, reflected=False, in_place=False):
        def call(self, *others):
            result = function(*unwrap((*others, self) if reflected else (self, *others)))
            return self if in_place else wrap(result)

        return call

    def conversion(kind):
        def call(self):
            counts["waits"] += 1
            return kind(self._data)

        return call

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
        setattr(ndarray, f"__{name}__", method(getattr(operator, name)))
        setattr(ndarray, f"__r{name}__", method(getattr(operator, name), reflected=True))
        setattr(ndarray, f"__i{name}__", method(getattr(operator, f"i{name}"), in_place=True))
    for name in ("lt", "le", "eq", "ne", "ge", "gt", "neg", "abs"):
        setattr(ndarray, f"__{name}__", method(getattr(operator, name)))
    for kind in (float, int, bool):
        setattr(ndarray, f"__{kind.__name__}__", conversion(kind))


_add_operators()


class RawKernel:
    """As unchecked as CuPy's: an int goes as int64, a float as double, and strides are ignored."""

    def __init__(self, code, name):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        counts["launches"] += 1
        raw = [np.uintp(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in unwrap(args)]
        host.launch(self.code, self.name, *grid, *block, [np.asarray(a).tobytes() for a in raw])


def only_genuine(genuine, **members):
    for name in members:
        getattr(genuine, name)
    return SimpleNamespace(**members)


def wait():
    counts["waits"] += 1


class StandIn(ModuleType):
    __version__ = real.__version__
    ndarray = ndarray
    RawKernel = RawKernel

    def __init__(self):
        super().__init__("cupy")
        pool = only_genuine(
            real.cuda.MemoryPool, malloc=None, used_bytes=lambda: 0, total_bytes=lambda: 0
        )
        runtime = only_genuine(
            real.cuda.runtime,
            CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
            deviceSynchronize=wait,
            driverGetVersion=lambda: 13000,
            runtimeGetVersion=lambda: 13000,
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            getDeviceProperties=lambda _: {"name": b"stand-in"},
        )
        self.cuda = only_genuine(
            real.cuda, runtime=runtime, MemoryPool=lambda: pool, using_allocator=nullcontext
        )

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return checked(name, getattr(real, name), getattr(np, name))

    def asarray(self, a, dtype=None):
        if isinstance(a, ndarray):
            return wrap(np.asarray(a._data, dtype))
        counts["uploads"] += 1
        return wrap(np.array(a, dtype))

    def array(self, obj, dtype=None):
        return self.asarray(obj, dtype).copy()

    def asnumpy(self, a):
        wait()
        return unwrap(a).copy()
