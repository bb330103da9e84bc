"""The usual mistakes in the exercises that have no loop over time."""

from minis2s.study.exercises.mistakes import Mistake

LINEAR = [
    Mistake(
        "one-token",
        "Only one token's share reaches the parameters. How many tokens used them?",
        [{"dy.T @ x": f"np.outer(dy[{k}], x[{k}])", "dy.sum(axis=0)": f"dy[{k}]"} for k in (0, -1)],
    ),
    Mistake(
        "transposed",
        "The numbers are right, but the matrix is transposed. Which axis of weight is H?",
        [{"dy.T @ x": "x.T @ dy"}],
    ),
    Mistake(
        "wrong-axis",
        "dbias does not combine dy along the right axis. Which entries of y does bias[j] reach?",
        [{"dy.sum(axis=0)": wrong} for wrong in ("dy.sum(axis=1)", "dy")],
    ),
]

GATE = [
    Mistake(
        "sigmoid-derivative",
        "The way back through the product is right, but the sigmoid's derivative is missing or "
        "wrong. Differentiate 1 / (1 + exp(−z)), and write the result in terms of s.",
        [
            {" * s * (1 - s)": wrong}
            for wrong in ("", " * s", " * (1 - s)", " * (1 - s**2)", " * s * (1 + s)")
        ],
    ),
    Mistake(
        "sigmoid-twice",
        "The sigmoid is applied twice. Does the cache hold z, or its sigmoid?",
        [{"s * (1 - s)": "0.25 / np.cosh(s / 2) ** 2"}],
    ),
    Mistake(
        "product-rule",
        "The way back through the product y = s * x is wrong. If one factor grows a little, by "
        "how much does y grow?",
        [
            {"ds = dy * x": "ds = dy", "dx = dy * s": "dx = dy"},
            {"ds = dy * x": "ds = dy * s", "dx = dy * s": "dx = dy * x"},
        ],
    ),
]

EMBEDDING = [
    Mistake(
        "repeated-id",
        "It is right until an id occurs twice: then only one of its uses counts. Try "
        "`a[[0, 0]] += 1` on an array of zeros, and see what NumPy does.",
        [
            {"np.add.at(dtable, ids, dy)": "dtable[ids] = dy"},
            {"np.add.at(dtable, ids, dy)": "dtable[ids[::-1]] = dy[::-1]"},
        ],
    ),
    Mistake(
        "starts-from-table",
        "The table's own values are in its gradient. What should a row get if no token used it?",
        [{"np.zeros_like(table)": "table.copy()"}],
    ),
]

LOSS = [
    Mistake(
        "target-term",
        "The term for the target is missing or wrong. A loss is log Σ exp(logits) − "
        "logits[target]: which logits does the second term depend on, and with which sign?",
        [
            {"(p - onehot)": wrong}
            for wrong in ("p", "(p + onehot)", "(p - 1)", "(p - onehot.max(axis=0))")
        ],
    ),
    Mistake(
        "other-logits",
        "Only the target's logit gets a gradient. Does the loss change when another logit grows?",
        [{"(p - onehot)": wrong} for wrong in ("-onehot", "(p - 1) * onehot", "-onehot / p")],
    ),
    Mistake(
        "dlosses-misplaced",
        "dlosses does not reach the right entries. Each token has its own entry of dlosses: which "
        "entries of logits made that token's loss?",
        [
            {"dlosses[:, None]": "dlosses.sum()"},
            {"dlosses[:, None]": "dlosses.mean()"},
            {"dlosses[:, None]": "dlosses[0]"},
            {"(p - onehot) * dlosses[:, None]": "p - onehot * dlosses[:, None]"},
            {"(p - onehot) * dlosses[:, None]": "p * dlosses[:, None] - onehot"},
        ],
    ),
]

