"""The exercises in their order, and which of them each edition of the handouts sets."""

from minis2s.study.exercises import cases, solutions
from minis2s.study.exercises.cases import CLIPPING_CASES, usual_cases
from minis2s.study.exercises.exercise import ANY, Exercise, Simpler
from minis2s.study.exercises.handouts import (
    attention,
    backward,
    find_the_bug,
    gru_reader,
    seq2seq,
    training,
)
from minis2s.study.exercises.mistakes import batches, layers, loops

BACKWARD, SEQ2SEQ, ATTENTION = "backward.py", "seq2seq.py", "attention.py"
TRAINING, FIND_THE_BUG = "training.py", "find_the_bug.py"


def _single(cause: str, letter: str, hint: str) -> Simpler:
    return Simpler(cause, hint, lambda case: case.resized(**{letter: 1}))


def _without(cause: str, gradients: tuple[str, ...], hint: str) -> Simpler:
    return Simpler(cause, hint, lambda case: case._replace(silenced=gradients))


ONE_TOKEN = _single("across-tokens", "N", "It is right for a single token. How do tokens combine?")
ONE_SEQUENCE = _single(
    "across-sequences", "B", "It is right for a single sequence. How do a batch's rows combine?"
)
ONE_STEP = _single(
    "across-steps",
    "T",
    "It is right for a single step. What do steps pass on, and what do they share?",
)
NO_PADDING = Simpler(
    "padding",
    "It is right without padding. Undo each line that uses the mask, for a step where it is 0.",
    lambda case: case._replace(padded=False),
)
LOOP_HINTS = {
    "dx": "Even a single step is wrong. Set T = 1, and undo the loop's lines from last to first.",
    "dh0": "dx is right, so each step's dz is. Where was h0 used, and what does step 0 hand back?",
    "dc0": "dx is right, so each step's dz is. Where was c0 used, and what does step 0 hand back?",
    "dw_ih": "dx is right, so each step's dz is. What did w_ih multiply, at each step?",
    "dw_hh": "dx is right, so each step's dz is. What did w_hh multiply, at each step?",
    "dbias": "dx is right, so each step's dz is. Which entries of z does bias[j] reach?",
}
LOOP_CASES = usual_cases("T", T=7, B=4, E=5, H=3)
WHICH_LINE = {ANY: "Find the line that every wrong gradient depends on, and no right one."}

