"""The usual mistakes, as edits of our solutions. Marking makes each, and compares numbers."""

from collections.abc import Mapping, Sequence
from itertools import permutations, product


class Mistake:
    """A hint, and the ways to make the mistake that give different numbers.

    The hint names the cause and asks a question. It never holds the right line.
    An edit says what takes the place of some pieces of a solution. A tuple lists alternatives.
    """

    def __init__(self, hint: str, *edits: Mapping[str, str | Sequence[str]]) -> None:
        self.hint = hint
        self.forms: list[dict[str, str]] = []
        for edit in edits:
            choices = [[wrong] if isinstance(wrong, str) else wrong for wrong in edit.values()]
            self.forms += [dict(zip(edit, chosen, strict=True)) for chosen in product(*choices)]


STEPS = "reversed(range(len(steps)))"
SUMS = ("dw_ih += dz.T @ x_t", "dw_hh += dz.T @ h_prev", "dbias += dz.sum(axis=0)")
OTHER_GATE_ORDERS = list(permutations(range(4)))[1:]
INTO_CELL = "real * dh, real * dc_next"
UNMASKED = ("dh, real * dc_next", "real * dh, dc_next", "dh, dc_next")
ONLY_DY_MASKED = ("real * dy[t] + dh_next, real * dc_next", "real * dy[t] + dh_next, dc_next")
MASKED_CARRIES = {"= dz @ w_hh": "= real * (dz @ w_hh)", "= dc_prev": "= real * dc_prev"}
KEPT_OR_LOST = {" + dc_kept": (" + dc_kept", ""), "(1 - real) *": ("(1 - real) *", "0 *")}

