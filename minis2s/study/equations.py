"""Each built-in cell's backward pass as text, for a report to put numbers into.

Results on the page come from the real code, and a test holds these formulas to them.
"""

from typing import NamedTuple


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
        "c_prev": Equation("dc * f", "This is the dc_next of the step before."),
    },
    "gru": {
        **DH,
        "zx_n": Equation("dh * (1 - z) * (1 - n**2)", "The candidate filled what z did not keep."),
        "zh_n": Equation("dzx_n * r", "The reset gate stood in front of this half."),
        "zx_z": Equation(
            "dh * (h_prev - n) * z * (1 - z)", "The update gate chose between old and new."
        ),
        "zx_r": Equation("dzx_n * zh_n * r * (1 - r)", "The reset gate scaled zh_n."),
        "h_prev": Equation("dh * z", "The way round the weights; the path through W_hh is added."),
    },
    "rnn": {
        **DH,
        "zg": Equation("dh * (1 - h**2)", "The only way back leads through tanh, and then W_hh."),
    },
}
