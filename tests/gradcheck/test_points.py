"""Points and functions at which finite differences could mislead."""

import math

import numpy as np
import pytest

from minis2s import InputError, check_gradients, check_layer


def shifted(x, b_in, b_out):
    return np.tanh(x + b_in) + b_out, (x, b_in, b_out)


def with_the_wrong_bias(dy, cache):
    x, _, b_out = cache
    dz = dy * (1 - np.tanh(x + b_out) ** 2)
    return dz, dz.sum(axis=0), dy.sum(axis=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bias", [[0, 0, 0, 0], [1, 1, 1, 1], [0.1] * 4, [0, 0, 1, 1], [0]])
def test_a_bug_that_equal_entries_hide_is_found_nearby(rng, bias, dtype):
    x, bias = rng.standard_normal((3, len(bias))).astype(dtype), np.array(bias, dtype)
    report = check_layer(shifted, with_the_wrong_bias, (x, bias, bias.copy()))
    assert report.verdicts == {"x": "wrong", "b_in": "wrong", "b_out": "ok"}
    assert "with random values in x, b_in, b_out" in report.tensors["x"].reason


def test_a_variance_stays_positive_nearby(rng):
    def backward(dy, cache):
        x, variance = cache
        return dy / np.sqrt(variance), -dy * x / (2 * variance**1.5)

    arguments = rng.random(3), np.full(3, 1e-3)
    report = check_layer(lambda x, v: (x / np.sqrt(v), (x, v)), backward, arguments)
    assert report.ok
    assert not report.notes


@pytest.mark.parametrize("root", [np.sqrt, np.vectorize(math.sqrt)], ids=["NaN", "exception"])
def test_a_layer_that_is_not_defined_nearby_gets_a_note(root):
    report = check_layer(
        lambda x: (root(x - 0.95), x), lambda dy, x: dy / (2 * np.sqrt(x - 0.95)), np.ones(2)
    )
    assert report.ok
    assert "as in x, can hide a bug" in report.notes[0]


def test_check_gradients_names_the_arrays_whose_entries_are_equal(rng):
    params = {"w": rng.random(3), "b": np.zeros(3)}
    report = check_gradients(
        lambda p: p["w"] @ p["b"], params, {"w": params["b"], "b": params["w"]}
    )
    assert report.ok
    assert report.notes[0].startswith("equal entries, as in b, can hide a bug")


@pytest.mark.parametrize("nested", [False, True])
def test_a_masked_array_is_refused_and_keeps_its_mask(nested):
    x = np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0])
    params, grads = ({"a": [x]}, {"a": [2 * x]}) if nested else (x, 2 * x)
    with pytest.raises(InputError, match="is a MaskedArray"):
        check_gradients(lambda _: (x**2).sum(), params, grads)
    with pytest.raises(InputError, match="is a MaskedArray"):
        check_layer(lambda p: (x**2, None), lambda dy, _: grads, {"p": params})
    assert x.mask.tolist() == [False, True, False]
    assert x.data.tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("fill", [-np.inf, "lowest", -1e9, -1e4])
def test_the_outputs_that_a_mask_fills_are_left_out(rng, fill, dtype):
    fill = np.finfo(dtype).min if fill == "lowest" else fill
    keep = np.array([[1, 1, 0, 1], [1, 0, 0, 1]], bool)

    def forward(x):
        z = np.where(keep, x, fill)
        y = z - np.log(np.exp(z).sum(axis=1, keepdims=True))
        return y, y

    def right(dy, y):
        return (dy - np.exp(y) * dy.sum(axis=1, keepdims=True)) * keep

    x = rng.standard_normal((2, 4)).astype(dtype)
    assert check_layer(forward, right, x).verdicts == {"x": "ok"}
    assert check_layer(forward, lambda dy, _: dy * keep, x).verdicts == {"x": "wrong"}


@pytest.mark.parametrize("memory", [0.5, 1e-3, 1e-6])
def test_a_loss_that_keeps_state_between_calls_is_unresolved(rng, memory):
    """The state has settled, so that calls at one point alone would give equal values."""
    x, state = rng.standard_normal(3), [0.0]

    def loss(x):
        state[0] = np.sin(x).sum() + memory * state[0]
        return state[0]

    for _ in range(100):
        loss(x)
    check = check_gradients(loss, x, np.cos(x)).tensors["params"]
    assert check.verdict == "unresolved"
    assert "changes from call to call" in check.reason


@pytest.mark.parametrize("size", [20, 200])
@pytest.mark.parametrize(
    ("dtype", "decimals"),
    [("f4", 0), ("f4", 3), ("f4", 4), ("f8", -1), ("f8", 3), ("f8", 6), ("f8", 8)],
)
def test_a_zero_gradient_of_a_rounded_function_is_not_wrong(rng, decimals, size, dtype):
    x = rng.uniform(-9, 9, size).astype(dtype)
    report = check_layer(lambda x: (x.round(decimals), None), lambda dy, _: 0 * dy, x)
    assert report.verdicts["x"] != "wrong"


def affine(x, layer):
    return layer["W"] @ x + layer["b"], (x, layer)


@pytest.mark.parametrize("prefix", ["", "d"])
def test_flat_gradients_reach_nested_weights_by_name(rng, prefix):
    def backward(dy, cache):
        x, layer = cache
        grads = {"b": 2 * dy, "x": layer["W"].T @ dy, "W": np.outer(dy, x)}
        return {prefix + name: grad for name, grad in grads.items()}

    x, layer = rng.random(2), {"W": rng.random((2, 2)), "b": rng.random(2)}
    report = check_layer(affine, backward, (x, layer))
    assert report.verdicts == {"x": "ok", "layer.W": "ok", "layer.b": "wrong"}
    with pytest.raises(InputError, match=r"could be that of a\.b or c\.b"):
        check_layer(lambda x, a, c: affine(x, a), backward, (x, layer, layer))


def test_probabilities_and_a_covariance_stay_valid_at_the_second_point(rng):
    def forward(z, p, S):
        log_q = z - np.logaddexp.reduce(z)
        return z @ S @ z - p @ log_q, (z, p, S, log_q)

    def backward(dy, cache):
        z, p, S, log_q = cache  # dz needs a symmetric S, and a p that adds up to 1
        return dy * (2 * S @ z + np.exp(log_q) - p), -dy * log_q, dy * np.outer(z, z)

    z, A = rng.normal(size=3), rng.normal(size=(3, 3))
    report = check_layer(forward, backward, (z, rng.dirichlet([1, 1, 1]), A @ A.T))
    assert report.ok
    assert not report.notes
