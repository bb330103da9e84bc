"""Each built-in cell's backward pass as text, for a report to put numbers into.

Results on the page come from the real code, and a test holds these formulas to them.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

LEAST_DIGITS = 4
FLOAT64_DIGITS = 17
ROUNDING_ALLOWED = 5e-4  # the share by which one rounded number may change a line's result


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
    return float(eval(formula, {"tanh": np.tanh}, numbers))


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
