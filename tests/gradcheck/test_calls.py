"""How `check_layer` calls a layer: names, layouts, libraries, and what the layer overwrites."""

from functools import partial

import numpy as np
import pytest

from benchmarks.layer_cases import LAYER_CASES
from minis2s import InputError, check_gradients, check_layer, layers


@pytest.mark.parametrize("name", LAYER_CASES)
def test_a_right_backward_pass_is_ok_and_a_wrong_one_is_not(rng, name):
    case = LAYER_CASES[name](rng)
    assert check_layer(case.forward, case.right, case.arguments, constant=case.constant).ok
    assert not check_layer(case.forward, case.wrong, case.arguments, constant=case.constant).ok


def centre(x, eps=1e-5, training=False):
    return (x - x.mean() if training else x), None


def centre_by_keyword(x, /, *, training):
    return centre(x, training=training)


@pytest.mark.parametrize(
    ("forward", "keys"),
    [
        (centre, ["x", "training"]),
        (centre, ["training", "x"]),
        (centre, ["input", "training"]),
        (centre, ["training", "input"]),
        (partial(centre, eps=0.1), ["x", "training"]),
        (centre_by_keyword, ["training", "x"]),
        (lambda x, **options: centre(x, **options), ["x", "training"]),
        (lambda x, **options: centre(x, **options), ["training", "x"]),
        (lambda x, eps=0, **options: centre(x, **options), ["x", "training"]),
        (lambda **all: centre(**all), ["training", "x"]),
        (lambda a, b: centre(a, training=b), ["x", "training"]),
        (lambda *args: centre(args[0], training=args[1]), ["x", "training"]),
    ],
)
def test_each_argument_reaches_the_parameter_that_it_is_meant_for(rng, forward, keys):
    arguments = {key: True if key == "training" else rng.random(4) for key in keys}
    assert check_layer(forward, lambda dy, _: dy - dy.mean(), arguments).ok
    assert not check_layer(forward, lambda dy, _: dy, arguments).ok


def test_gradients_in_order_follow_the_parameters_and_not_the_dict(rng):
    def backward(dy, cache):
        a, b = cache
        return dy * b**2, 2 * dy * a * b

    a, b = rng.random((2, 3))
    assert check_layer(lambda a, b: (a * b**2, (a, b)), backward, {"b": b, "a": a}).ok
    assert check_layer(lambda h, x: (h * x**2, (h, x)), backward, {"x": a, "y": b}).ok  # labels
    assert check_layer(lambda a, b: (a * b**2, (a, b)), backward, (a, b)).ok


def test_a_misspelt_setting_is_pointed_out():
    with pytest.warns(UserWarning, match="no parameter trainig, so its value goes to eps"):
        check_layer(centre, lambda dy, _: dy, {"x": np.ones(2), "trainig": True})
    with pytest.raises(InputError, match=r"forward takes \(a, b\), but gets \(a\)"):
        check_layer(lambda a, b: None, None, {"a": np.ones(2)})


@pytest.mark.parametrize(
    "cut", [lambda a: a.T, lambda a: a[::2, 1:], lambda a: a[::-1], lambda a: a.T[::-2, ::2]]
)
def test_a_layer_sees_the_callers_memory_layout(rng, cut):
    x, seen = cut(rng.random((4, 6))), set()

    def forward(x):
        seen.add(x.strides)
        return np.sin(x), x

    assert check_layer(forward, lambda dy, x: dy * np.cos(x), {"x": x}).ok
    assert seen == {x.strides}


def test_a_backward_pass_that_assumes_row_major_order_is_wrong_for_a_transposed_input(rng):
    functions = (lambda x: (np.sin(x), x), lambda dy, x: dy * np.cos(x.ravel("K")).reshape(x.shape))
    assert check_layer(*functions, rng.random((4, 3))).ok
    assert check_layer(*functions, rng.random((4, 3)).T).verdicts == {"x": "wrong"}


