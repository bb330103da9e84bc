"""The backward pass step by step for one unit of each layer, with finite differences beside it.

Shapes: n tokens, K arrays in a state, H hidden units.
"""

from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.diagnosis.sites import Layer, gate_inputs, nudged_step
from minis2s.model.search import Progress, part_of
from minis2s.study.equations import DH, EQUATIONS, Equation, evaluate, with_numbers
from minis2s.study.pair import Pair
from minis2s.study.records import LayerRecord

NUDGE = 1e-5  # small enough for the curvature of a LayerNorm, and large enough against rounding
MEASURABLE = 1e-8  # the absolute error that rounding can cause in a finite difference
AGREEMENT = 1e-4  # the relative error that the loss's curvature can cause in it
EXPLODING = 100  # if some dh is larger than this, the errors can exceed both of those limits


class Walk:
    """`shown` is the pass to walk through, and `uncut` is the same pass without truncation."""

    def __init__(
        self,
        pair: Pair,
        shown: list[LayerRecord],
        uncut: list[LayerRecord],
        unit: int | None,
        show_progress: Progress,
    ) -> None:
        self.pair = pair
        self.shown = {layer.where: layer.as_twin(pair.twin) for layer in shown}
        self.uncut = {layer.where: layer.as_twin(pair.twin) for layer in uncut}
        self.equations = EQUATIONS[pair.twin.name] if pair.twin else _names_only(shown[0])

        # A layer keeps one unit on both sides, so that its gradient can be followed throughout.
        depths = range(pair.model.config.layers)
        self.units = [self._busiest_unit(depth) if unit is None else unit for depth in depths]
        self.numeric = _numeric_gradients(
            pair, list(self.shown.values()), self.units, show_progress
        )
        self.explodes = any(abs(layer["h"]).max() > EXPLODING for layer in self.numeric.values())

    def steps(self) -> list[dict[str, Any]]:
        """The top layer from the decoder's last step to the encoder's first, and so on down."""
        order = sorted(self.shown, key=lambda where: (-where.layer, where.side != "decoder"))
        return [entry for where in order for entry in self._steps_of(where)]

    def cell_weights(self) -> list[dict[str, Any]]:
        """For each of the cell's own weights, a check of the entry with the largest gradient."""
        found = []
        for where, weights in zip(self.shown, self.pair.model.params.tree.recurrent, strict=True):
            for name, weight in weights.cell.items():
                # Every step used the same weight, so their gradients add.
                gradient = self.shown[where].dweights[name].sum(axis=0)
                uncut = self.uncut[where].dweights[name].sum(axis=0)
                index = tuple(map(int, np.unravel_index(abs(uncut).argmax(), weight.shape)))
                measured = _numeric_weight_gradient(self.pair, weight, index)

                entry = self._check(gradient[index], uncut[index], measured)
                entry |= {"side": where.side, "layer": where.name, "name": name}
                found.append(entry | {"index": index, "norm": np.linalg.norm(gradient)})
        return found

    def _steps_of(self, where: Layer) -> list[dict[str, Any]]:
        unit, numeric = self.units[where.layer], self.numeric[where]
        numbers, uncut = _numbers(self.shown[where], unit), _numbers(self.uncut[where], unit)
        entries = []
        for t in reversed(self.shown[where].order):
            here = {name: float(values[t]) for name, values in numbers.items()}
            lines = {}
            for name, (formula, _) in self.equations.items():
                result = here[f"d{name}"]
                lines[name] = self._check(result, uncut[f"d{name}"][t], numeric[name][t])
                if formula:
                    lines[name]["numbers"] = with_numbers(formula, here)
                    expected = evaluate(formula, here)
                    if not _agree(result, expected):  # the mistake is in this very line
                        lines[name] |= {"expected": expected, "verdict": "differs"}
            place = {"side": where.side, "layer": where.name, "step": t, "unit": unit}
            entries.append(place | {"lines": lines})
        return entries

    def _check(self, result: float, uncut: float, measured: float) -> dict[str, Any]:
        if _agree(result, measured):
            same_digits = abs(result - measured) <= AGREEMENT * abs(result)
            is_clear = same_digits or abs(result) >= MEASURABLE
            verdict = "agrees" if is_clear else "too small to measure"
        elif _agree(uncut, measured):
            verdict = "truncated"
        else:
            verdict = "too steep to measure" if self.explodes else "differs"
        return {"result": result, "measured": measured, "verdict": verdict}

    def _busiest_unit(self, depth: int) -> int:
        """The unit with the largest sum of |dh|."""
        dh = [layer.dh for where, layer in self.uncut.items() if where.layer == depth]
        return int(abs(np.concatenate(dh)).sum(axis=0).argmax())


def _agree(result: float, other: float) -> bool:
    return abs(result - other) <= MEASURABLE + AGREEMENT * abs(result)


