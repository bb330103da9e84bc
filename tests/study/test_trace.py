import itertools

import numpy as np
import pytest

import minis2s
from minis2s.backend import array_module, to_host
from minis2s.study import replay
from minis2s.study.trace import traces
from tests.helpers import assert_close, assert_gradient, padded
from tests.study.conftest import speller

SOURCE, TARGET = "abca", "fd"


def batch_of(translator):
    encode = translator.source_vocab.encode
    return translator.model.batch([encode(SOURCE)], [encode(TARGET)])


def nudged_loss(translator, side, state, nudges, token=None):
    """A function for the loss with nudges (layers, steps, H) added to one state, as it is made."""
    model, part = translator.model, getattr(translator.model, side)
    part = part.side
    cell, (layers, steps, _) = part.cell, nudges.shape
    backwards = [row % 2 and side == "encoder" and model.config.bidirectional for row in range(9)]
    order = [(row, -1 - t if backwards[row] else t) for row in range(layers) for t in range(steps)]
    places = itertools.cycle(order)

    def forward(zx, zh, previous):
        (h, *c), cache = cell.forward(zx, zh, previous)
        xp = array_module(h)
        nudge = xp.asarray(nudges[next(places)])
        if state == "h":
            return (h + nudge, *c), cache
        return (cache.o * xp.tanh(c[0] + nudge), c[0] + nudge), cache

    def loss():
        part.cell = cell._replace(forward=forward)
        losses = to_host(model.forward(batch_of(translator))[1].loss.unsmoothed)
        part.cell = cell
        return losses.sum() if token is None else losses[token]

    return loss


@pytest.mark.parametrize("token", [None, 1])
def test_dh_and_dc_equal_finite_differences_on_the_states(translator, token):
    found = minis2s.trace(translator, SOURCE, TARGET, token=token)
    for side, state in itertools.product(("encoder", "decoder"), translator.model.cell.states):
        gradient = getattr(found, side).gradients[state]
        nudges = np.zeros_like(gradient)
        assert np.abs(gradient).max() > 1e-4
        assert_gradient(nudged_loss(translator, side, state, nudges, token), nudges, gradient)


def test_the_traces_of_single_tokens_add_up_to_the_whole(translator):
    whole = minis2s.trace(translator, SOURCE, TARGET)
    singles = [minis2s.trace(translator, SOURCE, TARGET, token=k) for k in range(3)]
    for side, kind in itertools.product(("encoder", "decoder"), ("gradients", "carried")):
        for name, array in getattr(getattr(whole, side), kind).items():
            assert_close(sum(getattr(getattr(s, side), kind)[name] for s in singles), array)
    assert not singles[0].decoder.gradients["h"][:, 1:].any()


@pytest.mark.parametrize("entries", [1, 10**9])
def test_copies_in_one_batch_are_traced_as_each_would_be_alone(translator, monkeypatch, entries):
    monkeypatch.setattr(replay, "BATCH_ENTRIES", entries)
    encode = translator.source_vocab.encode
    together = traces(replay.Replay(translator, encode(SOURCE), encode(TARGET)), np.eye(3))
    for token, found in zip(range(3), together, strict=True):
        alone = minis2s.trace(translator, SOURCE, TARGET, token=token)
        assert_close(found.encoder.carried["h"], alone.encoder.carried["h"])
        assert_close(found.losses, alone.losses)
        assert_close(found.probabilities, alone.probabilities)


def test_a_trace_holds_the_ordinary_forward_pass(translator):
    model, found = translator.model, minis2s.trace(translator, SOURCE, TARGET)
    assert found.encoder.tokens == ["<sos>", *SOURCE, "<eos>"]
    assert (found.decoder.tokens, found.targets) == (["<sos>", *TARGET], [*TARGET, "<eos>"])
    assert_close(found.losses.sum(), model.forward(batch_of(translator))[0].total)
    assert_close(found.probabilities.sum(axis=1), np.ones(3))
    context = model.encoder(padded([translator.source_vocab.encode(SOURCE)]))
    assert_close(found.decoder.values["h_prev"][:, 0], context[0][:, 0])
    if model.config.attention == "none":
        assert found.attention is None
        assert_close(found.encoder.values["h"][:, -1], context[0][:, 0])
    else:
        assert found.attention.shape == (3, 6)
        assert_close(found.attention.sum(axis=1), np.ones(3))


def test_the_gates_gradients_add_up_to_those_of_the_biases():
    translator = speller()
    found = minis2s.trace(translator, SOURCE, TARGET).encoder
    grads = translator.model.backward(translator.model.forward(batch_of(translator))[1])
    summed = np.concatenate([found.gradients[f"z{gate}"][1].sum(axis=0) for gate in "ifgo"])
    assert_close(summed / 3, grads["encoder.rnn.bias_ih_l1"])
    assert_close(found.values["f"], 1 / (1 + np.exp(-found.values["zf"])))


def test_the_token_that_was_fed_is_the_argmax_without_teacher_forcing():
    translator = speller()
    found = minis2s.trace(translator, SOURCE, "fdaab", teacher_forcing=0)
    best = [translator.target_vocab.tokens[k] for k in found.probabilities.argmax(axis=1)]
    assert found.decoder.tokens[1:] == best[:-1] != list("fdaab")


def test_without_a_target_the_models_own_translation_is_traced(trained_run):
    translator = minis2s.load(trained_run)
    before = translator.model.params.flat.copy()
    assert minis2s.trace(translator, "One, two.").targets == ["eins", ", ", "zwei", "! ", "<eos>"]
    assert (translator.model.params.flat == before).all()


@pytest.mark.parametrize(("source", "token", "cause"), [(" ", None, "blank"), ("a", 3, "0 to 2")])
def test_what_cannot_be_traced_is_refused(source, token, cause):
    with pytest.raises(minis2s.InputError, match=cause):
        minis2s.trace(speller(), source, TARGET, token=token)
