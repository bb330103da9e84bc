"""The optimizers and the norm, on any nested arrays."""

import numpy as np
import pytest

from minis2s import SGD, Adam, DivergedError, InputError, clip_factor, global_norm, layers
from minis2s.backend import leaves, map_leaves, to_host
from tests.helpers import SOURCES, TARGETS, assert_close, make_model


def nested(xp, rng):
    weights = {
        "loop": layers.recurrent_weights(3, 2, layers.LSTM, rng),
        "others": [rng.normal(size=(2, 3, 2)), (np.array(0.5), None)],
    }
    return map_leaves(xp.asarray, weights)


@pytest.mark.parametrize("kind", [Adam, SGD])
@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_nested_weights_follow_pytorchs(request, torch, rng, kind, where):
    xp = np if where == "cpu" else request.getfixturevalue("cupy")
    weights = nested(xp, rng)
    arrays = leaves(weights)
    twins = [torch.tensor(to_host(array)) for array in arrays]
    ours, theirs = kind(weights, 0.05), getattr(torch.optim, kind.__name__)(twins, 0.05)
    for _ in range(4):
        grads = nested(xp, rng)
        for twin, grad in zip(twins, leaves(grads), strict=True):
            twin.grad = torch.tensor(to_host(grad))
        assert_close(global_norm(grads), torch.nn.utils.clip_grad_norm_(twins, 1.0))
        ours.step(dict(reversed(grads.items())), clip_factor(global_norm(grads), 1.0))
        theirs.step()
    for array, twin in zip(arrays, twins, strict=True):
        assert_close(array, twin)


def test_a_view_is_updated_in_place_and_keeps_its_precision():
    whole = np.zeros((2, 3), np.float32)
    Adam({"w": whole.T[1:]}, lr=1).step({"w": np.ones((2, 2))})
    assert_close(whole, [[0, -1, -1]] * 2, 1e-6)


def test_a_model_takes_its_gradients_as_a_dict_too():
    one, other = make_model(), make_model()
    grads = one.backward(one.forward(one.batch(SOURCES, TARGETS))[1])
    Adam(one.params).step(grads)
    Adam(other.params).step(dict(grads))
    assert_close(one.params.flat, other.params.flat, 0)


@pytest.mark.parametrize(
    ("grads", "message"),
    [
        ({"a": np.ones(2)}, r"grads.b\[0\] is missing"),
        ({"a": np.ones(2), "b": [None]}, r"grads.b\[0\] is missing"),
        ({"a": np.ones(2), "b": [np.ones(1)]}, r"grads.b\[0\] must be .* \(3,\), not \(1,\)"),
        ({"a": np.ones(2), "b": [np.ones(3)], "c": np.ones(1)}, "grads.c belongs to no weight"),
        ({"a": np.ones(2), "b": [1.0]}, "must be an array of floats, not a float"),
        ([np.ones(2), [np.ones(3)]], "grads.a is missing"),
        (None, "grads holds no arrays"),
    ],
)
def test_gradients_that_do_not_match_change_nothing(grads, message):
    weights = {"a": np.zeros(2), "b": [np.zeros(3)]}
    optimizer = Adam(weights)
    with pytest.raises(InputError, match=message):
        optimizer.step(grads)
    assert optimizer.steps == 0
    assert not any(array.any() for array in leaves([weights, optimizer.moments]))


def test_the_gradients_of_another_model_are_refused():
    with pytest.raises(InputError, match="must be an array of shape"):
        Adam(make_model().params).step(make_model(hidden=5).params.zeros_like())


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"w": np.arange(3)}, "weights.w must be an array of floats, not an array of int64"),
        ({"w": 0.5}, "not a float"),
        ([np.ones(2)] * 2, r"weights\[1\] and weights\[0\] are one array"),
        ([np.broadcast_to(1.0, 3)], "cannot be updated in place"),
        ({}, "holds no arrays"),
    ],
)
def test_weights_that_cannot_be_updated_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        SGD(weights, 0.1)


def test_a_limit_of_0_means_no_clipping_and_a_negative_one_is_refused():
    assert clip_factor(5.0, limit=0) == clip_factor(0.0, limit=0) == 1
    for limit in (-1, float("nan")):
        with pytest.raises(InputError, match="limit must be at least 0"):
            clip_factor(5.0, limit)


def test_a_norm_of_nan_does_not_pass_as_small():
    with pytest.raises(DivergedError, match="norm is NaN"):
        clip_factor(global_norm([np.array([1, np.nan])]), 1)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("kind", [Adam, SGD])
def test_a_gradient_that_is_not_finite_changes_no_weight(kind, bad):
    weights, grads = [np.ones(2), np.ones(2)], [np.ones(2), np.array([1, bad])]
    optimizer = kind(weights, 0.1)
    with pytest.raises(DivergedError, match=r"norm is (NaN|infinite)"):
        clip_factor(global_norm(grads), 1)
    with pytest.raises(DivergedError, match=r"grads\[1\] is not finite"):
        optimizer.step(grads)
    with pytest.raises(DivergedError, match="scale is not finite"):
        optimizer.step(weights, bad)
    assert_close(weights, np.ones((2, 2)), 0)


def test_views_that_share_an_entry_are_refused_and_others_are_not():
    W = np.zeros((4, 3))
    for view in (W.T, W[1:], W.reshape(-1), W[:, 0]):
        with pytest.raises(InputError, match="views of one"):
            Adam({"a": W, "b": view})
    SGD([W[:, :1], W[:, 1:]], 1).step([np.ones((4, 1)), np.ones((4, 2))])
    assert (W == -1).all()


def test_adam_refuses_what_would_give_nan():
    with pytest.raises(InputError, match="float16"):
        Adam([np.ones(2), np.ones(2, np.float16)])
    with pytest.raises(InputError, match="betas"):
        Adam(np.ones(2), betas=(0.9, 1))


@pytest.mark.parametrize("kind", [Adam, SGD])
def test_the_quick_twin_equals_the_equations(device, xp, rng, kind):
    params = make_model(device).params
    copies = map_leaves(lambda weight: weight.copy(), dict(params))
    options = {"betas": (0.8, 0.9), "eps": 1e-3} if kind is Adam else {}
    quick, plain = kind(params, 0.1, **options), kind(copies, 0.1, **options)
    for _ in range(4):
        grads = params.zeros_like()
        grads.flat[...] = xp.asarray(rng.normal(size=grads.flat.size))
        quick.step(grads, 0.3)
        plain.step(dict(grads), 0.3)
    for name, weight in params.items():
        assert_close(weight, copies[name], 1e-14)
