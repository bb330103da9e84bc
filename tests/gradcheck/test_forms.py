"""Code as people write it: objects, one function with global weights, ids, and clipping."""

import itertools

import numpy as np
import pytest

from benchmarks.checker_survey import form_trial
from benchmarks.form_cases import FORMS, GATES, Habits, an_object, functions, one_function
from benchmarks.recurrent_cases import check, lstm_loop, lstm_loop_backward, place, rnn, stacked
from minis2s import InputError, check_bptt, check_layer
from tests.helpers import FULL, sampled


@pytest.mark.parametrize(
    ("form", "cell", "bug", "habits", "outcome"),
    [
        (functions, "rnn", "carry skips tanh'", Habits(0.01), "placed"),
        (functions, "gru", None, Habits(clip="norm"), "explained"),
        pytest.param(
            functions,
            "lstm",
            "dc dropped",
            Habits(dtype="float32", mean=True),
            "placed",
            marks=FULL,
        ),
        (an_object, "rnn", "dh dropped", Habits(30, "float32", "value"), "placed"),
        (an_object, "rnn", None, Habits(dtype="float32", mean=True), "explained"),
        pytest.param(an_object, "rnn", "h for h_prev", Habits(truncate=3), "placed", marks=FULL),
        pytest.param(one_function, "lstm", "dc ungated", Habits(0.01), "placed", marks=FULL),
        pytest.param(one_function, "gru", "sign of z", Habits(clip="norm"), "placed", marks=FULL),
        (one_function, "rnn", "carry skips tanh'", Habits(clip="value", mean=True), "placed"),
        pytest.param(one_function, "rnn", None, Habits(clip="value"), "explained", marks=FULL),
    ],
)
def test_a_share_of_the_survey(form, cell, bug, habits, outcome):
    assert form_trial(form, cell, bug, habits, seed=0) == outcome


RIGHT = list(itertools.product(FORMS, GATES, [0.001, 30], ["float32", "float64"]))
EXTREMES = [(one_function, "rnn", 0.001, "float32"), (an_object, "gru", 30, "float32")]


@pytest.mark.parametrize(("form", "cell", "scale", "dtype"), sampled(RIGHT, EXTREMES))
def test_right_code_is_ok_at_any_size_of_weights(rng, form, cell, scale, dtype):
    report = check(form(rng, cell, None, Habits(scale, dtype)), max_entries=0)
    assert report.ok
    assert not report.notes


def test_a_gradient_that_is_clipped_only_just_is_no_bug():
    habits = Habits(30, "float32", "value", mean=True)
    assert form_trial(one_function, "rnn", None, habits, seed=321) == "explained"


@FULL
def test_a_slope_that_float32_rounds_away_is_no_bug():
    assert check(an_object(np.random.default_rng(141), "lstm", None, Habits(30, "float32"))).ok


def test_clipping_by_value_is_named_though_a_huge_dy_clips_every_entry(rng):
    case = rnn(rng)

    def backward(dy, cache):
        return [grad.clip(-0.1, 0.1) for grad in case.backward(dy, cache)]

    explanation = check(case._replace(backward=backward), max_entries=0).diagnosis.explanation
    assert explanation.endswith("by value. Apart from that, the gradients are right.")


@pytest.mark.parametrize("form", FORMS)
def test_truncation_is_named_with_its_length_and_its_cut(rng, form):
    report = check(form(rng, "rnn", None, Habits(truncate=4), T=6, H=2), max_entries=0)
    assert place(report) == ("carry", 3, ("g",))
    assert "truncated: a gradient reaches at most 4 steps" in report.diagnosis.explanation


@pytest.mark.parametrize("hider", ["identity", "symmetric", "pixels"])
def test_no_special_point_hides_a_wrong_carry(rng, hider):
    case = rnn(rng, "W not transposed")
    x, U, W = case.arguments
    arguments = {
        "identity": (x, U, np.eye(4)),
        "symmetric": (x, U, W + W.T),
        "pixels": (1.0 * rng.integers(256, size=x.shape), 5 * U, W),
    }[hider]
    report = check(case._replace(arguments=arguments), max_entries=0)
    assert place(report) == ("carry", 3, ("U",))


def test_a_factor_inside_each_step_is_not_blamed_on_the_carry(rng):
    case = rnn(rng)

    def backward(dy, cache):
        x, hs, U, W = cache
        dx, dU, dW = case.backward(dy, (x, hs, U, 2 * W))  # as if each dz were doubled
        return 2 * dx, 2 * dU, 2 * dW

    report = check(case._replace(backward=backward), max_entries=0)
    assert place(report) == ("unknown", 3, ("U",))
    assert "Either the factor is inside each step" in report.diagnosis.explanation


