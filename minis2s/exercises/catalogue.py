"""The exercises in their order, each with its arguments, its cases and its hints.

Shapes: N tokens, T steps, S source steps, B sequences, E, H and M features, G = 4H, V vocabulary.
"""

from minis2s.exercises.exercise import ANY, Case, Exercise

# A wrong loop may stop after a fixed number of steps. This is more than any likely such number.
LONG = 260


def usual_cases(length: str, **sizes: int) -> list[Case]:
    """The first case has these sizes. No two should be equal, so that a transposed answer shows.

    `length` is the letter of the axis that an answer may loop over.
    """
    first = Case(sizes)
    larger = {letter: size + 4 for letter, size in sizes.items()}
    ones = {letter: 1 for letter in sizes if letter in "NTSB"}
    return [
        first,
        Case(larger, scale=0.4),
        first.but(**ones),
        first.but(**{length: LONG}).but(lasting=True),
        first.but(note="with large arguments", scale=2.5),
        first.but(note="with very large gradients", upstream=1e4),
        first.but(note="with very small gradients", upstream=1e-6),
    ]


CLIPPING_CASES = [
    Case({"arrays": 3}, "with a norm far above the limit", scale=3.0, limit=0.1),
    Case({"arrays": 3}, "with a norm far below the limit", scale=0.1, limit=4.0),
    Case({"arrays": 9}, "with a norm just above the limit", limit=0.99),
    Case({"arrays": 9}, "with a norm just below the limit", limit=1.01),
    Case({"arrays": 1}, "with a small norm, above a smaller limit", scale=0.1, limit=0.8),
    Case({"arrays": 3}, "with a huge norm", scale=1e8, limit=1e-8),
    Case({"arrays": 3}, "with a gradient that is zero", scale=0.0),
]

LSTM = {"w_ih": "GE", "w_hh": "GH", "bias": "G"}
ENCODER = {f"enc_{name}": shape for name, shape in LSTM.items()}
DECODER = {f"dec_{name}": shape for name, shape in LSTM.items()}
LOOP_HINTS = {
    "dx": "Even a single step is wrong. Set T = 1, and undo the loop's lines from last to first.",
    "dh0": "dx is right, so each step's dz is. Where was h0 used, and what does step 0 hand back?",
    "dc0": "dx is right, so each step's dz is. Where was c0 used, and what does step 0 hand back?",
    "dw_ih": "dx is right, so each step's dz is. What did w_ih multiply, at each step?",
    "dw_hh": "dx is right, so each step's dz is. What did w_hh multiply, at each step?",
    "dbias": "dx is right, so each step's dz is. Which entries of z does bias[j] reach?",
}
LOOP_CASES = usual_cases("T", T=7, B=4, E=5, H=3)
HUNT_CASES = usual_cases("N", N=3, H=5)
WHICH_LINE = {ANY: "Find the line that every wrong gradient depends on, and no right one."}

_IN_ORDER = [
    Exercise(
        "linear",
        {"x": "NE", "weight": "HE", "bias": "H"},
        usual_cases("N", N=5, E=3, H=4),
        {
            "dx": "Write one y[k, j] as a sum. Which entries of y does x[k, e] reach?",
            "dweight": "Which entries of y does weight[j, e] reach, and times what?",
            "dbias": "Which entries of y does bias[j] reach?",
        },
    ),
    Exercise(
        "gate",
        {"z": "NH", "x": "NH"},
        usual_cases("N", N=2, H=3),
        {
            "dz": "Two lines lie between z and y. Undo the last one first.",
            "dx": "If x grows a little, by how much does y?",
        },
    ),
    Exercise(
        "embedding",
        {"ids": "N", "table": "VE"},
        usual_cases("N", N=5, V=6, E=3),
        {ANY: "Which rows of y did one row of the table become?"},
    ),
    Exercise(
        "loss",
        {"logits": "NV", "targets": "N"},
        usual_cases("N", N=4, V=5),
        {ANY: "A loss is log Σ exp(logits) − logits[target]. Differentiate each term apart."},
        upstream=("dlosses",),
    ),
    Exercise(
        "rnn",
        {"x": "TBE", "h0": "BH", "w_ih": "HE", "w_hh": "HH", "bias": "H"},
        LOOP_CASES,
        LOOP_HINTS,
    ),
    Exercise(
        "cell",
        {"zi": "BH", "zf": "BH", "zg": "BH", "zo": "BH", "c_prev": "BH"},
        usual_cases("B", B=2, H=3),
        {
            ANY: "Take the first wrong gate. What did it multiply, and which function made it?",
            "dc_prev": "What was c_prev multiplied by, and what is the whole gradient of c?",
        },
        upstream=("dh", "dc_next"),
    ),
    Exercise(
        "bptt",
        {"x": "TBE", "h0": "BH", "c0": "BH", **LSTM},
        LOOP_CASES,
        LOOP_HINTS,
    ),
    Exercise(
        "masked_lstm",
        {"x": "TBE", "mask": "TB", "h0": "BH", "c0": "BH", **LSTM},
        LOOP_CASES,
        LOOP_HINTS,
        upstream=("dy", "dh_final", "dc_final"),
    ),
    Exercise(
        "handover",
        {"source": "SBE", "mask": "SB", "target": "TBE", **ENCODER, **DECODER},
        usual_cases("S", S=7, T=6, B=4, E=5, H=3),
        {ANY: "Undo the two calls in reverse order. What did the second get from the first?"},
        upstream=("dmemory", "ddecoded"),
    ),
    Exercise(
        "attention",
        {"queries": "BTH", "keys": "BSH", "values": "BSM", "mask": "BS"},
        usual_cases("S", B=3, T=4, S=7, H=5, M=2),
        {
            "dqueries": "Go back a line at a time: from y to the weights, the scores, the queries.",
            "dkeys": "dqueries is right, so dscores is too. Which scores does a key reach?",
            "dvalues": "Which entries of y does one value reach, and times what?",
        },
    ),
    Exercise(
        "masked_mean",
        {"losses": "TB", "mask": "TB"},
        usual_cases("T", T=7, B=4),
        {ANY: "If one loss grows a little, by how much does the mean? And one at padding?"},
        upstream=("dmean",),
    ),
    Exercise(
        "clip",
        {},
        CLIPPING_CASES,
        {ANY: "Work out by hand what such a gradient should become, and follow your code on it."},
    ),
    Exercise("norm", {"x": "NH", "gain": "H"}, HUNT_CASES, WHICH_LINE),
    Exercise("cosine", {"a": "NH", "b": "NH"}, HUNT_CASES, WHICH_LINE),
]
EXERCISES = {exercise.name: exercise for exercise in _IN_ORDER}
