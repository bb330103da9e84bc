"""The caller's arrays as they are: NumPy's, CuPy's or PyTorch's, real or complex, in any layout."""

import sys
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import InputError


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever has one of its tensors has imported it
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    """Of any library, also one that we cannot check: it must not be overlooked."""
    return hasattr(value, "dtype") and hasattr(value, "shape") and not np.isscalar(value)


def is_float_array(value: Any) -> bool:
    """Real or complex, and so something that has a gradient."""
    if is_torch(value):
        return bool(value.is_floating_point() or value.is_complex())
    return is_array(value) and getattr(value.dtype, "kind", "f") not in "biuSUOmM"


def is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def can_view(value: Any) -> bool:
    if is_torch(value):
        dense = value.layout == sys.modules["torch"].strided
        return value.device.type == "cpu" and dense and "bfloat" not in str(value.dtype)
    return isinstance(value, array_module(value).ndarray)


def view(name: str, value: Any) -> Array:
    """A NumPy or CuPy array with the same memory."""
    if not can_view(value):
        found = type(value).__name__
        if is_torch(value):
            found = f"tensor of {value.dtype} with layout {value.layout} on {value.device}"
        raise InputError(
            f"{name} is a {found}, which cannot be checked. Make it a NumPy or CuPy array, or a "
            "dense PyTorch tensor on the CPU; or, if it has no gradient, name it in constant=[...]"
        )
    array: Array = value.detach().numpy() if is_torch(value) else value
    return array


def read(name: str, value: Any) -> Array:
    """The numbers in an array, a list or a scalar, as a new NumPy array."""
    if is_torch(value):
        value = view(name, value.detach().to_dense().resolve_conj().resolve_neg())
    try:
        array = to_host(value).copy()
    except ValueError:  # parts of different shapes
        array = np.empty(0, object)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} is a {type(value).__name__}, not an array of numbers")
    return array


def as_bytes(value: Any) -> bytes:
    """The contents of an array that we can view, to see later whether they have changed."""
    return (value.numpy(force=True) if is_torch(value) else to_host(value)).tobytes()


def like(original: Any, values: Array) -> Any:
    """These NumPy values, in the library and on the device of `original`."""
    if is_torch(original):
        return sys.modules["torch"].from_numpy(values)
    return array_module(original).asarray(values)


def duplicate(value: Any) -> Any:
    """A copy with the same memory layout, since a backward pass may be right for only one."""
    if not can_view(value):
        return value
    if is_torch(value):
        array = duplicate(value.detach().resolve_conj().resolve_neg().numpy())
        return like(value, array).requires_grad_(value.requires_grad)
    if type(value) is not np.ndarray or value.flags.forc or entries_overlap(value):
        return value.copy(order="K")

    # A slice such as x[::-2] keeps its gaps and its direction.
    reaches = [stride * (n - 1) for stride, n in zip(value.strides, value.shape, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + value.itemsize, np.uint8)
    first_entry = sum(-reach for reach in reaches if reach < 0)
    copy: Array = np.ndarray(value.shape, value.dtype, memory, first_entry, value.strides)
    copy[...] = value
    return copy


def entries_overlap(array: Array) -> bool:
    """Whether two entries may be one place in memory, as after broadcasting."""
    covered = array.itemsize
    for stride, n in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if n > 1 and stride < covered:
            return True
        covered += stride * (n - 1)
    return False


def real_parts(name: str, array: Array, is_complex: bool) -> dict[str, Array]:
    """A complex array is checked as two real ones. Its gradient is ∂L/∂real + i · ∂L/∂imag."""
    if is_complex:
        return {f"{name}.real": array.real, f"{name}.imag": array.imag}
    return {name: array}
