"""The usual mistakes in a loop over time. A form applies to each solution that has its pieces."""

from itertools import permutations

from minis2s.study.exercises.mistakes import Mistake

STEPS = "reversed(range(len(steps)))"
SUMS = ("dw_ih += dz.T @ x_t", "dw_hh += dz.T @ h_prev", "dbias += dz.sum(axis=0)")
OTHER_GATE_ORDERS = list(permutations(range(4)))[1:]

ANY_LOOP = [
    Mistake(
        "skips-step-0",
        "Step 0 is skipped: the loop stops one step early. Print the steps that it visits.",
        [{STEPS: "reversed(range(1, len(steps)))"}],
    ),
    Mistake(
        "skips-last-step",
        "The last step is skipped: the loop starts one step late. Print the steps that it visits.",
        [{STEPS: "reversed(range(len(steps) - 1))"}],
    ),
    Mistake(
        "one-step-only",
        "Only the last step is visited: the loop ends after its first round. Is your `return` "
        "inside the loop?",
        [{STEPS: "[len(steps) - 1]"}],
    ),
    Mistake(
        "loops-forwards",
        "The loop runs forwards in time, so the gradient of a step flows to the later steps. Can a "
        "later input change an earlier output?",
        [{STEPS: "range(len(steps))"}],
    ),
    Mistake(
        "dy-out-of-step",
        "A step's cache meets the dy of another step. Print which entry of dy and which entry of "
        "steps meet in one round of the loop.",
        [
            *({"dy[t]": wrong} for wrong in ("dy[-1 - t]", "dy[t - 1]", "dy[-1]", "dy[0]")),
            *({"steps[t]": wrong} for wrong in ("steps[-1 - t]", "steps[t - 1]", "steps[-1]")),
        ],
    ),
    Mistake(
        "dx-reversed",
        "Every step's dx is computed, but they are stored in reverse order. In which order does "
        "your loop make them?",
        [{"dx[t]": "dx[-1 - t]"}],
    ),
    Mistake(
        "drops-dh-next",
        "The gradient that comes back through h, from the next step, is dropped. Each h is an "
        "output: what else is it used for?",
        [{"dy[t] + dh_next": "dy[t]"}],
    ),
    Mistake(
        "drops-dy",
        "The dy of the earlier steps is dropped: at most the last step's is used. Which steps' h "
        "are outputs?",
        [
            {"dy[t] + dh_next": "dy[t] * (t == len(dy) - 1) + dh_next"},
            {"dy[t] + dh_next": "dh_next"},
        ],
    ),
    Mistake(
        "last-dy-twice",
        "The last step's dy is counted twice, as if it also came back from a later step. What does "
        "dh_next start as, and does any step come after the last?",
        [
            {"dh_next = np.zeros_like(dy[0])": "dh_next = dy[-1]"},
            {"dh_next = dh_final": "dh_next = dh_final + dy[-1]"},
        ],
    ),
    Mistake(
        "carry-start",
        "The gradient that is carried from step to step starts with a wrong value. What comes back "
        "to the last step from later ones?",
        [
            {"np.zeros_like(dy[0])": "np.ones_like(dy[0])"},
            {"dh_next = np.zeros_like(dy[0])": "dh_next = np.ones_like(dy[0])"},
            {"dh_next = np.zeros_like(dy[0])": "dh_next = dy[0]"},
        ],
    ),
    Mistake(
        "carry-accumulates",
        "A gradient that is carried from step to step piles up: it keeps its old value, and the "
        "new one is added. How many steps read a given state directly?",
        [
            {"dh_next = dz @ w_hh": "dh_next = dh_next + dz @ w_hh"},
            {"dh_next = dz @ w_hh": "dh_next = dh + dz @ w_hh"},
            {"dc_next = dc_prev": "dc_next = dc_next + dc_prev"},
            {"dh_next = dz": "dh_next = dh_next + dz", "= dc_prev": "= dc_next + dc_prev"},
            {"dh_next = dz": "dh_next = dh + dz", "= dc_prev": "= dc_next + dc_prev"},
        ],
    ),
    Mistake(
        "overwrites-sum",
        "A parameter's gradient holds one step's share alone: each step overwrites the one before. "
        "How many steps used that parameter?",
        [
            {line: line.replace("+=", "=") for line in SUMS},
            {line: line.replace("+=", "+= (t == len(dy) - 1) *") for line in SUMS},
        ],
    ),
    Mistake(
        "bias-over-batch",
        "dbias does not combine the sequences of the batch as it should. How many used the bias?",
        [{"dz.sum(axis=0)": wrong} for wrong in ("dz[0]", "dz[-1]", "dz.sum()")],
    ),
    Mistake(
        "wrong-h",
        "dw_hh pairs each step's dz with the h of another step. Which h did w_hh multiply?",
        [
            {"h_prev, h = steps[t]": "_, h = steps[t]", "h_prev": "h"},
            {
                "h_prev, cell_cache =": "_, cell_cache =",
                "h_prev": "(cell_cache[3] * cell_cache[5])",
            },
            {"dz.T @ h_prev": "dz.T @ steps[t - 1][1]"},
            {"dz.T @ h_prev": "dz.T @ steps[min(t + 1, len(dy) - 1)][1]"},
        ],
    ),
    Mistake(
        "dh0-is-not-carry",
        "The loop is right, but dh0 is the gradient of another h, or has a dy in it. h0 is not an "
        "output: where is it used?",
        [
            {"return dx, dh_next": f"return dx, {wrong}"}
            for wrong in ("dh", "dh - dy[0]", "dh_next + dy[0]", "dh_next + dy[-1]")
        ],
    ),
]

