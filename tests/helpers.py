"""Shared by the tests. The central differences here are independent of the product's checker."""

import numpy as np
import pytest
from hypothesis import strategies as st

from minis2s import ModelConfig, Seq2Seq
from minis2s.backend import array_module, to_host
from minis2s.data.examples import Examples
from minis2s.symbols import EOS, PAD, SOS
from minis2s.training.recipe import Recipe
from minis2s.training.step import Stepper

seeds = st.integers(0, 2**32 - 1)
widths = st.integers(1, 4)
ragged_lengths = st.lists(st.integers(1, 4), min_size=1, max_size=4)

# Ragged, with repeated tokens and a sentence of one word. Sorting either side is a 3-cycle.
SOURCES = [[4, 5], [6], [7, 7, 4, 8]]
TARGETS = [[4], [5, 9, 5, 6], [7, 8]]


def assert_close(actual, expected, tolerance=1e-12):
    assert to_host(actual).shape == to_host(expected).shape
    np.testing.assert_allclose(
        to_host(actual), to_host(expected), rtol=0, atol=tolerance, equal_nan=False
    )


def assert_gradient(loss, tensor, grad, step=1e-5):
    """`grad` is the gradient of `loss()` by every entry of `tensor`."""
    numeric = np.empty(tensor.shape)
    for index, value in np.ndenumerate(to_host(tensor).copy()):
        tensor[index] = value + step
        above = float(loss())
        tensor[index] = value - step
        below = float(loss())
        tensor[index] = value
        numeric[index] = (above - below) / (2 * step)
    assert_close(grad, numeric, 2e-8)


def normal(xp, rng, *shape):
    return xp.asarray(rng.standard_normal(shape))


def unwritten(like):
    """A buffer of NaN, so that a gradient which is left unwritten fails."""
    return array_module(like).full(like.shape, np.nan, like.dtype)


def make_model(device="cpu", seed=0, **changes):
    """A small float64 model with weights and biases uniform in ±1."""
    config = {
        "source_vocab_size": 9,
        "target_vocab_size": 10,
        "source_embedding": 3,
        "target_embedding": 2,
        "hidden": 4,
        "dropout": 0.0,
        "dtype": "float64",
    }
    model = Seq2Seq(ModelConfig(**config | changes), seed=seed, device=device)
    model.params.flat[...] *= 12.5
    return model


def opinionated_model(device="cpu", **changes):
    """A model whose argmax differs from sentence to sentence."""
    model = make_model(device, seed=3, hidden=8, **changes)
    model.params.flat[...] *= 2
    for name, tensor in model.params.items():
        if "bias" in name:
            tensor *= 0.1
    return model


def loss_and_gradients(model, batch, noise=None, smoothing=0.0):
    grads = model.params.zeros_like()
    grads.flat.fill(np.nan)
    loss, cache = model.forward(batch, noise, label_smoothing=smoothing)
    return loss, model.backward(cache, out=grads), cache.noise


def stepper_on(model, sources, targets, **options):
    examples = Examples(zip(sources, targets, strict=True))
    return Stepper(model, Recipe(**options), examples)


def assert_same_as_pytorch(loss, grads, expected, twin):
    expected.backward()
    assert_close(loss.smoothed / loss.tokens, expected.detach(), 1e-9)
    for name, parameter in twin.named_parameters():
        assert_close(grads[name], parameter.grad, 1e-9)


def padded(sentences, extra=0):
    """[length, batch] ids, framed by <sos> and <eos>."""
    length = max(map(len, sentences)) + extra
    return np.array([[SOS, *s, EOS] + [PAD] * (length - len(s)) for s in sentences]).T


FULL = pytest.mark.full  # a case that only `make test-full` runs


def sampled(cases, quick):
    """Parameters of a test. `make test` runs those in `quick`, and `make test-full` runs all."""
    cases = list(cases)
    assert all(case in cases for case in quick)
    marks = [() if case in quick else FULL for case in cases]
    values = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*own, marks=mark) for own, mark in zip(values, marks, strict=True)]