# By the short name of the cause. An edit applies to each solution that has all of its pieces.
MISTAKES = {
    # The LSTM cell
    "h-to-c": Mistake(
        "A factor is missing or wrong on the way from h back to c, so it is right when dh is zero. "
        "Two operations lie between c and h: undo each.",
        {"dh * o * (1 - tanh_c**2)": ("dh", "dh * o", "dh * (1 - tanh_c**2)")},
        {"(1 - tanh_c**2)": ("(1 - tanh_c)", "(1 - tanh_c) ** 2", "tanh_c * (1 - tanh_c)")},
    ),
    "tanh-twice": Mistake(
        "An activation is applied twice. Does the cache hold the values from before it, or after?",
        {f"{gate} * (1 - {gate})": f"0.25 / np.cosh({gate} / 2) ** 2" for gate in "ifo"},
        *({f"1 - {y}**2": f"1 - np.tanh({y}) ** 2"} for y in ("tanh_c", "g", "h")),
    ),
    "activation-derivative": Mistake(
        "A gate's derivative is missing or wrong. Which function made each wrong gate from its z?",
        {"(1 - g**2)": ("1", "g * (1 - g)", "(1 - g)")},
        *({f"{s} * (1 - {s})": ("1", f"(1 - {s}**2)", f"(1 - {s})")} for s in "ifo"),
    ),
    # Padding
    "mask-ignored": Mistake(
        "The mask is ignored, so padding counts as real tokens. Where did the forward pass use it?",
        {"(1 - real) *": "0 *", "real *": ""},
        {"mask / mask.sum()": ("np.ones_like(mask) / mask.sum()", "(1 + 0 * mask) / mask.size")},
    ),
    "padding-blocks-state": Mistake(
        "Padding stops a state's gradient, so the final state's never reaches a short sentence. "
        "At a step of padding, what are h and c made from?",
        {" + dh_kept": "", " + dc_kept": ("", " + dc_kept")},
        {" + dc_kept": ""},
    ),
    "padding-enters-cell": Mistake(
        "At padding, a state's gradient goes back through the cell. Were its results used there?",
        {INTO_CELL: UNMASKED + ONLY_DY_MASKED, **KEPT_OR_LOST},
        {INTO_CELL: UNMASKED, **MASKED_CARRIES},
    ),
    # Any loop over time
    "skips-step-0": Mistake(
        "Step 0 is skipped: the loop stops one step early. Print the steps that it visits.",
        {STEPS: "reversed(range(1, len(steps)))"},
    ),
    "one-step-only": Mistake(
        "The loop visits only the last step, and then ends. Is your `return` inside the loop?",
        {STEPS: "[len(steps) - 1]"},
    ),
    "loops-forwards": Mistake(
        "The loop runs forwards in time. Can a later input change an earlier output?",
        {STEPS: "range(len(steps))"},
    ),
    "dy-out-of-step": Mistake(
        "A step's cache meets the dy of another step. Print which entries of dy and steps meet.",
        {"dy[t]": ("dy[-1 - t]", "dy[t - 1]", "dy[-1]", "dy[0]")},
        {"steps[t]": ("steps[-1 - t]", "steps[t - 1]", "steps[-1]")},
    ),
    "dx-reversed": Mistake(
        "The steps of dx are stored in reverse order. In which order does your loop make them?",
        {"dx[t]": "dx[-1 - t]"},
    ),
    "drops-dh-next": Mistake(
        "The dh from the next step is dropped. Each h is an output: what else is it used for?",
        {"dy[t] + dh_next": "dy[t]"},
    ),
    "drops-dy": Mistake(
        "The dy of every step before the last is dropped. Which steps' h are outputs?",
        {"dy[t] + dh_next": ("dy[t] * (t == len(dy) - 1) + dh_next", "dh_next")},
    ),
    "last-dy-twice": Mistake(
        "The last step's dy is counted twice. What should dh_next start as, if no step follows?",
        {"dh_next = np.zeros_like(dy[0])": "dh_next = dy[-1]"},
        {"dh_next = dh_final": "dh_next = dh_final + dy[-1]"},
    ),
    "carry-accumulates": Mistake(
        "A gradient that is carried from step to step piles up: it keeps its old value, and the "
        "new one is added. How many steps read a given state directly?",
        {"dh_next = dz @ w_hh": ("dh_next = dh_next + dz @ w_hh", "dh_next = dh + dz @ w_hh")},
        {"dc_next = dc_prev": "dc_next = dc_next + dc_prev"},
        {"@ w_hh": ("@ w_hh + dh_next", "@ w_hh + dh"), "= dc_prev": "= dc_next + dc_prev"},
    ),
    "overwrites-sum": Mistake(
        "Each step overwrites a parameter's gradient. How many steps used that parameter?",
        {line: line.replace("+=", "=") for line in SUMS},
        {line: line.replace("+=", "+= (t == len(dy) - 1) *") for line in SUMS},
    ),
    "wrong-h": Mistake(
        "dw_hh pairs each step's dz with the h of another step. Which h did w_hh multiply?",
        {"dz.T @ h_prev": ("dz.T @ h", "dz.T @ (cell_cache[3] * cell_cache[5])")},  # both are h
        {"dz.T @ h_prev": ("dz.T @ steps[t - 1][1]", "dz.T @ steps[min(t + 1, len(dy) - 1)][1]")},
    ),
    "dh0-is-not-carry": Mistake(
        "The loop is right, but dh0 belongs to another h, or has a dy in it. Where is h0 used?",
        {"dx, dh_next": ("dx, dh", "dx, dh - dy[0]", "dx, dh_next + dy[0]")},
        {"dx, dh_next": "dx, dh_next + dy[-1]"},
    ),
    # The plain RNN's loop
    "tanh-derivative": Mistake(
        "The derivative of tanh is missing or wrong. Which array of the step holds tanh's result?",
        {"(1 - h**2)": ("1", "(1 - h)", "(1 - h) ** 2", "h * (1 - h)", "(1 - h_prev**2)")},
    ),
    "carry-bypasses": Mistake(
        "Some of the gradient reaches the previous step without passing back through both tanh and "
        "w_hh. Follow h_prev forwards to h: what does it pass, and in which order?",
        {"dh_next = dz @ w_hh": ("dh_next = dh @ w_hh", "dh_next = dz")},
        {"dh * (1 - h**2)": "dy[t] * (1 - h**2) + dh_next"},
    ),
    "w-hh-transposed": Mistake(
        "w_hh or its gradient is transposed. It is square, so NumPy cannot complain. Compare with "
        "your answer to exercise 1, where the sizes differ.",
        {"dz @ w_hh": "dz @ w_hh.T"},
        {"dz.T @ h_prev": "h_prev.T @ dz"},
    ),
    # The LSTM's loop
    "one-carry": Mistake(
        "h and c get the same gradient, where each has its own. Are the two that you carry from "
        "step to step one array? After `a = b = ...`, changing a in place also changes b.",
        {"dc_next = np.zeros_like(dy[0])": "dc_next = dy[-1]"},
        {"dy[t] + dh_next": "dy[t] + dc_next", "(dh, dc_next)": ("(dh, dh)", "(dh, dc_next)")},
        {"(dh, dc_next)": ("(dh, dh)", "(dh, dh_next)")},
        {"dh_next = dz @ w_hh": "dh_next = dc_prev = dz @ w_hh + dc_prev"},
    ),
    "drops-dc-next": Mistake(
        "The dc from the next step is dropped. Where does the last result of cell_backward go?",
        {"dc_next), cell_cache": "0 * dc_next), cell_cache"},
        {"dc_next = dc_prev": "dc_next = 0 * dc_prev"},
    ),
    "drops-both-carries": Mistake(
        "Nothing comes back from the next step, through h or c. What does the next step read?",
        {"dy[t] + dh_next": "dy[t]", "dc_next), cell_cache": "0 * dc_next), cell_cache"},
    ),
    "carries-swapped": Mistake(
        "dh and dc change places. In which order does cell_backward take them and give them back?",
        {"(dh, dc_next)": "(dc_next, dh)"},
        {INTO_CELL: "real * dc_next, real * dh"},
        {"dy[t] + dh_next": "dy[t] + dc_next", "(dh, dc_next)": "(dh, dh_next)"},
    ),
    "gate-order": Mistake(
        "The gates' gradients are joined in the wrong order or layout. How was z cut into four?",
        *({"hstack(dgates)": f"hstack([dgates[k] for k in {o}])"} for o in OTHER_GATE_ORDERS),
        {"hstack(dgates)": "vstack(dgates).reshape(len(dh), -1)"},
        {"hstack(dgates)": "dstack(dgates).reshape(len(dh), -1)"},
    ),
}

# The other answers are a few lines long, so one question leads to any of their usual mistakes.
QUESTIONS = {
    "gate": "Does the cache hold the sigmoid's input, or its value? Write its derivative with s.",
    "embedding": "What does a row get if no token used it, or if two did? Try `a[[0, 0]] += 1`.",
    "loss": "A loss is log Σ exp(logits) − logits[target]. Which logits does each term depend on?",
    "handover": "Did the decoder start from outputs or from states, and in which order are those?",
    "attention": "How were the scores scaled? When one grows, what happens to the other weights?",
    "masked_mean": "How many losses are averaged, and which of them count?",
    "clip": "Is one norm taken over all the entries? For [3] and [4] it is 5. When should it act?",
}
