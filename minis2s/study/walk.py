"""The backward pass step by step for one unit of a loop, with finite differences beside it.

The loss Σ dy ⊙ y + Σ dfinal ⊙ final has the model's own gradient everywhere inside one call of the
loop. So the finite differences run that call, and no other part of the model.

Shapes: n steps of one sequence, K arrays in a state, H hidden units, C copies of the sequence.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.diagnosis.sites import gate_inputs, nudged_step
from minis2s.layers.cell import State
from minis2s.layers.packing import plan_packing
from minis2s.layers.recurrent import forward_through_time
from minis2s.model.budget import in_batches, loop_entries
from minis2s.model.search import Progress
from minis2s.study.equations import DH, EQUATIONS, evaluate, with_numbers
from minis2s.study.loop import Loop
from minis2s.study.records import Call, Record

NUDGE = 1e-5  # small enough for the curvature of a LayerNorm, and large enough against rounding
MEASURABLE = 1e-8  # the absolute error that rounding can cause in a finite difference
AGREEMENT = 1e-4  # the relative error that the loss's curvature can cause in it
EXPLODING = 100  # if some dh is larger than this, the errors can exceed both of those limits


def walk(shown: Loop, uncut: Loop, unit: int, show_progress: Progress) -> dict[str, Any]:
    """`shown` is the pass to walk through, and `uncut` is the same pass without truncation."""
    equations = EQUATIONS[shown.twin.name] if shown.twin else _names_only(shown.record)
    numbers, uncut_numbers = _numbers(shown, unit), _numbers(uncut, unit)
    numeric = _numeric_gradients(uncut, unit, show_progress)
    explodes = max(abs(numeric["h"]).max(), abs(uncut.record.dy).max()) > EXPLODING

    steps = []
    for t in range(shown.lengths[0]):
        here = {name: float(values[t]) for name, values in numbers.items()}
        lines = {}
        for name, formula in equations.items():
            result = here[f"d{name}"]
            lines[name] = _check(result, uncut_numbers[f"d{name}"][t], numeric[name][t], explodes)
            if formula:
                lines[name]["numbers"] = with_numbers(formula, here)
                expected = evaluate(formula, here)
                if not _agree(result, expected):  # the mistake is in this very line
                    lines[name] |= {"expected": expected, "verdict": "differs"}
        steps.append(lines)

    own = []  # for each of the cell's own weights, the entry with the largest gradient
    for name, weight in uncut.weights.cell.items():
        # Every step used the same weight, so their gradients add.
        gradient, whole = (loop.record.dweights[name].sum(axis=0) for loop in (shown, uncut))
        index = tuple(map(int, np.unravel_index(abs(whole).argmax(), weight.shape)))
        measured = sum(_numeric_weight_gradient(call, weight, index) for call in uncut.calls)
        entry = _check(gradient[index], whole[index], measured, explodes)
        own.append(entry | {"name": name, "index": index, "norm": np.linalg.norm(gradient)})
    return {"unit": unit, "equations": equations, "walk": steps, "cellWeights": own}


def busiest_unit(loops: Sequence[Loop]) -> int:
    """The unit with the largest sum of |dh|."""
    return int(abs(np.concatenate([loop.record.dh for loop in loops])).sum(axis=0).argmax())


def _check(result: float, uncut: float, measured: float, explodes: bool) -> dict[str, Any]:
    if _agree(result, measured):
        same_digits = abs(result - measured) <= AGREEMENT * abs(result)
        verdict = "agrees" if same_digits or abs(result) >= MEASURABLE else "too small to measure"
    elif _agree(uncut, measured):
        verdict = "truncated"
    else:
        verdict = "too steep to measure" if explodes else "differs"
    return {"result": result, "measured": measured, "verdict": verdict}


def _agree(result: float, other: float) -> bool:
    return abs(result - other) <= MEASURABLE + AGREEMENT * abs(result)


def _names_only(record: Record) -> dict[str, str]:
    """Of a cell that is not recognised, only the names of the results are known."""
    states, inputs = record.cell.states, gate_inputs(record.cell, record.zx, record.zh)
    names = [*(f"{name}_next" for name in states[1:]), *inputs, *(f"{s}_prev" for s in states)]
    return DH | dict.fromkeys(names, "")


def _numbers(loop: Loop, unit: int) -> dict[str, Array]:
    """All that the equations name, for one unit at each step."""
    record = loop.record.as_twin(loop.twin)
    arrays = {f"d{name}_prev": np.zeros_like(record.dh) for name in record.cell.states}
    arrays |= record.values()
    arrays |= {f"d{name}": array for name, array in record.gradients().items()}
    arrays |= {f"d{name}_next": array for name, array in record.carried().items()}
    arrays |= {"dh": record.dh, "dy": record.dy}
    return {name: array[:, unit] for name, array in arrays.items()}


# The rest runs only forward passes, so its numbers are a check of the backward pass.


def _numeric_gradients(loop: Loop, unit: int, show_progress: Progress) -> dict[str, Array]:
    """For one unit, ∂loss/∂ each state and each of the cell's inputs, (n,)."""
    record = loop.record.as_twin(loop.twin)
    states, nudge = record.cell.states, np.zeros_like(record.dh)
    nudge[:, unit] = NUDGE
    arguments, own = (record.zx, record.zh, record.previous), loop.weights.cell
    changes = {}  # how far each step's state (K, n, H) moves if this name is nudged
    for name in [name for name in record.values() if name not in record.gates]:
        above, _ = nudged_step(record.cell, {name: nudge}, *arguments, **own)
        below, _ = nudged_step(record.cell, {name: -nudge}, *arguments, **own)
        changes[name] = np.subtract(above, below) / 2

    # An input may move other units too, as in a LayerNorm. Then it needs the later steps run.
    mixing = [name for name, change in changes.items() if np.delete(change, unit, 2).any()]
    numeric = _slopes(loop, {name: changes[name] for name in (*states, *mixing)}, show_progress)
    by_state = np.array([numeric[name] for name in states])  # (K, n)
    for name in changes.keys() - numeric:  # the chain rule, with the slopes just measured
        numeric[name] = (by_state * changes[name][:, :, unit]).sum(axis=0) / NUDGE
    for name in states[1:]:  # c was nudged after the cell, so only later steps changed
        numeric[f"{name}_next"] = numeric[name]
    if loop.twin and loop.twin.name == "lstm":  # inside the cell, a nudged c also moves h
        o, c = record.gates["o"][:, unit], record.state[1][:, unit]
        change_of_h = (o * np.tanh(c + NUDGE) - o * np.tanh(c - NUDGE)) / 2
        numeric["c"] = numeric["c_next"] + numeric["h"] * change_of_h / NUDGE
    return numeric


