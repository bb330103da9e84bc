"""Every combination of cell, direction and attention; tied weights and label smoothing."""

from itertools import product

import pytest

from minis2s import InputError
from minis2s.backend import to_host
from tests.helpers import (
    SOURCES,
    TARGETS,
    assert_close,
    assert_gradient,
    assert_same_as_pytorch,
    loss_and_gradients,
    make_model,
    opinionated_model,
    padded,
)

COMBINATIONS = list(product(["lstm", "gru", "rnn"], [False, True], ["none", "dot", "additive"]))


@pytest.fixture(params=COMBINATIONS, ids=lambda parts: "-".join(map(str, parts)))
def architecture(request):
    return dict(zip(["cell", "bidirectional", "attention"], request.param, strict=True))


def assert_all_gradients(model, smoothing=0.0):
    batch = model.batch([[4, 4], [5], [5, 4, 5]], [[5], [4, 5, 4], [4, 4]])
    noise = model.noise(batch, 0)._replace(free_steps=(2,))
    _, grads, replay = loss_and_gradients(model, batch, noise, smoothing)

    def loss():
        loss, _ = model.forward(batch, replay, label_smoothing=smoothing)
        return loss.smoothed / loss.tokens

    for name, tensor in model.params.items():
        assert_gradient(loss, tensor, grads[name])


NARROW = {"source_vocab_size": 6, "target_vocab_size": 6, "source_embedding": 1, "hidden": 2}


def test_every_gradient_matches_differences(device, architecture):
    layers = 2 if architecture["cell"] == "rnn" else 1  # depth is the same code for every cell
    assert_all_gradients(make_model(device, **NARROW, **architecture, layers=layers, dropout=0.2))


@pytest.mark.parametrize("attention", ["none", "dot"])
def test_tied_scaled_and_smoothed_gradients_match_differences(device, attention):
    options = {"attention": attention, "tie_weights": True, "embedding_scale": 1.5, "layers": 1}
    assert_all_gradients(make_model(device, **NARROW, **options, dropout=0.2), smoothing=0.2)


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "tied, scaled and smoothed"])
def test_pytorch_gives_the_same_loss_and_gradients(device, rivals, architecture, extras):
    options = {"tie_weights": True, "target_embedding": 4, "embedding_scale": 1.5} if extras else {}
    model, smoothing = make_model(device, **architecture, **options), 0.2 * extras
    twin = rivals.TorchSeq2Seq.like(model)
    loss, grads, _ = loss_and_gradients(model, model.batch(SOURCES, TARGETS), None, smoothing)
    unsmoothed = rivals.packed_loss(twin, SOURCES, TARGETS)
    assert loss.mean == pytest.approx(unsmoothed.item(), abs=1e-9, rel=0)
    assert_same_as_pytorch(loss, grads, rivals.packed_loss(twin, SOURCES, TARGETS, smoothing), twin)


def test_stepping_one_sentence_equals_the_padded_batch(device, architecture):
    model, target = opinionated_model(device, **architecture), padded(TARGETS)
    outputs = to_host(model(padded(SOURCES, extra=2), target, teacher_forcing_ratio=0))
    for b, source in enumerate(SOURCES):
        tokens, state = target[0, :1], model.encoder(padded([source]))
        for expected in outputs[1:, b]:
            logits, *state = model.decoder(tokens, *state)
            assert_close(logits[0], expected)
            tokens = logits.argmax(axis=1)


def test_float32_stays_float32(device, architecture):
    model = make_model(device, **architecture, dtype="float32", dropout=0.2, embedding_scale=2.0)
    batch = model.batch(SOURCES, TARGETS)
    loss, cache = model.forward(batch, model.noise(batch, 0), label_smoothing=0.1)
    tops = [side.steps[-1][-1].cell_cache[0] for side in (cache.encoder.side, cache.decoder.side)]
    arrays = [loss.smoothed, *tops, cache.decoder.output.x]
    assert {array.dtype.name for array in arrays} == {"float32"}


def test_weights_of_different_widths_cannot_be_tied():
    with pytest.raises(InputError, match="as wide as the hidden state, 4, not 2"):
        make_model(tie_weights=True)


def test_a_state_without_its_memory_is_refused():
    model = make_model(attention="dot")
    with pytest.raises(InputError, match="needs h and c and keys and values and mask"):
        model.decoder(padded(TARGETS)[0], *model.encoder(padded(SOURCES))[:2])
