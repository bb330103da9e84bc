"""Run a layer forward and backward once, on copies, and see what it returns and overwrites."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.errors import InputError
from minis2s.gradcheck import arrays
from minis2s.gradcheck.binding import BY_NAME, Binding, signature_of
from minis2s.gradcheck.matching import Matcher
from minis2s.gradcheck.trees import Path, float_arrays, leaves, replaced
from minis2s.layers.cell import CellGradients


class Passes(NamedTuple):
    upstream: dict[Path, Array]  # dy, for each float leaf of the output
    grads: dict[Path, Array]  # by the path of the argument
    changed_by_forward: list[Path]
    changed_by_backward: list[Path]  # among those that forward left alone
    cache_changed: bool  # by backward, in an array that is no argument


def run_forward(
    forward: Callable[..., Any], binding: Binding, arguments: Mapping[Any, Any]
) -> tuple[Any, Any, Any]:
    """Return y, the cache, and the copy of the arguments that forward got."""
    found = leaves(arguments)
    copies = {path: arrays.duplicate(leaf) for path, leaf in found.items() if arrays.can_view(leaf)}
    copied = replaced(arguments, copies)
    result = binding.call(forward, copied)
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(
            "forward must return a pair: (output, cache). If it keeps what it needs elsewhere, "
            "wrap it in a function that returns None as the cache"
        )
    return result[0], result[1], copied


def run_passes(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    binding: Binding,
    constants: Collection[Path],
    seed: int,
) -> Passes:
    before = _contents(binding.arguments)
    y, cache, copied = run_forward(forward, binding, binding.arguments)
    between, cache_before = _contents(copied), _contents(cache)

    upstream, dy = _random_upstream(y, seed)
    buffers = _buffers(backward, binding.arguments)
    returned = backward(dy, cache, **{name: buffer for name, (_, buffer) in buffers.items()})
    if isinstance(returned, CellGradients):
        raise InputError("backward is that of a recurrent cell: check the cell with check_cell")
    after = _contents(copied)

    written = {}
    for key, buffer in buffers.values():
        for path, leaf in leaves(buffer, (key,)).items():
            if arrays.is_float_array(leaf):
                written[path] = arrays.read("a gradient", leaf)
    matcher = Matcher("backward returned", optional=[*constants, *written])
    grads = written | matcher.gradients(binding.arguments, returned)

    watched = [path for path in before if path not in constants]
    by_forward = [path for path in watched if between.get(path) != before[path]]
    by_backward = [p for p in watched if p not in by_forward and after.get(p) != before[p]]
    cache_changed = between == after and _contents(cache) != cache_before
    return Passes(upstream, grads, by_forward, by_backward, cache_changed)


def _contents(tree: Any) -> dict[Path, bytes]:
    found = {path: leaf for path, leaf in leaves(tree).items() if arrays.can_view(leaf)}
    return {path: arrays.as_bytes(leaf) for path, leaf in found.items()}


def _random_upstream(y: Any, seed: int) -> tuple[dict[Path, Array], Any]:
    """Return dy twice: flat for us, and nested as y is for backward, which may overwrite it."""
    rng = np.random.default_rng([seed, 1])  # not the stream that the caller's inputs may come from
    upstream, nested = {}, {}
    for path, leaf in leaves(y).items():
        if arrays.is_float_array(leaf) or isinstance(leaf, float | complex | np.inexact):
            values = arrays.read("the output", leaf)
            dy = np.asarray(rng.standard_normal(values.shape))
            if values.dtype.kind == "c":
                dy = np.asarray(dy + 1j * rng.standard_normal(values.shape))
            upstream[path] = dy.astype(values.dtype)
            nested[path] = arrays.like(leaf, upstream[path].copy())
        else:
            nested[path] = None  # ids and the like have no gradient
    if not upstream:
        raise InputError("the output of forward holds no floats, so nothing can be checked")
    return upstream, replaced(y, nested)


def _buffers(
    backward: Callable[..., Any], arguments: Mapping[Any, Any]
) -> dict[str, tuple[Any, Any]]:
    """For each parameter of backward after dy and the cache: its argument's key, and zeros."""
    with_floats = list(dict.fromkeys(path[0] for path in float_arrays(arguments)))
    buffers = {}
    for name, parameter in list(signature_of(backward).parameters.items())[2:]:
        if parameter.default is not parameter.empty or parameter.kind not in BY_NAME:
            continue
        key: Any
        if name[0] == "d" and name[1:] in with_floats:
            key = name[1:]
        elif name == "grads" and with_floats:
            usual = [key for key in with_floats if key in ("weights", "params")]
            key = (usual or with_floats)[-1]
        else:
            raise InputError(
                f"backward is called as backward(dy, cache), but it also needs {name}. Wrap it in "
                "a lambda; or, if it writes the gradient of an argument x there, call that dx"
            )
        zeros = {}
        for path, leaf in leaves(arguments[key]).items():
            if arrays.is_float_array(leaf):
                zeros[path] = arrays.like(leaf, np.zeros_like(arrays.read(key, leaf)))
        buffers[name] = key, replaced(arguments[key], zeros)
    return buffers
