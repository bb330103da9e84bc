"""The usual mistakes in the exercises, as edits of our solutions.

To find a student's mistake, marking makes each known one itself, and compares the numbers. It never
reads the student's code, so the student's style and names do not matter.
"""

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
HANDED = ("dh0, dc0)", "0 * dh0, dc0)", "0 * dh0, 0 * dc0)")  # both, only c's, or neither
ONLY_LAST = "(np.arange(len(dmemory)) == len(dmemory) - 1)[:, None, None]"
WHICH_OUTPUTS = (ONLY_LAST, f"{ONLY_LAST}[::-1]", "1")  # the last, the first, or all
NORM = "np.linalg.norm(entries)"
SCALE = "limit / norm if norm > limit else 1.0"
EACH_NORM = "[np.linalg.norm(grad) for grad in grads]"

# By the short name of the cause. An edit applies to each solution that has all of its pieces.
MISTAKES = {
    # A gate
    "sigmoid-derivative": Mistake(
        "The way back through the product is right, but the sigmoid's derivative is missing or "
        "wrong. Differentiate 1 / (1 + exp(−z)), and write the result in terms of s.",
        {" * s * (1 - s)": ("", " * s", " * (1 - s)", " * (1 - s**2)", " * s * (1 + s)")},
    ),
    "sigmoid-twice": Mistake(
        "The sigmoid is applied twice. Does the cache hold its input, or its value?",
        {"s * (1 - s)": "0.25 / np.cosh(s / 2) ** 2"},
        {f"{gate} * (1 - {gate})": f"0.25 / np.cosh({gate} / 2) ** 2" for gate in "ifo"},
    ),
    "product-rule": Mistake(
        "The way back through y = s * x is wrong. If one factor grows a little, how much does y?",
        {"ds = dy * x": "ds = dy", "dx = dy * s": "dx = dy"},
        {"ds = dy * x": "ds = dy * s", "dx = dy * s": "dx = dy * x"},
    ),
    # An embedding
    "repeated-id": Mistake(
        "It is right until an id occurs twice: then only one of its uses counts. Try "
        "`a[[0, 0]] += 1` on an array of zeros, and see what NumPy does.",
        {"np.add.at(dtable, ids, dy)": ("dtable[ids] = dy", "dtable[ids[::-1]] = dy[::-1]")},
    ),
    "starts-from-table": Mistake(
        "The table's own values are in its gradient. What should a row get if no token used it?",
        {"np.zeros_like(table)": "table.copy()"},
    ),
    # The loss
    "target-term": Mistake(
        "The term for the target is missing or wrong. A loss is log Σ exp(logits) − "
        "logits[target]: which logits does the second term depend on, and with which sign?",
        {"(p - onehot)": ("p", "(p + onehot)", "(p - 1)", "(p - onehot.max(axis=0))")},
    ),
    "other-logits": Mistake(
        "Only the target's logit gets a gradient. Does the loss change when another logit grows?",
        {"(p - onehot)": ("-onehot", "(p - 1) * onehot", "-onehot / p")},
    ),
    "dlosses-misplaced": Mistake(
        "dlosses does not reach the right entries. Which entries of logits made each token's loss?",
        {"dlosses[:, None]": ("dlosses.sum()", "dlosses.mean()", "dlosses[0]")},
        {"(p - onehot)": ("p - onehot", "-onehot + p")},  # dlosses reaches only the second term
    ),
    # The LSTM cell
    "cell-drops-dc-next": Mistake(
        "dc_next is left out, so it is right when dc_next is zero. c was used twice: where?",
        {" + dc_next": ""},
    ),
    "h-to-c": Mistake(
        "A factor is missing or wrong on the way from h back to c, so it is right when dh is zero. "
        "Two operations lie between c and h: undo each.",
        {"dh * o * (1 - tanh_c**2)": ("dh", "dh * o", "dh * (1 - tanh_c**2)")},
        {"(1 - tanh_c**2)": ("(1 - tanh_c)", "(1 - tanh_c) ** 2", "tanh_c * (1 - tanh_c)")},
    ),
    "tanh-twice": Mistake(
        "tanh is applied twice. Does the cache hold the values from before tanh, or from after?",
        *({f"1 - {y}**2": f"1 - np.tanh({y}) ** 2"} for y in ("tanh_c", "g", "h")),
    ),
    "activation-derivative": Mistake(
        "A gate's derivative is missing or wrong. Which function made each wrong gate from its z?",
        {"(1 - g**2)": ("1", "g * (1 - g)", "(1 - g)")},
        *({f"{s} * (1 - {s})": ("1", f"(1 - {s}**2)", f"(1 - {s})")} for s in "ifo"),
    ),
    "dc-prev": Mistake(
        "dc_prev is not scaled as it should be. If c_prev grows a little, by how much does c?",
        {"dc * f": ("dc", "dc * i", "dc * c_prev")},
    ),
    # Padding
    "mask-ignored": Mistake(
        "The mask is ignored, so padding counts as real tokens. Where did the forward pass use it?",
        {"(1 - real) *": "0 *", "real *": ""},
        {"dmean * mask /": "dmean * np.ones_like(mask) /"},
        {"mask / mask.sum()": "np.ones_like(mask) / mask.size"},
    ),
    "mask-inverted": Mistake(
        "The mask is used the wrong way round. Does 1.0 mark a real token, or padding?",
        {"x_t, real,": "x_t, padding,", "(1 - real) *": "padding *", "real *": "(1 - padding) *"},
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
    "skips-last-step": Mistake(
        "The last step is skipped: the loop starts one step late. Print the steps that it visits.",
        {STEPS: "reversed(range(len(steps) - 1))"},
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
    "dy-to-c": Mistake(
        "dy joins the gradient of c. Which of the two states is the layer's output?",
        {"(dh, dc_next)": ("(dh_next, dc_next + dy[t])", "(dh, dc_next + dy[t])")},
    ),
    "gate-order": Mistake(
        "The gates' gradients are joined in the wrong order or layout. How was z cut into four?",
        *({"hstack(dgates)": f"hstack([dgates[k] for k in {o}])"} for o in OTHER_GATE_ORDERS),
        {"hstack(dgates)": "vstack(dgates).reshape(len(dh), -1)"},
        {"hstack(dgates)": "dstack(dgates).reshape(len(dh), -1)"},
    ),
    # The hand-over
    "not-handed-over": Mistake(
        "The decoder's dh, its dc, or both do not reach the encoder. What was handed over?",
        {"dh0, dc0)": ("0 * dh0, dc0)", "dh0, 0 * dc0)", "0 * dh0, 0 * dc0)")},
    ),
    "states-mixed-up": Mistake(
        "The gradients of h and of c are mixed up on their way to the encoder. In which order "
        "does one function return them, and the other take them?",
        {"dh0, dc0)": ("dc0, dh0)", "dh0, dh0)", "dc0, dc0)")},
    ),
    "handed-to-outputs": Mistake(
        "The gradient of the decoder's initial h is given to the encoder's outputs. Did the "
        "decoder start from an output, or from a state? For a padded sentence they differ.",
        *({"(dmemory,": f"(dmemory + {at} * dh0,", "dh0, dc0)": HANDED} for at in WHICH_OUTPUTS),
    ),
    # Attention
    "score-scale": Mistake(
        "The scaling of the scores is missing or wrong. What else does their line do, besides @?",
        {" / np.sqrt(keys.shape[2])": ("", " * np.sqrt(keys.shape[2])", " / keys.shape[2]")},
        {"keys.shape[2]": ("keys.shape[1]", "values.shape[2]")},
    ),
    "softmax-elementwise": Mistake(
        "The softmax is skipped, or treated as if each weight depended on its own score alone. "
        "When one score grows, what happens to the other weights?",
        {"weights * (dweights - shared)": ("dweights", "dweights * (weights > 0)")},
        {"(dweights - shared)": ("dweights", "(1 - weights) * dweights")},
    ),
    "softmax-denominator": Mistake(
        "The term that comes from the softmax's denominator is wrong. Write ∂weights[j]/∂scores[k] "
        "for j ≠ k: which weights are in it, with which sign, and along which axis do they lie?",
        {"(weights * dweights).sum": ("dweights.sum", "dweights.mean")},
        {"(weights * dweights).sum": "(weights * dweights).mean"},
        {"axis=2": ("axis=0", "axis=1", "axis=(1, 2)", "axis=None")},
        {"dweights - shared": "dweights + shared"},
        {"weights * (dweights - shared)": ("weights * dweights - shared", "dweights - shared")},
    ),
    # The mean loss
    "wrong-count": Mistake(
        "The mask is right, but the divisor is missing or wrong. How many losses are averaged?",
        {"mask.sum()": ("1", "mask.size", "mask.shape[0]", "mask.shape[1]")},
        {"sum()": ("sum(axis=0)", "sum(axis=1, keepdims=True)")},
    ),
    # Clipping
    "clips-each-array": Mistake(
        "Each array or entry is clipped on its own. Does the whole gradient keep its direction?",
        {"grad * scale": "grad * min(1, limit / np.linalg.norm(grad))"},
        {"grad * scale": "np.clip(grad, -limit, limit)"},
    ),
    "wrong-norm": Mistake(
        "All arrays are scaled alike, but by a size that is not the Euclidean norm of all their "
        "entries. Try your norm on [3] and [4]: it should be 5.",
        {NORM: ("np.sum(entries**2)", "np.sqrt(np.mean(entries**2))")},
        {NORM: ("np.abs(entries).sum()", "np.abs(entries).max()")},
        {NORM: (f"sum({EACH_NORM})", f"np.sqrt(sum({EACH_NORM}))", f"np.mean({EACH_NORM})")},
        {NORM: (f"max({EACH_NORM})", f"{EACH_NORM}[0]", f"{EACH_NORM}[-1]")},
        {NORM: "np.linalg.norm([np.linalg.norm(grad, 2) for grad in grads])"},
    ),
    "never-clips": Mistake(
        "The gradient comes back unchanged, although its norm is above the limit. Is your "
        "condition the right way round, and do you return the scaled arrays?",
        {SCALE: "1.0"},
    ),
    "scales-up": Mistake(
        "A gradient whose norm is below the limit is made larger. When should clipping act?",
        {SCALE: "limit / norm if norm < limit else 1.0"},
    ),
}