def _slopes(loop: Loop, changes: dict[str, Array], show_progress: Progress) -> dict[str, Array]:
    """How far the loss moves, over NUDGE, (n,), if a change is added to the state at one step."""
    slopes = {name: np.zeros(loop.lengths[0]) for name in changes}
    first = 0  # of this call's steps
    for call in loop.calls:
        steps = call.packing.longest
        trials = [(name, t) for t in range(first, first + steps) for name in changes]
        for batch in in_batches(trials, 8 * steps * loop_entries(loop.cell, loop.hidden)):
            starts = np.array([t for _, t in batch] * 2)
            added = np.stack([changes[name][:, t] for name, t in batch], axis=1)
            previous = tuple(part[starts] for part in loop.record.previous)
            losses = _losses(call, starts - first, previous, np.hstack([added, -added]))
            for (name, t), above, below in zip(batch, *np.split(losses, 2), strict=True):
                slopes[name][t] = (above - below) / (2 * NUDGE)
            show_progress((starts[-1] + 1) / loop.lengths[0])
        first += steps
    return slopes


def _losses(call: Call, starts: Array, previous: State, added: Array) -> Array:
    """Run C copies, each from its own step on, with `added` (K, C, H) on the state of that step."""
    packing = plan_packing(call.packing.longest - starts)
    _, copy, position = packing.grid
    step, nudges = starts[copy] + position, [added[:, packing.order]]

    def forward(zx: Array, zh: Array, previous: State, /, **own: Array) -> tuple[State, None]:
        state, _ = call.cell.forward(zx, zh, previous, **own)
        return tuple(state + nudges.pop()) if nudges else state, None

    cell = call.cell._replace(forward=forward)
    states, _ = forward_through_time(call.by_row["x"][step], packing, previous, call.weights, cell)
    y = states[0][len(starts) :]
    losses = np.bincount(copy, np.vecdot(call.by_row["dy"][step], y))
    for part, dfinal in zip(states, call.by_sequence["dfinal"], strict=True):
        losses += part[packing.last] @ dfinal[0]
    return losses


def _numeric_weight_gradient(call: Call, weight: Array, index: tuple[int, ...]) -> float:
    """∂loss/∂ one entry of the tape's copy of a weight."""
    value, initial, losses = float(weight[index]), call.by_sequence["initial"], []
    for nudge in (NUDGE, -NUDGE):
        weight[index] = value + nudge
        losses.append(_losses(call, np.array([0]), initial, np.zeros_like(initial))[0])
    weight[index] = value
    return float(losses[0] - losses[1]) / (2 * NUDGE)
