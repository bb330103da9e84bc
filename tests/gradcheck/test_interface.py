"""What callers of `check_gradients` and `check_layer` can rely on."""

import itertools
import json

import numpy as np
import pytest

from minis2s import InputError, check_gradients, check_layer, layers


def squares(params):
    return sum((tensor**2).sum() for tensor in params.values())


@pytest.mark.parametrize("failure", [None, KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("call", [6, 25, 40])
def test_the_callers_arrays_come_back_bit_for_bit(rng, failure, call):
    whole = rng.standard_normal((20, 20))
    whole[0, 0] = -0.0
    params, before, calls = (
        {"a": whole[::2].T, "b": whole[1, :3]},
        whole.tobytes(),
        itertools.count(),
    )

    def loss(params):
        if failure and next(calls) == call:
            raise failure
        return squares(params)

    grads = {name: 2 * tensor for name, tensor in params.items()}
    if failure:
        with pytest.raises(failure):
            check_gradients(loss, params, grads)
    else:
        assert check_gradients(loss, params, grads).ok
    assert whole.tobytes() == before


def test_the_loss_may_overwrite_the_gradients_as_it_runs(rng):
    params, grads = {"x": rng.random(3)}, {"x": np.empty(3)}

    def loss(params):
        grads["x"][...] = 2 * params["x"]
        return squares(params)

    loss(params)
    assert check_gradients(loss, params, grads).ok


@pytest.mark.parametrize(
    ("loss", "params", "grads", "message"),
    [
        (squares, {"a": np.ones(1)}, {"b": np.ones(1)}, r"grads lacks \['a'\]"),
        (squares, {"a": np.ones(1)}, {"a": 2, "b": 2}, r"params lacks \['b'\]"),
        (squares, {"a": np.arange(2)}, {"a": np.ones(2)}, "dtype int"),
        (squares, {"a": 1.0}, {"a": 2.0}, "a is a float"),
        (squares, {"a": np.broadcast_to(1.0, 2)}, {"a": np.ones(2)}, "read-only"),
        (squares, {}, {}, "at least one"),
        (lambda p: p["a"], {"a": np.ones(2)}, {"a": np.ones(2)}, r"not shape \(2,\)"),
        (lambda p: (1.0, p), {"a": np.ones(2)}, {"a": np.ones(2)}, "not tuple"),
    ],
)
def test_bad_arguments_are_refused(loss, params, grads, message):
    with pytest.raises(InputError, match=message):
        check_gradients(loss, params, grads)


def test_a_failed_report_reads_well_everywhere():
    params = {"fine": np.ones(2), "<b>": np.ones(2), "empty": np.ones(0)}
    report = check_gradients(squares, params, params | {"fine": np.full(2, 2.0)})
    assert report.verdicts == {"fine": "ok", "<b>": "wrong", "empty": "ok"}
    assert not report
    with pytest.raises(AssertionError, match=r"(?s)<b> +wrong.*gradient 1, finite difference 2 "):
        report.assert_ok()
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["ok"] is False


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_check_layer_checks_inputs_and_parameters(xp, rng, dtype):
    def forward(x, power, gain):
        x **= power  # in place, which must not disturb the check
        return x * gain, (x, gain)

    def backward(dy, cache):
        return dy * cache[1] * 2 * cache[0] ** 0.5, (dy * cache[0]).mean(axis=0)  # should be a sum

    x, gain = (xp.asarray(1 + rng.random(shape), dtype) for shape in [(3, 2), (2,)])
    report = check_layer(forward, backward, {"x": x, "power": 2, "gain": gain})
    assert report.verdicts == {"x": "ok", "gain": "wrong"}
    assert "0.333" in report.tensors["gain"].reason


def test_a_random_upstream_gradient_sees_what_a_sum_would_hide(rng):
    z = {"z": rng.standard_normal((2, 3))}
    assert check_layer(layers.softmax_forward, layers.softmax_backward, z).ok
    assert not check_layer(layers.softmax_forward, lambda dp, _: 0 * dp, z).ok


def test_check_layer_takes_several_outputs_and_gradients_by_name(rng):
    def forward(zx, zh, c):
        return layers.lstm_forward(zx, zh, (None, c))

    def backward(dstate, cache):
        grads = layers.lstm_backward(dstate, cache)
        return {"c": grads.dprevious[1], "zx": grads.dzx, "zh": grads.dzh}

    arguments = {"zx": rng.random((2, 8)), "zh": rng.random((2, 8)), "c": rng.random((2, 2))}
    check_layer(forward, backward, arguments).assert_ok()


def test_check_layer_says_what_it_expects():
    arguments = {"x": np.ones(2), "y": np.ones(2)}
    with pytest.raises(InputError, match=r"\(output, cache\)"):
        check_layer(np.add, np.add, arguments)
    with pytest.raises(InputError, match="1 gradients for 2 arrays"):
        check_layer(lambda x, y: (x + y, None), lambda dy, _: dy, arguments)
