import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minis2s import layers
from minis2s.backend import to_host
from tests.helpers import assert_close, assert_gradient, normal, ragged_lengths, seeds, widths


@pytest.mark.parametrize("kind", ["dot", "additive"])
@given(shape=st.tuples(*[st.integers(1, 3)] * 4), seed=seeds)
def test_score_gradients_match_differences(xp, kind, shape, seed):
    (b, t, s, h), rng = shape, np.random.default_rng(seed)
    forward, backward = (getattr(layers, f"{kind}_{way}") for way in ("forward", "backward"))
    inputs = [normal(xp, rng, b, t, h), normal(xp, rng, b, s, h)]
    inputs += [normal(xp, rng, h)] if kind == "additive" else []
    dscores = normal(xp, rng, b, t, s)
    for tensor, grad in zip(inputs, backward(dscores, forward(*inputs)[1]), strict=True):
        assert_gradient(lambda: (forward(*inputs)[0] * dscores).sum(), tensor, grad)


@given(lengths=ragged_lengths, queries=widths, seed=seeds)
def test_attention_gradients_match_differences(xp, lengths, queries, seed):
    b, s, rng = len(lengths), max(lengths), np.random.default_rng(seed)
    real = xp.asarray(np.arange(s) < np.array(lengths)[:, None])
    scores, values = normal(xp, rng, b, queries, s), normal(xp, rng, b, s, 2)
    dy = normal(xp, rng, b, queries, 2)

    def forward():
        return layers.attention_forward(scores, values, real)

    grads = layers.attention_backward(dy, forward()[1])
    for tensor, grad in zip((scores, values), grads, strict=True):
        assert_gradient(lambda: (forward()[0] * dy).sum(), tensor, grad)


def test_masked_dot_attention_matches_pytorch(xp, torch, rng):
    real = np.arange(4) < np.array([[2], [4], [1]])
    queries, keys, values, dy = (normal(xp, rng, 3, n, 5) for n in (2, 4, 4, 2))
    leaves = [torch.tensor(to_host(a), requires_grad=True) for a in (queries, keys, values)]
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = attend(*leaves, torch.tensor(real)[:, None])
    expected.backward(torch.tensor(to_host(dy)))

    scores, dot_cache = layers.dot_forward(queries, keys)
    y, cache = layers.attention_forward(scores, values, xp.asarray(real))
    dscores, dvalues = layers.attention_backward(dy, cache)
    assert_close(y, expected.detach())
    for grad, leaf in zip([*layers.dot_backward(dscores, dot_cache), dvalues], leaves, strict=True):
        assert_close(grad, leaf.grad)
