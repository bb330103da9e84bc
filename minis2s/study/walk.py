"""The backward pass step by step for one unit of a loop, with finite differences beside it.

The loss Σ dy ⊙ y + Σ dfinal ⊙ final has the model's own gradient everywhere inside one call of the
loop. So the finite differences run that call, and no other part of the model.

Shapes: n steps of one sequence, K arrays in a state, H hidden units, C copies of the sequence.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from minis2s.backend import Array, leaves
from minis2s.diagnosis.sites import gate_inputs, nudged_step
from minis2s.layers.cell import State
from minis2s.layers.packing import plan_packing
from minis2s.layers.recurrent import forward_through_time
from minis2s.model.budget import in_batches, loop_entries
from minis2s.model.search import Progress
from minis2s.study.equations import DH, EQUATIONS, evaluate, with_numbers
from minis2s.study.loop import Call, Loop, Record

NUDGE = 1e-5  # small enough for the curvature of a LayerNorm, and large enough against rounding
SECOND_NUDGE = 1e-6  # for a result that differs: the two must measure nearly the same slope
CLEAR = 100  # and the result must lie this many times as far from them as they lie apart
MEASURABLE = 1e-8  # the absolute error that rounding can cause, if dy and dfinal are up to 1
AGREEMENT = 1e-4  # the relative error that the loss's curvature can cause


def walk(shown: Loop, uncut: Loop, unit: int, show_progress: Progress) -> dict[str, Any]:
    """`shown` is the pass to walk through, and `uncut` is the same pass without truncation."""
    equations = EQUATIONS[shown.twin.name] if shown.twin else _names_only(shown.record)
    given = [uncut.record.dy, *(call.by_sequence["dfinal"] for call in uncut.calls)]
    rounding = MEASURABLE * max(1, *(abs(array).max() for array in leaves(given)))
    slopes = cache(lambda nudge: _numeric_gradients(uncut, unit, nudge, show_progress))

    def agree(result: float, other: float) -> bool:
        return bool(abs(result - other) <= rounding + AGREEMENT * abs(result))

    def check(result: float, whole: float, measure: Callable[[float], float]) -> dict[str, Any]:
        measured = measure(NUDGE)
        if agree(result, measured):
            same_digits = abs(result - measured) <= AGREEMENT * abs(result)
            verdict = "agrees" if same_digits or abs(result) >= rounding else "too small to measure"
        elif agree(whole, measured):
            verdict = "truncated"
        else:
            second = measure(SECOND_NUDGE)
            doubt = CLEAR * (abs(second - measured) - rounding)
            is_clear = agree(measured, second) and doubt < abs(whole - measured)
            verdict = "differs" if is_clear else "too steep to measure"
        return {"result": result, "measured": measured, "verdict": verdict}

    numbers, uncut_numbers = _numbers(shown, unit), _numbers(uncut, unit)

    def line(t: int, name: str, formula: str) -> dict[str, Any]:
        here = {name: float(values[t]) for name, values in numbers.items()}
        result = here[f"d{name}"]
        found = check(result, uncut_numbers[f"d{name}"][t], lambda nudge: slopes(nudge)[name][t])
        if formula:
            found["numbers"], expected = with_numbers(formula, here), evaluate(formula, here)
            if not agree(result, expected):  # the mistake is in this very line
                found |= {"expected": expected, "verdict": "differs"}
        return found

    steps = [{k: line(t, k, equations[k]) for k in equations} for t in range(shown.lengths[0])]
    own = []  # for each of the cell's own weights, the entry with the largest gradient
    for name, weight in uncut.weights.cell.items():
        # Every step used the same weight, so their gradients add.
        gradient, whole = (loop.record.dweights[name].sum(axis=0) for loop in (shown, uncut))
        index = tuple(map(int, np.unravel_index(abs(whole).argmax(), weight.shape)))
        entry = check(gradient[index], whole[index], partial(_weight_slope, uncut, weight, index))
        own.append(entry | {"name": name, "index": index, "norm": np.linalg.norm(gradient)})
    return {"unit": unit, "equations": equations, "walk": steps, "cellWeights": own}


def busiest_unit(loops: Sequence[Loop]) -> int:
    """The unit with the largest sum of |dh|."""
    return int(abs(np.concatenate([loop.record.dh for loop in loops])).sum(axis=0).argmax())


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


def _numeric_gradients(loop: Loop, unit: int, size: float, show: Progress) -> dict[str, Array]:
    """For one unit, ∂loss/∂ each state and each of the cell's inputs, (n,)."""
    record = loop.record.as_twin(loop.twin)
    states, nudge = record.cell.states, np.zeros_like(record.dh)
    nudge[:, unit] = size
    arguments, own = (record.zx, record.zh, record.previous), loop.weights.cell
    changes = {}  # how far each step's state (K, n, H) moves if this name is nudged
    for name in [name for name in record.values() if name not in record.gates]:
        above, _ = nudged_step(record.cell, {name: nudge}, *arguments, **own)
        below, _ = nudged_step(record.cell, {name: -nudge}, *arguments, **own)
        changes[name] = np.subtract(above, below) / 2

    # An input may move other units too, as in a LayerNorm. Then it needs the later steps run.
    mixing = [name for name, change in changes.items() if np.delete(change, unit, 2).any()]
    numeric = _changes_of_loss(loop, {name: changes[name] for name in (*states, *mixing)}, show)
    numeric = {name: change / size for name, change in numeric.items()}
    by_state = np.array([numeric[name] for name in states])  # (K, n)
    for name in changes.keys() - numeric:  # the chain rule, with the slopes just measured
        numeric[name] = (by_state * changes[name][:, :, unit]).sum(axis=0) / size
    for name in states[1:]:  # c was nudged after the cell, so only later steps changed
        numeric[f"{name}_next"] = numeric[name]
    if loop.twin and loop.twin.name == "lstm":  # inside the cell, a nudged c also moves h
        o, c = record.gates["o"][:, unit], record.state[1][:, unit]
        change_of_h = (o * np.tanh(c + size) - o * np.tanh(c - size)) / 2
        numeric["c"] = numeric["c_next"] + numeric["h"] * change_of_h / size
    return numeric


def _changes_of_loss(loop: Loop, changes: dict[str, Array], show: Progress) -> dict[str, Array]:
    """How far the loss moves (n,), if a change is added to the state at one step."""
    found = {name: np.zeros(loop.lengths[0]) for name in changes}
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
                found[name][t] = (above - below) / 2
            show((starts[-1] + 1) / loop.lengths[0])
        first += steps
    return found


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


def _weight_slope(loop: Loop, weight: Array, index: tuple[int, ...], nudge: float) -> float:
    """∂loss/∂ one entry of the tape's copy of a weight."""
    value, difference = float(weight[index]), 0.0
    for call, sign in product(loop.calls, (1, -1)):
        weight[index], initial = value + sign * nudge, call.by_sequence["initial"]
        difference += sign * _losses(call, np.array([0]), initial, np.zeros_like(initial))[0]
    weight[index] = value
    return difference / (2 * nudge)
