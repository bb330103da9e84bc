"""The LSTM's twin against the plain loop, on the stand-in or, under `--device cuda`, on a card."""

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from minis2s import InputError, layers
from minis2s.backend import Recorder, leaves, map_leaves, to_device
from minis2s.backend.kernels import BLOCK
from minis2s.layers import LSTM, recurrent_backward, recurrent_forward
from minis2s.layers.bidirectional import (
    Directions,
    bidirectional_backward,
    bidirectional_forward,
    loops,
)
from minis2s.layers.packing import plan_packing
from tests.helpers import assert_close, seeds

PLAIN = LSTM._replace()  # the same cell, but another object, so it takes the plain loop


class Case:
    def __init__(self, xp, lengths, spare=0, inputs=3, hidden=2, dtype="float64", ways=1, seed=0):
        rng = np.random.default_rng(seed)

        def draw(*shape):
            return xp.asarray(rng.standard_normal(shape), dtype)

        def weights():
            return layers.recurrent_weights(inputs, hidden, LSTM, rng, dtype=dtype, device="cuda")

        room = np.sort(lengths)[::-1] + spare
        self.packing = to_device(xp, plan_packing(np.array(lengths), room))
        self.x, self.dy = draw(room.sum(), inputs), draw(room.sum(), ways * hidden)
        self.initial = tuple(draw(2, len(lengths), hidden))
        self.dfinal = tuple(draw(2, len(lengths), ways * hidden))
        self.weights = weights() if ways == 1 else Directions(weights(), weights())
        self.forward = recurrent_forward if ways == 1 else bidirectional_forward
        self.backward = recurrent_backward if ways == 1 else bidirectional_backward

    def results(self, forward_cell, backward_cell, **options):
        """The outputs, every array of the cache, and the gradients."""
        grads = map_leaves(lambda weight: weight.copy(), self.weights)
        y, final, cache = self.forward(
            self.x, self.packing, self.initial, self.weights, forward_cell
        )
        found = self.backward(
            self.dy, self.dfinal, cache, self.weights, backward_cell, grads, **options
        )
        return leaves([y, final, [list(steps) for steps in loops([cache])], found, grads])


def assert_all_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert one.dtype == other.dtype
        assert_close(one, other, 1e-5 if one.dtype == "float32" else 1e-13)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("ways", [1, 2])
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any),
    spare=st.integers(0, 2),
    sizes=st.tuples(st.integers(1, 7), st.integers(1, 4)),
    truncate=st.integers(0, 3),
    add=st.booleans(),
    seed=seeds,
)
@example(lengths=[2, 0, 4], spare=0, sizes=(7, 2), truncate=2, add=True, seed=0)
@example(lengths=[2, 1, 3], spare=1, sizes=(2, BLOCK // 3 + 1), truncate=0, add=False, seed=0)
def test_the_twin_equals_the_plain_loop(
    cupy, dtype, ways, lengths, spare, sizes, truncate, add, seed
):
    case, options = Case(cupy, lengths, spare, *sizes, dtype, ways, seed), {"truncate": truncate}
    if ways == 1:
        options["add"] = add
    assert_all_close(case.results(LSTM, LSTM, **options), case.results(PLAIN, PLAIN, **options))


@pytest.mark.parametrize("cells", [(LSTM, PLAIN), (PLAIN, LSTM)], ids=["twin first", "plain first"])
def test_either_backward_pass_can_follow_either_forward_pass(cupy, cells):
    case = Case(cupy, [2, 4, 1])
    assert_all_close(case.results(*cells), case.results(PLAIN, PLAIN))


def test_none_and_arrays_of_another_precision_or_layout_are_taken_as_in_the_plain_loop(cupy):
    case = Case(cupy, [2, 4, 1], dtype="float32")
    case.x, case.dy = (array.astype("float64").T.copy().T for array in (case.x, case.dy))
    case.initial, case.dfinal = (None, case.initial[1].astype("float64")), None
    assert_all_close(case.results(LSTM, LSTM), case.results(PLAIN, PLAIN))


def test_the_caller_may_overwrite_x_and_y_before_the_backward_pass(cupy):
    case = Case(cupy, [2, 4, 1])
    *_, dweight_hh, _ = case.results(PLAIN, PLAIN)
    y, _, cache = recurrent_forward(case.x, case.packing, case.initial, case.weights, LSTM)
    case.x[...] = y[...] = np.nan
    grads = layers.zeros_like(case.weights)
    recurrent_backward(case.dy, case.dfinal, cache, case.weights, LSTM, grads)
    assert_close(grads.hh.weight, dweight_hh)
    assert bool(cupy.isfinite(grads.ih.weight).all())


def test_arrays_that_a_kernel_would_read_past_are_refused(cupy):
    case, wider = Case(cupy, [2, 1]), Case(cupy, [2, 1], hidden=3)
    cache = recurrent_forward(case.x, case.packing, None, case.weights, LSTM)[2]
    grads = layers.zeros_like(wider.weights)
    with pytest.raises(InputError, match="not the weights with which this cache was made"):
        recurrent_backward(
            wider.dy, None, cache, wider.weights, LSTM, layers.zeros_like(case.weights)
        )
    with pytest.raises(InputError, match=r"grads.ih.weight must be"):  # it knows its weights
        recurrent_backward(wider.dy, None, cache, wider.weights, LSTM, grads)
    short = wider.weights._replace(ih=wider.weights.ih._replace(bias=case.weights.ih.bias))
    with pytest.raises(InputError, match="each bias"):
        recurrent_forward(case.x, case.packing, None, short, LSTM)


def test_a_recorded_step_is_two_launches_in_each_direction(stand_in):
    def launches(steps):
        case = Case(stand_in, [steps, 2])
        graph = Recorder(stand_in).record(lambda: case.results(LSTM, LSTM))
        return len(graph.recorded.steps)

    assert launches(8) - launches(3) == 5 * 4
