"""The usual mistakes with padding, with the hand-over, and with clipping."""

from minis2s.study.exercises.mistakes import Mistake

MASKED_CARRIES = {"= dz @ w_hh": "= real * (dz @ w_hh)", "= dc_prev": "= real * dc_prev"}

MASKED_LSTM = [
    Mistake(
        "mask-ignored",
        "The mask is ignored: padding is treated as real tokens. Which three lines of the forward "
        "pass use `real`?",
        [{"(1 - real) *": "0 *", "real *": ""}],
    ),
    Mistake(
        "mask-inverted",
        "The mask is used the wrong way round. Does 1.0 mark a real token, or padding?",
        [{"x_t, real,": "x_t, padding,", "(1 - real) *": "padding *", "real *": "(1 - padding) *"}],
    ),
    Mistake(
        "padding-blocks-state",
        "Padding stops a state's gradient, so the final state's never reaches a short sentence. "
        "At a step of padding, what are h and c made from?",
        [
            {" + dh_kept": "", " + dc_kept": ""},
            {" + dh_kept": ""},
            {" + dc_kept": ""},
        ],
    ),
    Mistake(
        "padding-passes-dy",
        "The dy of a step of padding flows into the network. What is the output at such a step, "
        "and does it depend on anything?",
        [
            {"(1 - real) * dh_next": "(1 - real) * (dy[t] + dh_next)"},
            {"real * dh,": "dy[t] + real * dh_next,"},
        ],
    ),
    Mistake(
        "padding-enters-cell",
        "At a step of padding, a state's gradient goes back through the cell. Did the forward pass "
        "use the cell's results at such a step?",
        [
            {"real * dh,": "dh,"},
            {"real * dh,": "real * dy[t] + dh_next,"},
            {"real * dc_next)": "dc_next)"},
            {"real * dc_next)": "dc_next)", " + dc_kept": ""},
            {"real * dh, real * dc_next": "dh, dc_next"},
            {"real * dh, real * dc_next": "real * dy[t] + dh_next, dc_next"},
            {"real * dh, real * dc_next": "real * dy[t] + dh_next, dc_next", "(1 - real) *": "0 *"},
            {"real * dc_next)": "dc_next)", "(1 - real) *": "0 *"},
            {"real * dh,": "dh,", **MASKED_CARRIES},
            {"real * dc_next)": "dc_next)", **MASKED_CARRIES},
            {"real * dh, real * dc_next": "dh, dc_next", **MASKED_CARRIES},
        ],
    ),
    Mistake(
        "final-state-dropped",
        "dh_final or dc_final is never used. The final state is a result too: at which end of the "
        "loop does its gradient enter?",
        [
            {"= dh_final": "= 0 * dh_final", "= dc_final": "= 0 * dc_final"},
            {"= dh_final": "= 0 * dh_final"},
            {"= dc_final": "= 0 * dc_final"},
        ],
    ),
    Mistake(
        "final-state-misplaced",
        "dh_final or dc_final enters at the wrong place. Which state is the final one, for a "
        "sentence that ends before the last step?",
        [
            {"dy, dh_final, dc_final": "dy, dc_final, dh_final"},
            {"= dh_final": "= dh_final * steps[-1][1]"},
            {"= dh_final": "= 0 * dh_final", "dy[t] + dh_next": "dy[t] + dh_next + dh_final"},
        ],
    ),
]

HANDED = "(dmemory, dh0, dc0)"
ONLY_LAST = "(np.arange(len(dmemory)) == len(dmemory) - 1)[:, None, None]"

