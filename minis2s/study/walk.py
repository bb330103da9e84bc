"""The backward pass step by step for one unit of each layer, with finite differences beside it."""

from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.diagnosis.sites import Layer, layer_name, recorded_loops
from minis2s.study.equations import DH, EQUATIONS, Equation, evaluate, with_numbers
from minis2s.study.numeric_gradients import numeric_gradients, numeric_weight_gradient
from minis2s.study.records import LayerRecord, PassRecord, as_twin, by_token, gate_inputs
from minis2s.study.runner import PairRunner

MEASURABLE = 1e-8  # the absolute error that rounding can cause in a finite difference
AGREEMENT = 1e-4  # the relative error that the loss's curvature can cause in it
EXPLODING = 100  # if some dh is larger than this, the errors can exceed both of those limits


class Walk:
    """`shown` is the pass to walk through, and `uncut` is the same pass without truncation."""

    def __init__(
        self, runner: PairRunner, shown: PassRecord, uncut: PassRecord, unit: int | None
    ) -> None:
        self.runner = runner
        self.shown, self.uncut = self._with_our_names(shown), self._with_our_names(uncut)
        self.equations = self._equations()

        # A layer keeps one unit on both sides, so that its gradient can be followed throughout.
        depths = range(runner.model.config.layers)
        self.units = [self._busiest_unit(depth) if unit is None else unit for depth in depths]
        self.numeric = {
            where: numeric_gradients(runner, where, layer, self.units[where.layer])
            for where, layer in self.shown.items()
        }
        self.explodes = any(abs(layer["h"]).max() > EXPLODING for layer in self.numeric.values())

    def steps(self) -> list[dict[str, Any]]:
        """The top layer from the decoder's last step to the encoder's first, and so on down."""
        order = sorted(self.shown, key=lambda where: (-where.layer, where.side != "decoder"))
        return [entry for where in order for entry in self._steps_of(where)]

    def cell_weights(self) -> list[dict[str, Any]]:
        """For each of the cell's own weights, a check of the entry with the largest gradient."""
        found = []
        for where, cache in recorded_loops(self.runner.forward(copies=1)).items():
            for name, weight in cache.weights.cell.items():
                # Every step used the same weight, so their gradients add.
                gradient = self.shown[where].backward.dweights[name].sum(axis=0)
                uncut = self.uncut[where].backward.dweights[name].sum(axis=0)
                index = tuple(map(int, np.unravel_index(abs(uncut).argmax(), weight.shape)))
                measured = numeric_weight_gradient(self.runner, weight, index)

                entry = self._check(gradient[index], uncut[index], measured)
                entry |= {"side": where.side, "layer": layer_name(where), "name": name}
                found.append(entry | {"index": index, "norm": np.linalg.norm(gradient)})
        return found

    def _steps_of(self, where: Layer) -> list[dict[str, Any]]:
        unit, numeric = self.units[where.layer], self.numeric[where]
        numbers, uncut = _numbers(self.shown[where], unit), _numbers(self.uncut[where], unit)
        tokens = by_token(where, np.arange(len(numbers["h"])))

        entries = []
        for step in reversed(range(len(tokens))):
            here = {name: float(values[step]) for name, values in numbers.items()}
            lines = {}
            for name, (formula, _) in self.equations.items():
                result = here[f"d{name}"]
                lines[name] = self._check(result, uncut[f"d{name}"][step], numeric[name][step])
                if formula:
                    lines[name]["numbers"] = with_numbers(formula, here)
                    expected = evaluate(formula, here)
                    if not _agree(result, expected):  # the mistake is in this very line
                        lines[name] |= {"expected": expected, "verdict": "differs"}
            place = {"side": where.side, "layer": layer_name(where), "step": int(tokens[step])}
            entries.append(place | {"unit": unit, "lines": lines})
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

    def _with_our_names(self, recorded: PassRecord) -> dict[Layer, LayerRecord]:
        twin, layers = self.runner.twin, recorded.layers.items()
        return {where: as_twin(layer, twin) if twin else layer for where, layer in layers}

    def _busiest_unit(self, depth: int) -> int:
        """The unit with the largest sum of |dh|."""
        dh = [layer.backward.dh for where, layer in self.uncut.items() if where.layer == depth]
        return int(abs(np.concatenate(dh)).sum(axis=0).argmax())

    def _equations(self) -> dict[str, Equation]:
        """Of a cell that is not recognised, only the names of the results are known."""
        if self.runner.twin:
            return EQUATIONS[self.runner.twin.name]
        cell, _, backward = next(iter(self.shown.values()))
        found = dict(DH)
        for name in cell.states[1:]:
            found[f"{name}_next"] = Equation("", f"What the next step sent back to {name}.")
        for name in gate_inputs(cell, backward.dzx, backward.dzh):
            found[name] = Equation("", "")
        for name in cell.states:
            found[f"{name}_prev"] = Equation("", "What the cell hands straight back, past W_hh.")
        return found


def _numbers(layer: LayerRecord, unit: int) -> dict[str, Array]:
    """All that the equations name, for one unit at each step."""
    arrays = {f"d{name}_prev": np.zeros_like(layer.backward.dh) for name in layer.cell.states}
    arrays |= layer.values_by_name()
    arrays |= {f"d{name}": array for name, array in layer.gradients_by_name().items()}
    arrays |= {f"d{name}_next": array for name, array in layer.carried_by_name().items()}
    arrays["dh"] = layer.backward.dh
    arrays["dy"] = layer.backward.dh - layer.backward.dnext[0]
    return {name: array[:, unit] for name, array in arrays.items()}


def _agree(result: float, other: float) -> bool:
    return abs(result - other) <= MEASURABLE + AGREEMENT * abs(result)
