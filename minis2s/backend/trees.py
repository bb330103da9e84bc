"""Trees: named tuples, tuples, lists and dicts inside each other. All else in one is a leaf."""

from collections.abc import Callable
from typing import Any, TypeVar

Tree = TypeVar("Tree")


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """The same tree with `function` applied to each leaf. `None` stays as it is."""
    mapped: Any
    if isinstance(tree, dict):
        mapped = {key: map_leaves(function, branch) for key, branch in tree.items()}
    elif isinstance(tree, tuple | list):
        branches = [map_leaves(function, branch) for branch in tree]
        build = getattr(tree, "_make", type(tree))  # a named tuple is built by its `_make`
        mapped = build(branches)
    else:
        mapped = None if tree is None else function(tree)
    result: Tree = mapped
    return result


def leaves(tree: object) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
