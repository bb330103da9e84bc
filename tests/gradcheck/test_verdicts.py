"""The checker on functions that have nothing to do with the model."""

import numpy as np
import pytest

from benchmarks.gradient_cases import CASES
from minis2s import check_gradients

# The verdicts on the right and the wrong gradient, where they are not ("ok", "wrong").
LIMITS = {
    "constant 1e17 in the loss; doubled": ("unresolved", "unresolved"),
    "ReLU on its kink; another entry doubled": ("unresolved", "wrong"),
    "fresh dropout in each call; doubled": ("unresolved", "unresolved"),
}
# Mistakes as small as the loss's rounding, which the checker does not promise to see.
TOO_FINE = {"5,000 entries in float32; one 1% off"}
# Detail that no usable step shows as it is. The documentation lists these among the limits.
LOST = {"ripple of height 1e-14; ripple ignored", "a float16 term in a float64 loss; doubled"}


def check(loss, x, grad, **options):
    report = check_gradients(lambda p: loss(p["x"]), {"x": np.array(x)}, {"x": grad}, **options)
    return report.tensors["x"]


def sum_of_sines(x):
    return np.sin(x).sum()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", [name for name in CASES if name not in LOST])
def test_right_and_wrong_gradients_are_told_apart(name, seed):
    case = CASES[name](np.random.default_rng(seed))
    on_right, on_wrong = LIMITS.get(name, ("ok", "wrong"))
    assert check(case.loss, case.x, case.right).verdict == on_right
    if name not in TOO_FINE:
        assert check(case.loss, case.x, case.wrong).verdict == on_wrong


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [(), (5,), (40, 30)])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (1e15, 1e-12), (1e-15, 1e12)])
def test_scale_does_not_matter(rng, dtype, size, height, width):
    x = np.asarray(width * rng.uniform(-1, 1, size), dtype)
    grad = np.cos(x / width) * (height / width)
    for factor, verdict in [(1, "ok"), (1.002, "wrong")]:
        found = check(lambda x: height * sum_of_sines(x / width), x, factor * grad)
        assert found.verdict == verdict


@pytest.mark.parametrize("start", [0, 1e-8])
@pytest.mark.parametrize("width", [1e-9, 1, 1e9])
def test_the_step_finds_the_scale_of_a_tensor_near_zero(start, width):
    x, grad = np.full(3, float(start)), np.full(3, np.cos(1 + start / width) / width)
    assert check(lambda x: sum_of_sines(1 + x / width), x, grad).verdict == "ok"
    assert check(lambda x: sum_of_sines(1 + x / width), x, 1.01 * grad).verdict == "wrong"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [4, 200])
def test_gradients_that_are_truly_zero_are_ok(rng, dtype, size):
    def loss(p):
        z = p["z"] + p["shift"]
        return (
            np.logaddexp.reduce(z) - z[0] + np.maximum(p["dead"], 0).sum() + (p["low"] ** 2).sum()
        )

    params = {
        "z": rng.standard_normal(5).astype(dtype),
        "shift": np.array(0.7, dtype),
        "unused": rng.random(size).astype(dtype),
        "dead": -1 - rng.random(size).astype(dtype),
        "low": np.zeros(size, dtype),
    }
    dz = np.exp(params["z"]) / np.exp(params["z"]).sum() - (np.arange(5) == 0)
    residue = np.finfo(dtype).eps / 4  # as dz.sum() may well be
    grads = {name: 0 * tensor for name, tensor in params.items()} | {"z": dz, "shift": residue}
    check_gradients(loss, params, grads).assert_ok()


@pytest.mark.parametrize("claimed", [0, 1e-20, 2e-20])
def test_a_gradient_below_the_rounding_is_never_taken_for_zero(rng, claimed):
    params = {"a": rng.random(3), "b": rng.random(3)}
    grads = {"a": np.cos(params["a"]), "b": np.full(3, float(claimed))}
    report = check_gradients(lambda p: sum_of_sines(p["a"]) + 1e-20 * p["b"].sum(), params, grads)
    assert report.verdicts == {"a": "ok", "b": "ok" if claimed == 1e-20 else "wrong"}


