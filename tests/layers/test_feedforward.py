"""Embedding, dropout and the linear layer."""

import numpy as np
import pytest
from hypothesis import given

from minis2s import InputError, layers
from minis2s.backend import to_host
from tests.helpers import assert_close, assert_gradient, normal, seeds, unwritten, widths


@given(vocabulary=widths, tokens=widths, features=widths, seed=seeds)
def test_embedding_gradient_matches_differences(xp, vocabulary, tokens, features, seed):
    rng = np.random.default_rng(seed)
    ids = xp.asarray(rng.integers(vocabulary, size=vocabulary + tokens))  # so some repeat
    table, dy = normal(xp, rng, vocabulary + 1, features), normal(xp, rng, len(ids), features)
    dtable = unwritten(table)
    layers.embedding_backward(dy, layers.embedding_forward(ids, table)[1], dtable)
    assert_gradient(lambda: (layers.embedding_forward(ids, table)[0] * dy).sum(), table, dtable)


def test_embedding_matches_pytorch(xp, torch, rng):
    ids, table, dy = np.array([2, 0, 2, 2]), rng.random((4, 3)), rng.random((4, 3))
    y, cache = layers.embedding_forward(xp.asarray(ids), xp.asarray(table))
    dtable = unwritten(xp.asarray(table))
    layers.embedding_backward(xp.asarray(dy), cache, dtable)

    weight = torch.tensor(table, requires_grad=True)
    expected = torch.nn.functional.embedding(torch.tensor(ids), weight)
    expected.backward(torch.tensor(dy))
    assert_close(y, expected.detach())
    assert_close(dtable, weight.grad)


@given(tokens=widths, features=widths, seed=seeds)
def test_dropout_gradient_matches_differences(xp, tokens, features, seed):
    rng = np.random.default_rng(seed)
    x, dy = normal(xp, rng, tokens, features), normal(xp, rng, tokens, features)
    mask = layers.dropout_mask(x.shape, 0.4, rng, "float64", xp)
    dx = layers.dropout_backward(dy, layers.dropout_forward(x, mask)[1])
    assert_gradient(lambda: (layers.dropout_forward(x, mask)[0] * dy).sum(), x, dx)


def test_dropout_matches_pytorch_where_both_keep_an_entry(xp, torch, rng):
    x, dy = torch.tensor(rng.random((9, 9)), requires_grad=True), rng.random((9, 9))
    torch.manual_seed(0)
    expected = torch.nn.functional.dropout(x, 0.25)
    expected.backward(torch.tensor(dy))

    mask = layers.dropout_mask((9, 9), 0.25, rng, "float64", xp)
    y, cache = layers.dropout_forward(xp.asarray(x.detach().numpy()), mask)
    dx = layers.dropout_backward(xp.asarray(dy), cache)
    both = (to_host(mask) > 0) & (expected > 0).numpy()
    assert both.sum() > 20
    assert_close(to_host(y)[both], expected.detach().numpy()[both])
    assert_close(to_host(dx)[both], x.grad.numpy()[both])


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_mask_drops_its_rate_and_keeps_the_mean(xp, rng, rate, dtype):
    mask = to_host(layers.dropout_mask((501, 399), rate, rng, dtype, xp))
    assert mask.dtype == dtype
    assert (mask == 0).mean() == pytest.approx(rate, abs=0.005)
    assert mask.mean() == pytest.approx(1, abs=0.03)


@given(tokens=widths, inputs=widths, outputs=widths, seed=seeds)
def test_linear_gradients_match_differences(xp, tokens, inputs, outputs, seed):
    rng = np.random.default_rng(seed)
    x, dy = normal(xp, rng, tokens, inputs), normal(xp, rng, tokens, outputs)
    weights = layers.LinearWeights(normal(xp, rng, outputs, inputs), normal(xp, rng, outputs))
    grads = layers.LinearWeights(*map(unwritten, weights))
    dx = layers.linear_backward(dy, layers.linear_forward(x, weights)[1], grads)
    for tensor, grad in zip([x, *weights], [dx, *grads], strict=True):
        assert_gradient(lambda: (layers.linear_forward(x, weights)[0] * dy).sum(), tensor, grad)


