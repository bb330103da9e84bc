"""The inputs that an answer is tested on: a case gives the sizes, and a function draws the arrays.

Shapes: N tokens, T steps, S source steps, B sequences, E, H and M features, V vocabulary.
"""

from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array

Arguments = dict[str, Any]

FORGET_BIAS = 5.0  # the forget gate is then about 0.99, and a gradient lasts for hundreds of steps
FAINT = 0.01  # an input this small leaves tanh nearly linear, and the same holds for the plain RNN


class Case(NamedTuple):
    sizes: dict[str, int]
    note: str = ""  # what is special about it, for the student
    scale: float = 0.8  # of the random arguments
    upstream: float = 1.0  # the scale of the random gradients that the backward function is given
    silenced: tuple[str, ...] = ()  # those of the given gradients that are zero
    padded: bool = True
    lasting: bool = False  # whether gradients survive many steps, so that a cut in them shows
    limit: float = 1.0  # for clipping, as a multiple of the gradient's norm

    def resized(self, **sizes: int) -> "Case":
        return self._replace(sizes=self.sizes | sizes)

    def __str__(self) -> str:
        sizes = [f"{letter} = {size}" for letter, size in self.sizes.items()]
        return ", ".join([*sizes, self.note] if self.note else sizes)


class Draw:
    """Random arrays for one case. A shape is spelled in the case's letters, such as "TBE"."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.rng = np.random.default_rng(0)

    def normal(self, letters: str, blocks: int = 1) -> Array:
        """The first axis holds `blocks` of its size, as a weight holds one for each gate."""
        shape = [self.case.sizes[letter] for letter in letters]
        shape[0] *= blocks
        return self.case.scale * self.rng.standard_normal(shape)

    def ids(self, letters: str) -> Array:
        """Token ids. The last is the same as the first, so one of them surely occurs twice."""
        shape = [self.case.sizes[letter] for letter in letters]
        ids = self.rng.integers(self.case.sizes["V"], size=shape)
        ids[-1] = ids[0]
        return ids

    def mask(self, letter: str) -> Array:
        """(steps, B). Sentence 0 has some padding, sentence 1 none, and sentence 2 the most."""
        steps, batch = self.case.sizes[letter], self.case.sizes["B"]
        lengths = self.rng.integers(1, steps + 1, size=batch)
        lengths[:3] = [max(steps - 2, 1), steps, 1][:batch]
        if not self.case.padded:
            lengths[:] = steps
        return (np.arange(steps)[:, None] < lengths).astype(float)

    def lstm_weights(self, prefix: str = "") -> Arguments:
        w_ih, w_hh, bias = self.normal("HE", 4), self.normal("HH", 4), self.normal("H", 4)
        if self.case.lasting:
            _, forget, _, _ = np.split(bias, 4)
            forget += FORGET_BIAS
            w_ih, w_hh = FAINT * w_ih, FAINT * w_hh
        return {f"{prefix}w_ih": w_ih, f"{prefix}w_hh": w_hh, f"{prefix}bias": bias}


def linear(draw: Draw) -> Arguments:
    return {"x": draw.normal("NE"), "weight": draw.normal("HE"), "bias": draw.normal("H")}


def gate(draw: Draw) -> Arguments:
    return {"z": draw.normal("NH"), "x": draw.normal("NH")}


def embedding(draw: Draw) -> Arguments:
    return {"ids": draw.ids("N"), "table": draw.normal("VE")}


def loss(draw: Draw) -> Arguments:
    return {"logits": draw.normal("NV"), "targets": draw.ids("N")}


def rnn(draw: Draw) -> Arguments:
    h0, w_ih, w_hh, bias = draw.normal("BH"), draw.normal("HE"), draw.normal("HH"), draw.normal("H")
    if draw.case.lasting:
        w_hh, _ = np.linalg.qr(w_hh)  # an orthogonal matrix keeps a vector's norm
        h0, w_ih, bias = FAINT * h0, FAINT * w_ih, FAINT * bias
    return {"x": draw.normal("TBE"), "h0": h0, "w_ih": w_ih, "w_hh": w_hh, "bias": bias}


def cell(draw: Draw) -> Arguments:
    return {name: draw.normal("BH") for name in ("zi", "zf", "zg", "zo", "c_prev")}


def bptt(draw: Draw) -> Arguments:
    state = {"h0": draw.normal("BH"), "c0": draw.normal("BH")}
    return {"x": draw.normal("TBE"), **state, **draw.lstm_weights()}


def masked_lstm(draw: Draw) -> Arguments:
    unmasked = bptt(draw)
    return {"x": unmasked.pop("x"), "mask": draw.mask("T"), **unmasked}


def handover(draw: Draw) -> Arguments:
    inputs = {"source": draw.normal("SBE"), "mask": draw.mask("S"), "target": draw.normal("TBE")}
    return inputs | draw.lstm_weights("enc_") | draw.lstm_weights("dec_")


def attention(draw: Draw) -> Arguments:
    queries, keys, values = draw.normal("BTH"), draw.normal("BSH"), draw.normal("BSM")
    return {"queries": queries, "keys": keys, "values": values, "mask": draw.mask("S").T}


def masked_mean(draw: Draw) -> Arguments:
    return {"losses": np.abs(draw.normal("TB")), "mask": draw.mask("T")}


def clip(draw: Draw) -> Arguments:
    shapes = [(4, 3), (5,), (2, 6), (3, 2, 4)]
    grads = []
    for k in range(draw.case.sizes["arrays"]):
        grads.append(draw.case.scale * draw.rng.standard_normal(shapes[k % len(shapes)]))
    norm = np.sqrt(sum(np.sum(grad**2) for grad in grads))
    return {"grads": grads, "limit": draw.case.limit * float(norm or 1.0)}


def norm(draw: Draw) -> Arguments:
    return {"x": draw.normal("NH"), "gain": draw.normal("H")}


def cosine(draw: Draw) -> Arguments:
    return {"a": draw.normal("NH"), "b": draw.normal("NH")}


def gru(draw: Draw) -> Arguments:
    return {"zx": draw.normal("HB", 3).T, "zh": draw.normal("HB", 3).T, "h_prev": draw.normal("BH")}


def reader(draw: Draw) -> Arguments:
    inputs = {"ids": draw.ids("TB"), "table": draw.normal("VE"), "h0": draw.normal("BH")}
    return inputs | {"w_ih": draw.normal("HE", 3), "w_hh": draw.normal("HH", 3)}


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
        first.resized(**ones),
        first.resized(**{length: LONG})._replace(lasting=True),
        first._replace(note="with large arguments", scale=2.5),
        first._replace(note="with very large gradients", upstream=1e4),
        first._replace(note="with very small gradients", upstream=1e-6),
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
