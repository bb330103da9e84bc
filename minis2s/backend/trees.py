"""Trees: named tuples, tuples, lists and dicts inside each other. All else in one is a leaf."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

Tree = TypeVar("Tree")


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """The same tree with `function` applied to each leaf. `None` stays as it is."""
    if isinstance(tree, dict):
        return cast(Tree, {key: map_leaves(function, branch) for key, branch in tree.items()})
    if isinstance(tree, tuple | list):
        build = getattr(tree, "_make", type(tree))  # a named tuple is built by its `_make`
        return cast(Tree, build([map_leaves(function, branch) for branch in tree]))
    return cast(Tree, None if tree is None else function(tree))


def leaves(tree: object) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
