"""A cell's contract, and `check_cell`."""

from types import SimpleNamespace

import numpy as np
import pytest

from minis2s import InputError, check_cell
from minis2s.cells import require_contract
from minis2s.layers import GRU, LSTM, RNN, Cell, CellGradients, array_module
from tests.helpers import sampled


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
    def backward(*args):
        found = gain_backward(*args)
        kept = {name: getattr(found, name) for name in ("dzx", "dzh", "dprevious", "dweights")}
        return CellGradients(**kept | changes)

    return GAIN._replace(backward=backward)


def overwriting(direction, pick):
    """The cell, which afterwards doubles the array that `pick` takes from its arguments."""

    def function(*args, **weights):
        result = getattr(GAIN, direction)(*args, **weights)
        pick(*args, **weights)[...] *= 2
        return result

    return GAIN._replace(**{direction: function})


MALFORMED = {
    r"state as the tuple \(h,\), but it returns one numpy array": returning(lambda s, c: (s[0], c)),
    r"tuple \(h,\), but it returns a tuple of 2": returning(lambda s, c: (s + s, c)),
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


@pytest.mark.parametrize("hidden", sampled([1, 5, 40], [1]))
def test_check_cell_names_the_wrong_gates(hidden):
    def backward(dstate, cache):
        found = LSTM.backward(dstate, cache)
        return CellGradients(found.dzx * np.repeat([1, -1, 1, 2], hidden), None, found.dprevious)

    reason = check_cell(LSTM._replace(backward=backward), hidden=hidden).tensors["zx"].reason
    assert reason == (
        "gate f is wrong: the sign is flipped; "
        "gate o is wrong: the gradient is 2 times what it should be"
    )


def test_a_false_adds_projections_is_pointed_out():
    assert (
        "adds_projections" in check_cell(GRU._replace(adds_projections=True)).tensors["zh"].reason
    )


@pytest.mark.parametrize("hidden", sampled([3, 8, 50], [8]))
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


def keeping(save, load):
    """The cell, whose cache goes through `save(store, cache)` and `load(store, saved)`."""
    store = []
    cell = returning(lambda state, cache: (state, save(store, cache)))
    return cell._replace(backward=lambda dstate, saved: gain_backward(dstate, load(store, saved)))


def in_buffers(count):
    """The cell, which takes turns among `count` buffers for the g in its cache."""

    def save(store, cache):
        store.append(store[-count] if len(store) >= count else cache[0].copy())
        store[-1][...] = cache[0]
        return SimpleNamespace(parts=(store[-1], *cache[1:]))

    return keeping(save, lambda _, saved: saved.parts)


def with_one_state_array():
    store = []

    def change(state, cache):
        store.append(state[0])
        store[0][...] = state[0]
        return (store[0],), cache

    return returning(change)


def with_running_dweights():
    store = []

    def backward(dstate, cache):
        found = gain_backward(dstate, cache)
        store.append(found.dweights["gain"])
        return CellGradients(found.dzx, found.dzh, found.dprevious, dweights={"gain": sum(store)})

    return returning(lambda *result: store.clear() or result)._replace(backward=backward)


def only_the_latest(store, cache):
    store[:] = [cache]


KEPT_OUTSIDE = {
    "an attribute": lambda: keeping(only_the_latest, lambda store, _: store[0]),
    "an attribute that backward clears": lambda: keeping(only_the_latest, lambda s, _: s.pop()),
    "a stack": lambda: keeping(list.append, lambda store, _: store.pop()),
    "a queue": lambda: keeping(list.append, lambda store, _: store.pop(0)),
    "only its weight": lambda: keeping(
        lambda store, cache: store.append(cache[1]) or cache,
        lambda store, cache: (cache[0], store[-1], cache[2]),
    ),
    "one buffer": lambda: in_buffers(1),
    "twenty buffers": lambda: in_buffers(20),
    "one array for the state": with_one_state_array,
    "a running sum of dweights": with_running_dweights,
}


@pytest.mark.parametrize("place", KEPT_OUTSIDE)
def test_a_cell_that_keeps_a_step_outside_its_cache_is_refused(xp, place):
    with pytest.raises(InputError, match="the next step overwrites"):
        require_contract(KEPT_OUTSIDE[place](), 5, xp)


def test_check_cell_reports_an_overwritten_cache():
    assert check_cell(in_buffers(1)).verdicts["cache"] == "wrong"


def test_a_cell_with_a_hidden_state_of_its_own_is_refused(xp):
    last = [0]

    def forward(zx, zh, previous, gain):
        state, cache = gain_forward(zx + last[0] / 2, zh, previous, gain)
        last[0] = cache[0]
        return state, cache

    with pytest.raises(InputError, match="uses values from its last call"):
        require_contract(GAIN._replace(forward=forward), 5, xp)


def test_a_change_that_needs_the_models_dtype_is_refused():
    cell = overwriting("forward", lambda zx, zh, previous, gain: np.asarray(previous[0], "float32"))
    with pytest.raises(InputError, match="changes h_prev"):
        require_contract(cell, 5, np, "float32")


def test_a_cell_that_clips_its_previous_state_in_place_is_refused():
    def forward(zx, zh, previous, gain):
        np.clip(previous[0], -50, 50, out=previous[0])
        return gain_forward(zx, zh, previous, gain)

    with pytest.raises(InputError, match="forward changes h_prev"):
        require_contract(GAIN._replace(forward=forward), 5)


def test_a_cell_may_draw_a_dropout_mask(rng):
    def forward(zx, zh, previous, gain):
        return gain_forward(zx, zh, previous, gain * rng.integers(0, 2, len(gain)))

    assert require_contract(GAIN._replace(forward=forward), 20) is None


def test_a_cell_may_return_its_gradients_in_a_buffer_that_it_uses_again():
    dz = np.empty((2, 5))

    def backward(dstate, cache):
        found = gain_backward(dstate, cache)
        dz[...] = found.dzx
        return CellGradients(dz, dz, found.dprevious, dweights=found.dweights)

    check_cell(GAIN._replace(backward=backward)).assert_ok()


def test_large_initial_weights_hide_no_bug():
    def forward(zx, zh, previous, bias):
        h = np.tanh(zx + zh + bias)
        return (h,), h

    def backward(dstate, h):
        dz = dstate[0] * (1 - h)  # right where h is 1
        return CellGradients(dz, dz, (None,), dweights={"bias": dz.sum(axis=0)})

    cell = Cell(("g",), ("h",), forward, backward, weights=lambda h, _: {"bias": np.full(h, 30)})
    report = check_cell(cell)
    assert report.verdicts["zx"] == "wrong"
    assert not report.notes


def test_errors_that_cancel_over_time_get_a_note():
    """h = c − m does not depend on the shift m, so its gradient may be left out."""

    def forward(zx, zh, previous):
        _, c_prev, m_prev = previous
        g = np.tanh(zx + zh)
        h = c_prev - m_prev + g
        return (h, h + zx, zx.copy()), g

    def backward(dstate, g):
        dh = dstate[0] + dstate[1]
        dz = dh * (1 - g**2)
        return CellGradients(dz, dz, (None, dh, None))

    report = check_cell(Cell(("g",), ("h", "c", "m"), forward, backward))
    assert report.verdicts["m_prev"] == "wrong"
    assert "the errors cancel over time" in report.notes[0]


def test_a_cell_that_needs_another_width_is_told_which_was_tried():
    in_heads = returning(lambda state, cache: (state[0].reshape(2, -1, 4), (state, cache))[1])
    require_contract(in_heads, 8)
    with pytest.raises(InputError, match=r"cannot reshape.* tried with 3 hidden units.* --hidden"):
        require_contract(in_heads, 3)
