"""Each mistake, as a student would spell it, gets the hint that names its cause."""

import inspect
import re

import pytest

from minis2s.exercises.catalogue import EXERCISES, Problem, agrees
from minis2s.exercises.marking import SURE, gradients_with
from minis2s.exercises.mistakes import MISTAKES, QUESTIONS

LOOP = "range(T - 1, -1, -1)"
CARRIES = "dh, dc = np.zeros((B, H)), np.zeros((B, H))"
ONE_ARRAY = {CARRIES: "dh = dc = np.zeros((B, H))"}
ADD_IN_PLACE = {"dh = dh + dy[t]": "dh += dy[t]"}
SET_IN_PLACE = {"dh = dz.dot": "dh[:] = dz.dot", "dc = dc_prev": "dc[:] = dc_prev"}
SET_H_LAST = {"dc = dc_prev": "", "dh = dz.dot": "dc[:] = dc_prev; dh[:] = dz.dot"}
NO_SUM = {"dh = dh + dy[t]": "", "(dh, dc), saved": "(dh + dy[t], dc), saved"}
DX_LIST = {
    "dx = np.zeros((T, B, w_ih.shape[1]))": "dx = []",
    "dx[t] = dz.dot(w_ih)": "dx += [dz @ w_ih]",
}
STACKED, STACKED_BACKWARDS = (
    {"return dx, dh,": f"return np.stack({dx}), dh,"} for dx in ("dx", "dx[::-1]")
)
GATES = "[di, df, dg, do]"

