import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minis2s import layers
from minis2s.backend import to_host
from tests.helpers import assert_close, assert_gradient, normal, seeds, widths


@given(tokens=widths, classes=widths, seed=seeds)
def test_softmax_gradient_matches_differences(xp, tokens, classes, seed):
    rng = np.random.default_rng(seed)
    z, dp = normal(xp, rng, tokens, classes), normal(xp, rng, tokens, classes)
    dz = layers.softmax_backward(dp, layers.softmax_forward(z)[1])
    assert_gradient(lambda: (layers.softmax_forward(z)[0] * dp).sum(), z, dz)


@given(tokens=widths, classes=widths, smoothing=st.sampled_from([0, 0.2]), seed=seeds)
def test_cross_entropy_gradient_matches_differences(xp, tokens, classes, smoothing, seed):
    rng = np.random.default_rng(seed)
    logits, dlosses = normal(xp, rng, tokens, classes), normal(xp, rng, tokens)
    targets = xp.asarray(rng.integers(classes, size=tokens))

    def forward():
        return layers.cross_entropy_forward(logits.copy(), targets, smoothing)

    dlogits = layers.cross_entropy_backward(dlosses, forward()[1])
    assert_gradient(lambda: (forward()[0] * dlosses).sum(), logits, dlogits)


def test_softmax_matches_pytorch(xp, torch, rng):
    z, dp = normal(xp, rng, 5, 7), normal(xp, rng, 5, 7)
    p, cache = layers.softmax_forward(z)
    leaf = torch.tensor(to_host(z), requires_grad=True)
    expected = leaf.softmax(dim=1)
    expected.backward(torch.tensor(to_host(dp)))
    assert_close(p, expected.detach())
    assert_close(layers.softmax_backward(dp, cache), leaf.grad)


@pytest.mark.parametrize("shape", [(5, 7), (70, 5000)], ids=["one block", "several blocks"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_cross_entropy_matches_pytorch(xp, torch, rng, shape, smoothing):
    logits, dlosses = normal(xp, rng, *shape), normal(xp, rng, shape[0])
    targets = rng.integers(shape[1], size=shape[0])
    leaf = torch.tensor(to_host(logits), requires_grad=True)
    expected = torch.nn.functional.cross_entropy(
        leaf, torch.tensor(targets), reduction="none", label_smoothing=smoothing
    )
    expected.backward(torch.tensor(to_host(dlosses)))

    losses, cache = layers.cross_entropy_forward(logits, xp.asarray(targets), smoothing)
    assert_close(losses, expected.detach())
    assert_close(layers.cross_entropy_backward(dlosses, cache), leaf.grad)


def test_extreme_logits_neither_overflow_nor_give_an_infinite_loss(xp):
    logits = xp.asarray(np.array([[1e4, 0, -1e4]], np.float32))
    assert layers.softmax_forward(logits)[0].tolist() == [[1, 0, 0]]
    assert layers.cross_entropy_forward(logits, xp.asarray(np.array([2])))[0].tolist() == [2e4]


def test_a_cache_that_became_the_gradient_cannot_be_used_again(rng):
    _, cache = layers.cross_entropy_forward(rng.random((2, 3)), np.array([0, 1]))
    layers.cross_entropy_backward(np.ones(2), cache)
    with pytest.raises(RuntimeError, match="run the forward pass again"):
        layers.cross_entropy_backward(np.ones(2), cache)
