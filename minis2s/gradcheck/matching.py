"""Find each array's gradient among those that the caller gave, by name or by position."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from minis2s.backend import Array
from minis2s.errors import InputError
from minis2s.gradcheck.arrays import is_array, is_float, is_float_array, read
from minis2s.gradcheck.trees import Path, children, has_names, leaves, name_of


class Matcher:
    """A gradient under a name that the tree lacks is kept, so that the caller can object to it."""

    def __init__(self, source: str, optional: Collection[Path]) -> None:
        self.source = source  # of the gradients, as the start of a sentence
        self.optional = optional  # the float arrays whose gradient may be left out

    def gradients(self, tree: Any, grads: Any) -> dict[Path, Array]:
        """By the path of their array. A nested one may also be given under its name, as "p.w"."""
        found = self._match(tree, grads, ())
        given = leaves(tree)
        nested: dict[Path, Path] = {(name_of(path),): path for path in given if len(path) > 1}
        for name in found.keys() & nested.keys() - given.keys():
            path = nested[name]
            found |= _of_leaf(given[path], found.pop(name), path)
        return found

    def _match(self, tree: Any, grads: Any, path: Path) -> dict[Path, Array]:
        if grads is None:
            return {}
        parts = children(tree)
        if parts is None:
            return _of_leaf(tree, grads, path)

        named = (children(grads) or {}) if has_names(grads) else None
        if named is None:
            several = isinstance(grads, tuple | list) or _is_stack_for(tree, grads)
            in_order = list(grads) if several else [grads]
            return self._by_position(parts, in_order, path)
        by_key = {_key_for(name, parts): grad for name, grad in named.items()}
        if isinstance(grads, tuple) and not by_key.keys() <= parts.keys():
            return self._by_position(parts, list(grads), path)  # its fields are only labels
        if not by_key.keys() & parts.keys() and (key := self._only_container(parts, path)):
            return self._match(parts[key[0]], grads, (*path, *key))
        return self._by_key(parts, by_key, path)

    def _by_key(
        self, parts: Mapping[Any, Any], grads: Mapping[Any, Any], path: Path
    ) -> dict[Path, Array]:
        found: dict[Path, Array] = {}
        for key, grad in grads.items():
            if key in parts:
                found |= self._match(parts[key], grad, (*path, key))
            elif grad is not None:
                found[(*path, key)] = grad
        return found

    def _by_position(
        self, parts: Mapping[Any, Any], grads: list[Any], path: Path
    ) -> dict[Path, Array]:
        """Take the first reading of the list that fits."""
        errors = []
        for keys in self._readings(parts, grads, path):
            try:
                return self._by_key(parts, dict(zip(keys, grads, strict=False)), path)
            except InputError as error:
                errors.append(error)

        if only := self._only_container(parts, path):
            return self._match(parts[only[0]], grads, (*path, *only))
        needed = self._needed(parts, path)
        if len(grads) == len(needed):  # one flat list for all the nested arrays
            found: dict[Path, Array] = {}
            for (leaf_path, leaf), grad in zip(needed.items(), grads, strict=True):
                found |= self._match(leaf, grad, leaf_path)
            return found
        if errors:
            raise errors[0]
        names = ", ".join(str(name_of(leaf_path)) for leaf_path in needed)
        raise InputError(
            f"{self.source} {len(grads)} gradients for {len(needed)} arrays of floats ({names}). "
            "Give one for each, in this order or by name. If an array has no gradient, as a mask "
            "has none, name it in constant=[...]"
        )

    def _readings(
        self, parts: Mapping[Any, Any], grads: list[Any], path: Path
    ) -> Iterator[list[Any]]:
        """The keys that a list of gradients may stand for, by the conventions that people use."""
        needed = [key for key, part in parts.items() if self._needed(part, (*path, key))]
        if len(needed) == len(grads):
            yield needed

        # One for each part, as in PyTorch. A None at the end may be missing, or be one too many.
        first = list(parts)[: len(grads)]
        if set(needed) <= set(first) and all(grad is None for grad in grads[len(first) :]):
            yield first

        contents = {key: leaves(part).values() for key, part in parts.items()}
        with_floats = [key for key in parts if any(map(is_float_array, contents[key]))]
        with_arrays = [key for key in parts if any(map(is_array, contents[key]))]
        not_nested = [key for key, part in parts.items() if is_float_array(part)]
        yield from (k for k in (with_floats, with_arrays, not_nested) if len(k) == len(grads))

    def _needed(self, tree: Any, path: Path) -> dict[Path, Any]:
        floats = {p: leaf for p, leaf in leaves(tree, path).items() if is_float_array(leaf)}
        return {p: leaf for p, leaf in floats.items() if p not in self.optional}

    def _only_container(self, parts: Mapping[Any, Any], path: Path) -> Path:
        """(key,) if one container holds all the arrays: its gradients then need no wrapping."""
        keys = [key for key, part in parts.items() if self._needed(part, (*path, key))]
        return (keys[0],) if len(keys) == 1 and children(parts[keys[0]]) is not None else ()


def _is_stack_for(tree: Any, grads: Any) -> bool:
    """The gradients of a list of arrays, such as one for each step, may come as one array."""
    if not isinstance(tree, tuple | list) or not is_array(grads):
        return False
    return all(is_array(part) and grads.shape == (len(tree), *part.shape) for part in tree)


def _key_for(name: Any, parts: Mapping[Any, Any]) -> Any:
    """The gradient of W may be called W or dW."""
    if name not in parts and isinstance(name, str) and name[:1] == "d" and name[1:] in parts:
        return name[1:]
    return name


def _of_leaf(leaf: Any, grad: Any, path: Path) -> dict[Path, Array]:
    if not is_array(leaf) and (grad is leaf or isinstance(grad, str)):
        return {}  # gradients in a record of the arguments' own class repeat its settings
    name = name_of(path)
    values = read(f"the gradient of {name}", grad)
    if is_float_array(leaf) or (is_float(leaf) and values.ndim == 0):
        return {path: values}
    if values.any():
        found = f"has dtype {leaf.dtype}" if is_array(leaf) else f"is {leaf!r}"
        raise InputError(
            f"{name} {found}, but is given a gradient of shape {values.shape}: only an array of "
            "floats can have that. Make it one, or give None as its gradient"
        )
    return {}