CELL = [
    Mistake(
        "cell-drops-dc-next",
        "dc_next is left out, so it is right when dc_next is zero. c was used twice: where?",
        [{" + dc_next": ""}],
    ),
    Mistake(
        "cell-drops-dh",
        "dh never reaches c, so it is right when dh is zero. What was h made from?",
        [{"dh * o * (1 - tanh_c**2) + dc_next": "dc_next"}],
    ),
    Mistake(
        "dc-next-misplaced",
        "dc_next is sent through the line that makes h. Did the next step get c, or tanh_c?",
        [
            {"dh * o * (1 - tanh_c**2) + dc_next": "(dh * o + dc_next) * (1 - tanh_c**2)"},
            {"dh * o * (1 - tanh_c**2) + dc_next": "(dh + dc_next) * o * (1 - tanh_c**2)"},
        ],
    ),
    Mistake(
        "h-to-c",
        "A factor is missing or wrong on the way from h back to c, so it is right when dh is zero. "
        "Two operations lie between c and h: undo each.",
        [
            {"dh * o * (1 - tanh_c**2)": wrong}
            for wrong in (
                "dh",
                "dh * o",
                "dh * (1 - tanh_c**2)",
                "dh * o * (1 - tanh_c)",
                "dh * o * (1 - tanh_c) ** 2",
                "dh * o * tanh_c * (1 - tanh_c)",
            )
        ],
    ),
    Mistake(
        "tanh-twice",
        "tanh is applied twice. Does the cache hold the values from before tanh, or from after?",
        [{"1 - tanh_c**2": "1 - np.tanh(tanh_c) ** 2"}, {"1 - g**2": "1 - np.tanh(g) ** 2"}],
    ),
    Mistake(
        "sigmoid-twice",
        "The sigmoid is applied twice. Does the cache hold a gate's input, or its value?",
        [{f"{gate} * (1 - {gate})": f"0.25 / np.cosh({gate} / 2) ** 2" for gate in "ifo"}],
    ),
    Mistake(
        "activation-derivative",
        "The derivative of a gate's activation is missing or wrong. For each wrong gradient, look "
        "up which function made that gate from its z.",
        [
            {" * (1 - g**2)": "", **{f" * {gate} * (1 - {gate})": "" for gate in "ifo"}},
            {
                "(1 - g**2)": "g * (1 - g)",
                **{f"{gate} * (1 - {gate})": f"(1 - {gate}**2)" for gate in "ifo"},
            },
            {
                "(1 - g**2)": "(1 - g)",
                **{f"{gate} * (1 - {gate})": f"(1 - {gate})" for gate in "ifo"},
            },
        ],
    ),
    Mistake(
        "dc-prev",
        "dc_prev is not scaled as it should be. If c_prev grows a little, by how much does c?",
        [{"dc_prev = dc * f": f"dc_prev = {wrong}"} for wrong in ("dc", "dc * i", "dc * c_prev")],
    ),
]

ATTENTION = [
    Mistake(
        "score-scale",
        "The scaling of the scores is missing or wrong. What else does their line do, besides the "
        "matrix product?",
        [
            {" / np.sqrt(keys.shape[2])": wrong}
            for wrong in (
                "",
                " * np.sqrt(keys.shape[2])",
                " / keys.shape[2]",
                " / np.sqrt(keys.shape[1])",
                " / np.sqrt(values.shape[2])",
            )
        ],
    ),
    Mistake(
        "softmax-skipped",
        "The softmax is skipped: the gradient of the weights is used as that of the scores. Which "
        "lines lie between the two?",
        [
            {"weights * (dweights - shared)": wrong}
            for wrong in ("dweights", "dweights * (weights > 0)")
        ],
    ),
    Mistake(
        "softmax-elementwise",
        "The softmax is treated as if each weight depended on its own score alone. When one score "
        "grows, what happens to the other weights?",
        [{"(dweights - shared)": wrong} for wrong in ("dweights", "(1 - weights) * dweights")],
    ),
    Mistake(
        "softmax-axis",
        "The softmax's backward pass sums over the wrong axis. Along which axis do the weights "
        "add up to 1?",
        [{"axis=2": f"axis={wrong}"} for wrong in (0, 1, (1, 2), None)],
    ),
    Mistake(
        "softmax-denominator",
        "The term that comes from the softmax's denominator is wrong. Write ∂weights[j]/∂scores[k] "
        "for j ≠ k: which weights are in it, and with which sign?",
        [
            {"(weights * dweights).sum": "dweights.sum"},
            {"(weights * dweights).sum": "dweights.mean"},
            {"(weights * dweights).sum": "(weights * dweights).mean"},
            {"dweights - shared": "dweights + shared"},
            {"weights * (dweights - shared)": "weights * dweights - shared"},
            {"weights * (dweights - shared)": "dweights - shared"},
        ],
    ),
]
