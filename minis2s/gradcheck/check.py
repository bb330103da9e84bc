"""`check_gradients`: any scalar function of arrays."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.errors import InputError
from minis2s.gradcheck import arrays
from minis2s.gradcheck.matching import Matcher
from minis2s.gradcheck.report import Report
from minis2s.gradcheck.tensors import MAX_ENTRIES, RTOL, check_tensors
from minis2s.gradcheck.trees import Path, float_arrays, has_names, leaves, marked_constant, name_of

NOTHING_TO_CHECK = (
    "params must be an array of floats, or a dict, list or tuple that holds at least one that is "
    "not constant. For a PyTorch module, pass dict(module.named_parameters())"
)


def check_gradients(
    loss: Callable[[Any], Any],
    params: Any,
    grads: Any,
    *,
    constant: str | Collection[str] = (),
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Judge `grads` as the gradient of the scalar `loss(params)`, tensor by tensor.

    `params` is an array, or arrays in any nesting, and `grads` is nested alike. Each array of
    floats needs a gradient, unless `constant` names it. A relative difference under `rtol` is `ok`.

    The arrays of `params` are nudged in place, and come back bit for bit whatever happens. Tensors
    of up to `max_entries` are checked entry by entry, and larger ones along random directions.
    """
    tree, grads = (params, grads) if has_names(params) else ({"params": params}, {"params": grads})
    constants = marked_constant(tree, constant)
    tensors = _tensors(tree, constants)
    if not any(map(arrays.is_array, leaves(tree).values())):
        raise InputError(NOTHING_TO_CHECK)
    found = Matcher("grads has", constants).gradients(tree, grads)  # copied: `loss` may reuse them
    _require_same_paths(tensors, found, constants)

    # Running statistics are constants that a loss may update.
    kept = [leaf for path, leaf in float_arrays(tree).items() if path in constants]
    views = [arrays.view("a constant", leaf) for leaf in kept if arrays.can_view(leaf)]
    saved = [(view, view.copy()) for view in views]
    named = {name_of(path): tensor for path, tensor in tensors.items()}
    claimed = {name_of(path): found[path] for path in tensors}
    try:
        report = check_tensors(
            lambda: _number(loss(params)), named, claimed, rtol, max_entries, seed
        )
    finally:
        for view, original in saved:
            if not (view == original).all() and getattr(view.flags, "writeable", True):
                view[...] = original

    notes = report.notes if report.ok else (*report.notes, *_shared_memory(named))
    return replace(report, constants=tuple(map(name_of, constants)), notes=notes)


def _tensors(tree: Any, constants: Collection[Path]) -> dict[Path, Array]:
    """The arrays to check, as views that can be nudged."""
    for path, leaf in leaves(tree).items():
        if arrays.is_float(leaf) and path not in constants:
            raise InputError(
                f"{name_of(path)} is a {type(leaf).__name__}, which cannot be nudged in place: "
                f"make it an array, or pass constant=[{name_of(path)!r}]"
            )
    tensors = {}
    for path, leaf in float_arrays(tree).items():
        if path in constants:
            continue
        name = name_of(path)
        tensor = tensors[path] = arrays.view(name, leaf)
        if isinstance(tensor, np.ndarray) and not tensor.flags.writeable:
            raise InputError(f"{name} is read-only, and is nudged in place: pass a copy")
        if isinstance(tensor, np.ndarray) and tensor.size and arrays.entries_overlap(tensor):
            raise InputError(f"the entries of {name} share their memory: pass a copy")
    return tensors


def _require_same_paths(
    tensors: Mapping[Path, Array], found: Mapping[Path, Any], constants: Collection[Path]
) -> None:
    if missing := [name_of(path) for path in tensors if path not in found]:
        raise InputError(
            f"grads lacks {missing}. Give each array of floats a gradient; if it has none, as a "
            f"mask has none, pass constant={missing}"
        )
    if not tensors:
        raise InputError(NOTHING_TO_CHECK)
    if extra := [name_of(path) for path in found if path not in tensors and path not in constants]:
        raise InputError(f"params lacks {extra}: params and grads must have the same keys")


def _number(result: Any) -> Array:
    is_number = arrays.is_array(result) or isinstance(result, int | float | np.number | list)
    value = arrays.read("the loss", result) if is_number else np.empty(0)
    if value.size != 1 or value.dtype.kind not in "fiu":
        found = f"shape {value.shape}" if value.size > 1 else type(result).__name__
        if value.dtype.kind == "c":
            found = "a complex one"
        raise InputError(f"the loss must return one real number, not {found}")
    return value


def _shared_memory(tensors: Mapping[str, Array]) -> list[str]:
    on_host = [name for name, tensor in tensors.items() if isinstance(tensor, np.ndarray)]
    return [
        f"{a} and {b} share their memory. A nudge moves both, so give each their gradients' sum"
        for a, b in combinations(on_host, 2)
        if np.shares_memory(tensors[a], tensors[b])
    ]
