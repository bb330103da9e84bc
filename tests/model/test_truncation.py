"""Truncated BPTT against PyTorch with detached states."""

import pytest

from minis2s import InputError
from minis2s.backend import leaves, to_host
from tests.helpers import (
    SOURCES,
    TARGETS,
    assert_close,
    assert_same_as_pytorch,
    loss_and_gradients,
    make_model,
    sampled,
)
from tests.model.test_architectures import architecture  # noqa: F401

LONGEST = 6  # steps: the longest source has 4 words, <sos> and <eos>


def truncated(model, steps, sources=SOURCES, targets=TARGETS):
    loss, cache = model.forward(model.batch(sources, targets))
    grads = model.params.zeros_like()
    grads.flat.fill(float("nan"))
    return loss, model.backward(cache, out=grads, truncate=steps)


@pytest.mark.parametrize("steps", sampled([1, 2, 3], [2]))
def test_pytorch_with_detached_states_agrees(device, torch, architecture, steps):  # noqa: F811
    """The sources have 4, 3 and 6 steps, so a reverse layer's cuts are not at the same tokens."""
    from tests.model.stepwise import Stepwise

    model = make_model(device, **architecture)
    loss, grads = truncated(model, steps)
    twin = Stepwise(model, steps)
    assert_same_as_pytorch(loss, grads, twin.loss(SOURCES, TARGETS), twin)


def test_a_chunk_that_holds_every_sentence_changes_nothing(device):
    model = make_model(device, bidirectional=True)
    _, whole, _ = loss_and_gradients(model, model.batch(SOURCES, TARGETS))
    for steps in (LONGEST, LONGEST + 1, 10**20):
        assert_close(truncated(model, steps)[1].flat, whole.flat, 0)
    assert abs(to_host(truncated(model, LONGEST - 1)[1].flat - whole.flat)).max() > 1e-4


def test_the_context_is_not_a_cut_and_only_the_last_chunk_gets_its_gradient(device):
    """The encoder reads <sos> 4 | 5 6 | 7 <eos>."""
    _, grads = truncated(make_model(device), 2, [[4, 5, 6, 7]], [[4]])
    reached = to_host(grads["encoder.embedding.weight"]).any(axis=1)
    assert reached[4:8].tolist() == [False, False, False, True]


def test_the_forward_pass_is_left_as_it_was(device):
    model = make_model(device, attention="dot")
    batch = model.batch(SOURCES, TARGETS)
    (_, cut), (_, whole) = model.forward(batch), model.forward(batch)
    model.backward(cut, truncate=2)
    steps = ([list(loop) for loop in cache.decoder.side.steps] for cache in (cut, whole))
    for arrays in zip(*map(leaves, steps), strict=True):
        assert_close(*arrays, 0)
    assert truncated(model, 2)[0].mean == model.forward(batch)[0].mean


@pytest.mark.parametrize("steps", [-1, float("nan"), float("inf")])
def test_an_impossible_length_is_refused(steps):
    with pytest.raises(InputError, match="truncate must be"):
        truncated(make_model(), steps)
