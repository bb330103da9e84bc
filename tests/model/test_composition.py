"""The model is the public layers, called in a row, and a reader can change it."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from minis2s import SGD, Adam, InputError, layers
from minis2s.backend import leaves
from minis2s.diagnosis.frozen import freeze_batch
from minis2s.layers import attention
from minis2s.model import feeding, seq2seq, side
from minis2s.training import gradients
from tests.helpers import (
    SOURCES,
    TARGETS,
    assert_close,
    make_model,
    opinionated_model,
    sampled,
    stepper_on,
)

ARCHITECTURE = Path(__file__).parents[2] / "docs/architecture.md"
DIFFS = re.findall(r"```diff\n(.*?)```", ARCHITECTURE.read_text("utf-8"), re.DOTALL)


def calls_of_a_step(model):
    """The chain of the package's functions that leads to each call."""
    batch, optimizer, chains = model.batch(SOURCES, TARGETS), Adam(model.params), set()
    noise = model.noise(batch, 0)._replace(free_steps=(2,))

    def record(frame, event, _):
        chain = []
        while event == "call" and frame and frame.f_globals["__name__"].startswith("minis2s."):
            chain.append(frame.f_code)
            frame = frame.f_back
        chains.add(tuple(chain))

    sys.setprofile(record)
    try:
        optimizer.step(model.backward(model.forward(batch, noise)[1]))
    finally:
        sys.setprofile(None)
    return [chain for chain in chains if chain]


def test_a_step_calls_the_public_layers_and_is_short_enough_to_read():
    chains = calls_of_a_step(make_model(dropout=0.5))
    called = {chain[0] for chain in chains}
    for layer in ("embedding", "dropout", "recurrent", "lstm", "linear", "cross_entropy"):
        assert getattr(layers, f"{layer}_forward").__code__ in called
        assert getattr(layers, f"{layer}_backward").__code__ in called
    assert max(len(chain) for chain in chains if chain[0].co_name == "lstm_forward") <= 7

    files = {Path(code.co_filename) for code in called}
    files = {file for file in files if file.exists() and file.parent.name != "backend"}
    files = {file for file in files if file.name not in ("door.py", "errors.py")}  # only checks
    assert len(files) <= 11
    assert sum(len(file.read_text("utf-8").splitlines()) for file in files) <= 1200