BPTT = [
    ("skips-step-0", {LOOP: "range(T - 1, 0, -1)"}),
    ("skips-step-0", {LOOP: "range(1, T)[::-1]", **DX_LIST, **STACKED_BACKWARDS}),
    ("empty-step", {LOOP: "reversed(range(T - 1))"}),
    ("one-step-only", {"    return dx, dh, dc,": "        return dx, dh, dc,"}),
    ("zero", {"dh = dh + dy[t]": "pass"}),
    ("zero", {LOOP: "range(T - 1, -1)"}),
    ("last-dy-twice", {CARRIES: "dh, dc = dy[-1], np.zeros((B, H))"}),
    ("last-dy-twice", {CARRIES: "dh, dc = dy[T - 1], 0", **ADD_IN_PLACE}),
    ("one-carry", ONE_ARRAY | ADD_IN_PLACE),
    ("one-carry", ONE_ARRAY | SET_IN_PLACE | NO_SUM),
    ("one-carry", ONE_ARRAY | SET_IN_PLACE | ADD_IN_PLACE),
    ("one-carry", {"dc = dc_prev": "dc = dh"}),
    ("one-carry", {"dc = dc_prev": "dh = dc = dc_prev"}),
    ("one-carry", {"dc = dc_prev": "dh = dc = dh + dc_prev"}),
    ("one-carry", ONE_ARRAY | ADD_IN_PLACE | SET_H_LAST),
    ("gate-order", {GATES: "[di, df, do, dg]"}),
    ("gate-order", {"di, df, dg, do, dc_prev": "df, di, dg, do, dc_prev"}),
    ("gate-order", {GATES: "[di, df, do, dg]", LOOP: "range(T)"}),
    ("loops-forwards", {LOOP: "range(T)"}),
    ("loops-forwards", {LOOP: "range(T)", **DX_LIST, **STACKED_BACKWARDS}),
    ("drops-dh-next", {"dh = dh + dy[t]": "dh = dy[t]"}),
    ("drops-dh-next", {"dh = dz.dot(w_hh)": "dh = np.zeros((B, H))"}),
    ("drops-dc-next", {"(dh, dc), saved": "(dh, np.zeros_like(dh)), saved"}),
    ("drops-dc-next", {"dc = dc_prev": "pass"}),
    ("dx-reversed", {"dx[t] = dz.dot": "dx[T - 1 - t] = dz.dot"}),
    ("drops-both-carries", {"(dh, dc), saved": "(dy[t], 0 * dc), saved"}),
    ("empty-step", {LOOP: "range(T - 1, 0, -1)", "dc = dc_prev": "pass"}),
    ("dx-reversed", DX_LIST | STACKED),
    ("overwrites-sum", {"dW +=": "dW =", "dU +=": "dU =", "db +=": "db ="}),
    ("overwrites-sum", {"dU +=": "dU[:] ="}),
    ("overwrites-sum", {"db +=": "db ="}),
    ("wrong-h", {"dot(h_prev)": "dot(saved[3] * saved[5])"}),
    ("wrong-h", {"dot(h_prev)": "dot(steps[t - 1][1])"}),
    ("wrong-h", {"dot(h_prev)": "dot(steps[min(t + 1, T - 1)][1])"}),
    ("drops-dy", {"dh = dh + dy[t]": "dh = dy[t] if t == T - 1 else dh"}),
    ("dy-out-of-step", {"dh + dy[t]": "dh + dy[T - 1 - t]"}),
    ("dy-out-of-step", {"saved = steps[t]": "saved = steps[t - 1]"}),
    ("carry-accumulates", {"dh = dz.dot": "dh += dz.dot"}),
    ("carry-accumulates", {"dc = dc_prev": "dc += dc_prev"}),
    ("carry-accumulates", {"dh = dz.dot": "dh += dz.dot", "dc = dc_prev": "dc += dc_prev"}),
    ("carries-swapped", {"(dh, dc), saved": "(dc, dh), saved"}),
    ("return-order", {"return dx, dh, dc,": "return dx, dc, dh,"}),
    ("return-order", {"dW, dU, db\n": "dU, dW, db\n"}),
    ("across-sequences", {"np.sum(dz, axis=0)": "dz[0]"}),
    ("factor", {"np.sum(dz, axis=0)": "dz.mean(axis=0)"}),
    ("zero", {"return dx, dh, dc,": "return dx, dh, 0 * dc,"}),
    ("fixed-length", {LOOP: "reversed(range(min(T, 5)))"}),
    ("fixed-length", {LOOP: f"{LOOP}[:5]"}),
    ("fixed-length", {LOOP: "[3, 2, 1, 0]"}),
    ("some-inputs", {LOOP: f"{LOOP}[:100]"}),
    ("some-inputs", {"dc = dc_prev": "dc = dc_prev * (T - t < 50)"}),
    ("clips", {"dc = dc_prev": "dc = np.clip(dc_prev, -50, 50)"}),
    ("clips", {"dx[t] = dz.dot": "dz = np.clip(dz, -5, 5); dx[t] = dz.dot"}),
    ("clips", {"dx[t] = dz.dot": "dz = dz / max(1, np.linalg.norm(dz)); dx[t] = dz.dot"}),
    ("clips", {"dW, dU, db\n": "dW, np.clip(dU, -1, 1), db\n"}),
]
OTHERS = [
    ("linear", "shape", {"dy.sum(0)": "dy.sum(1)"}),
    ("linear", "across-tokens", {"dy.sum(0)": "dy[0]"}),
    ("linear", "transposed", {"nh,ne->he": "nh,ne->eh"}),
    ("gate", "upstream-unused", {"dy * x * (s": "x * (s"}),
    ("gate", "upstream-unused", {"dy * x * (s - s * s), dy * s": "x * s * (1 - s), s"}),
    ("gate", "upstream-unused", {"dy * x * (s - s * s)": "s * (1 - s)"}),
    ("gate", "upstream-unused", {", dy * s": ", s"}),
    ("gate", "return-order", {"dy * x * (s - s * s), dy * s": "dy * s, dy * x * (s - s * s)"}),
    ("gate", "unknown", {" * (s - s * s)": ""}),
    ("gate", "unknown", {"(s - s * s)": "sigmoid(s) * (1 - sigmoid(s))"}),
    ("gate", "sign", {"(s - s * s)": "(s * s - s)"}),
    ("embedding", "across-tokens", {"dtable[k] +=": "dtable[k] ="}),
    ("loss", "upstream-unused", {" * dlosses.reshape(-1, 1)": ""}),
    ("loss", "unknown", {"targets] -= 1": "targets] += 1"}),
    ("rnn", "tanh-derivative", {"(1 - h * h) * ": ""}),
    ("rnn", "tanh-twice", {"h * h": "np.tanh(h) ** 2"}),
    ("rnn", "w-hh-transposed", {"dzs[0] @ w_hh": "dzs[0] @ w_hh.T"}),
    ("rnn", "drops-dh-next", {"(dy_t + back)": "dy_t"}),
    ("rnn", "wrong-h", {"[s[1] for": "[s[2] for"}),
    ("rnn", "dy-out-of-step", {"zip(dy[::-1], steps[::-1])": "zip(dy, steps[::-1])"}),
    ("rnn", "dy-out-of-step", {"zip(dy[::-1], steps[::-1])": "zip(dy[::-1], steps)"}),
    ("cell", "upstream-unused", {"dc_next + dh": "dh"}),
    ("cell", "h-to-c", {" * (1 - tanh_c**2)": ""}),
    ("cell", "activation-derivative", {"(1 - g**2)": "g * (1 - g)"}),
    ("cell", "return-order", {"return dzi, dzf,": "return dzf, dzi,"}),
    ("masked_lstm", "padding-blocks-state", {"da @ w_hh, gh)": "da @ w_hh, 0)"}),
    ("masked_lstm", "padding-enters-cell", {"gc * real": "gc"}),
    ("masked_lstm", "mask-ignored", {"*blocks,": "real = 1; *blocks,"}),
    ("masked_lstm", "upstream-unused", {"= dh_final, dc_final, []": "= 0, 0, []"}),
    ("masked_lstm", "drops-dc-next", {"through_cell, gc)": "0, gc)"}),
    ("handover", "upstream-misplaced", {"dec[2])": "np.zeros_like(dec[2]))"}),
    ("handover", "upstream-misplaced", {"(dmemory, dec[1]": "(0.5 * dmemory, dec[1]"}),
    ("handover", "upstream-unused", {"(dmemory, dec[1]": "(0 * dmemory, dec[1]"}),
    ("handover", "upstream-misplaced", {"dec[1], dec[2]": "dec[2], dec[1]"}),
    ("handover", "return-order", {"*enc[3:], *dec[3:]": "*dec[3:], *enc[3:]"}),
    ("attention", "factor", {" * queries.shape[-1] ** -0.5": ""}),
    ("attention", "unknown", {"ds = ds *": "ds = dw * weights * (1 - weights) *"}),
    ("masked_mean", "mask-ignored", {"return mask * (": "return (mask * 0 + 1) * ("}),
    ("masked_mean", "factor", {"np.count_nonzero(mask)": "mask.size"}),
    ("masked_mean", "upstream-unused", {"(dmean /": "(1 /"}),
    ("clip", "factor", {"(size + 1e-6)": "np.linalg.norm(g)"}),
    ("clip", "factor", {"min(1, limit / (size + 1e-6))": "limit / size"}),
    ("clip", "factor", {" ** 0.5": ""}),
]