def test_each_entry_of_a_broadcast_argument_is_its_own(rng):
    x = np.broadcast_to(rng.random(3), (2, 3))
    assert check_layer(lambda x: (np.sin(x), x), lambda dy, x: dy * np.cos(x), x).ok


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_both_parts_of_complex_values_are_checked(rng, dtype):
    x, z = rng.random(3), (rng.random(3) + 1j * rng.random(3)).astype(dtype)

    def phase(x):
        return np.exp(1j * x), x

    assert check_layer(phase, lambda dy, x: dy.imag * np.cos(x) - dy.real * np.sin(x), x).ok
    assert not check_layer(phase, lambda dy, x: -dy.real * np.sin(x), x).ok
    assert check_layer(lambda z: (z**2, z), lambda dy, z: dy * 2 * z.conj(), z).ok
    report = check_gradients(lambda p: (abs(p["z"]) ** 2).sum(), {"z": z}, {"z": 2 * z.real})
    assert report.verdicts == {"z.real": "ok", "z.imag": "wrong"}
    with pytest.raises(InputError, match="x is real, but its gradient is complex"):
        check_layer(phase, lambda dy, x: dy, x)
    with pytest.raises(InputError, match="not a complex one"):
        check_gradients(lambda z: z.sum(), z, z)


def test_a_backward_pass_that_changes_an_argument_is_wrong(rng):
    def backward(dy, cache):
        x, p = cache
        dx, dw = dy * p["w"], dy * x
        p["w"] -= 0.1 * dw
        return dx, {"w": dw}

    arguments = {"x": rng.random(3), "p": {"w": np.ones(3)}}
    report = check_layer(lambda x, p: (x * p["w"], (x, p)), backward, arguments)
    assert report.verdicts == {"x": "ok", "p.w": "wrong"}
    assert "backward changes p.w in place" in str(report)
    assert (arguments["p"]["w"] == 1).all()


def test_a_backward_pass_may_use_dy_as_scratch_space(rng):
    def backward(dy, x):
        dy *= np.cos(x)
        return dy

    report = check_layer(lambda x: (np.sin(x), x), backward, rng.random(3))
    assert report.ok
    assert not report.notes


def test_a_forward_pass_that_uses_up_an_argument_is_checked_and_reported(xp, rng):
    arguments = {"logits": xp.asarray(rng.random((3, 4))), "targets": xp.asarray([0, 3, 3])}
    arguments["reuse"] = True
    report = check_layer(layers.cross_entropy_forward, layers.cross_entropy_backward, arguments)
    assert report.verdicts == {"logits": "ok"}
    assert "forward changes logits in place" in str(report)


def test_a_loss_that_changes_its_parameters_is_checked_and_reported(rng):
    def loss(p):
        p["a"] *= p["b"]
        return p["a"].sum()

    a, b = rng.random((2, 3))
    report = check_gradients(loss, {"a": a, "b": b}, {"a": b, "b": a})
    assert report.ok
    assert report.notes == ("the loss changes a in place",)


def test_tied_parameters_are_pointed_out(rng):
    w = rng.random(3)
    report = check_gradients(lambda p: p["a"] @ p["b"], {"a": w, "b": w}, {"a": w, "b": w})
    assert "a and b share their memory" in str(report)


