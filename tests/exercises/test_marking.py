import inspect
import re

import numpy as np
import pytest

from minis2s import check_layer
from minis2s.exercises.catalogue import EXERCISES, WITHOUT_GRADIENT, Problem
from minis2s.exercises.handouts import ANSWER
from minis2s.exercises.marking import mark_folder
from tests.exercises.answers import edit

WITH_FORWARD = [exercise for exercise in EXERCISES.values() if exercise.shapes]


@pytest.mark.parametrize("exercise", WITH_FORWARD, ids=lambda exercise: exercise.name)
def test_our_solution_agrees_with_finite_differences(exercise):
    arguments = Problem(exercise, exercise.cases[0]).arguments
    inputs = {name: value for name, value in arguments.items() if name not in WITHOUT_GRADIENT}

    our_forward, solution = exercise.ours.values()

    def forward(*values):
        return our_forward(**arguments | dict(zip(inputs, values, strict=True)))

    assert check_layer(forward, solution, inputs, max_entries=20).ok


def test_our_clipping_agrees_with_pytorch(torch):
    clip = EXERCISES["clip"]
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
        ("gate", {"Array = np.ndarray": "Array = np.ndarray\nsigmoid = np.tanh"}),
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


@pytest.mark.parametrize(
    "call",
    [
        "from minis2s.exercises.handouts.backward import gate_backward as g; return g(dy, cache)",
        "import minis2s.exercises.catalogue as c; "
        "return c.EXERCISES['gate'].ours['gate_backward'](dy, cache)",
        "import runpy, minis2s.exercises.handouts.backward as s; "
        "return runpy.run_path(s.__file__)['gate_backward'](dy, cache)",
    ],
)
def test_an_answer_that_calls_our_solution_is_wrong(mark, call):
    found = mark("gate", {f"return {GATE}": call})
    assert (found.verdict, found.cause) == ("wrong", "uses-solution")
    assert "uses gate_backward from the minis2s package" in found.hint


def test_an_answer_that_calls_a_backward_pass_of_the_layers_is_wrong(mark):
    ours = "ds = minis2s.layers.softmax_backward(dw, weights)\n    ds = ds *"
    changes = {"ds = ds *": ours, "import numpy as np": "import minis2s, numpy as np"}
    assert mark("attention", changes).cause == "uses-solution"


def failed(folder, names=EXERCISES):
    marks = mark_folder(folder, names)
    return {
        name: mark.cause or mark.verdict for name, mark in marks.items() if mark.verdict != "ok"
    }


@pytest.mark.usefixtures("quickly")
def test_importing_the_solutions_costs_only_the_exercises_that_use_them(solved):
    imported = "from minis2s.exercises.handouts.backward import cell_backward\n# 7."
    edit(solved / "backward.py", {"# 7.": imported})
    edit(
        solved / "find_the_bug.py",
        {"# 14.": "from minis2s.exercises.handouts.find_the_bug import *\n#"},
    )
    assert failed(solved) == {"cell": "uses-solution", "norm": "uses-solution"}


WRONG_CELL = {"dc_next + dh": "dh"}
LINEAR_IN_BPTT = {"dx[t] = dz.dot(w_ih)": "dx[t] = linear_backward(dz, (x_t, w_ih))[0]"}
SWAPPED_THROUGHOUT = {
    "return dzi, dzf,": "return dzf, dzi,",
    "di, df, dg, do, dc_prev": "df, di, dg, do, dc_prev",
}
LONGER_CACHE = {
    "(i, f, g, o, c_prev, tanh_c)": "(i, f, g, o, c_prev, tanh_c, c)",
    "c_prev, tanh_c = cache": "c_prev, tanh_c, _ = cache",
}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("cell", WRONG_CELL),
        ("cell", {"dc = dc_next + dh": "raise NotImplementedError\n    dc = dh"}),
        ("cell", {"def cell_backward": "def other"}),
        ("cell", {"c = f * c_prev + i * g": "c = f * c_prev"}),
        ("cell", WRONG_CELL | LONGER_CACHE),
        ("cell", {"dc = dc_next + dh": "dc = dc_next; dc += dh"}),
        ("cell", SWAPPED_THROUGHOUT),
        ("bptt", {"dU +=": "dU ="}),
        ("linear", {'nh,he->ne", dy,': 'nh,he->ne", -dy,'} | LINEAR_IN_BPTT),
    ],
)
@pytest.mark.usefixtures("quickly")
def test_one_mistake_costs_one_mark(solved, name, changes):
    edit(solved / "backward.py", changes)
    assert list(failed(solved)) == [name]


@pytest.mark.usefixtures("quickly")
def test_a_second_mistake_gets_its_own_hint(solved):
    edit(solved / "backward.py", WRONG_CELL | {"range(T - 1, -1, -1)": "range(T - 1, 0, -1)"})
    assert failed(solved) == {"cell": "upstream-unused", "bptt": "skips-step-0"}


@pytest.mark.usefixtures("quickly")
def test_a_file_is_marked_with_our_version_of_one_that_is_broken_or_missing(solved):
    edit(solved / "backward.py", {"# 7.": "@ @"})
    assert failed(solved, ["cell", "masked_lstm", "handover"]) == {"cell": "broken"}
    (solved / "backward.py").unlink()
    assert failed(solved, ["cell", "masked_lstm", "handover"]) == {"cell": "missing"}


def test_the_bug_hunt_holds_no_line_of_another_answer(solved):
    hunt = (solved / "find_the_bug.py").read_text("utf-8")
    sources = [inspect.getsource(each.ours[each.functions[-1]]) for each in EXERCISES.values()]
    answers = "".join(found[0] for source in sources if (found := ANSWER.search(source)))
    formulas = re.findall(r"= (.* [*@+/-] .*?)(?:  #.*)?\n", answers)
    assert "dy * x" in formulas
    assert not [formula for formula in formulas if formula in hunt]
    assert not re.search(r"sigmoid|tanh|softmax|reversed|add\.at| @ ", hunt)