def test_a_gate_that_a_reset_silences_does_not_clear_dh(rng):
    """In sequence 1 the state is reset before step 3, and backward stops both carries too late."""
    first, second = (stacked(rng, T=steps, H=2) for steps in (3, 2))
    keep = np.array([[1.0], [0.0]])

    def forward(x, *weights):
        hs, c, early = lstm_loop(weights, x[:3], *np.zeros((2, 2, 2)), "ifog")
        later, _, late = lstm_loop(weights, x[3:4], hs[-1] * keep, c * keep, "ifog")
        final, _, last = lstm_loop(weights, x[4:], later[-1], _, "ifog")
        return np.concatenate([hs, later, final]), (early, late, last)

    def backward(dy, caches):
        dxs, total, dh, dc = [], [0, 0, 0], 0, 0
        for part, cache in zip([dy[4:], dy[3:4], dy[:3]], caches[::-1], strict=True):
            part[-1] += dh
            dx, dh, dc, *grads = lstm_loop_backward(part, dc, cache, None)
            dh, dc = (d * (keep if cache is caches[2] else 1) for d in (dh, dc))
            dxs, total = [dx, *dxs], [a + b for a, b in zip(total, grads, strict=True)]
        return np.concatenate(dxs), *total

    x = np.concatenate([first.arguments[0], second.arguments[0]])
    report = check_bptt(forward, backward, (x, *first.arguments[3:]), gates="ifog", max_entries=0)
    assert place(report) == ("carry", 3, tuple("iog"))
    assert "not at dh" not in report.diagnosis.explanation


def character_model(rng, bug=None, limit=5, scale=0.01, embed=False, V=5, H=3):
    """Global weights, lists of ids, clipping, and a last state after the gradients."""
    shapes = {"E": (V, V), "Wxh": (H, V), "Whh": (H, H), "Why": (V, H), "bh": (H, 1)}
    weights = {name: scale * rng.normal(size=shape) for name, shape in shapes.items()}
    E, Wxh, Whh, Why, bh = weights.values()
    table = E if embed else np.eye(V)

    def loss_and_gradients(inputs, targets, hprev):
        hs, ps, loss = {-1: hprev}, {}, 0
        for t, token in enumerate(inputs):
            hs[t] = np.tanh(Wxh @ table[:, [token]] + Whh @ hs[t - 1] + bh)
            ps[t] = np.exp(Why @ hs[t]) / np.exp(Why @ hs[t]).sum()
            loss -= np.log(ps[t][targets[t], 0])
        grads = dE, dWxh, dWhh, dWhy, dbh = [np.zeros_like(w) for w in weights.values()]
        dh = 0
        for t in reversed(range(len(inputs))):
            dy = ps[t] - np.eye(V)[:, [targets[t]]] * (bug != "loss")
            dz = (Why.T @ dy + dh) * (1 - hs[t] ** (1 if bug == "tanh" else 2))
            dz = dz.clip(-0.05, 0.05) if bug == "clips dz" else dz
            dWhy += dy @ hs[t].T
            dWxh += dz @ table[:, [inputs[t]]].T
            dWhh += dz @ hs[t - 1].T
            dbh += dz
            dE[:, [inputs[t]]] += Wxh.T @ dz * embed
            dh = (Whh if bug == "transpose" else Whh.T) @ dz
        if bug == "update":
            Whh[...] -= 0.1 * dWhh
        return loss, *(grad.clip(-limit, limit) for grad in grads), hs[len(inputs) - 1]

    arguments = [3, 0, 4, 4], [0, 4, 4, 1], np.zeros((H, 1))
    return check_bptt(loss_and_gradients, None, arguments, weights=weights, max_entries=0)


@pytest.mark.parametrize(
    ("options", "expected", "words"),
    [
        ({}, None, "hprev   constant"),
        pytest.param(
            {"limit": 0.5, "scale": 1e-3, "V": 9},
            None,
            "clips its gradients, but not with your",
            marks=FULL,
        ),
        pytest.param(
            {"limit": 0.1, "scale": 0.5},
            ("unknown", None, ()),
            "by value. Apart from that",
            marks=FULL,
        ),
        ({"bug": "clips dz", "scale": 0.5}, ("unknown", None, ()), "as if the loop clips"),
        pytest.param(
            {"bug": "transpose"}, ("carry", 2, ("Wxh",)), "what step 3 passes back", marks=FULL
        ),
        ({"bug": "tanh", "embed": True}, ("cell", 3, ("Wxh",)), "inside the step"),
        ({"bug": "loss"}, ("unknown", None, ()), "Why is wrong too, so look at the loss"),
        ({"bug": "update"}, ("unknown", None, ()), "move the weights' update out"),
    ],
)
def test_a_character_model_is_checked_as_it_is(rng, options, expected, words):
    report = character_model(rng, **options)
    assert place(report) == expected
    assert " ".join(words.split()) in " ".join(str(report).split())


