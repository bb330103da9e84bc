"""`check_layer`: a forward function and its backward function, under a random upstream gradient."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.errors import InputError
from minis2s.gradcheck import arrays
from minis2s.gradcheck.binding import bind
from minis2s.gradcheck.passes import Passes, run_forward, run_passes
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.gradcheck.tensors import MAX_ENTRIES, RTOL, check_tensors
from minis2s.gradcheck.trees import Path, float_arrays, leaves, marked_constant, name_of, replaced


def check_layer(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    arguments: Any,
    *,
    constant: str | Collection[str] = (),
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Check `backward(dy, cache)` against `forward(**arguments)`, which returns (y, cache).

    Each array of floats among the arguments is checked, at any depth, unless `constant` names it.
    `backward` returns their gradients: in the order of forward's parameters, or as a dict by name.
    It may also write them into a further parameter, called `grads` for the weights or `dx` for x.

    The loss is Σ dy ⊙ y with a random dy, nested as y is. A plain sum could hide errors: a
    softmax's is always 1. Both functions get copies, so the caller's arrays stay as they are.
    """
    binding = bind(forward, arguments)
    given = leaves(binding.arguments)
    constants = marked_constant(binding.arguments, constant)
    floats = [path for path in float_arrays(binding.arguments) if path not in constants]
    # The tensors are what is nudged. Each call of forward gets its own copy of them.
    nudged = {path: arrays.duplicate(given[path]) for path in floats}
    tensors = {path: arrays.view(name_of(path), leaf) for path, leaf in nudged.items()}

    passes = run_passes(forward, backward, binding, constants, seed)
    if extra := [str(name_of(path)) for path in passes.grads if path not in given]:
        known = ", ".join(str(name_of(path)) for path in floats)
        raise InputError(
            f"backward returned a gradient for {', '.join(extra)}, but the arrays of floats among "
            f"the arguments are {known}"
        )
    grads = {path: grad for path, grad in passes.grads.items() if path not in constants}
    # A plain number is a setting, such as an epsilon, unless backward gives it a gradient.
    numbers = [path for path in grads if arrays.is_float(given[path])]
    tensors |= {path: np.array(given[path]) for path in numbers}
    if not tensors:
        raise InputError("none of the arguments is an array of floats, so nothing can be checked")

    def loss() -> Array:
        values = nudged | {path: type(given[path])(tensors[path]) for path in numbers}
        y, _, _ = run_forward(forward, binding, replaced(binding.arguments, values))
        return np.array(_weighted_sum(passes.upstream, leaves(y)))

    checks = {}
    if claimed := {name_of(path): grads[path] for path in tensors if path in grads}:
        checked = {name_of(path): tensors[path] for path in tensors if path in grads}
        checks = check_tensors(loss, checked, claimed, rtol, max_entries, seed).tensors

    # The rows of the report, in the order of the arguments.
    rows = {}
    for path in given:
        name = name_of(path)
        if path in passes.changed_by_backward:
            rows[name] = TensorCheck("wrong", _changed(name))
        elif path in grads:
            parts = arrays.real_parts(name, tensors[path], tensors[path].dtype.kind == "c")
            rows |= {part: checks[part] for part in parts}
        elif path in tensors:
            rows[name] = TensorCheck("unresolved", _no_gradient(name))
    listed = {*tensors, *constants}
    left_out = {path: leaf for path, leaf in given.items() if path not in listed}
    return Report(rows, tuple(map(name_of, constants)), _notes(passes, left_out))


def _notes(passes: Passes, left_out: Mapping[Path, Any]) -> tuple[str, ...]:
    notes = [
        f"forward changes {name_of(path)} in place, so its caller cannot use that array again"
        for path in passes.changed_by_forward
    ]
    if passes.cache_changed:
        notes.append("backward changes its cache in place, so it can run only once on it")
    for path, leaf in left_out.items():
        if len(path) > 1 and path[-1] == 0 and arrays.is_float(leaf):
            notes.append(f"{name_of(path[:-1])} is a list of plain numbers, and is not checked")
    return tuple(notes)


def _weighted_sum(upstream: Mapping[Path, Array], output: Mapping[Path, Any]) -> float:
    """Σ dy ⊙ y in double precision. For complex y, it is Σ dy.real ⊙ y.real + dy.imag ⊙ y.imag."""
    total = 0.0
    for path, dy in upstream.items():
        y = arrays.read("the output", output[path])
        total += float(np.vdot(dy.astype(np.result_type(dy, np.float64)), y).real)
    return total


def _changed(name: str) -> str:
    return (
        f"backward changes {name} in place, but that array is its caller's. "
        "Write `a = a * b` for `a *= b`, or work on a copy"
    )


def _no_gradient(name: str) -> str:
    return (
        f"backward returned no gradient for {name}. Return one; or, if it is a constant such as "
        f"a mask, pass constant=[{name!r}]"
    )
