"""`check_bptt` finds the step and the gate of a bug, in layers of many styles, or says unknown."""

import json

import numpy as np
import pytest

from benchmarks.recurrent_cases import (
    BUGS,
    STYLES,
    a_class,
    characters,
    check,
    expected_place,
    final_state,
    per_gate,
    place,
    rnn,
    series,
    stacked,
)
from minis2s import InputError, check_bptt
from minis2s.backend import to_host
from tests.helpers import FULL, sampled

PLANTED = [(style, bug) for style in STYLES for bug in BUGS[style] if BUGS[style][bug]]
# One for each kind of place.
QUICK = [
    (stacked, "dh0 is dh"),
    (final_state, "dc_next unused"),
    (a_class, "dc dropped"),
    (characters, "all overwritten"),
    (series, "i 1% off"),
    (rnn, "W not transposed"),
]


@pytest.mark.parametrize(("style", "bug"), sampled(PLANTED, QUICK))
def test_a_planted_bug_is_found_in_its_place(rng, style, bug):
    case = style(rng, bug, D=2, H=2)
    assert place(check(case, max_entries=0)) == expected_place(style, bug, case)


@pytest.mark.parametrize("style", STYLES)
def test_a_right_layer_is_ok_and_has_no_diagnosis(style):
    report = check(style(np.random.default_rng(0), H=8), max_entries=0)
    assert report.ok
    assert report.diagnosis is None


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("dc dropped", "So the bug is in what step 4 passes back. Gate o needs only dh"),
        pytest.param("dc ungated", "look at dc, and not at dh", marks=FULL),
        pytest.param("dh dropped", "so look at dh", marks=FULL),
        ("dW_h overwritten", "The gradient of W_h is wrong. Does each step add its share"),
        ("h for h_prev", "W_h is wrong. It is so even for one step"),
    ],
)
def test_the_explanation_says_where_to_look(rng, bug, words):
    report = check(stacked(rng, bug, D=2, H=1), max_entries=0)
    assert words in report.diagnosis.explanation
    assert words in " ".join(str(report).split())
    assert words in report._repr_html_()
    assert words in json.dumps(report.to_dict())


def test_a_second_bug_in_the_weights_gradient_does_not_blur_the_gate(rng):
    case = stacked(rng, "c for c_prev", H=2)

    def backward(dy, cache):
        dx, dh, dc, dW_x, dW_h, db = case.backward(dy, cache)
        return dx, dh, dc, dW_x[::-1], dW_h, db

    assert place(check(case._replace(backward=backward))) == ("cell", 4, ("f",))


def test_one_gates_overwritten_sums_are_not_taken_for_its_derivative(rng):
    right, overwritten = (per_gate(rng, bug, D=2, H=2) for bug in (None, "all overwritten"))

    def backward(da, cache):
        wrong = overwritten.backward(da, cache)
        return right.backward(da, cache) | {"dx": None, "dWo": wrong["dWo"], "dbo": wrong["dbo"]}

    assert place(check(right._replace(backward=backward), constant="x")) == ("weights", None, ())


def test_the_gates_may_lie_along_a_third_axis(rng):
    case = stacked(rng, "sign of f", D=2, H=3)
    x, h0, c0, W_x, W_h, b = case.arguments

    def forward(x, W_x):
        return case.forward(x, h0, c0, W_x.swapaxes(1, 2).reshape(2, 12), W_h, b)

    def backward(dy, cache):
        dx, _, _, dW_x, _, _ = case.backward(dy, cache)
        return dx, dW_x.reshape(2, 4, 3).swapaxes(1, 2)

    report = check_bptt(forward, backward, (x, W_x.reshape(2, 3, 4)), gates="ifog")
    assert place(report) == ("cell", 4, ("f",))


def test_stacked_gates_without_names_give_the_step(rng):
    report = check(stacked(rng, "dc dropped", H=3), gates=None, max_entries=0)
    assert place(report) == ("carry", 3, ())
    assert 'gates="ifog"' in report.diagnosis.explanation


def test_a_bug_that_a_zero_state_hides_is_not_taken_for_a_carry(rng):
    """With one feature and no bias, the state is zero until x is not, and f then has no effect."""
    case = stacked(rng, "sign of f", D=1, H=2)
    x, h0, c0, W_x, W_h, b = case.arguments

    def forward(x, W_x, W_h):
        return case.forward(x, 0 * h0, 0 * c0, W_x, W_h, 0 * b)

    def backward(dy, cache):
        dx, _, _, dW_x, dW_h, _ = case.backward(dy, cache)
        return dx, dW_x, dW_h

    report = check_bptt(forward, backward, (x, W_x, W_h), gates="ifog")
    assert place(report) == ("unknown", None, ())
    assert "more than one feature" in report.diagnosis.explanation


def test_float32_and_relu_are_diagnosed_too(rng):
    assert place(check(stacked(rng, "tanh twice", H=2, dtype="float32"))) == ("cell", 4, ("g",))
    assert place(check(rnn(rng, "dh dropped", H=8, relu=True))) == ("carry", 3, ("U",))