def test_linear_matches_pytorch(xp, torch, rng):
    x, weight, bias, dy = (normal(xp, rng, *shape) for shape in [(5, 3), (4, 3), (4,), (5, 4)])
    y, cache = layers.linear_forward(x, layers.LinearWeights(weight, bias))
    grads = layers.LinearWeights(unwritten(weight), unwritten(bias))
    dx = layers.linear_backward(dy, cache, grads)

    leaves = [torch.tensor(to_host(array), requires_grad=True) for array in (x, weight, bias)]
    expected = torch.nn.functional.linear(*leaves)
    expected.backward(torch.tensor(to_host(dy)))
    assert_close(y, expected.detach())
    for grad, leaf in zip([dx, *grads], leaves, strict=True):
        assert_close(grad, leaf.grad)


def test_a_layer_that_is_called_twice_adds_up_its_gradients(xp, device, rng):
    table = layers.embedding_weights(5, 3, rng, device=device)
    linear = layers.linear_weights(3, 3, rng, device=device)
    ids, dy = xp.asarray([[4, 1, 4], [0, 1, 2]]), normal(xp, rng, 3, 3)

    def forward():
        (a, first), (b, second) = (layers.embedding_forward(row, table) for row in ids)
        h, inner = layers.linear_forward(a, linear)
        y, outer = layers.linear_forward(h * b, linear)
        return (y * dy).sum(), (h, b, first, second, inner, outer)

    h, b, first, second, inner, outer = forward()[1]
    dtable, dlinear = unwritten(table), layers.LinearWeights(*map(unwritten, linear))
    dproduct = layers.linear_backward(dy, outer, dlinear)
    da = layers.linear_backward(dproduct * b, inner, dlinear, add=True)
    layers.embedding_backward(dproduct * h, second, dtable)
    layers.embedding_backward(da, first, dtable, add=True)
    for tensor, grad in zip((table, *linear), (dtable, *dlinear), strict=True):
        assert_gradient(lambda: forward()[0], tensor, grad)


def test_initial_weights_have_pytorchs_shapes_and_ranges(torch):
    ours = [*layers.linear_weights(25, 400, 0)]
    ours += [
        tensor for linear in layers.recurrent_weights(9, 100, layers.GRU, 0) for tensor in linear
    ]
    w_ih, w_hh, b_ih, b_hh = torch.nn.GRU(9, 100).parameters()
    theirs = [*torch.nn.Linear(25, 400).parameters(), w_ih, b_ih, w_hh, b_hh]
    for one, other in zip(ours, theirs, strict=True):
        assert one.shape == other.shape
        assert abs(one).max() == pytest.approx(other.abs().max().item(), rel=0.1)
    assert layers.embedding_weights(90, 80, 0, dtype="float32").dtype == np.float32


LINEAR = layers.linear_weights(3, 2, 0)


def linear_passes(x, dy):
    layers.linear_backward(dy, layers.linear_forward(x, LINEAR)[1], layers.zeros_like(LINEAR))


def loss_passes(logits, targets, dlosses):
    layers.cross_entropy_backward(
        dlosses, layers.cross_entropy_forward(logits, np.array(targets))[1]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linear_passes(np.ones((4, 2)), None), r"x must be .* 3\), not \(4, 2\)"),
        (lambda: linear_passes(np.ones((5, 4, 3)), None), r"\(N, E\), not \(5, 4, 3\)"),
        (lambda: linear_passes(np.ones((4, 3)), np.ones(2)), r"dy must be .* \(4, 2\), not \(2,\)"),
        (lambda: layers.embedding_forward([0, -1], np.ones((3, 2))), "id -1 is outside"),
        (lambda: layers.embedding_forward([0.0], np.ones((3, 2))), "ids must be integers"),
        (lambda: loss_passes(np.ones((2, 3)), [0, 1], 0.5), r"dlosses must be .* \(2,\), not a f"),
        (lambda: loss_passes(np.ones((2, 3)), [0, -100], None), "target -100 is outside"),
        (lambda: loss_passes(np.ones((4, 2, 3)), [0], None), r"\(N, V\), not \(4, 2, 3\)"),
        (lambda: layers.dropout_forward(np.ones(3), 0.1), "mask must be .* not a float"),
        (lambda: layers.linear_forward((np.ones((4, 3)),), LINEAR), "x must be .* not a tuple"),
        (lambda: layers.pack([[1, 2], [3]]), "not a list: pad the shorter"),
        (lambda: layers.recurrent_weights(2, 2, "gru", 0), "cell must be a Cell"),
        (lambda: layers.linear_weights(0, 2, 0), "inputs must be at least 1"),
        (lambda: layers.dropout_mask((2, 2), 1.5, 0), "rate must be from 0 to 1"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
