import inspect
import re

import numpy as np
import pytest

from minis2s import check_layer
from minis2s.study.exercises import attempt
from minis2s.study.exercises.catalogue import BUG_HUNTS, GRU_HUNTS, MODEL_PARTS
from minis2s.study.exercises.exercise import WITHOUT_GRADIENT, Problem

WITH_FORWARD = [exercise for exercise in MODEL_PARTS + BUG_HUNTS + GRU_HUNTS if exercise.forward]


@pytest.mark.parametrize("exercise", WITH_FORWARD, ids=lambda exercise: exercise.name)
def test_our_solution_agrees_with_finite_differences(exercise):
    arguments = Problem(exercise, exercise.cases[0]).arguments
    inputs = {name: value for name, value in arguments.items() if name not in WITHOUT_GRADIENT}

    def forward(*values):
        return exercise.forward(**arguments | dict(zip(inputs, values, strict=True)))

    assert check_layer(forward, exercise.solution, inputs, max_entries=20).ok


def test_our_clipping_agrees_with_pytorch(torch):
    (clip,) = (exercise for exercise in MODEL_PARTS if exercise.name == "clip")
    for case in clip.cases:
        problem = Problem(clip, case)
        weights = [torch.tensor(grad, requires_grad=True) for grad in problem.arguments["grads"]]
        for weight in weights:
            weight.grad = weight.detach().clone()
        torch.nn.utils.clip_grad_norm_(weights, problem.arguments["limit"])
        for weight, ours in zip(weights, problem.right.values(), strict=True):
            np.testing.assert_allclose(ours, weight.grad, rtol=1e-5)  # it adds 1e-6 to the norm


GATE = "dy * x * (s - s * s), dy * s"


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gate", {"y = s * x": "y = s + x", GATE: "dy * s * (1 - s), dy"}),
        ("gate", {"y = s * x": "y = 0 * x", GATE: "0 * dy, 0 * dy"}),
        ("gate", {"y = s * x": "y = s * x + 1"}),
        ("gate", {"Array = NDArray[Any]": "Array = NDArray[Any]\nsigmoid = np.tanh"}),
        ("bptt", {"for x_t in x:": "for x_t in x[:8]:"}),
        ("bptt", {"h, c = h0, c0": "h, c = h0, 0 * c0"}),
        ("masked_mean", {"/ np.sum(mask)": "/ mask.size", "np.count_nonzero(mask)": "mask.size"}),
    ],
)
def test_a_changed_forward_pass_fails(mark, name, changes):
    assert mark(name, changes).cause == "forward-changed"


@pytest.mark.parametrize(
    ("name", "changed", "changes"),
    [
        ("cell", "dc_next", {"dc = dc_next + dh": "dc = dc_next; dc += dh"}),
        ("gate", "dy", {f"return {GATE}": "dy *= s; return dy * x * (1 - s), dy"}),
        ("gate", "z", {"y = s * x": "y = s * x; z[:] = 0"}),
        ("loss", "the cache", {"p.copy()": "p"}),
        ("bptt", "the cache", {"saved = steps[t]": "saved = steps.pop()"}),
        ("bptt", "dy", {"dh = dh + dy[t]": "dy[t] += dh; dh = dy[t]"}),
        ("clip", "grads", {"[g * min(": "[np.multiply(g, min(", "1e-6))": "1e-6)), out=g)"}),
    ],
)
def test_a_changed_argument_fails_and_is_named(mark, name, changed, changes):
    found = mark(name, changes)
    assert found.cause == "argument-changed"
    assert f"changes {changed}," in found.hint


def test_a_student_may_add_to_the_cache(mark):
    changes = {
        "y, (s, x)": "y, {'z': z, 'x': x}",
        "s, x = cache": "s, x = sigmoid(cache['z']), cache['x']",
    }
    assert mark("gate", changes).verdict == "ok"


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("dy @ x", r"backward.py, line \d+: ValueError: matmul"),
        ("exit(0)", r"backward.py, line \d+: RuntimeError: this ends the program"),
        ("None", "Return dbias as one NumPy array"),
        ("dy.sum(0), 0", "Return dx, dweight, dbias. This returns 4"),
        ("dy.sum(0, keepdims=True)", "Which axis is gained or lost"),
        ("dy.sum(0) * np.nan", "dbias holds NaN"),
        ("dy.sum(0).reshape(4)", "ValueError: cannot reshape"),
    ],
)
def test_a_broken_answer_is_explained(mark, wrong, message):
    found = mark("linear", {"dy.sum(0)": wrong})
    assert found.verdict == "wrong"
    assert re.search(message, found.hint)


def test_a_loop_that_never_ends_is_stopped(mark, monkeypatch):
    monkeypatch.setattr(attempt, "CPU_SECONDS", 0.2)
    found = mark("embedding", {"for k, row in zip(ids, dy):": "k = row = 0\n    while k < 1:"})
    assert "Does the loop end?" in found.hint


def test_the_bug_hunt_holds_no_line_of_another_answer(solved):
    hunt = (solved / "find_the_bug.py").read_text("utf-8")
    for exercise in MODEL_PARTS:
        formulas = re.findall(r"= (.* [*@+/-] .*)", inspect.getsource(exercise.solution))
        assert not [formula for formula in formulas if formula in hunt]
    assert not re.search(r"sigmoid|tanh|softmax|reversed|add\.at| @ ", hunt)
