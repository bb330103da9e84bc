"""Trees: dicts, lists, tuples and named tuples inside each other. All else in one is a leaf."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

Tree = TypeVar("Tree")
Path: TypeAlias = tuple[Hashable, ...]  # the keys, fields and indices that lead to a leaf
Branches: TypeAlias = Callable[[Any], Mapping[Any, Any] | None]


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """The same tree with `function` applied to each leaf. `None` stays as it is."""
    if isinstance(tree, tuple | list):
        plain = list if isinstance(tree, list) else tuple
        build = getattr(tree, "_make", plain)  # a named tuple is built by its `_make`
        return cast(Tree, build([map_leaves(function, branch) for branch in tree]))
    if isinstance(tree, Mapping):
        return cast(Tree, {key: map_leaves(function, branch) for key, branch in tree.items()})
    return cast(Tree, None if tree is None else function(tree))


def join_trees(join: Callable[[Any], Any], trees: Sequence[Any]) -> Any:
    """One tree from several alike, by joining their leaves. What they all share stays as it is."""
    first = trees[0]
    if all(tree is first for tree in trees):
        return first
    if isinstance(first, tuple | list):
        build = getattr(first, "_make", type(first))
        return build(join_trees(join, parts) for parts in zip(*trees, strict=True))
    if isinstance(first, Mapping):
        return {key: join_trees(join, [tree[key] for tree in trees]) for key in first}
    return join(trees)


def branches(tree: Any) -> Mapping[Any, Any] | None:
    """The parts of a tree by key, field or index. A leaf has None."""
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    return tree if isinstance(tree, Mapping) else None


def leaves_by_path(
    tree: Any, path: Path = (), branches: Branches = branches, around: tuple[int, ...] = ()
) -> dict[Path, Any]:
    """`around` identifies the containers that this one is in, since a part may point back."""
    parts = None if id(tree) in around else branches(tree)
    if parts is None:
        return {} if tree is None else {path: tree}
    found: dict[Path, Any] = {}
    for key, branch in parts.items():
        found |= leaves_by_path(branch, (*path, key), branches, (*around, id(tree)))
    return found


def leaves(tree: object) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def path_name(root: str, path: Path) -> str:
    """As in `grads.layers[0].weight`."""
    return root + "".join(f".{key}" if isinstance(key, str) else f"[{key!r}]" for key in path)
