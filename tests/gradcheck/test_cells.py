"""A cell's contract, and `check_cell`."""

import numpy as np
import pytest

from minis2s import InputError
from minis2s.layers import GRU, LSTM, RNN, Cell, CellGradients, array_module
from minis2s.layers.cell_contract import require_contract


def gain_forward(zx, zh, previous, gain):
    g = array_module(zx).tanh(zx + zh)
    return (gain * g + previous[0] / 2,), (g, gain, previous[0])


def gain_backward(dstate, cache):
    (dh,), (g, gain, _) = dstate, cache
    dz = dh * gain * (1 - g**2)
    return CellGradients(dz, dz, (dh / 2,), dweights={"gain": (dh * g).sum(axis=0)})


GAIN = Cell(("g",), ("h",), gain_forward, gain_backward, weights=lambda h, _: {"gain": np.ones(h)})


def returning(change):
    """The cell, with `change` applied to what its forward pass returns."""
    return GAIN._replace(forward=lambda *args, gain: change(*gain_forward(*args, gain)))


def with_gradients(**changes):
    return GAIN._replace(backward=lambda *args: gain_backward(*args)._replace(**changes))


def overwriting(direction, pick):
    """The cell, which afterwards doubles the array that `pick` takes from its arguments."""

    def function(*args, **weights):
        result = getattr(GAIN, direction)(*args, **weights)
        pick(*args, **weights)[...] *= 2
        return result

    return GAIN._replace(**{direction: function})


MALFORMED = {
    r"state as the tuple \(h,\), not as one numpy array": returning(lambda s, c: (s[0], c)),
    r"tuple \(h,\), not as a tuple of 2": returning(lambda s, c: (s + s, c)),
    r"pair \(\(h,\), cache\), but it returns None": returning(lambda s, c: None),
    "but it returns a tuple of 1": returning(lambda s, c: s),
    r"h with shape \(5, 2\), not \(2, 5\)": returning(lambda s, c: ((s[0].T,), c)),
    "h with dtype bool": returning(lambda s, c: ((s[0] > 0,), c)),
    r"CellGradients\(.*\), but it returns None": GAIN._replace(backward=lambda *_: None),
    "dzx as None": with_gradients(dzx=None),
    r"dzh with shape \(5,\)": with_gradients(dzh=np.ones(5)),
    r"dprevious as the tuple \(dh_prev,\)": with_gradients(dprevious=np.ones((2, 5))),
    r"dh_prev with shape \(1, 5\)": with_gradients(dprevious=(np.ones((1, 5)),)),
    r"dstate as the tuple \(dh,\)": with_gradients(dstate=np.ones((2, 5))),
    r"\['gain'\], not \[\]": with_gradients(dweights={}),
    r"not \['gain', 'bias'\]": with_gradients(dweights={"gain": np.ones(5), "bias": np.ones(5)}),
    r"dweights\['gain'\] with shape \(2, 5\)": with_gradients(dweights={"gain": np.ones((2, 5))}),
    "weights must return a dict": GAIN._replace(weights=lambda h, _: np.ones(h)),
}
IN_PLACE = {
    "forward changes zx": overwriting("forward", lambda zx, zh, previous, gain: zx),
    "forward changes previous": overwriting("forward", lambda zx, zh, previous, gain: previous[0]),
    "forward changes its weight gain": overwriting("forward", lambda *_, gain: gain),
    "backward changes dstate": overwriting("backward", lambda dstate, cache: dstate[0]),
    "backward changes cache": overwriting("backward", lambda dstate, cache: cache[0]),
    "backward changes its weight gain": overwriting("backward", lambda dstate, cache: cache[1]),
    "backward changes previous": overwriting("backward", lambda dstate, cache: cache[2]),
}


@pytest.mark.parametrize("cell", [LSTM, GRU, RNN, GAIN, with_gradients(dzh=None)])
@pytest.mark.parametrize("hidden", [1, 4])
def test_a_cell_that_keeps_the_contract_is_accepted(xp, cell, hidden):
    assert require_contract(cell, hidden, xp) is None


@pytest.mark.parametrize("message", MALFORMED | IN_PLACE)
def test_a_breach_of_the_contract_is_named(message):
    with pytest.raises(InputError, match=message):
        require_contract((MALFORMED | IN_PLACE)[message], 5)


def test_a_cell_that_raises_keeps_its_own_exception():
    with pytest.raises(ZeroDivisionError):
        require_contract(returning(lambda s, c: 1 / 0), 5)
