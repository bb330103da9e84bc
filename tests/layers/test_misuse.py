"""A caller may change any array but the weights, and what a layer cannot use is refused."""

import gc
import tracemalloc

import numpy as np
import pytest

from minis2s import InputError, layers
from minis2s.backend import leaves
from minis2s.symbols import EOS, PAD, SOS
from tests.helpers import assert_close, make_model, normal

CELLS = {"lstm": layers.LSTM, "gru": layers.GRU, "rnn": layers.RNN}
NAMES = [name.removesuffix("_forward") for name in layers.__all__ if name.endswith("_forward")]


def passes(name, xp, device):
    """A layer's arguments but its weights, its results, and a function for its gradients."""
    rng = np.random.default_rng(0)
    forward, backward = (getattr(layers, f"{name}_{way}") for way in ("forward", "backward"))

    def draw(*shape):
        return normal(xp, rng, *shape)

    if name == "recurrent":
        weights = layers.recurrent_weights(2, 3, layers.GRU, rng, device=device)
        given = *layers.pack(draw(4, 3, 2), [2, 1, 4]), (draw(3, 3),)
        *results, cache = forward(*given, weights, layers.GRU)
        rest = draw(7, 3), (draw(3, 3),), cache, weights, layers.GRU, layers.zeros_like(weights)
        return given, results, lambda: (backward(*rest), rest[-1])

    ids, cell = xp.asarray(np.array([2, 0, 2])), CELLS.get(name, layers.LSTM)
    linear, table = layers.linear_weights(2, 4, rng, device=device), draw(3, 2)
    step = *draw(2, 3, 2 * len(cell.gates)), tuple(draw(len(cell.states), 3, 2))
    given, weights = {
        "linear": ([draw(3, 2)], [linear]),
        "embedding": ([ids], [table]),
        "dropout": ([draw(3, 2), draw(3, 2)], []),
        "softmax": ([draw(3, 2)], []),
        "cross_entropy": ([draw(3, 4), ids], []),
        "dot": ([draw(2, 3, 4), draw(2, 5, 4)], []),
        "additive": ([draw(2, 3, 4), draw(2, 5, 4)], [draw(4)]),
        "attention": ([draw(2, 3, 5), draw(2, 5, 4), xp.ones((2, 5), bool)], []),
        **dict.fromkeys(CELLS, (step, [])),
    }[name]
    before = [array.copy() for array in leaves(given)]
    y, cache = forward(*given, *weights)
    for array, original in zip(leaves(given), before, strict=True):
        assert_close(array, original, 0)
    dy = tuple(draw(len(y), 3, 2)) if name in CELLS else draw(*y.shape)
    grads = layers.zeros_like(weights) if name in ("linear", "embedding") else []
    return given, y, lambda: (backward(dy, cache, *grads), grads)


@pytest.mark.parametrize("name", NAMES)
def test_a_caller_may_overwrite_every_argument_and_every_result(xp, device, name):
    expected = passes(name, xp, device)[2]()
    given, results, gradients = passes(name, xp, device)
    for array in leaves([given, results]):
        if hasattr(array, "shape"):
            array[...] = 1
    for found, right in zip(leaves(gradients()), leaves(expected), strict=True):
        assert_close(found, right, 0)


def test_reuse_hands_over_the_logits():
    logits = np.zeros((1, 4))
    layers.cross_entropy_forward(logits, np.array([0]), reuse=True)
    assert_close(logits, [[0.25] * 4])


@pytest.mark.parametrize(
    "real", [[0, 0, -np.inf], [0, -1e9, -1e9], [0.0] * 3, [False] * 3, [2] * 3]
)
def test_a_mask_that_does_not_mark_the_tokens_is_refused(real):
    with pytest.raises(InputError, match="real must be True or 1 at each token"):
        layers.attention_forward(np.zeros((1, 1, 3)), np.ones((1, 3, 2)), np.array([real]))


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_a_mask_of_ones_and_zeros_may_have_any_type(dtype):
    real = np.array([[1, 1, 0]], dtype)
    _, cache = layers.attention_forward(np.zeros((1, 1, 3)), np.ones((1, 3, 2)), real)
    assert cache.weights.tolist() == [[[0.5, 0.5, 0]]]


@pytest.mark.parametrize("padded", [[PAD, SOS, 7, EOS], [SOS, 7, PAD, EOS]])
def test_padding_is_refused_anywhere_but_at_the_end(padded):
    model, bad, good = make_model(), np.array([padded]).T, np.array([[SOS, 7, EOS, PAD]]).T
    for side, mistake in [
        ("source", lambda: model.encoder(bad)),
        ("source", lambda: model(bad, good)),
        ("target", lambda: model(good, bad)),
        ("target", lambda: model.batch([[7]], [[7, PAD]])),
    ]:
        with pytest.raises(InputError, match=f"{side} 0 of the batch has <pad>"):
            mistake()


def test_a_loop_keeps_nothing_once_its_cache_is_gone():
    weights = layers.recurrent_weights(1, 1, layers.RNN, 0)
    tracemalloc.start()
    for steps in (500, 501):
        layers.recurrent_forward(np.zeros((steps, 1)), [1] * steps, None, weights, layers.RNN)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 500 * 40  # less than one slice for each step


def test_a_gpu_refuses_an_id_outside_the_table_and_a_mask_with_no_token(cupy):
    ids, table = cupy.asarray(np.array([0, 3])), cupy.zeros((2, 3))
    with pytest.raises(InputError, match="id 3 is outside"):
        layers.embedding_forward(ids, table)
    with pytest.raises(InputError, match="target 3 is outside"):
        layers.cross_entropy_forward(table, ids)
    with pytest.raises(InputError, match="real must be"):
        layers.attention_forward(table[:, None], table[..., None], table != 0)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ones: layers.dot_forward(ones((1, 2, 3)), ones((4, 5, 3))),
        lambda ones: layers.attention_forward(ones((4, 2, 5)), ones((1, 5, 3)), ones((1, 5))),
        lambda ones: layers.attention_forward(ones((4, 2, 5)), ones((4, 5, 3)), ones((1, 5))),
        lambda ones: layers.linear_forward(
            ones((3, 2)), layers.LinearWeights(ones((3, 2)), ones((3, 1)))
        ),
        lambda ones: layers.linear_weights(2, 2, 0, dtype=int),
    ],
)
def test_what_would_broadcast_or_round_to_zero_is_refused(mistake):
    with pytest.raises(InputError, match="must be"):
        mistake(np.ones)
