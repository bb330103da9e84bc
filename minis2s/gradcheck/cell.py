"""`check_cell`: one step of a recurrent cell, on its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.cells import breaches, random_inputs
from minis2s.errors import require_at_least
from minis2s.gradcheck.layer import check_layer
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.gradcheck.tensors import RTOL
from minis2s.layers.cell import Cell, State, split_gates

HIDDEN = 5  # differs from the number of sequences and of most cells' gates, so that a mix-up shows
PROJECTIONS = ("zx", "zh")


def check_cell(cell: Cell, *, hidden: int = HIDDEN, rtol: float = RTOL, seed: int = 0) -> Report:
    """Check the gradients of zx, of zh, of the previous state, and of the cell's own weights.

    An array that the cell changes in place is `wrong`, since the time loop uses it again.
    """
    require_at_least("hidden", hidden, 1)
    changed = breaches(cell, hidden)
    inputs = random_inputs(cell, hidden, seed)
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
            checks[name] = checks[name]._replace(reason=reason)
    checks |= {name: TensorCheck("wrong", reason) for name, reason in changed.items()}
    return Report(checks)


def _wrong_gates(checks: Mapping[str, TensorCheck]) -> str:
    sentences = [
        f"gate {gate} is wrong" + (f": {check.reason}" if check.reason else "")
        for gate, check in checks.items()
        if check.verdict == "wrong"
    ]
    return "; ".join(sentences)
