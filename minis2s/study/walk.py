"""The backward pass step by step for one unit of each layer, with finite differences beside it."""

from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.diagnosis.sites import Layer, recurrent_layers
from minis2s.study.equations import DH, EQUATIONS, Equation, evaluate, with_numbers
from minis2s.study.recording import LayerRecord, Recording, as_twin
from minis2s.study.runner import PairRunner
from minis2s.study.slopes import NUDGE, measure_slopes, weight_slope
from minis2s.study.trace import (
    by_token,
    carried_by_name,
    gradients_by_name,
    layer_name,
    values_by_name,
)

MEASURABLE = 1e-8  # rounding in the loss leaves a finite difference uncertain by up to this
AGREEMENT = 1e-4  # and the loss's curvature by up to this share of it


def walk(
    runner: PairRunner, shown: Recording, uncut: Recording, unit: int | None
) -> list[dict[str, Any]]:
    """An entry for each layer and step. `uncut` is the same pass without truncation.

    The walk follows the top layer from the decoder's last step to the encoder's first, and then
    each layer beneath. A layer keeps one unit, so that its gradient can be followed throughout.
    """
    entries = []
    for depth in reversed(range(runner.model.config.layers)):
        places = [where for where in shown.layers if where.layer == depth]
        places.sort(key=lambda where: where.side != "decoder")
        activity = sum(np.abs(uncut.layers[where].backward.dh).sum(axis=0) for where in places)
        chosen = int(np.argmax(activity)) if unit is None else unit
        for where in places:
            entries += _layer_entries(runner, where, shown, uncut, chosen)
    return entries


def equations(runner: PairRunner, recording: Recording) -> dict[str, Equation]:
    """Of a cell that is not recognised, only the names of the results are known."""
    if runner.twin:
        return EQUATIONS[runner.twin.name]
    layer = next(iter(recording.layers.values()))
    states = runner.cell.states
    found = dict(DH)
    for name in states[1:]:
        found[f"{name}_next"] = Equation("", f"What the next step sent back to {name}.")
    for name in gradients_by_name(layer):
        if name not in states:
            found[name] = Equation("", "")
    for name in states:
        found[f"{name}_prev"] = found.pop(f"{name}_prev", Equation("", ""))
    return found


def cell_weights(runner: PairRunner, shown: Recording, uncut: Recording) -> list[dict[str, Any]]:
    """For each of the cell's own weights, a check of the entry with the largest gradient."""
    found = []
    for where, cache in recurrent_layers(runner.forward(copies=1)).items():
        for name, weight in cache.weights.cell.items():
            # Every step used the same weight, so their gradients add.
            gradient = shown.layers[where].backward.dweights[name].sum(axis=0)
            whole = uncut.layers[where].backward.dweights[name].sum(axis=0)
            index = tuple(map(int, np.unravel_index(np.abs(whole).argmax(), weight.shape)))
            measured = weight_slope(runner, weight, index)
            place = {"side": where.side, "layer": layer_name(where), "name": name, "index": index}
            check = _check(gradient[index], whole[index], measured)
            found.append(place | check | {"norm": np.linalg.norm(gradient)})
    return found


def _layer_entries(
    runner: PairRunner, where: Layer, shown: Recording, uncut: Recording, unit: int
) -> list[dict[str, Any]]:
    layer, whole = shown.layers[where], uncut.layers[where]
    if runner.twin:
        layer, whole = as_twin(layer, runner.twin), as_twin(whole, runner.twin)
    numbers, uncut_numbers = _numbers(layer, unit), _numbers(whole, unit)

    measured = measure_slopes(runner, where, layer, unit)
    for name in layer.cell.states[1:]:  # it was nudged as it left the cell, so only later steps saw
        measured[f"{name}_next"] = measured[name]
    if runner.twin and runner.twin.name == "lstm":  # inside the cell, a nudged c also moves h
        above = numbers["o"] * np.tanh(numbers["c"] + NUDGE)
        below = numbers["o"] * np.tanh(numbers["c"] - NUDGE)
        measured["c"] = measured["c_next"] + measured["h"] * (above - below) / (2 * NUDGE)

    entries, formulas = [], equations(runner, shown)
    tokens = by_token(where, np.arange(len(layer.backward.dh)))
    for step in reversed(range(len(tokens))):
        here = {name: float(values[step]) for name, values in numbers.items()}
        lines = {}
        for name, (formula, _) in formulas.items():
            result = here[f"d{name}"]
            lines[name] = _check(result, uncut_numbers[f"d{name}"][step], measured[name][step])
            if formula:
                lines[name]["numbers"] = with_numbers(formula, here)
                if not _agree(result, expected := evaluate(formula, here)):
                    lines[name]["expected"] = expected
        place = {"side": where.side, "layer": layer_name(where), "step": int(tokens[step])}
        entries.append(place | {"unit": unit, "lines": lines})
    return entries


def _numbers(layer: LayerRecord, unit: int) -> dict[str, Array]:
    """All that the equations name, for one unit at each step."""
    arrays = {f"d{name}_prev": np.zeros_like(layer.backward.dh) for name in layer.cell.states}
    arrays |= values_by_name(layer)
    arrays |= {f"d{name}": array for name, array in gradients_by_name(layer).items()}
    arrays |= {f"d{name}_next": array for name, array in carried_by_name(layer).items()}
    arrays["dh"] = layer.backward.dh
    arrays["dy"] = layer.backward.dh - layer.backward.dnext[0]
    return {name: array[:, unit] for name, array in arrays.items()}


def _check(result: float, uncut: float, measured: float) -> dict[str, Any]:
    if not _agree(result, measured):
        verdict = "truncated" if _agree(uncut, measured) else "differs"
    elif abs(result) < MEASURABLE and abs(result - measured) > AGREEMENT * abs(result):
        verdict = "too small to measure"
    else:
        verdict = "agrees"
    return {"result": result, "measured": measured, "verdict": verdict}


def _agree(result: float, other: float) -> bool:
    return abs(result - other) <= MEASURABLE + AGREEMENT * abs(result)
