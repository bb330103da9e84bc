"""The caller's arrays as they are: NumPy's, CuPy's or PyTorch's, in any layout and any nesting."""

import copy
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.backend.arrays import Snapshot
from minis2s.backend.trees import Path, branches, leaves_by_path, path_name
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
    return isinstance(value, array_module(value).ndarray) and not np.ma.isMaskedArray(value)


def view(name: str, value: Any) -> Array:
    """A NumPy or CuPy array with the same memory."""
    if not can_view(value):
        found = type(value).__name__
        if is_torch(value):
            found = f"tensor of {value.dtype} with layout {value.layout} on {value.device}"
        advice = "Give a plain array or a dense tensor on the CPU, or name it in constant=[...]"
        raise InputError(f"{name} is a {found}, which cannot be checked. {advice}")
    array: Array = value.detach().numpy() if is_torch(value) else value
    return array


def read(name: str, value: Any) -> Array:
    """The numbers in an array, a list or a scalar, as a new NumPy array."""
    if is_torch(value):
        value = view(name, value.detach().to_dense().resolve_conj().resolve_neg())
    if np.ma.isMaskedArray(value):
        value = value.filled(0)
    try:
        array = to_host(value).copy()
    except ValueError:  # parts of different shapes
        array = np.empty(0, object)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} is a {type(value).__name__}, not an array of numbers")
    return array


def snapshot(arrays: Mapping[Path, Any]) -> Snapshot[Path]:
    """Of those that we can view. PyTorch keeps a conjugate as a flag, which `force` resolves."""
    found = {path: leaf for path, leaf in arrays.items() if can_view(leaf)}
    return Snapshot({path: x.numpy(force=True) if is_torch(x) else x for path, x in found.items()})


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
        array = duplicate(value.numpy(force=True))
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


def is_uniform(array: Array) -> bool:
    """Whether it is all one value, or a vector such as a bias that is 1 for one gate and else 0."""
    values, counts = np.unique(to_host(array), return_counts=True)
    if array.size == 1:
        return values[0] in (0, 1)
    is_vector = array.size in array.shape
    return len(values) == 1 or (is_vector and array.size > 0 and bool(counts.min() > 1))


def children(tree: Any) -> dict[Any, Any] | None:
    """The parts of a container by their key, field or index. None for a leaf."""
    if is_array(tree) or isinstance(tree, type | ModuleType):
        return None
    if (parts := branches(tree)) is not None:
        return dict(parts)
    if is_dataclass(tree):
        return {field.name: getattr(tree, field.name, None) for field in fields(tree)}
    attributes = getattr(tree, "__dict__", {})
    if isinstance(tree, SimpleNamespace) or any(map(is_array, attributes.values())):
        return dict(attributes)
    return None


def has_names(tree: Any) -> bool:
    """Whether it is a container whose parts have names, and not just positions."""
    plain_sequence = isinstance(tree, tuple | list) and not hasattr(tree, "_fields")
    return children(tree) is not None and not plain_sequence


def leaves(tree: Any, path: Path = ()) -> dict[Path, Any]:
    return leaves_by_path(tree, path, children)


def replaced(tree: Any, new: Mapping[Path, Any]) -> Any:
    """A copy of the tree with these leaves in place of its own. Other parts are shared."""
    if not new or () in new:
        return new.get((), tree)
    parts = children(tree) or {}
    changes: dict[Any, dict[Path, Any]] = {}
    for path, leaf in new.items():
        changes.setdefault(path[0], {})[path[1:]] = leaf
    for key, below in changes.items():
        parts[key] = replaced(parts[key], below)

    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(parts.values())
    if isinstance(tree, Mapping) and not isinstance(tree, dict):
        return parts
    result = copy.copy(tree)
    for key in changes:
        if isinstance(result, dict):
            result[key] = parts[key]
        else:
            object.__setattr__(result, key, parts[key])  # a frozen dataclass refuses `setattr`
    return result


def name_of(path: Path) -> Any:
    """As in `layers[0].weight`. A key at the top stays as it is, even if it is no string."""
    return path_name(str(path[0]), path[1:]) if path[1:] else path[0]


def names_of(paths: Iterable[Path]) -> str:
    return ", ".join(str(name_of(path)) for path in paths)


def float_arrays(tree: Any, constants: Collection[Path] = ()) -> dict[Path, Any]:
    found = {path: leaf for path, leaf in leaves(tree).items() if is_float_array(leaf)}
    if twice := [name for name, count in Counter(map(name_of, found)).items() if count > 1]:
        raise InputError(f"two arrays would both be reported as {twice[0]}: rename one of them")
    return {path: leaf for path, leaf in found.items() if path not in constants}


def marked_constant(tree: Any, constant: str | Collection[str]) -> list[Path]:
    """The paths of the floats that `constant` names, one by one or by a container's name."""
    names = {constant} if isinstance(constant, str) else set(constant)
    marked, known = [], set()
    for path, leaf in leaves(tree).items():
        own_names = {name_of(path[:depth]) for depth in range(1, len(path) + 1)}
        known |= own_names
        if own_names & names and (is_float_array(leaf) or is_float(leaf)):
            marked.append(path)
    if unknown := sorted(map(str, names - known)):
        choices = names_of(float_arrays(tree))
        raise InputError(f"constant names {', '.join(unknown)}, but the arrays are {choices}")
    return marked
