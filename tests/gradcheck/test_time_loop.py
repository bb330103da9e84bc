"""The public time loop is a layer like any other, for `check_layer` and for `check_bptt`."""

from functools import partial

import numpy as np
import pytest

from minis2s import check_bptt, check_layer, layers
from minis2s.backend import map_leaves
from tests.gradcheck.test_cells import GAIN
from tests.helpers import FULL


def loop_arguments(xp, rng, cell, packed, initial):
    x, packing = layers.pack(xp.asarray(rng.standard_normal((3, 3, 2))), [1, 3, 2])
    state = tuple(xp.asarray(rng.standard_normal((3, 2))) for _ in cell.states)
    return {
        "x": x,
        "sizes": packing if packed else [3, 2, 1],
        "initial": {"given": state, "None": None, "no h": (None, *state[1:])}[initial],
        "weights": map_leaves(xp.asarray, layers.recurrent_weights(2, 2, cell, rng)),
        "cell": cell,
    }


@pytest.mark.parametrize(
    ("cell", "packed", "initial"),
    [
        (layers.LSTM, True, "given"),
        pytest.param(layers.LSTM, False, "None", marks=FULL),
        pytest.param(layers.LSTM, True, "no h", marks=FULL),
        (layers.GRU, False, "given"),
        pytest.param(layers.RNN, True, "no h", marks=FULL),
        (GAIN, True, "None"),
    ],
)
def test_the_time_loop_is_checked_as_it_is(xp, rng, cell, packed, initial):
    arguments = loop_arguments(xp, rng, cell, packed, initial)
    report = check_layer(layers.recurrent_forward, layers.recurrent_backward, arguments)
    report.assert_ok()
    assert {"x", "weights.ih.weight", "weights.hh.bias"} <= set(report.verdicts)
    assert ("initial[0]" in report.verdicts) == (initial == "given")
    assert ("weights.cell.gain" in report.verdicts) == (cell is GAIN)
    assert not report.notes


def test_a_truncated_gradient_is_not_that_of_the_forward_pass(rng):
    arguments = loop_arguments(np, rng, layers.RNN, True, "given")
    backward = partial(layers.recurrent_backward, truncate=1)
    report = check_layer(layers.recurrent_forward, backward, arguments)
    assert set(report.verdicts.values()) == {"wrong"}


@pytest.mark.parametrize(
    ("truncate", "place"),
    [
        pytest.param(0, None, marks=FULL),
        (2, ("carry", 1, tuple("ifgo"))),
    ],
)
def test_check_bptt_finds_the_cut_in_padded_sequences(rng, truncate, place):
    def forward(x, weights):
        rows, packing = layers.pack(x, [2, 4])
        y, _, steps = layers.recurrent_forward(rows, packing, None, weights, layers.LSTM)
        return layers.unpack(y, packing), (steps, packing)

    def backward(dy, cache, weights, grads):
        steps, packing = cache
        dy, _ = layers.pack(dy, [2, 4])
        dx, _ = layers.recurrent_backward(dy, None, steps, weights, layers.LSTM, grads, truncate)
        return layers.unpack(dx, packing)

    weights = layers.recurrent_weights(2, 2, layers.LSTM, rng, dtype="float64")
    arguments = rng.standard_normal((4, 2, 2)), weights
    found = check_bptt(forward, backward, arguments, gates=layers.LSTM.gates).diagnosis
    assert (found and (found.cause, found.step, found.gates)) == place