def edited(module, diffs):
    """The names of a module that has these changes. Each is a diff with one block of lines."""
    source = Path(module.__file__).read_text("utf-8")
    for lines in map(str.splitlines, diffs):
        before, after = ("\n".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert source.count(before) == 1
        source = source.replace(before, after)
    exec(source, names := {"__name__": module.__name__})
    return names


def edit_side(monkeypatch, diffs):
    monkeypatch.setattr(seq2seq, "Side", edited(side, diffs)["Side"])


def with_edits(monkeypatch, diffs):
    edit_side(monkeypatch, diffs)
    return freeze_batch(make_model(dropout=0.25, hidden=2), teacher_forcing=0.5, seed=0)


def test_the_manuals_residual_connection_needs_both_of_its_lines(monkeypatch):
    forward, backward, _ = DIFFS
    plain, half_done = with_edits(monkeypatch, []), with_edits(monkeypatch, [forward])
    assert abs(half_done.loss() - plain.loss()) > 0.01
    assert not half_done.check().ok
    assert with_edits(monkeypatch, [forward, backward]).check().ok


@pytest.mark.parametrize("forcing", sampled([0, 0.5, 1], [0.5]))
def test_the_manuals_score_is_right_and_trains_at_any_teacher_forcing(monkeypatch, cli, forcing):
    cosine = edited(attention, DIFFS[2:])["ATTENTIONS"]["cosine"]
    options = "--attention", "cosine", "--teacher-forcing", forcing, "--hidden", 2, "--layers", 1
    assert cli("gradcheck", *options).status == 2  # no score has that name yet
    monkeypatch.setitem(attention.ATTENTIONS, "cosine", cosine)
    assert cli("gradcheck", *options).status == 0

    model = make_model(attention="cosine")
    stepper = stepper_on(model, SOURCES, TARGETS, teacher_forcing=forcing, lr=0.05)
    losses = [stepper.step(range(3)).loss for _ in range(60)]
    assert losses[-1] < losses[0] / 2


def forgotten_state(monkeypatch):
    wrong = edited(feeding, ["-        _, state, cache = decoder\n+        _, _, cache = decoder"])
    monkeypatch.setattr(seq2seq, "feed_decoder", wrong["feed_decoder"])


def shifted_masks(monkeypatch):
    right = gradients._rows_within
    monkeypatch.setattr(gradients, "_rows_within", lambda *given: right(*given)[::-1])


def overwritten_part(monkeypatch):
    right = gradients.Gradients.forward_and_backward
    wrong = lambda self, *given, add: right(self, *given)  # noqa: E731
    monkeypatch.setattr(gradients.Gradients, "forward_and_backward", wrong)


def reversed_rows(monkeypatch):
    monkeypatch.setattr(feeding, "concatenate", lambda parts: np.concatenate(parts[::-1]))


@pytest.mark.parametrize("spoil", [reversed_rows, forgotten_state, shifted_masks, overwritten_part])
def test_gradcheck_runs_argmax_feeding_and_the_parts_of_a_batch(monkeypatch, cli, spoil):
    spoil(monkeypatch)
    ran = cli("gradcheck", "--hidden", 2, "--layers", 1, "--json")
    assert ran.status == 1
    assert '"wrong"' in ran.out


@pytest.mark.parametrize("attention", ["none", "dot", "additive"])
def test_the_joined_cache_of_argmax_feeding_is_that_of_one_call(device, attention):
    model = opinionated_model(device, attention=attention, dropout=0.3)
    batch = model.batch(SOURCES, TARGETS)
    _, joined = model.forward(batch, model.noise(batch, 0)._replace(free_steps=(1, 2, 4)))
    _, whole = model.forward(batch, joined.noise)
    assert (joined.noise.fed != batch.inputs).any()
    caches = ([one.decoder, list(map(list, one.decoder.side.steps))] for one in (joined, whole))
    for one, other in zip(*map(leaves, caches), strict=True):
        if hasattr(one, "shape"):
            assert_close(one, other)


def assign(model, grads):
    model.params["decoder.fc_out.bias"] = grads["decoder.fc_out.bias"]


def subtract_by_hand(model, grads):
    for name, weight in model.params.items():
        weight -= 0.1 * grads[name]


CHANGES = {
    "adam": lambda model, grads: Adam(model.params).step(grads),
    "sgd": lambda model, grads: SGD(model.params, 0.1).step(grads),
    "load": lambda model, grads: model.params.load(grads),
    "assign": assign,
    "by hand": subtract_by_hand,
    "as a dict": lambda model, grads: Adam(dict(model.params)).step(dict(grads)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_cache_from_before_the_weights_changed_is_refused(device, change):
    model = make_model(device if change not in ("by hand", "as a dict") else "cpu")
    batch = model.batch(SOURCES, TARGETS)
    (_, first), (_, second) = model.forward(batch), model.forward(batch)
    CHANGES[change](model, model.backward(first))
    with pytest.raises(RuntimeError, match="the weights have changed"):
        model.backward(second)


def test_the_gradients_of_two_caches_add_up_in_one_buffer(device):
    model = make_model(device)
    batches = [model.batch(SOURCES[k:], TARGETS[k:]) for k in (0, 1)]
    (_, first), (_, second) = map(model.forward, batches)
    grads = model.backward(second, out=model.backward(first), add=True)
    alone = [model.backward(model.forward(batch)[1]).flat for batch in batches]
    assert_close(grads.flat, alone[0] + alone[1])


def test_dlosses_of_the_wrong_shape_leave_the_cache_unused(xp, device):
    model = make_model(device)
    _, cache = model.forward(model.batch(SOURCES, TARGETS))
    with pytest.raises(InputError, match=r"dlosses must be an array of shape \(10,\), not \(3,\)"):
        model.backward(cache, dlosses=xp.ones(3))
    assert model.backward(cache, dlosses=xp.ones(10)).flat.any()