def test_our_layers_that_write_their_gradients_can_be_checked(xp, rng):
    x, weight, bias = (xp.asarray(rng.random(shape)) for shape in [(4, 3), (2, 3), (2,)])
    arguments = {"x": x, "weights": layers.LinearWeights(weight, bias)}
    report = check_layer(layers.linear_forward, layers.linear_backward, arguments)
    assert report.verdicts == {"x": "ok", "weights.weight": "ok", "weights.bias": "ok"}
    report = check_layer(layers.linear_forward, lambda dy, c, grads: dy @ c.weight, arguments)
    assert report.verdicts == {"x": "ok", "weights.weight": "wrong", "weights.bias": "wrong"}

    arguments = {"ids": xp.asarray([0, 3, 0]), "table": x}
    report = check_layer(layers.embedding_forward, layers.embedding_backward, arguments)
    assert report.verdicts == {"table": "ok"}


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda dy, _: {"x": dy, "w": dy}, "a gradient for w, but the arrays of floats"),
        (lambda dy, _: "dx", "the gradient of x is a str"),
        (lambda dy, _: (dy, dy, dy), "3 gradients for 1 arrays"),
        (lambda dy, _: layers.CellGradients(dy, dy, ()), "with check_cell"),
        (lambda dy, cache, lr: dy, "it also needs lr"),
    ],
)
def test_check_layer_explains_a_mistake_in_its_own_terms(backward, message):
    with pytest.raises(InputError, match=message) as error:
        check_layer(lambda x: (x, None), backward, {"x": np.ones(2)})
    assert "params" not in str(error.value)
    assert "grads" not in str(error.value)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("factor", "verdict"), [(3, "ok"), (3.03, "wrong")])
def test_a_custom_autograd_function_is_checked(torch, rng, dtype, factor, verdict):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, dy):
            return dy * factor * ctx.saved_tensors[0] ** 2

    def forward(x):
        assert x.stride() == (1, 3)
        y = Cube.apply(x)
        return y, (y, x)

    x = torch.nn.Parameter(torch.tensor(rng.random((2, 3), dtype)).T)
    before = x.detach().clone()
    report = check_layer(forward, lambda dy, cache: torch.autograd.grad(*cache, dy), x)
    assert report.verdicts == {"x": verdict}
    Cube.apply(x).sum().backward()
    report = check_gradients(lambda p: Cube.apply(p[0]).sum(), [x], [x.grad])
    assert report.verdicts == {"params[0]": verdict}
    assert torch.equal(x, before)


def test_tensors_that_cannot_be_nudged_are_refused(torch):
    for tensor, message in [
        (torch.ones(2, dtype=torch.bfloat16), "bfloat16"),
        (torch.ones(2, device="meta"), "on meta"),
        (torch.ones(1).expand(2), "share their memory"),
    ]:
        with pytest.raises(InputError, match=message):
            check_gradients(torch.sum, tensor, np.ones(2))


def test_a_forward_pass_may_return_several_outputs_before_its_cache(rng):
    def forward(x, gain):
        return np.sin(x), gain * x, x

    def backward(dsine, dproduct, x, gain):
        return dsine * np.cos(x) + dproduct * gain, dproduct

    report = check_layer(forward, backward, tuple(rng.random((2, 3))))
    assert report.verdicts == {"x": "ok", "gain": "wrong"}
    with pytest.raises(InputError, match=r"must take as many: \(dy, dy, cache\)"):
        check_layer(forward, lambda dy, x: None, tuple(rng.random((2, 3))))


class Linear:
    def __init__(self, W):
        self.W, self.dW = W, np.zeros_like(W)

    def forward(self, x):
        self.x = x
        return x @ self.W

    def backward(self, dy):
        self.dW += self.x.T @ dy.round(1)  # a mistake
        return dy @ self.W.T


def test_the_advice_for_a_class_checks_its_weights(rng):
    x, W = rng.random((2, 3, 3))
    layer = Linear(W)
    with pytest.raises(InputError, match="For an object, pass weights="):
        check_layer(layer.forward, layer.backward, x)
    kept = {"weights": {"W": layer.W}, "grads": lambda: {"W": layer.dW}}
    report = check_layer(layer.forward, layer.backward, x, **kept)
    assert report.verdicts == {"x": "ok", "W": "wrong"}

    def forward(x, W):
        layer = Linear(W)
        return layer.forward(x), layer

    report = check_layer(forward, lambda dy, layer: (layer.backward(dy), layer.dW), (x, W))
    assert report.verdicts == {"x": "ok", "W": "wrong"}
