"""Each built-in cell's backward pass as text, and the recognition of a user's cell as one."""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.cells import BUILT_IN
from minis2s.layers.cell import Cell

LEAST_DIGITS = 4
FLOAT64_DIGITS = 17
ROUNDING_ALLOWED = 5e-4  # the share by which one rounded number may change a line's result
# One row of random inputs at each scale. The large ones reveal a cell that clips.
SCALES = np.array([[0.1], [1.0], [1.0], [10.0], [50.0]])
SAME_FORMULA = 1e-9  # two ways to write one formula differ by less than this in float64

_compile = cache(compile)  # a report works out each formula thousands of times

DH = {"h": "dy + dh_next"}

# By the name of what is differentiated, in the order of the backward pass.
EQUATIONS = {
    "lstm": {
        **DH,
        "c": "dh * o * (1 - tanh(c)**2) + dc_next",
        "zo": "dh * tanh(c) * o * (1 - o)",
        "zg": "dc * i * (1 - g**2)",
        "zf": "dc * c_prev * f * (1 - f)",
        "zi": "dc * g * i * (1 - i)",
        "c_prev": "dc * f",
    },
    "gru": {
        **DH,
        "zx_n": "dh * (1 - z) * (1 - n**2)",
        "zh_n": "dzx_n * r",
        "zx_z": "dh * (h_prev - n) * z * (1 - z)",
        "zx_r": "dzx_n * zh_n * r * (1 - r)",
        "h_prev": "dh * z",
    },
    "rnn": {**DH, "zg": "dh * (1 - h**2)"},
}


def evaluate(formula: str, numbers: Mapping[str, float]) -> float:
    """The value of one of the formulas above."""
    return float(eval(_compile(formula, "<equation>", "eval"), {"tanh": np.tanh}, numbers))


def with_numbers(formula: str, numbers: Mapping[str, float]) -> str:
    """The formula with numbers for names, and enough digits that 1 − 0.99998 does not read 0."""
    exact = evaluate(formula, numbers)

    def written(match: re.Match[str]) -> str:
        name = match[0]
        for digits in range(LEAST_DIGITS, FLOAT64_DIGITS + 1):
            text = f"{numbers[name]:.{digits}g}".replace("e-0", "e-")
            rounded = evaluate(formula, {**numbers, name: float(text)})
            if abs(rounded - exact) <= ROUNDING_ALLOWED * abs(exact):
                break
        if numbers[name] == 0:
            return "0"
        in_brackets = formula[: match.start()].endswith("tanh(")
        return f"({text})" if "-" in text and not in_brackets else text

    return re.sub(r"\b(?!tanh)[a-z_]+", written, formula)


class Twin(NamedTuple):
    """The built-in cell with the same forward pass."""

    name: str
    cell: Cell
    order: tuple[int, ...]  # its gate k is block order[k] of the user's zx and zh

    def reordered(self, z: Array) -> Array:
        """From the user's order of gates to the twin's, (n, G·H)."""
        blocks = np.split(z, len(self.order), axis=1)
        return np.concatenate([blocks[k] for k in self.order], axis=1)


def recognise(cell: Cell, hidden: int) -> Twin | None:
    """Compare only the forward passes: a wrong backward pass is what a trace is there to show."""
    rng = np.random.default_rng(0)
    if cell.weights(hidden, rng):
        return None  # no built-in cell has weights of its own
    zx, zh = SCALES * rng.standard_normal((2, len(SCALES), len(cell.gates) * hidden))
    previous = tuple(SCALES * rng.standard_normal((len(cell.states), len(SCALES), hidden)))
    with np.errstate(all="ignore"):
        state, _ = cell.forward(*deepcopy((zx, zh, previous)))  # it may write into them

    for name, ours in BUILT_IN.items():
        if (len(ours.gates), len(ours.states)) != (len(cell.gates), len(cell.states)):
            continue
        for order in permutations(range(len(ours.gates))):
            twin = Twin(name, ours, order)
            expected, _ = ours.forward(twin.reordered(zx), twin.reordered(zh), previous)
            if np.allclose(state, expected, rtol=SAME_FORMULA, atol=SAME_FORMULA):
                return twin
    return None