def test_the_layer_may_be_on_any_device(xp, rng):
    case = rnn(rng, "dh dropped")

    def forward(x, U, W):
        y, cache = case.forward(*map(to_host, (x, U, W)))
        return xp.asarray(y), cache

    def backward(dy, cache):
        return [xp.asarray(grad) for grad in case.backward(to_host(dy), cache)]

    arguments = [xp.asarray(argument) for argument in case.arguments]
    assert place(check_bptt(forward, backward, arguments)) == ("carry", 3, ("U",))


@pytest.mark.parametrize(
    ("detached", "gates"), sampled([(None, None), (0, "ifgo"), (1, "ifg")], [(1, "ifg")])
)
def test_a_state_that_is_detached_in_pytorch_is_found(torch, detached, gates):
    torch.manual_seed(0)
    cell = torch.nn.LSTMCell(2, 2, dtype=torch.float64)

    def forward(x, weights):
        state, hs = None, []
        for x_t in x:
            state = torch.func.functional_call(cell, weights, (x_t, state))
            hs.append(state[0])
            state = [part.detach() if k == detached else part for k, part in enumerate(state)]
        y = torch.stack(hs)
        return y, (y, [x, *weights.values()])

    x = torch.randn(3, 2, 2, dtype=torch.float64, requires_grad=True)
    arguments = x, dict(cell.named_parameters())
    report = check_bptt(forward, lambda dy, c: torch.autograd.grad(*c, dy), arguments, gates="ifgo")
    assert place(report) == (gates and ("carry", 1, tuple(gates)))


def reversed_in_time(case, keep=slice(None)):
    def forward(x, U, W):
        y, cache = case.forward(x[::-1], U, W)
        return y[::-1][keep], cache

    def backward(dy, cache):
        dhs = np.zeros((5, 4))
        dhs[keep] = dy
        dx, *others = case.backward(dhs[::-1], cache)
        return dx[::-1], *others

    return case._replace(forward=forward, backward=backward)


def with_hidden_weights(case):
    x, U, W = case.arguments
    return case._replace(
        forward=lambda x: case.forward(x, U, W),
        backward=lambda *args: case.backward(*args)[0],
        arguments=x,
    )


def without_dx(case):
    return case._replace(backward=lambda *args: (None, *case.backward(*args)[1:]))


def only_u(case):
    return without_dx(case)._replace(options={"constant": "W"})


def with_a_running_sum(case):
    calls = []

    def backward(*args):
        calls.append(case.backward(*args))
        return [sum(grads) for grads in zip(*calls, strict=True)]

    return case._replace(backward=backward)


def refusing_nan(case):
    return case._replace(forward=lambda x, *rest: case.forward(np.asarray_chkfinite(x), *rest))


OUT_OF_REACH = {
    "Check a reverse direction": lambda rng: reversed_in_time(rnn(rng, "dh dropped")),
    "read x in reverse": lambda rng: reversed_in_time(rnn(rng, "W not transposed"), keep=0),
    "weights that multiply the input": lambda rng: with_hidden_weights(rnn(rng, "dh dropped")),
    "Return dx": lambda rng: only_u(rnn(rng, "tanh twice")),
    "see what is unresolved": lambda rng: without_dx(rnn(rng)),
    "a second call of backward": lambda rng: with_a_running_sum(rnn(rng, "dh dropped")),
    "a trial raised ValueError": lambda rng: refusing_nan(rnn(rng, "dh dropped")),
    "time_axis=1 right": lambda rng: stacked(rng, "dc by i", H=1)._replace(
        options={"time_axis": 1}
    ),
    "do not make 3 gates": lambda rng: stacked(rng, "dc by i", H=1)._replace(
        options={"gates": "rzn"}
    ),
}


@pytest.mark.parametrize("words", OUT_OF_REACH)
def test_what_cannot_be_located_is_unknown_with_the_reason(rng, words):
    report = check(OUT_OF_REACH[words](rng), max_entries=0)
    assert place(report) == ("unknown", None, ())
    assert words in report.diagnosis.explanation


def test_a_sequence_of_one_step_gets_a_note(rng):
    assert "no carry is checked" in str(check(rnn(rng, "dh dropped", T=1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_axis": 2}, r"time_axis=2. But its shape is \(5, 4\)"),
        ({"gates": "iifo"}, "each block once"),
        ({"gates": 4}, "each block once"),
    ],
)
def test_bad_options_are_refused(rng, options, message):
    with pytest.raises(InputError, match=message):
        check(rnn(rng), **options)


def test_weights_in_the_place_of_the_input_are_pointed_out(rng):
    with pytest.raises(InputError, match=r"must be the input sequence.* But it is a dict"):
        check_bptt(lambda weights, x: None, None, ({"W": rng.random(2)}, rng.random(2)))


def test_too_few_names_of_gates_are_pointed_out(rng):
    report = check(stacked(rng, "dc by i", D=2, H=1), gates="fig")
    assert "Does gates='fig' name every block?" in report.diagnosis.explanation