RNN = [
    Mistake(
        "tanh-derivative",
        "The derivative of tanh is missing or wrong. Write it in terms of tanh's result: which "
        "array of the step is that?",
        [
            {" * (1 - h**2)": wrong}
            for wrong in (
                "",
                " * (1 - h)",
                " * (1 - h) ** 2",
                " * h * (1 - h)",
                " * (1 - h_prev**2)",
            )
        ],
    ),
    Mistake(
        "tanh-twice",
        "tanh is applied twice. Does the cache hold the value from before tanh, or from after?",
        [{"1 - h**2": "1 - np.tanh(h) ** 2"}],
    ),
    Mistake(
        "tanh-bypassed",
        "Some of the gradient reaches the previous step without passing back through tanh. Follow "
        "h_prev forwards to h: what does it pass, and in which order?",
        [
            {"dh_next = dz @ w_hh": "dh_next = dh @ w_hh"},
            {"dh * (1 - h**2)": "dy[t] * (1 - h**2) + dh_next"},
        ],
    ),
    Mistake(
        "w-hh-transposed",
        "w_hh or its gradient is transposed. It is square, so NumPy cannot complain. Compare with "
        "your answer to exercise 1, where the sizes differ.",
        [{"dz @ w_hh": "dz @ w_hh.T"}, {"dz.T @ h_prev": "h_prev.T @ dz"}],
    ),
    Mistake(
        "w-hh-bypassed",
        "The gradient reaches the previous step without passing w_hh. How did h_prev enter z?",
        [{"dh_next = dz @ w_hh": "dh_next = dz"}],
    ),
]

ONE_CARRY = Mistake(
    "one-carry",
    "h and c get the same gradient, where each has its own. Are the two gradients that you carry "
    "from step to step one array? After `a = b = ...`, changing a in place also changes b.",
    [
        {"dc_next = np.zeros_like(dy[0])": "dc_next = dy[-1]"},
        {"dy[t] + dh_next": "dy[t] + dc_next", "(dh, dc_next)": "(dh, dh)"},
        {"(dh, dc_next)": "(dh, dh)"},
        {"(dh, dc_next)": "(dh, dh_next)"},
        {"dy[t] + dh_next": "dy[t] + dc_next"},
        {"dh_next = dz @ w_hh": "dh_next = dc_prev = dz @ w_hh + dc_prev"},
    ],
)

LSTM = [
    ONE_CARRY,
    Mistake(
        "drops-dc-next",
        "The gradient that comes back through c, from the next step, is dropped. cell_backward "
        "returns five arrays: where does the last one go?",
        [
            {"dc_next), cell_cache": "0 * dc_next), cell_cache"},
            {"dc_next = dc_prev": "dc_next = 0 * dc_prev"},
        ],
    ),
    Mistake(
        "drops-both-carries",
        "Each step is treated alone: nothing comes back from the next step, through h or through "
        "c. Which of a step's results does the next step read?",
        [{"dy[t] + dh_next": "dy[t]", "dc_next), cell_cache": "0 * dc_next), cell_cache"}],
    ),
    Mistake(
        "carries-swapped",
        "The gradients of h and of c change places. Which one does cell_backward take first, and "
        "which one does it give back?",
        [
            {"(dh, dc_next)": "(dc_next, dh)"},
            {"(real * dh, real * dc_next)": "(real * dc_next, real * dh)"},
            {"dy[t] + dh_next": "dy[t] + dc_next", "(dh, dc_next)": "(dh, dh_next)"},
        ],
    ),
    Mistake(
        "dy-to-c",
        "dy joins the gradient of c. Which of the two states is the layer's output?",
        [
            {"(dh, dc_next)": "(dh_next, dc_next + dy[t])"},
            {"(dh, dc_next)": "(dh, dc_next + dy[t])"},
        ],
    ),
    Mistake(
        "gate-order",
        "The four gates' gradients are joined in the wrong order or layout. How does the forward "
        "pass cut z into its four blocks?",
        [
            *({"hstack(dgates)": f"hstack([dgates[k] for k in {o}])"} for o in OTHER_GATE_ORDERS),
            {"hstack(dgates)": "vstack(dgates).reshape(len(dh), -1)"},
            {"hstack(dgates)": "dstack(dgates).reshape(len(dh), -1)"},
        ],
    ),
]