@pytest.mark.parametrize(
    ("loss", "x", "grad", "reason"),
    [
        (lambda x: abs(x).sum(), [0.0, 1.0], [0.0, 1.0], "kink"),
        (lambda x: abs(x).sum(), np.arange(500.0), np.sign(np.arange(500.0)), "kink"),
        (lambda x: 1e20 + sum_of_sines(x), [1.0], [0.0], "lost in the loss's rounding"),
        (lambda x: 1 + 1e-20 * sum_of_sines(x), [1.0], [1e-20], "lost in the loss's rounding"),
        (lambda x: 1e6 + sum_of_sines(x), np.float32([1]), np.cos(np.float32([1])), "in float64"),
        (lambda x: x.sum() + np.random.default_rng().random(), [1.0], [1.0], "not deterministic"),
        (lambda x: np.log(x).sum(), [-1.0], [np.nan], "the loss is nan"),
        (lambda x: (x**1.5).sum(), [0.0], [0.0], "not finite right next to"),
        (lambda x: (x + np.floor(x)).sum(), [1.0], [1.0], "jumps"),
    ],
)
def test_what_cannot_be_judged_is_unresolved_with_the_reason(loss, x, grad, reason):
    found = check(loss, x, np.array(grad))
    assert found.verdict == "unresolved"
    assert reason in found.reason


def test_kinks_hide_no_wrong_entry_in_a_large_tensor(rng):
    x = rng.standard_normal(400)
    x[::50] = 0
    grad = 1.0 * (x > 0)
    assert check(lambda x: np.maximum(x, 0).sum(), x, grad).verdict == "unresolved"
    grad[123] += 1
    found = check(lambda x: np.maximum(x, 0).sum(), x, grad)
    assert (found.verdict, found.worst.position) == ("wrong", (123,))


def test_a_float32_term_in_a_float64_loss_raises_no_false_alarm(rng):
    x = rng.standard_normal(6)

    def loss(x):
        return float(sum_of_sines(x.astype(np.float32))) + (x**2).sum()

    assert check(loss, x, np.cos(x) + 2 * x).verdict == "ok"
    assert check(loss, x, 1.1 * np.cos(x) + 2 * x).verdict == "wrong"


@pytest.mark.parametrize("seed", range(3))
def test_the_many_kinks_of_a_float32_network_raise_no_false_alarm(seed):
    x, w, v = np.random.default_rng(seed).standard_normal((3, 40, 40), np.float32) / 4
    grad = x.T @ ((np.cos(np.maximum(x @ w, 0) @ v) @ v.T) * (x @ w > 0))
    assert check(lambda w: sum_of_sines(np.maximum(x @ w, 0) @ v), w, grad).verdict != "wrong"


def test_entries_of_very_different_sizes_are_each_judged():
    x = np.array([1e-7, 1.0, 1e7])
    assert check(lambda x: np.log(x).sum(), x, 1 / x).verdict == "ok"
    assert check(lambda x: np.log(x).sum(), x, [1, 1, 1.01] / x).worst.position == (2,)


def with_rows(grad, rows):
    grad = grad.copy()
    grad[rows] += 1
    return grad


@pytest.mark.parametrize("side", [6, 60], ids=["entries", "directions"])
@pytest.mark.parametrize(
    ("mistake", "pattern"),
    [
        (lambda grad: -grad, "the sign is flipped"),
        (lambda grad: grad / 8, "the gradient is 0.125 times what it should be"),
        (lambda grad: grad.T, "the gradient is transposed"),
        (lambda grad: 0 * grad, "the gradient is zero"),
        (lambda grad: with_rows(grad, [1, 4]), "only rows 1, 4 are wrong"),
        (lambda grad: with_rows(grad, [2, 3, 4]), "only rows 2 to 4 are wrong"),
        (lambda grad: grad[1:], "has shape"),
        (lambda grad: grad * np.inf, "the loss is finite, but the gradient is"),
    ],
)
def test_the_pattern_is_named(rng, side, mistake, pattern):
    x = rng.standard_normal((side, side))
    found = check(sum_of_sines, x, mistake(np.cos(x)))
    assert found.verdict == "wrong"
    assert pattern in found.reason


def test_a_fault_in_a_large_tensor_is_narrowed_to_its_entry(rng):
    x = rng.standard_normal((300, 200))
    grad = np.cos(x)
    grad[211, 57] += 1e-3
    found = check(sum_of_sines, x, grad)
    assert found.coverage == "all 60,000 entries, 3 directions"
    assert found.worst.position == (211, 57)
    assert found.worst.analytic == pytest.approx(grad[211, 57])
    assert found.worst.numeric == pytest.approx(np.cos(x[211, 57]), abs=1e-6)


