"""The whole model against central differences and against PyTorch."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minis2s import SGD, Adam
from minis2s.backend import to_host
from minis2s.layers.packing import plan_packing
from tests.helpers import (
    SOURCES,
    TARGETS,
    assert_close,
    assert_gradient,
    assert_same_as_pytorch,
    loss_and_gradients,
    make_model,
    opinionated_model,
    seeds,
    stepper_on,
)

sentences = st.lists(st.integers(4, 5), min_size=1, max_size=3)
small = st.integers(1, 2)


@pytest.mark.parametrize("teacher_forcing", [0, 0.5, 1])
@settings(max_examples=5)
@given(
    pairs=st.lists(st.tuples(sentences, sentences), min_size=1, max_size=3),
    shape=st.tuples(st.integers(1, 3), small, small, small),
    dropout=st.sampled_from([0, 0.3]),
    seed=seeds,
)
@example(pairs=[([4], [5])], shape=(1, 2, 1, 2), dropout=0.3, seed=0)
@example(
    pairs=[([4, 4], [5]), ([5], [4, 5, 4]), ([5, 4, 5], [4, 4])],
    shape=(2, 2, 3, 1),
    dropout=0.3,
    seed=1,
)
def test_every_gradient_matches_differences(device, teacher_forcing, pairs, shape, dropout, seed):
    sizes = dict(
        zip(["layers", "hidden", "source_embedding", "target_embedding"], shape, strict=True)
    )
    model = make_model(
        device, seed, source_vocab_size=6, target_vocab_size=7, dropout=dropout, **sizes
    )
    batch = model.batch(*zip(*pairs, strict=True))
    noise = model.noise(batch, seed, teacher_forcing=teacher_forcing)
    _, grads, replay = loss_and_gradients(model, batch, noise)
    for name, tensor in model.params.items():
        assert_gradient(lambda: model.forward(batch, replay)[0].mean, tensor, grads[name])


def stepwise_loss(torch, rivals, twin, noise):
    """The loss in PyTorch, one sentence, step and layer at a time, with our masks and coins."""

    def step(side, token, state, masks, row):
        x, new = side.embedding.weight[token][None], []
        for layer, mask in enumerate(masks):
            x = x if mask is None else x * torch.tensor(to_host(mask)[row])
            new.append(torch.lstm_cell(x, state[layer], *side.rnn.all_weights[layer]))
            x = new[-1][0]
        return new

    def rows_of(sentences, extra):
        packing = plan_packing(np.array([len(sentence) + extra for sentence in sentences]))
        return [rows.tokens.start + packing.inverse for rows in packing.steps]  # [t][b]

    source_rows, target_rows, losses = rows_of(SOURCES, 2), rows_of(TARGETS, 1), []
    zero = torch.zeros(1, twin.encoder.rnn.hidden_size, dtype=torch.float64)
    for b, (source, target) in enumerate(zip(*map(rivals.framed, (SOURCES, TARGETS)), strict=True)):
        state = [(zero, zero)] * twin.encoder.rnn.num_layers
        for t, token in enumerate(source):
            state = step(twin.encoder, token, state, noise.source_masks, source_rows[t][b])
        best = None
        for t, token in enumerate(target[:-1]):
            fed = best if t in noise.free_steps else token
            state = step(twin.decoder, fed, state, noise.target_masks, target_rows[t][b])
            logits = twin.decoder.fc_out(state[-1][0][0])
            losses.append(torch.nn.functional.cross_entropy(logits, target[t + 1]))
            best = logits.argmax()
    return torch.stack(losses).mean()


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("free_steps", [(), (1,), (2, 3), (1, 2, 3, 4)])
def test_pytorch_agrees_under_the_same_coins_and_masks(device, torch, rivals, free_steps, dropout):
    model = opinionated_model(device, dropout=dropout)
    batch = model.batch(SOURCES, TARGETS)
    noise = model.noise(batch, 0)._replace(free_steps=free_steps)
    twin = rivals.TorchSeq2Seq.like(model)
    loss, grads, _ = loss_and_gradients(model, batch, noise)
    assert_same_as_pytorch(loss, grads, stepwise_loss(torch, rivals, twin, noise), twin)


@pytest.mark.parametrize("rival", ["packed", "dense", "tutorial forced", "tutorial free"])
def test_the_benchmarks_rivals_compute_our_loss(device, rivals, rival):
    model = opinionated_model(device)
    # The padded rivals read the source's padding, so they get sources that have none.
    sources = SOURCES if rival == "packed" else [[4, 5], [6, 6], [8, 7]]
    forcing = 0 if rival == "tutorial free" else 1
    batch = model.batch(sources, TARGETS)
    loss, grads, _ = loss_and_gradients(model, batch, model.noise(batch, teacher_forcing=forcing))

    twin = rivals.TorchSeq2Seq.like(model)
    options = {"teacher_forcing": forcing} if "tutorial" in rival else {}
    expected = getattr(rivals, f"{rival.split()[0]}_loss")(twin, sources, TARGETS, **options)
    assert_same_as_pytorch(loss, grads, expected, twin)


@pytest.mark.parametrize("kind", [Adam, SGD])
@pytest.mark.parametrize("clip", [0.1, 1e3], ids=["clipped", "within the limit"])
def test_pytorch_reaches_the_same_weights(device, torch, rivals, kind, clip):
    model = make_model(device)
    twin = rivals.TorchSeq2Seq.like(model)
    options = {"optimizer": kind.__name__.lower(), "lr": 0.05, "clip": clip, "teacher_forcing": 1}
    ours = stepper_on(model, SOURCES, TARGETS, **options)
    theirs = getattr(torch.optim, kind.__name__)(twin.parameters(), 0.05)
    for step in range(6):
        sources, targets = SOURCES[step % 3 :], TARGETS[step % 3 :]
        ours.step(range(step % 3, 3))

        theirs.zero_grad()
        rivals.packed_loss(twin, sources, targets).backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), clip)
        assert (norm > clip) == (clip < 1)
        theirs.step()
    for name, parameter in twin.named_parameters():
        assert_close(model.params[name], parameter.detach(), 1e-9)
