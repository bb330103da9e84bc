"""A batch with spare rows has the loss and the gradients of the exact batch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minis2s.backend import to_device, to_host
from minis2s.model.batch import framed, pack_batch
from tests.helpers import assert_close, loss_and_gradients, opinionated_model, seeds

sentences = st.lists(st.integers(4, 8), min_size=1, max_size=4)


def some_room(lengths, rng):
    """At least the rows that each sentence needs, the longest first."""
    return np.sort(lengths + rng.integers(3, size=len(lengths)))[::-1]


@pytest.mark.parametrize("attention", ["none", "dot", "additive"])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@settings(max_examples=6)
@given(
    pairs=st.lists(st.tuples(sentences, sentences), min_size=1, max_size=4),
    smoothing=st.sampled_from([0, 0.1]),
    forcing=st.sampled_from([0, 0.5, 1]),
    seed=seeds,
)
def test_spare_rows_change_no_loss_and_no_gradient(
    device, xp, cell, bidirectional, attention, pairs, smoothing, forcing, seed
):
    options = {"cell": cell, "bidirectional": bidirectional, "attention": attention}
    model, rng = opinionated_model(device, **options, dropout=0.2), np.random.default_rng(seed)
    model.params.flat[...] *= 0.5  # so that a plain RNN's gradients stay near 1
    sources, targets = map(framed, zip(*pairs, strict=True))
    source_room = some_room(np.array([len(source) for source in sources]), rng)
    target_room = some_room(np.array([len(target) - 1 for target in targets]), rng)
    exact = to_device(xp, pack_batch(sources, targets, model.config))
    roomy = to_device(xp, pack_batch(sources, targets, model.config, source_room, target_room))

    results = []
    for batch in (exact, roomy):
        noise = model.noise(batch, seed, teacher_forcing=forcing)
        results.append(loss_and_gradients(model, batch, noise, smoothing))
    (loss, grads, noise), (roomy_loss, roomy_grads, roomy_noise) = results
    assert roomy_loss.tokens == loss.tokens
    assert_close(roomy_loss.total / loss.tokens, loss.total / loss.tokens, 1e-12)
    assert_close(roomy_loss.smoothed / loss.tokens, loss.smoothed / loss.tokens, 1e-12)
    assert_close(roomy_grads.flat, grads.flat, 1e-12)
    real = to_host(roomy.packing.real) == 1
    assert to_host(roomy_noise.fed)[real].tolist() == to_host(noise.fed).tolist()