@pytest.mark.parametrize(("name", "cause", "changes"), [("bptt", *row) for row in BPTT] + OTHERS)
def test_a_mistake_is_named_by_its_own_cause(mark, name, cause, changes):
    found = mark(name, changes)
    assert (found.verdict, found.cause) == ("wrong", cause)
    if name in QUESTIONS:
        assert found.hint.endswith(QUESTIONS[name]) == (cause not in SURE)


def test_the_wrong_steps_are_named(mark):
    found = mark("bptt", {LOOP: f"{LOOP}[:5]"})
    assert found.gradients["dx"].startswith("wrong at t = 0, 1;")
    assert "right for T = 5, but not for T = 7" in found.hint


def test_a_missing_transpose_is_shown_the_shapes_in_its_line(mark):
    found = mark("bptt", {"dz.T.dot(h_prev)": "dz @ h_prev"})
    assert "In that line, dU is (12, 3), dz is (4, 12), h_prev is (4, 3)." in found.hint


def test_a_mistake_that_nothing_explains_is_told_how_to_search(mark):
    found = mark("gate", {"(s - s * s)": "np.cos(s)"})
    assert (found.cause, found.gradients["dx"]) == ("unknown", "ok")
    assert "every wrong gradient depends on" in found.hint


def test_an_unknown_mistake_is_given_the_simpler_case_that_is_right(mark):
    found = mark("bptt", {"dh = dh + dy[t]": "dh = 0.7 * dh + dy[t]"})
    assert "It is right for a single step" in found.hint


@pytest.mark.parametrize("exercise", EXERCISES.values(), ids=lambda exercise: exercise.name)
def test_no_hint_holds_a_line_of_the_solution_or_serves_two_causes(exercise):
    hints = [mistake.hint for mistake in MISTAKES.values()] + list(QUESTIONS.values())
    assert len(set(hints)) == len(hints)
    source = inspect.getsource(exercise.ours[exercise.functions[-1]])
    formulas = re.findall(r"(?:= |return )(.* [*@+/-] .*)", re.sub("  # .*", "", source))
    for hint in hints:
        assert not [formula for formula in formulas if formula in hint]


def test_every_form_of_every_known_mistake_can_be_made_and_is_wrong():
    """An edit would silently stop matching if its solution were reworded."""
    forms = [form for mistake in MISTAKES.values() for form in mistake.forms]
    unused = set(map(str, forms))
    for exercise in EXERCISES.values():
        problems = [Problem(exercise, case) for case in exercise.cases[:2]]
        for form in forms:
            for problem in problems:
                made = gradients_with(form, problem)
                if not all(agrees(made[name], problem.right[name]) for name in made):
                    unused.discard(str(form))
    assert not unused
