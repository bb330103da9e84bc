import itertools
import pickle

import numpy as np
import pytest

import minis2s
from minis2s.backend import array_module, to_host
from tests.helpers import assert_close, assert_gradient, padded, sampled
from tests.study.conftest import STUDENTS, speller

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


@pytest.mark.parametrize("token", sampled([None, 1], [1]))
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


def assert_same_arrays(found, expected):
    """`found` has all of `expected`'s arrays, and may have more."""
    for side, kind in itertools.product(("encoder", "decoder"), ("values", "gradients", "carried")):
        for name, array in getattr(getattr(expected, side), kind).items():
            assert_close(getattr(getattr(found, side), kind)[name], array, 1e-11)


def test_a_path_a_translator_and_a_model_with_ids_give_the_same_trace(trained_run):
    translator = minis2s.load(trained_run)
    expected = minis2s.trace(translator=translator, source="One, two.", target="eins")
    source = translator.source_vocab.encode("One, two.")
    target = translator.target_vocab.encode("eins")
    assert_same_arrays(minis2s.trace(str(trained_run), "One, two.", "eins"), expected)
    by_ids = minis2s.trace(translator.model, np.array(source), target, token=None)
    assert_same_arrays(by_ids, expected)
    assert by_ids.encoder.tokens == ["<sos>", *map(str, source), "<eos>"]


def test_a_trace_displays_as_a_short_summary():
    found = minis2s.trace(speller(), "abc" * 50, TARGET)
    assert f"{found.losses.sum():.4g}" in repr(found)
    assert "(2, 152, 4)" in repr(found.encoder)
    assert len(repr(found)) + len(repr(found.encoder)) < 800


def test_the_embeddings_gradients_add_up_to_the_tables(translator):
    found = pickle.loads(pickle.dumps(minis2s.trace(translator, SOURCE, TARGET)))
    grads = translator.model.backward(translator.model.forward(batch_of(translator))[1], dlosses=1)
    for side in ("encoder", "decoder"):
        traced, dtable = getattr(found, side), grads[f"{side}.embedding.weight"]
        summed = np.zeros(dtable.shape)
        ids = [translator.source_vocab.tokens.index(token) for token in traced.tokens]
        np.add.at(summed, ids, traced.dembeddings)
        assert_close(summed, dtable)


def test_with_truncation_nothing_is_carried_across_a_cut():
    translator = speller(bidirectional=True, attention="dot")
    whole = minis2s.trace(translator, "abcab", "fdfd")
    found = minis2s.trace(translator, "abcab", "fdfd", truncate=np.int64(3))
    assert_close(found.losses, whole.losses)
    for state in "hc":
        onward, reverse = found.encoder.carried[state][:2].any(axis=2)
        assert np.flatnonzero(~onward).tolist() == [2, 5]
        assert np.flatnonzero(~reverse).tolist() == [1, 4]
        assert np.flatnonzero(~found.decoder.carried[state][0].any(axis=1)).tolist() == [2, 4]


@pytest.mark.usefixtures("own_cells")
@pytest.mark.parametrize("cell", STUDENTS)
def test_a_students_lstm_has_the_same_trace_as_ours(cell):
    ours, theirs = speller(bidirectional=True), speller(cell=cell, bidirectional=True)
    if cell == "i, f, o, g":
        for name, tensor in theirs.model.params.items():
            if ".rnn." in name:
                tensor[...] = tensor[np.r_[0:8, 12:16, 8:12]]
    assert_same_arrays(minis2s.trace(theirs, SOURCE, TARGET), minis2s.trace(ours, SOURCE, TARGET))


@pytest.mark.usefixtures("own_cells")
def test_a_students_wrong_gradients_stay_in_the_trace():
    ours = minis2s.trace(speller(), SOURCE, TARGET).decoder.gradients
    theirs = minis2s.trace(speller(cell="forgets f"), SOURCE, TARGET).decoder.gradients
    assert_close(theirs["c"][-1, -1], ours["c"][-1, -1])
    assert_close(theirs["c_prev"], theirs["c"])
    assert not np.allclose(theirs["c_prev"], ours["c_prev"])


@pytest.mark.usefixtures("own_cells")
@pytest.mark.parametrize("cell", ["forget bias", "clipped"])
def test_a_cell_that_is_nearly_an_lstm_is_not_taken_for_one(cell):
    assert "f" not in minis2s.trace(speller(cell=cell), SOURCE, TARGET).encoder.values


@pytest.mark.usefixtures("own_cells")
def test_the_steps_shares_add_up_to_the_gradient_of_a_cells_own_weight():
    translator = speller(cell="normalised")
    found = minis2s.trace(translator, SOURCE, TARGET)
    grads = translator.model.backward(translator.model.forward(batch_of(translator))[1], dlosses=1)
    assert found.encoder.dweights["gain"].shape == (2, 6, 4)
    expected = grads.tree.encoder.side.recurrent[1].cell["gain"]
    assert_close(found.encoder.dweights["gain"][1].sum(axis=0), expected)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"source": " "}, "blank"),
        ({"source": None}, "a string or a list of ids, not None"),
        ({"source": ["a"]}, "whole number, not 'a'"),
        ({"source": [[4, 5]]}, "whole number"),
        ({"target": 4}, "a string or a list of ids, not 4"),
        ({"target": [4, 99]}, "99 is outside the vocabulary"),
        ({"token": 3}, "0 to 2"),
        ({"token": "f"}, "whole number"),
        ({"truncate": -1}, "at least 0"),
        ({"truncate": 1.5}, "whole number"),
        ({"seed": "0"}, "whole number"),
        ({"teacher_forcing": None}, "must be a number"),
        ({"translator": {}}, "a Translator or a Seq2Seq, not {}"),
        ({"translator": speller().model}, "no vocabulary"),
    ],
)
def test_what_cannot_be_traced_is_refused(changes, cause):
    with pytest.raises(minis2s.InputError, match=cause):
        minis2s.trace(**{"translator": speller(), "source": "a", "target": TARGET} | changes)
