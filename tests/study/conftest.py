import numpy as np
import pytest

from minis2s import Translator
from minis2s.cells import CELLS
from minis2s.data.vocabulary import Vocabulary
from minis2s.layers import LSTM, RNN, Cell, CellGradients, sigmoid
from tests.helpers import make_model

ARCHITECTURES = {
    "lstm": {},
    "gru": {"cell": "gru"},
    "rnn": {"cell": "rnn", "layers": 1},
    "bidirectional lstm, dot": {"bidirectional": True, "attention": "dot"},
    "bidirectional gru, additive": {"cell": "gru", "bidirectional": True, "attention": "additive"},
}


def speller(device="cpu", letters="abcdef", **changes):
    """A model with weights of order one, whose tokens are these letters."""
    vocabulary = Vocabulary.build([letters], "char", lowercase=False, min_count=1)
    sizes = dict.fromkeys(("source_vocab_size", "target_vocab_size"), len(vocabulary))
    return Translator(make_model(device, **sizes | changes), vocabulary, vocabulary)


@pytest.fixture(params=ARCHITECTURES)
def translator(request, device):
    return speller(device, **ARCHITECTURES[request.param])


def students_lstm(order="ifgo", in_place=False, forgets_f=False, forget_bias=0, limit=np.inf):
    """An LSTM as a student writes one: a plain tuple for its cache, and no `dstate`."""

    def forward(zx, zh, previous):
        z = np.add(zx, zh, out=zx if in_place else None)
        z = dict(zip(order, np.split(z, 4, axis=1), strict=True))
        i, f, o = sigmoid(z["i"]), sigmoid(z["f"] + forget_bias), sigmoid(z["o"])
        g = np.tanh(z["g"])
        c = (f * previous[1] + i * g).clip(-limit, limit)
        return (o * np.tanh(c), c), (i, f, g, o, previous[1], np.tanh(c))

    def backward(dstate, cache):
        (dh, dc), (i, f, g, o, c_prev, tanh_c) = dstate, cache
        dc = np.add(dc, dh * o * (1 - tanh_c**2), out=dc if in_place else None)
        do = np.multiply(dh, tanh_c, out=dh if in_place else None)
        dz = {"i": dc * g * i * (1 - i), "f": dc * c_prev * f * (1 - f)}
        dz |= {"g": dc * i * (1 - g**2), "o": do * o * (1 - o)}
        dz = np.concatenate([dz[gate] for gate in order], axis=1)
        return CellGradients(dz, dz, (None, dc if forgets_f else dc * f))

    return Cell(tuple(order), ("h", "c"), forward, backward, adds_projections=True)


def normalised_forward(zx, zh, previous, gain):
    """An LSTM whose h then passes a LayerNorm with a learned gain."""
    (h, c), cache = LSTM.forward(zx, zh, previous)
    deviation = np.sqrt(h.var(axis=1, keepdims=True) + 1e-2)
    normal = (h - h.mean(axis=1, keepdims=True)) / deviation
    return (gain * normal, c), (cache, normal, deviation, gain)


def normalised_backward(dstate, cache):
    (dy, dc_next), (cache, normal, deviation, gain) = dstate, cache
    dnormal = dy * gain
    dh = dnormal - dnormal.mean(axis=1, keepdims=True)
    dh -= normal * (dnormal * normal).mean(axis=1, keepdims=True)
    dzx, dzh, dprevious, (_, dc), _ = LSTM.backward((dh / deviation, dc_next), cache)
    return CellGradients(dzx, dzh, dprevious, (dy, dc), {"gain": (dy * normal).sum(axis=0)})


STUDENTS = {
    "mine": students_lstm(),
    "in place": students_lstm(in_place=True),
    "i, f, o, g": students_lstm(order="ifog"),
    "other names": students_lstm()._replace(
        gates=("write", "keep", "new", "show"), states=("h", "memory"), adds_projections=False
    ),
}
OWN_CELLS = STUDENTS | {
    "forgets f": students_lstm(forgets_f=True),
    "forget bias": students_lstm(forget_bias=1),
    "without zh": RNN._replace(
        forward=lambda zx, zh, previous: RNN.forward(zx, previous[0], previous),
        backward=lambda d, cache: CellGradients(dz := RNN.backward(d, cache).dzx, None, (dz,)),
        adds_projections=False,
    ),
    "clipped": students_lstm(limit=10),
    "normalised": LSTM._replace(
        forward=normalised_forward,
        backward=normalised_backward,
        weights=lambda hidden, rng: {"gain": rng.uniform(0.02, 0.08, hidden)},
    ),
}


@pytest.fixture
def own_cells(monkeypatch):
    for name, cell in OWN_CELLS.items():
        monkeypatch.setitem(CELLS, name, cell)
