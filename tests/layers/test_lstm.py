import numpy as np
from hypothesis import given

from minis2s.backend import to_host
from minis2s.layers import LSTM
from tests.helpers import assert_close, assert_gradient, normal, seeds, widths


def draw(xp, rng, n, hidden):
    """zx, zh, the previous (h, c), and an upstream (dh, dc)."""
    zx, zh = normal(xp, rng, 2, n, 4 * hidden)
    h, c, dh, dc = normal(xp, rng, 4, n, hidden)
    return zx, zh, (h, c), (dh, dc)


@given(n=widths, hidden=widths, seed=seeds)
def test_cell_gradients_match_differences(xp, n, hidden, seed):
    zx, zh, previous, (dh, dc) = draw(xp, np.random.default_rng(seed), n, hidden)

    def loss():
        (h, c), _ = LSTM.forward(zx, zh, previous)
        return (h * dh + c * dc).sum()

    grads = LSTM.backward((dh, dc), LSTM.forward(zx, zh, previous)[1])
    assert_gradient(loss, zx, grads.dzx)
    assert_gradient(loss, zh, grads.dzh)
    assert_gradient(loss, previous[1], grads.dprevious[1])


def test_the_total_dc_includes_the_path_through_h(xp, rng):
    zx, zh, previous, (dh, dc) = draw(xp, rng, 2, 3)
    (_, c), cache = LSTM.forward(zx, zh, previous)
    total = LSTM.backward((dh, dc), cache).dstate[1]
    assert_gradient(lambda: (cache.o * xp.tanh(c) * dh + c * dc).sum(), c, total)


def test_cell_matches_pytorch(xp, torch, rng):
    zx, zh, previous, dstate = draw(xp, rng, 3, 5)
    state, cache = LSTM.forward(zx, zh, previous)
    grads = LSTM.backward(dstate, cache)

    cell = torch.nn.LSTMCell(20, 5, bias=False, dtype=torch.float64)
    cell.load_state_dict({"weight_ih": torch.eye(20), "weight_hh": torch.zeros(20, 5)})
    z, h, c = (torch.tensor(to_host(a), requires_grad=True) for a in (zx + zh, *previous))
    expected = cell(z, (h, c))
    torch.autograd.backward(expected, [torch.tensor(to_host(part)) for part in dstate])
    for ours, theirs in zip(state, expected, strict=True):
        assert_close(ours, theirs.detach())
    assert_close(grads.dzx, z.grad)
    assert_close(grads.dprevious[1], c.grad)


def test_neither_pass_changes_its_arguments(xp, rng):
    zx, zh, previous, dstate = draw(xp, rng, 2, 3)
    arguments = [zx, zh, *previous, *dstate]
    before = [array.tolist() for array in arguments]
    _, cache = LSTM.forward(zx, zh, previous)
    saved = [array.tolist() for array in cache]
    LSTM.backward(dstate, cache)
    assert [array.tolist() for array in (*arguments, *cache)] == before + saved


def test_saturated_gates_are_exactly_zero_or_one(xp):
    z = xp.asarray(np.array([[1e4, -1e4, 1e4, -1e4]], np.float32))
    state = (xp.ones((1, 1), np.float32),) * 2
    _, cache = LSTM.forward(z, z, state)
    assert [gate.item() for gate in cache[:4]] == [1, 0, 1, 0]
