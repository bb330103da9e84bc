"""Check the shapes of a layer's arguments, so that a mistake is named before NumPy trips on it."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

from minis2s.backend.arrays import Array, array_module, device_of
from minis2s.backend.trees import Path, Tree, leaves_by_path, map_leaves, path_name
from minis2s.errors import InputError, checked, require_at_least, wrong_type

Shapes: TypeAlias = dict[str, tuple[int, ...]]  # by name
OptionalState: TypeAlias = Sequence[Array | None] | None  # None stands for zeros
PACK_IT = ": it has a row for each token, as layers.pack returns them"


def require_shape(name: str, array: Any, shape: tuple[int | str, ...], hint: str = "") -> None:
    """A letter in `shape` stands for an axis of any length, and "..." for any number of axes."""
    found = getattr(array, "shape", None)
    if found == shape or (found and shape == ("...", found[-1])):  # quick, for the time loop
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


def require_ids(name: str, ids: Array, count: int) -> None:
    """NumPy would take an id of −1 as the last one. On a GPU, to look would mean waiting."""
    if ids.dtype.kind not in "iu":
        raise InputError(f"{name}s must be integers, not {ids.dtype}")
    if device_of(ids) == "cpu" and ids.size:
        for extreme in (ids.min(), ids.max()):
            if not 0 <= extreme < count:
                raise InputError(f"{name} {extreme} is outside the vocabulary of {count}")


def checked_state(
    name: str, state: OptionalState, cell: Any, sequences: int, hidden: int
) -> Sequence[Array | None]:
    """An array (B, H) or None for each of the cell's states."""
    if state is None:
        return [None] * len(cell.states)
    if getattr(state, "ndim", 3) != 3 or len(state) != len(cell.states):
        given = f"an array {state.shape}" if hasattr(state, "shape") else f"{len(state)} parts"
        raise InputError(
            f"{name} must be None, or a tuple with an array of shape ({sequences}, {hidden}) for "
            f"each of the cell's states ({', '.join(cell.states)}), not {given}"
        )
    for part_name, part in zip(cell.states, state, strict=True):
        if part is not None:
            require_shape(f"{name} {part_name}", part, (sequences, hidden))
    return state


def count_gates(cell: Any) -> int:
    if not hasattr(cell, "gates"):
        raise wrong_type("cell", cell, "a Cell, such as layers.LSTM")
    return len(cell.gates)


def require_loop(weights: Any, cell: Any) -> None:
    if not hasattr(weights, "hh"):
        raise wrong_type("weights", type(weights), "what layers.recurrent_weights returns")
    H = weights.hh.weight.shape[-1]
    require_shape("W_hh", weights.hh.weight, (count_gates(cell) * H, H), ": is this their cell?")


def require_gradient(name: str, gradient: Any, weight: Array) -> None:
    require_shape(name, gradient, weight.shape)
    if gradient is weight:
        raise InputError(f"{name} is the weight itself: layers.zeros_like makes its gradient")


def require_loop_gradients(weights: Any, grads: Any) -> None:
    found = leaves_by_path(grads)
    for path, weight in leaves_by_path(weights).items():
        require_gradient(path_name("grads", path), found.get(path), weight)


def require_truncate(truncate: int) -> None:
    if truncate != 0:
        require_at_least("truncate", checked("truncate", truncate, int), 0)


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
    names: dict[int, str] = {}
    for path, weight in float_arrays("weights", weights).items():
        name = path_name("weights", path)
        if id(weight) in names:
            raise InputError(
                f"{name} and {names[id(weight)]} are one array: list it once, and add up its "
                "gradients with add=True"
            )
        names[id(weight)] = name
        on_cpu = device_of(weight) == "cpu"
        if not (weight.flags.writeable if on_cpu else weight.flags.c_contiguous):
            raise InputError(f"{name} cannot be updated in place: use a copy of it")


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