MODEL_PARTS = [
    Exercise(
        "linear",
        BACKWARD,
        backward.linear_forward,
        solutions.linear_backward,
        cases.linear,
        usual_cases("N", N=5, E=3, H=4),
        {
            "dx": "Write one y[k, j] as a sum. Which entries of y does x[k, e] reach?",
            "dweight": "Which entries of y does weight[j, e] reach, and times what?",
            "dbias": "Which entries of y does bias[j] reach?",
        },
        layers.LINEAR,
        [ONE_TOKEN],
    ),
    Exercise(
        "gate",
        BACKWARD,
        backward.gate_forward,
        solutions.gate_backward,
        cases.gate,
        usual_cases("N", N=2, H=3),
        {
            "dz": "Two lines lie between z and y. Undo the last one first.",
            "dx": "If x grows a little, by how much does y?",
        },
        layers.GATE,
    ),
    Exercise(
        "embedding",
        BACKWARD,
        backward.embedding_forward,
        solutions.embedding_backward,
        cases.embedding,
        usual_cases("N", N=5, V=6, E=3),
        {ANY: "Which rows of y did one row of the table become?"},
        layers.EMBEDDING,
        [ONE_TOKEN],
    ),
    Exercise(
        "loss",
        BACKWARD,
        backward.loss_forward,
        solutions.loss_backward,
        cases.loss,
        usual_cases("N", N=4, V=5),
        {ANY: "A loss is log Σ exp(logits) − logits[target]. Differentiate each term apart."},
        layers.LOSS,
        [ONE_TOKEN],
        upstream=("dlosses",),
    ),
    Exercise(
        "rnn",
        BACKWARD,
        backward.rnn_forward,
        solutions.rnn_backward,
        cases.rnn,
        LOOP_CASES,
        LOOP_HINTS,
        loops.ANY_LOOP + loops.RNN,
        [ONE_SEQUENCE, ONE_STEP],
    ),
    Exercise(
        "cell",
        BACKWARD,
        backward.cell_forward,
        solutions.cell_backward,
        cases.cell,
        usual_cases("B", B=2, H=3),
        {
            ANY: "Take the first wrong gate. What did it multiply, and which function made it?",
            "dc_prev": "What was c_prev multiplied by, and what is the whole gradient of c?",
        },
        layers.CELL,
        [
            _without(
                "dc-next", ("dc_next",), "It is right when dc_next is zero. Where does it join?"
            ),
            _without(
                "dh", ("dh",), "It is right when dh is zero. Follow dh back through h's line."
            ),
        ],
        upstream=("dh", "dc_next"),
    ),
    Exercise(
        "bptt",
        BACKWARD,
        backward.bptt_forward,
        solutions.bptt_backward,
        cases.bptt,
        LOOP_CASES,
        LOOP_HINTS,
        loops.ANY_LOOP + loops.LSTM,
        [ONE_SEQUENCE, ONE_STEP],
        needs=("cell",),
    ),
    Exercise(
        "masked_lstm",
        SEQ2SEQ,
        seq2seq.masked_lstm_forward,
        solutions.masked_lstm_backward,
        cases.masked_lstm,
        LOOP_CASES,
        LOOP_HINTS,
        batches.MASKED_LSTM + loops.ANY_LOOP + loops.LSTM,
        [
            NO_PADDING,
            _without(
                "final-state",
                ("dh_final", "dc_final"),
                "It is right when dh_final and dc_final are zero. Where do they enter the loop?",
            ),
            ONE_SEQUENCE,
            ONE_STEP,
        ],
        upstream=("dy", "dh_final", "dc_final"),
        needs=("cell",),
    ),
    Exercise(
        "handover",
        SEQ2SEQ,
        seq2seq.handover_forward,
        solutions.handover_backward,
        cases.handover,
        usual_cases("S", S=7, T=6, B=4, E=5, H=3),
        {ANY: "Undo the two calls in reverse order. What did the second get from the first?"},
        batches.HANDOVER,
        [
            _without(
                "decoder-to-encoder",
                ("ddecoded",),
                "It is right when ddecoded is zero. How does ddecoded reach the encoder?",
            ),
            _without(
                "memory", ("dmemory",), "It is right when dmemory is zero. Who needs dmemory?"
            ),
        ],
        upstream=("dmemory", "ddecoded"),
        needs=("bptt", "masked_lstm"),
    ),
    Exercise(
        "attention",
        ATTENTION,
        attention.attention_forward,
        solutions.attention_backward,
        cases.attention,
        usual_cases("S", B=3, T=4, S=7, H=5, M=2),
        {
            "dqueries": "Go back a line at a time: from y to the weights, the scores, the queries.",
            "dkeys": "dqueries is right, so dscores is too. Which scores does a key reach?",
            "dvalues": "Which entries of y does one value reach, and times what?",
        },
        layers.ATTENTION,
        [
            NO_PADDING,
            ONE_SEQUENCE,
            _single("across-queries", "T", "It is right for a single query. What do they share?"),
        ],
    ),
    Exercise(
        "masked_mean",
        TRAINING,
        training.masked_mean_forward,
        solutions.masked_mean_backward,
        cases.masked_mean,
        usual_cases("T", T=7, B=4),
        {ANY: "If one loss grows a little, by how much does the mean? And one at padding?"},
        batches.MASKED_MEAN,
        [NO_PADDING],
        upstream=("dmean",),
    ),
    Exercise(
        "clip",
        TRAINING,
        None,
        solutions.clip_gradients,
        cases.clip,
        CLIPPING_CASES,
        {ANY: "Work out by hand what such a gradient should become, and follow your code on it."},
        batches.CLIP,
    ),
]

BUG_HUNTS = [
    Exercise(
        "norm",
        FIND_THE_BUG,
        find_the_bug.norm_forward,
        find_the_bug.norm_backward,
        cases.norm,
        usual_cases("N", N=3, H=5),
        WHICH_LINE,
    ),
    Exercise(
        "cosine",
        FIND_THE_BUG,
        find_the_bug.cosine_forward,
        find_the_bug.cosine_backward,
        cases.cosine,
        usual_cases("N", N=3, H=5),
        WHICH_LINE,
    ),
]

GRU_HUNTS = [
    Exercise(
        "gru",
        FIND_THE_BUG,
        gru_reader.gru_forward,
        gru_reader.gru_backward,
        cases.gru,
        usual_cases("B", B=2, H=3),
        WHICH_LINE,
        upstream=("dh",),
    ),
    Exercise(
        "reader",
        FIND_THE_BUG,
        gru_reader.reader_forward,
        gru_reader.reader_backward,
        cases.reader,
        usual_cases("T", T=7, B=2, V=6, E=5, H=3),
        WHICH_LINE,
        needs=("gru",),
    ),
]

# Edition 1 has no rule about the cache, and the textbook's answer to the loss works in place.
FIRST_SIX = [
    exercise._replace(may_change_cache=exercise.name == "loss")
    for exercise in MODEL_PARTS
    if exercise.name in ("linear", "gate", "embedding", "loss", "cell", "bptt")
]
EDITIONS = {1: FIRST_SIX + GRU_HUNTS, 2: MODEL_PARTS + BUG_HUNTS}
