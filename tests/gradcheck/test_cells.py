"""A cell's contract, and `check_cell`."""

import numpy as np
import pytest

from minis2s import InputError, check_cell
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
    "forward changes h_prev": overwriting("forward", lambda zx, zh, previous, gain: previous[0]),
    "forward changes its weight gain": overwriting("forward", lambda *_, gain: gain),
    "backward changes dstate": overwriting("backward", lambda dstate, cache: dstate[0]),
    "backward changes cache": overwriting("backward", lambda dstate, cache: cache[0]),
    "backward changes its weight gain": overwriting("backward", lambda dstate, cache: cache[1]),
    "backward changes h_prev": overwriting("backward", lambda dstate, cache: cache[2]),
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


@pytest.mark.parametrize("message", MALFORMED)
def test_check_cell_refuses_a_malformed_cell(message):
    with pytest.raises(InputError, match=message):
        check_cell(MALFORMED[message])


@pytest.mark.parametrize("message", IN_PLACE)
def test_check_cell_reports_an_array_that_the_cell_changes(message):
    check = check_cell(IN_PLACE[message]).tensors[message.split()[-1]]
    assert check.verdict == "wrong"
    assert message in check.reason


def test_a_cells_weights_are_checked_away_from_their_initial_values():
    def without_gain(dstate, cache):  # right while the gain is 1
        return gain_backward(dstate, (cache[0], 1.0, cache[2]))

    assert check_cell(GAIN).verdicts == dict.fromkeys(["zx", "zh", "h_prev", "gain"], "ok")
    assert check_cell(GAIN._replace(backward=without_gain)).verdicts["zx"] == "wrong"
    assert check_cell(with_gradients(dweights={"gain": np.ones(5)})).verdicts["gain"] == "wrong"


def test_no_dzh_means_zero():
    unused = with_gradients(dzh=None)
    assert check_cell(unused).verdicts["zh"] == "wrong"
    unused = unused._replace(forward=lambda zx, zh, *rest, gain: gain_forward(zx, 0, *rest, gain))
    assert check_cell(unused).ok


@pytest.mark.parametrize("hidden", [1, 5, 40])
def test_check_cell_names_the_wrong_gates(hidden):
    def backward(dstate, cache):
        found = LSTM.backward(dstate, cache)
        return found._replace(dzx=found.dzx * np.repeat([1, -1, 1, 2], hidden))

    reason = check_cell(LSTM._replace(backward=backward), hidden=hidden).tensors["zx"].reason
    assert reason == (
        "gate f is wrong: the sign is flipped; "
        "gate o is wrong: the gradient is 2 times what it should be"
    )


def test_a_false_adds_projections_is_pointed_out():
    assert (
        "adds_projections" in check_cell(GRU._replace(adds_projections=True)).tensors["zh"].reason
    )


@pytest.mark.parametrize("hidden", [3, 8, 50])
@pytest.mark.parametrize(("share", "verdict"), [(1, "ok"), (0, "wrong")])
def test_a_cell_that_normalizes_across_its_units_is_checked(hidden, share, verdict):
    def forward(zx, zh, previous, gain):
        z = zx + zh
        std = np.sqrt(z.var(axis=1, keepdims=True) + 1e-5)
        unit = (z - z.mean(axis=1, keepdims=True)) / std
        return (gain * unit,), (unit, std, gain)

    def backward(dstate, cache):
        (dh,), (unit, std, gain) = dstate, cache
        dunit = dh * gain
        through_std = share * unit * (dunit * unit).mean(axis=1, keepdims=True)
        dz = (dunit - dunit.mean(axis=1, keepdims=True) - through_std) / std
        return CellGradients(dz, dz, (None,), dweights={"gain": (dh * unit).sum(axis=0)})

    report = check_cell(GAIN._replace(forward=forward, backward=backward), hidden=hidden)
    assert report.verdicts == {"zx": verdict, "zh": verdict, "h_prev": "ok", "gain": "ok"}


def test_a_cell_whose_next_step_overwrites_its_cache_is_wrong():
    saved = []

    def forward(*args, gain):
        state, cache = gain_forward(*args, gain)
        saved.append(cache)
        return state, None

    latest = GAIN._replace(forward=forward, backward=lambda d, _: gain_backward(d, saved[-1]))
    assert "the next step overwrites" in check_cell(latest).tensors["cache"].reason
    stack = latest._replace(backward=lambda d, _: gain_backward(d, saved.pop()))
    check_cell(stack).assert_ok()


def test_a_cell_that_writes_every_state_into_one_array_is_wrong():
    h = np.empty((2, 5))
    cell = returning(lambda state, cache: ((np.positive(state[0], out=h),), cache))
    assert check_cell(cell).verdicts["cache"] == "wrong"
