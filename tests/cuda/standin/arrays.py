"""The stand-in's arrays, which wrap NumPy's, and what an operation does to them."""

import ast
import inspect
import operator
import re
import weakref
from functools import cache
from types import SimpleNamespace

import cupy as real
import numpy as np

from tests.cuda.standin import device, memory
from tests.cuda.standin.device import allocation_of, state

WAITING = {"item", "tolist", "nonzero", "flatnonzero", "argwhere", "argpartition", "unique"}
WRITING = {"fill", "copyto", "put", "putmask", "fill_diagonal"}  # into their first argument
PRODUCTS = {"matmul", "dot", "einsum", "tensordot", "inner"}
ATTRIBUTES = {"shape", "strides", "dtype", "ndim", "size", "nbytes", "itemsize", "flags"}
MOST_JOINED = 8  # to join more arrays than this, CuPy uploads a table of their addresses

allocations = weakref.WeakValueDictionary()  # by each address that `data.ptr` has given out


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


@cache
def require_arguments(function, positional, keywords):
    signature(function).bind(*range(positional), **dict.fromkeys(keywords))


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


def arrays_in(value):
    if isinstance(value, tuple | list):
        return [array for part in value for array in arrays_in(part)]
    return [value] if isinstance(value, np.ndarray) else []


def write(function, *args, **kwargs):
    """An operation that changes an array, now or at each launch of the graph."""
    if state.recording:
        args, kwargs = state.recording.freeze((args, kwargs))
    device.submit(lambda: function(*args, **kwargs))


def compute(function, *args, **kwargs):
    """An operation that returns an array. While recording, a new array holds only poison."""
    if not state.recording:
        return wrap(device.submit(lambda: function(*args, **kwargs)))
    with np.errstate(all="ignore"):  # this run only finds the result's shape and dtype
        try:
            example = function(*args, **kwargs)
        except IndexError:  # the indices are not there yet
            example = function(*zeroed(args), **kwargs)
    operands = {id(allocation_of(array)) for array in arrays_in(args)}
    if all(id(allocation_of(part)) in operands for part in arrays_in(wrap_scalar(example))):
        return wrap(example)  # views, or no arrays at all: the device has nothing to do
    result, _chunk = state.recording.allocate(example)
    frozen_args, frozen_kwargs = state.recording.freeze((args, kwargs))
    device.submit(lambda: np.copyto(result, function(*frozen_args, **frozen_kwargs)))
    return wrap(result)


def wrap_scalar(value):
    return np.asarray(value) if isinstance(value, np.generic) else value


def zeroed(value):
    if isinstance(value, tuple):
        return tuple(map(zeroed, value))
    return np.zeros_like(value) if isinstance(value, np.ndarray) else value


def check_recordable(name, args):
    two_vectors = name == "dot" and args[0].ndim == args[1].ndim == 1
    if name in PRODUCTS and not two_vectors:
        raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
    if name.endswith(("concatenate", "stack")) and len(args[0]) > MOST_JOINED:
        device.refuse_while_recording(f"joining more than {MOST_JOINED} arrays")


def checked(name, genuine, function):
    def unwritten(*args, **kwargs):
        return device.poison(function(*args, **kwargs))

    def call(*args, **kwargs):
        require_arguments(genuine, len(args), tuple(kwargs))
        out = kwargs.get("out")
        if isinstance(function, np.ufunc):
            if list in map(type, args):
                raise TypeError("Unsupported type <class 'list'>")
            out = args[function.nin] if len(args) > function.nin else out
        if name in WAITING:
            device.wait()
        if state.recording:
            check_recordable(name, args)
        args, kwargs = unwrap(args), {key: unwrap(arg) for key, arg in kwargs.items()}
        if name in WRITING or out is not None or function is np.ndarray.sort:
            write(function, *args, **kwargs)
            return out
        return compute(unwritten if name.startswith("empty") else function, *args, **kwargs)

    return call


class ndarray:
    __array_ufunc__ = None  # NumPy leaves mixed operations to us, and we refuse them
    __hash__ = None

    def __init__(self, data):
        self._data, self._chunk = data, memory.chunk_of(allocation_of(data))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        method = checked(name, getattr(real.ndarray, name), getattr(np.ndarray, name))
        return lambda *args, **kwargs: method(self, *args, **kwargs)

    @property
    def T(self):
        return ndarray(self._data.T)

    @property
    def data(self):
        address = self._data.ctypes.data
        allocations[address] = allocation_of(self._data)
        return SimpleNamespace(ptr=address)

    def set(self, arr):
        if (arr.shape, arr.dtype) != (self.shape, self.dtype) or not self.flags.c_contiguous:
            raise ValueError("`set` needs a contiguous array of the same shape and dtype")
        device.upload()
        write(np.copyto, self._data, arr)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index):
        if isinstance(index, slice):  # by far the most common, and only a view
            return ndarray(self._data[index])
        index = self._index(index)
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, int | np.integer) for part in parts):
            index = (*parts, ...)  # in CuPy even a single entry is a view
        return compute(operator.getitem, self._data, index)

    def __setitem__(self, index, value):
        if isinstance(value, list):
            device.upload()
        write(operator.setitem, self._data, self._index(index), unwrap(value))

    def _index(self, index):
        if isinstance(index, tuple):
            return tuple(map(self._index, index))
        if isinstance(index, np.ndarray | list):
            device.upload()
            return index
        if isinstance(index, ndarray) and index.dtype == bool:
            device.wait()
        return unwrap(index)


def _add_operators():
    def method(name, reflected=False, in_place=False):
        function = getattr(operator, f"i{name}" if in_place else name)

        def call(self, *others):
            operands = unwrap((*others, self) if reflected else (self, *others))
            if state.recording:
                check_recordable(name, operands)
            if not in_place:
                return compute(function, *operands)
            write(function, *operands)
            return self

        return call

    def conversion(kind):
        def call(self):
            device.wait()
            return kind(self._data)

        return call

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
        setattr(ndarray, f"__{name}__", method(name))
        setattr(ndarray, f"__r{name}__", method(name, reflected=True))
        setattr(ndarray, f"__i{name}__", method(name, in_place=True))
    for name in ("lt", "le", "eq", "ne", "ge", "gt", "neg", "abs", "invert", "and_", "or_"):
        setattr(ndarray, f"__{name.rstrip('_')}__", method(name))
    for name in ATTRIBUTES:
        getattr(real.ndarray, name)
        setattr(ndarray, name, property(operator.attrgetter(f"_data.{name}")))
    for kind in (float, int, bool):
        setattr(ndarray, f"__{kind.__name__}__", conversion(kind))


_add_operators()
