"""Check the shapes of a layer's arguments, so that a mistake is named before NumPy trips on it."""

from itertools import combinations
from typing import Any, TypeAlias, cast

from minis2s.backend.arrays import Array, array_module, device_of
from minis2s.backend.trees import Path, Tree, leaves_by_path, map_leaves, path_name
from minis2s.errors import InputError, wrong_type

Shapes: TypeAlias = dict[str, tuple[int, ...]]  # by name
PACK_IT = ": it has a row for each token, as layers.pack returns them"


def require_shape(name: str, array: Any, shape: tuple[int | str, ...], hint: str = "") -> None:
    """A letter in `shape` stands for an axis of any length, and "..." for any number of axes."""
    found = getattr(array, "shape", None)
    if found == shape:
        return
    needed = shape
    if found is not None and "..." in shape:
        place, axes = shape.index("..."), len(found) - len(shape) + 1
        needed = (*shape[:place], *["any"] * axes, *shape[place + 1 :])
    if found is not None and len(found) == len(needed):
        pairs = zip(needed, found, strict=True)
        if all(isinstance(wanted, str) or wanted == length for wanted, length in pairs):
            return
    spelled = str(shape).replace("'", "")
    given = f"a {type(array).__name__}" if found is None else found
    raise InputError(f"{name} must be an array of shape {spelled}, not {given}{hint}")


def require_ids(name: str, ids: Array, count: int, may_wait: bool = True) -> None:
    """NumPy would take an id of −1 as the last one. To look at ids on a GPU means waiting."""
    if ids.dtype.kind not in "iu":
        raise InputError(f"{name}s must be integers, not {ids.dtype}")
    if ids.size and (may_wait or device_of(ids) == "cpu"):
        for extreme in (int(ids.min()), int(ids.max())):
            if not 0 <= extreme < count:
                raise InputError(f"{name} {extreme} is outside the vocabulary of {count}")


def count_gates(cell: Any) -> int:
    if not hasattr(cell, "gates"):
        raise wrong_type("cell", cell, "a Cell, such as layers.LSTM")
    return len(cell.gates)


def overlap(one: Array, other: Array) -> bool:
    """Whether the two share an entry, as W and W.T do. The first test is quick, but not exact."""
    xp = array_module(one)
    return bool(xp.may_share_memory(one, other) and xp.shares_memory(one, other))


def require_gradient(name: str, gradient: Any, weight: Array) -> None:
    require_shape(name, gradient, weight.shape)
    if overlap(gradient, weight):
        raise InputError(f"{name} is the weight itself: layers.zeros_like makes its gradient")


def check_shapes(needed: Shapes, found: Shapes) -> None:
    if missing := [name for name in needed if name not in found]:
        raise InputError(f"the weights lack {', '.join(missing)}")
    if unknown := [name for name in found if name not in needed]:
        raise InputError(f"this model has no {', '.join(unknown)}")
    for name, shape in needed.items():
        if found[name] != shape:
            raise InputError(f"{name} has shape {found[name]}, but this model needs {shape}")


def float_arrays(name: str, tree: Any) -> dict[Path, Array]:
    """The arrays of a tree of weights or of gradients, which must all be on one device."""
    found = leaves_by_path(tree)
    for path, leaf in found.items():
        is_array = isinstance(leaf, array_module(leaf).ndarray)
        if not is_array or leaf.dtype.kind != "f":
            given = f"an array of {leaf.dtype}" if is_array else f"a {type(leaf).__name__}"
            raise InputError(f"{path_name(name, path)} must be an array of floats, not {given}")
    if not found:
        raise InputError(f"{name} holds no arrays")
    if len(set(map(device_of, found.values()))) > 1:
        raise InputError(f"{name} holds arrays of both devices: move them all to one")
    return found


def zeros_like(weights: Tree) -> Tree:
    """Arrays for the gradients, nested as the weights are: in dicts, lists and named tuples."""
    if hasattr(weights, "zeros_like"):  # a model's parameters, which stay in one buffer
        return cast(Tree, weights.zeros_like())
    return map_leaves(lambda weight: array_module(weight).zeros_like(weight), weights)


def require_updatable(weights: Any) -> None:
    """An optimizer writes into each array, once."""
    arrays = {path_name("weights", k): w for k, w in float_arrays("weights", weights).items()}
    for name, weight in arrays.items():
        on_cpu = device_of(weight) == "cpu"
        if not (weight.flags.writeable if on_cpu else weight.flags.c_contiguous):
            raise InputError(f"{name} cannot be updated in place: use a copy of it")
    for first, second in combinations(arrays, 2):
        if overlap(arrays[first], arrays[second]):
            advice = "list it once, and add up its gradients with add=True"
            raise InputError(f"{second} and {first} are one array, or views of one: {advice}")


def matched(weights: Any, **others: Any) -> list[list[Array]]:
    """Each weight, and then the array at its place in each of the other trees."""
    groups = {path: [weight] for path, weight in float_arrays("weights", weights).items()}
    for root, tree in others.items():
        found = float_arrays(root, tree)
        for path, group in groups.items():
            name, weight = path_name(root, path), group[0]
            if path not in found:
                raise InputError(f"{name} is missing: {root} must be nested as the weights are")
            require_shape(name, found[path], weight.shape)
            if device_of(found[path]) != device_of(weight):
                raise InputError(f"{name} must be on its weight's device, {device_of(weight)}")
            group.append(found[path].astype(weight.dtype, copy=False))
        if extra := [path for path in found if path not in groups]:
            raise InputError(f"{path_name(root, extra[0])} belongs to no weight")
    atleast_1d = array_module(weight).atleast_1d  # arithmetic on a 0-d array gives a scalar
    return [[atleast_1d(array) for array in group] for group in groups.values()]
