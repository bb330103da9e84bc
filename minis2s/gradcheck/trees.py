"""Arrays nested in dicts, lists, tuples and records. A leaf's path is the keys that lead to it."""

import copy
from collections.abc import Collection, Hashable, Mapping
from dataclasses import fields, is_dataclass
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

from minis2s.errors import InputError
from minis2s.gradcheck.arrays import is_array, is_float, is_float_array

Path: TypeAlias = tuple[Hashable, ...]


def children(tree: Any) -> dict[Any, Any] | None:
    """The parts of a container by their key, field or index. None for a leaf."""
    if is_array(tree) or isinstance(tree, type | ModuleType):
        return None
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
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


def leaves(tree: Any, path: Path = (), around: Collection[int] = ()) -> dict[Path, Any]:
    """`around` identifies the containers that this one is in, since a part may point back."""
    parts = children(tree)
    if parts is None or id(tree) in around:
        return {path: tree}
    found: dict[Path, Any] = {}
    for key, part in parts.items():
        found |= leaves(part, (*path, key), [*around, id(tree)])
    return found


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
    first, *rest = path
    steps = [f".{key}" if isinstance(key, str) else f"[{key!r}]" for key in rest]
    return f"{first}{''.join(steps)}" if rest else first


def float_arrays(tree: Any) -> dict[Path, Any]:
    found = {path: leaf for path, leaf in leaves(tree).items() if is_float_array(leaf)}
    names = set()
    for name in map(name_of, found):
        if name in names:
            raise InputError(f"two arrays would both be reported as {name}: rename one of them")
        names.add(name)
    return found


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
        choices = ", ".join(str(name_of(path)) for path in float_arrays(tree))
        raise InputError(f"constant names {', '.join(unknown)}, but the arrays are {choices}")
    return marked