def test_a_gradient_of_another_dtype_is_pointed_out_and_judged_by_its_own_precision(rng):
    x = rng.standard_normal(5)
    found = check(sum_of_sines, x, np.cos(x).astype(np.float32))
    assert found.verdict == "ok"
    assert "dtype float32" in found.reason


@pytest.mark.parametrize("size", [5, 300])
def test_a_negligible_difference_is_ok_with_its_size_and_rtol_moves_the_line(rng, size):
    x = rng.standard_normal(size)
    found = check(sum_of_sines, x, np.cos(x) * (1 + 3e-6))
    assert found.verdict == "ok"
    assert "differs by 3.0e-06" in found.reason
    assert 3e-6 <= found.error < 4e-6
    assert check(sum_of_sines, x, np.cos(x) * (1 + 3e-5)).verdict == "wrong"
    assert check(sum_of_sines, x, np.cos(x) * (1 + 3e-6), rtol=0).verdict == "wrong"
    assert check(sum_of_sines, x, np.cos(x) * 1.005, rtol=0.01).verdict == "ok"
    assert check(sum_of_sines, x, np.cos(x) * 1.02, rtol=0.01).verdict == "wrong"


def test_a_negligible_difference_everywhere_hides_no_wrong_entry(rng):
    x = rng.standard_normal((300, 200))
    grad = np.cos(x) * (1 + 1e-7)
    grad[211, 57] += 1e-3
    found = check(sum_of_sines, x, grad)
    assert (found.verdict, found.worst.position) == ("wrong", (211, 57))


def test_two_numbers_that_differ_are_not_printed_alike():
    worst = check(lambda x: x.sum(), [1.0], np.array([1 + 1e-8]), rtol=0).worst
    assert "gradient 1.00000001, finite difference 1 " in str(worst)


@pytest.mark.parametrize("size", [4, 200])
@pytest.mark.parametrize("frequency", [1e4, 1e6, 1e7, 1e8])
def test_a_gradient_that_ignores_a_ripple_is_wrong(rng, frequency, size):
    def loss(x):
        return (x + np.sin(frequency * x) / frequency).sum()

    x = rng.standard_normal(size)
    assert check(loss, x, 1 + np.cos(frequency * x)).verdict == "ok"
    assert check(loss, x, np.ones(size)).verdict == "wrong"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [3, 200])
@pytest.mark.parametrize("claimed", [1.5, 0.05])
def test_a_gradient_where_the_truth_is_zero_is_wrong(rng, dtype, size, claimed):
    x, z = rng.standard_normal(size).astype(dtype), rng.standard_normal(5).astype(dtype)

    def shifted(x):
        return np.logaddexp.reduce(z + x.mean()) - (z[0] + x.mean())

    for loss in (shifted, lambda x: sum_of_sines(z)):
        found = check(loss, x, np.full(size, claimed, dtype))
        assert found.verdict == "wrong"
        assert "does not depend on this tensor" in found.reason


def test_a_printed_bound_is_rounded_up(rng):
    x = rng.standard_normal(5)
    grads = {"x": np.cos(x) * (1 + 1.2e-6)}
    assert "< 2e-06" in str(check_gradients(lambda p: sum_of_sines(p["x"]), {"x": x}, grads))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size", [4, 500])
@pytest.mark.parametrize("levels", [1, 16, 127])
def test_a_slope_that_only_far_steps_show_is_not_ok(levels, size, seed):
    """Far from x, the slope of x + tanh(x) is 1. Near x it is not, with or without rounding."""
    x, dy = np.random.default_rng(seed).standard_normal((2, size))
    found = check(lambda x: dy @ np.round((x + np.tanh(x)) * levels) / levels, x, dy)
    assert found.verdict != "ok"


@pytest.mark.parametrize("seed", range(5))
def test_a_straight_through_gradient_is_not_judged_by_far_steps(seed):
    x, dy = np.random.default_rng(seed).standard_normal((2, 500))
    found = check(lambda x: dy @ np.round(x + np.tanh(x)), x, dy * (2 - np.tanh(x) ** 2))
    assert found.verdict == "unresolved"