HANDOVER = [
    Mistake(
        "nothing-handed-over",
        "The encoder gets no gradient from the decoder, so it learns through the memory alone. "
        "Where did the decoder's initial state come from?",
        [{HANDED: "(dmemory, 0 * dh0, 0 * dc0)"}],
    ),
    Mistake(
        "c-not-handed-over",
        "The gradient crosses from the decoder to the encoder through h, but not through c. What "
        "does the encoder hand to the decoder?",
        [{HANDED: "(dmemory, dh0, 0 * dc0)"}],
    ),
    Mistake(
        "h-not-handed-over",
        "The gradient crosses from the decoder to the encoder through c, but not through h. What "
        "does the encoder hand to the decoder?",
        [{HANDED: "(dmemory, 0 * dh0, dc0)"}],
    ),
    Mistake(
        "states-mixed-up",
        "The gradients of h and of c are mixed up on their way to the encoder. In which order "
        "does one function return them, and the other take them?",
        [{HANDED: f"(dmemory, {wrong})"} for wrong in ("dc0, dh0", "dh0, dh0", "dc0, dc0")],
    ),
    Mistake(
        "memory-dropped",
        "dmemory is never used. By how many ways does the encoder reach the results?",
        [{HANDED: "(0 * dmemory, dh0, dc0)"}],
    ),
    Mistake(
        "handed-to-outputs",
        "The gradient of the decoder's initial h is given to the encoder's outputs. Did the "
        "decoder start from an output, or from a state? For a padded sentence they differ.",
        [
            {HANDED: f"(dmemory + {ONLY_LAST} * dh0, 0 * dh0, dc0)"},
            {HANDED: f"(dmemory + {ONLY_LAST} * dh0, 0 * dh0, 0 * dc0)"},
            {HANDED: f"(dmemory + {ONLY_LAST} * dh0, dh0, dc0)"},
            {HANDED: f"(dmemory + {ONLY_LAST}[::-1] * dh0, 0 * dh0, dc0)"},
            {HANDED: "(dmemory + dh0, 0 * dh0, dc0)"},
        ],
    ),
    Mistake(
        "output-handed-over",
        "The encoder is given the gradient of one of the decoder's outputs. Which of the decoder's "
        "arguments came from the encoder?",
        [{HANDED: f"(dmemory, ddecoded[{t}], dc0)"} for t in (0, -1)],
    ),
]

MASKED_MEAN = [
    Mistake(
        "mask-ignored",
        "Padding gets a gradient. Does the mean change when the loss at a step of padding does?",
        [
            {"dmean * mask /": "dmean * np.ones_like(mask) /"},
            {"mask / mask.sum()": "np.ones_like(mask) / mask.size"},
        ],
    ),
    Mistake(
        "wrong-count",
        "Padding gets no gradient, as it should, but the divisor is missing or wrong. How many "
        "losses is this the mean of?",
        [
            {"mask.sum()": wrong}
            for wrong in (
                "1",
                "mask.size",
                "mask.shape[0]",
                "mask.shape[1]",
                "mask.sum(axis=0)",
                "mask.sum(axis=1, keepdims=True)",
            )
        ],
    ),
]

NORM = "np.linalg.norm(entries)"
SCALE = "limit / norm if norm > limit else 1.0"
EACH_NORM = "[np.linalg.norm(grad) for grad in grads]"

CLIP = [
    Mistake(
        "clips-each-array",
        "Each array is clipped by its own norm. What does that do to the direction of the whole "
        "gradient?",
        [{"grad * scale": "grad * min(1, limit / np.linalg.norm(grad))"}],
    ),
    Mistake(
        "clips-each-entry",
        "Each entry is cut off at the limit. What does that do to the gradient's direction, and "
        "is its norm then within the limit?",
        [{"grad * scale": "np.clip(grad, -limit, limit)"}],
    ),
    Mistake(
        "wrong-norm",
        "All arrays are scaled alike, but by a size that is not the Euclidean norm of all their "
        "entries. Try your norm on [3] and [4]: it should be 5.",
        [
            {NORM: wrong}
            for wrong in (
                "np.sum(entries**2)",
                "np.abs(entries).sum()",
                "np.abs(entries).max()",
                "np.sqrt(np.mean(entries**2))",
                f"sum({EACH_NORM})",
                f"np.sqrt(sum({EACH_NORM}))",
                f"max({EACH_NORM})",
                f"np.mean({EACH_NORM})",
                f"{EACH_NORM}[0]",
                f"{EACH_NORM}[-1]",
                "np.linalg.norm([np.linalg.norm(grad, 2) for grad in grads])",
            )
        ],
    ),
    Mistake(
        "never-clips",
        "The gradient comes back unchanged, although its norm is above the limit. Is your "
        "condition the right way round, and do you return the scaled arrays?",
        [{SCALE: "1.0"}],
    ),
    Mistake(
        "scales-up",
        "A gradient whose norm is below the limit is made larger. When should clipping act?",
        [{SCALE: "limit / norm if norm < limit else 1.0"}],
    ),
    Mistake(
        "wrong-factor",
        "The norm is right, but the factor is not. What is the norm of what you return?",
        [{"limit / norm": wrong} for wrong in ("norm / limit", "1 / norm", "limit")],
    ),
]
