"""Each built-in cell's backward pass as text, and the recognition of a user's cell as one of them.

Results on the page come from the real code, and a test holds these formulas to them.
"""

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


class Equation(NamedTuple):
    formula: str  # empty for a user's cell
    meaning: str


DH = {"h": Equation("dy + dh_next", "h went up and onward, so two gradients add.")}

# By the name of what is differentiated, in the order of the backward pass.
EQUATIONS = {
    "lstm": {
        **DH,
        "c": Equation(
            "dh * o * (1 - tanh(c)**2) + dc_next",
            "c reached the loss through this step's h, and through the next c.",
        ),
        "zo": Equation("dh * tanh(c) * o * (1 - o)", "The output gate scaled tanh(c)."),
        "zg": Equation("dc * i * (1 - g**2)", "The candidate was written as far as i allowed."),
        "zf": Equation("dc * c_prev * f * (1 - f)", "The forget gate scaled the old c."),
        "zi": Equation("dc * g * i * (1 - i)", "The input gate scaled the candidate."),
        "c_prev": Equation("dc * f", "Only the forget gate stands between c and the old c."),
    },
    "gru": {
        **DH,
        "zx_n": Equation("dh * (1 - z) * (1 - n**2)", "The candidate filled what z did not keep."),
        "zh_n": Equation("dzx_n * r", "zh_n reached the candidate only as far as r allowed."),
        "zx_z": Equation(
            "dh * (h_prev - n) * z * (1 - z)", "z chose between old and new. dzh_z is the same."
        ),
        "zx_r": Equation("dzx_n * zh_n * r * (1 - r)", "r scaled zh_n. dzh_r is the same."),
        "h_prev": Equation("dh * z", "z kept this much of the old h, past all weights."),
    },
    "rnn": {
        **DH,
        "zg": Equation("dh * (1 - h**2)", "The only way back leads through tanh, and then W_hh."),
    },
}

# The forward pass, which defines the names in those equations.
FORWARD = {
    "lstm": [
        "zi, zf, zg, zo = the four blocks of x W_ihᵀ + b_ih + h_prev W_hhᵀ + b_hh",
        "i = σ(zi), the input gate;  f = σ(zf), the forget gate;  o = σ(zo), the output gate",
        "g = tanh(zg), the candidate",
        "c = f · c_prev + i · g",
        "h = o · tanh(c)",
    ],
    "gru": [
        "zx_r, zx_z, zx_n = the three blocks of x W_ihᵀ + b_ih",
        "zh_r, zh_z, zh_n = the three blocks of h_prev W_hhᵀ + b_hh",
        "r = σ(zx_r + zh_r), the reset gate;  z = σ(zx_z + zh_z), the update gate",
        "n = tanh(zx_n + r · zh_n), the candidate",
        "h = (1 − z) · n + z · h_prev",
    ],
    "rnn": ["zg = x W_ihᵀ + b_ih + h_prev W_hhᵀ + b_hh", "h = tanh(zg)"],
}


def evaluate(formula: str, numbers: Mapping[str, float]) -> float:
    """The value of one of the formulas above."""
    return float(eval(_compile(formula, "<equation>", "eval"), {"tanh": np.tanh}, numbers))


def with_numbers(formula: str, numbers: Mapping[str, float]) -> str:
    """The formula with a number for each name, so that a reader can work it out by hand.

    Four digits are not always enough. A gate at 0.99998 would read 1.000, and 1 − 1.000 is 0.
    """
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
