"""`check_cell`: one step of a recurrent cell, on its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.errors import require_at_least
from minis2s.gradcheck.layer import check_layer
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.gradcheck.tensors import RTOL
from minis2s.gradcheck.trees import float_arrays
from minis2s.layers.cell import Cell, State, split_gates
from minis2s.layers.cell_contract import StepInputs, changed_arguments, random_inputs

HIDDEN = 5  # differs from the number of sequences and of most cells' gates, so that a mix-up shows
PROJECTIONS = ("zx", "zh")
OVERWRITTEN = (
    "one step is right, but the next step overwrites what it saved. Return all that backward needs "
    "in the cache, in new arrays, and keep nothing in an attribute or a global variable"
)


def check_cell(cell: Cell, *, hidden: int = HIDDEN, rtol: float = RTOL, seed: int = 0) -> Report:
    """Check the gradients of zx, of zh, of the previous state, and of the cell's own weights.

    An array that the cell changes in place is `wrong`, since the time loop uses it again.
    """
    require_at_least("hidden", hidden, 1)
    changed = changed_arguments(cell, hidden)
    inputs = random_inputs(cell, hidden, np.random.default_rng(seed))
    previous_names = [f"{state}_prev" for state in cell.states]
    arguments = {"zx": inputs.zx, "zh": inputs.zh}
    arguments |= dict(zip(previous_names, inputs.previous, strict=True))
    arguments |= inputs.weights

    def step(given: Mapping[str, Array]) -> tuple[State, Any]:
        previous = tuple(given[name] for name in previous_names)
        weights = {name: given[name] for name in inputs.weights}
        state, cache = cell.forward(given["zx"], given["zh"], previous, **weights)
        return tuple(state), cache

    def gradients(dstate: State, cache: Any) -> dict[str, Array]:
        found = cell.backward(dstate, cache)
        dzh = found.dzx if cell.adds_projections else found.dzh  # as the time loop takes it
        grads = {"zx": found.dzx, "zh": dzh, **found.dweights}
        grads |= dict(zip(previous_names, found.dprevious, strict=True))
        return {k: np.zeros_like(arguments[k]) if g is None else g for k, g in grads.items()}

    def by_gate(name: str) -> dict[str, TensorCheck]:
        """The check of one projection, with each gate's block as a tensor of its own."""

        def blocks(z: Array) -> dict[str, Array]:
            return dict(zip(cell.gates, split_gates(z, len(cell.gates)), strict=True))

        def forward(*gates: Array) -> tuple[State, Any]:
            copies = {key: value.copy() for key, value in arguments.items()}
            return step(copies | {name: np.concatenate(gates, axis=1)})

        def backward(dstate: State, cache: Any) -> dict[str, Array]:
            return blocks(gradients(dstate, cache)[name])

        return check_layer(forward, backward, blocks(arguments[name]), rtol=rtol, seed=seed).tensors

    def forward(*values: Array) -> tuple[State, Any]:
        return step(dict(zip(arguments, values, strict=True)))

    checks = check_layer(forward, gradients, arguments, rtol=rtol, seed=seed).tensors
    for name in PROJECTIONS:
        if checks[name].verdict == "wrong" and name not in changed:
            reason = _wrong_gates(by_gate(name)) or checks[name].reason
            if name == "zh" and cell.adds_projections and checks["zx"].verdict == "ok":
                reason += "; adds_projections is set, but the cell does not use only zx + zh"
            checks[name] = checks[name]._replace(reason=reason)
    checks |= {name: TensorCheck("wrong", reason) for name, reason in changed.items()}
    if Report(checks).ok and not _survives_next_step(cell, inputs):
        checks["cache"] = TensorCheck("wrong", OVERWRITTEN)
    return Report(checks)


def _survives_next_step(cell: Cell, inputs: StepInputs) -> bool:
    """Whether a step has the same results when, as in the time loop, another step follows it."""
    zx, zh, previous, weights = inputs

    def results(with_next_step: bool) -> list[Array]:
        state, cache = cell.forward(zx, zh, previous, **weights)
        if with_next_step:
            _, next_cache = cell.forward(zh, -zx, tuple(part / 2 for part in previous), **weights)
            cell.backward(previous, next_cache)
        found = cell.backward(previous, cache)  # any arrays of the state's shape serve as dstate
        return [array.copy() for array in float_arrays((state, found)).values()]

    return all(map(np.allclose, results(False), results(True)))


def _wrong_gates(checks: Mapping[str, TensorCheck]) -> str:
    sentences = [
        f"gate {gate} is wrong" + (f": {check.reason}" if check.reason else "")
        for gate, check in checks.items()
        if check.verdict == "wrong"
    ]
    return "; ".join(sentences)