class Gain:
    """Its gradient piles up in a new array each time."""

    def __init__(self, rng, after=lambda layer: None):
        self.w, self.dw, self.after = rng.random((4, 4))[::2].T, 1.0, after

    def forward(self, x):
        self.x = x
        return np.sin(x * self.w)

    def backward(self, dy):
        dz = dy * np.cos(self.x * self.w)
        dx, self.dw = dz * self.w, self.dw + dz * self.x
        self.after(self)
        return dx

    def check(self, function=check_layer, **options):
        options = {"weights": {"w": self.w}, "grads": lambda: {"dw": self.dw}} | options
        return function(self.forward, self.backward, np.ones((4, 2)), max_entries=0, **options)


def test_gradients_may_pile_up_and_come_in_any_container(rng):
    layer = Gain(rng)
    assert layer.check().verdicts == {"x": "ok", "w": "ok"}
    assert layer.check(grads=lambda: [layer.dw.copy()]).verdicts == {"x": "ok", "w": "ok"}
    assert layer.check(weights=[layer.w], grads=lambda: layer.dw).ok
    assert layer.check(grads=lambda: {"v": layer.dw}).verdicts["w"] == "unresolved"


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("call", [0, 3, 40, 100])
def test_live_weights_come_back_bit_for_bit(rng, failure, call):
    layer, calls = Gain(rng), itertools.count()
    layer.w[0, 0], forward = -0.0, layer.forward
    before = layer.w.tobytes()

    def failing(x):
        if next(calls) == call:
            raise failure
        return forward(x)

    layer.forward = failing
    if failure is KeyboardInterrupt or call < 100:  # an error at our own point is no failure
        with pytest.raises(failure):
            layer.check()
    else:
        assert layer.check().ok
    assert layer.w.tobytes() == before


def test_a_backward_pass_that_updates_the_weights_is_told_so_and_changes_nothing(rng):
    layer = Gain(rng, lambda layer: np.subtract(layer.w, layer.dw, out=layer.w))
    before = layer.w.copy()
    assert "move the weights' update out" in layer.check().tensors["w"].reason
    layer.after, layer.dw = lambda layer: setattr(layer, "w", layer.w - layer.dw), 0
    with pytest.raises(InputError, match="If backward updates the weights"):
        layer.check()
    assert (layer.w == before).all()


def test_weights_that_cannot_be_used_are_refused(rng):
    layer = Gain(rng)
    for options, message in [
        ({"weights": {"w": layer.w.copy()}}, "forward does not read this array"),
        ({"weights": {"w": layer.w, "v": layer.w.T}}, "w and v share their memory"),
        ({"weights": {"x": layer.w}}, "x names both an argument and a weight"),
        ({"weights": iter([layer.w])}, "weights must hold arrays"),
        ({"weights": None}, "grads needs weights"),
    ]:
        with pytest.raises(InputError, match=message):
            layer.check(**options)
    with pytest.raises(InputError, match=r"must return \(loss, gradients\)"):
        check_layer(layer.forward, None, np.ones((4, 2)), weights=[layer.w])


def test_weights_may_also_be_an_argument(rng):
    weights = {"w": rng.random(3)}

    def loss_and_gradients(ids, p, state):
        return p["w"][ids].sum(), {"dw": 1.0 * np.bincount(ids), "dnext": state}, state + 1

    arguments = [0, 2, 2], weights, np.zeros(3)
    report = check_layer(loss_and_gradients, None, arguments, weights=weights)
    assert (report.verdicts, report.constants) == ({"w": "ok"}, ("state",))


def test_with_no_weight_checked_check_bptt_is_not_ok(rng):
    case = rnn(rng)
    x, U, W = case.arguments
    report = check_bptt(lambda x: case.forward(x, U, W), lambda *a: case.backward(*a)[0], x)
    assert report.verdicts == {"x": "ok", "(weights)": "unresolved"}
    assert "no weight was checked. For an object, pass weights=" in str(report)


def test_a_call_of_backward_that_fails_is_spelled_out():
    def backward(dy, cache, dc=None, dh=None):
        return cache[7]

    call = r"backward\(dy = a gradient of shape \(3,\), cache = .*, dc = forward's last result\)"
    with pytest.raises(InputError, match=call + " raised IndexError"):
        check_layer(lambda x: (x, x, None), backward, np.ones(3))