def _names_only(layer: LayerRecord) -> dict[str, Equation]:
    """Of a cell that is not recognised, only the names of the results are known."""
    found = dict(DH)
    for name in layer.cell.states[1:]:
        found[f"{name}_next"] = Equation("", f"What the next step sent back to {name}.")
    for name in gate_inputs(layer.cell, layer.zx, layer.zh):
        found[name] = Equation("", "")
    for name in layer.cell.states:
        found[f"{name}_prev"] = Equation("", "What the cell hands straight back, past W_hh.")
    return found


def _numbers(layer: LayerRecord, unit: int) -> dict[str, Array]:
    """All that the equations name, for one unit at each token."""
    arrays = {f"d{name}_prev": np.zeros_like(layer.dh) for name in layer.cell.states}
    arrays |= layer.values()
    arrays |= {f"d{name}": array for name, array in layer.gradients().items()}
    arrays |= {f"d{name}_next": array for name, array in layer.carried().items()}
    arrays |= {"dh": layer.dh, "dy": layer.dy}
    return {name: array[:, unit] for name, array in arrays.items()}


# The rest runs only forward passes, so its numbers are a check of the backward pass.


def _numeric_gradients(
    pair: Pair, layers: list[LayerRecord], units: list[int], show_progress: Progress
) -> dict[Layer, dict[str, Array]]:
    """For each layer's unit, ∂loss/∂ each state and each of the cell's inputs, (n,)."""
    found = {}
    for done, layer in enumerate(layers):
        unit, states = units[layer.where.layer], layer.cell.states
        changes = _changes_of_state(layer, unit)
        # An input may move other units too, as in a LayerNorm. Then it needs the whole model.
        mixing = [name for name, change in changes.items() if np.delete(change, unit, 2).any()]
        whole = {name: changes[name] for name in (*states, *mixing)}
        numeric = _slopes(pair, layer, whole, part_of(show_progress, done, 1, len(layers)))

        by_state = np.array([numeric[name] for name in states])  # (K, n)
        for name in changes.keys() - whole:  # the chain rule, with the slopes just measured
            numeric[name] = (by_state * changes[name][:, :, unit]).sum(axis=0) / NUDGE
        for name in states[1:]:  # c was nudged after the cell, so only later steps changed
            numeric[f"{name}_next"] = numeric[name]
        if pair.twin and pair.twin.name == "lstm":  # inside the cell, a nudged c also moves h
            o, c = layer.gates["o"][:, unit], layer.state[1][:, unit]
            change_of_h = (o * np.tanh(c + NUDGE) - o * np.tanh(c - NUDGE)) / 2
            numeric["c"] = numeric["c_next"] + numeric["h"] * change_of_h / NUDGE
        found[layer.where] = numeric
    return found


def _changes_of_state(layer: LayerRecord, unit: int) -> dict[str, Array]:
    """How far each step's state (K, n, H) moves, if a state or an input of the cell is nudged."""
    cell, arguments = layer.cell, (layer.zx, layer.zh, layer.previous)
    nudge = np.zeros_like(layer.dh)
    nudge[:, unit] = NUDGE
    changes = {}
    for name in [name for name in layer.values() if name not in layer.gates]:
        above, _ = nudged_step(cell, {name: nudge}, *arguments, **layer.own)
        below, _ = nudged_step(cell, {name: -nudge}, *arguments, **layer.own)
        changes[name] = np.subtract(above, below) / 2
    return changes


def _slopes(
    pair: Pair, layer: LayerRecord, changes: dict[str, Array], show_progress: Progress
) -> dict[str, Array]:
    """How far the loss moves, over NUDGE, (n,), if a change is added to the state at one token.

    The whole model runs again, with two copies of the pair for each change and token. One adds
    the change, and the other subtracts it.
    """
    trials = [(name, t) for name in changes for t in range(len(layer.order))]
    slopes = []
    for batch in pair.in_batches(trials, 2, show_progress):
        added = np.zeros((len(layer.order), len(layer.state), 2 * len(batch), layer.dh.shape[1]))
        for k, (name, t) in enumerate(batch):
            added[t, :, 2 * k] = changes[name][:, t]
            added[t, :, 2 * k + 1] = -changes[name][:, t]
        nudges = {
            (layer.where, layer.order[t]): dict(zip(pair.model.cell.states, added[t], strict=True))
            for _, t in batch
        }
        losses = pair.losses(2 * len(batch), nudges)
        slopes.append((losses[:, 0::2] - losses[:, 1::2]).sum(axis=0) / (2 * NUDGE))
    return dict(zip(changes, np.concatenate(slopes).reshape(len(changes), -1), strict=True))


def _numeric_weight_gradient(pair: Pair, weight: Array, index: tuple[int, ...]) -> float:
    """∂loss/∂ one entry of a weight of the pair's model."""
    value = float(weight[index])
    weight[index] = value + NUDGE
    above = pair.losses(1, {})
    weight[index] = value - NUDGE
    below = pair.losses(1, {})
    weight[index] = value
    return float((above - below).sum() / (2 * NUDGE))
