"""Packing and the time loop."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minis2s import InputError, layers
from minis2s.backend import array_module, leaves, map_leaves, to_device, to_host
from minis2s.layers import (
    GRU,
    LSTM,
    RNN,
    Cell,
    CellGradients,
    pack,
    recurrent_backward,
    recurrent_forward,
    unpack,
)
from minis2s.layers.bidirectional import Directions, bidirectional_backward, bidirectional_forward
from minis2s.layers.packing import plan_packing
from minis2s.layers.padding import by_sequence
from tests.helpers import assert_close, assert_gradient, normal, ragged_lengths, seeds, unwritten


def leaky_forward(zx, zh, previous, leak):
    """h = tanh(zx) ⊙ zh + leak ⊙ h_prev keeps zx and zh apart, uses h_prev, and has a weight."""
    squashed = array_module(zx).tanh(zx)
    return (squashed * zh + leak * previous[0],), (squashed, zh, previous[0], leak)


def leaky_backward(dstate, cache):
    (dh,), (squashed, zh, h_prev, leak) = dstate, cache
    dweights = {"leak": (dh * h_prev).sum(axis=0)}
    return CellGradients(dh * zh * (1 - squashed**2), dh * squashed, (dh * leak,), None, dweights)


def leaky_weights(hidden, rng):
    return {"leak": rng.uniform(0, 1, hidden)}


LEAKY = Cell(("z",), ("h",), leaky_forward, leaky_backward, weights=leaky_weights)
WITHOUT_ZH = Cell(
    ("z",),
    ("h",),
    lambda zx, zh, previous: ((zx + previous[0] / 2,), None),
    lambda dstate, cache: CellGradients(dstate[0], None, (dstate[0] / 2,)),
)
CELLS = {"lstm": LSTM, "gru": GRU, "rnn": RNN, "leaky": LEAKY, "without zh": WITHOUT_ZH}


class Loop:
    """Random inputs, weights and upstream gradients for a time loop, or for one each way."""

    def __init__(self, xp, rng, lengths, inputs=3, hidden=2, cell=LSTM, directions=1):
        def weights():
            return map_leaves(xp.asarray, layers.recurrent_weights(inputs, hidden, cell, rng))

        def state(width):
            return tuple(normal(xp, rng, len(lengths), width) for _ in cell.states)

        self.cell, self.directions = cell, directions
        self.padded = normal(xp, rng, max(lengths), len(lengths), inputs)
        self.x, self.packing = pack(self.padded, lengths)
        self.dy = normal(xp, rng, len(self.x), directions * hidden)
        self.initial, self.dfinal = state(hidden), state(directions * hidden)
        self.weights = weights() if directions == 1 else Directions(weights(), weights())

    def forward(self):
        forward = recurrent_forward if self.directions == 1 else bidirectional_forward
        return forward(self.x, self.packing, self.initial, self.weights, self.cell)

    def loss(self):
        y, final, _ = self.forward()
        return sum((a * b).sum() for a, b in zip((y, *final), (self.dy, *self.dfinal), strict=True))

    def tensors(self):
        return [self.x, *self.initial, *leaves(self.weights)]

    def gradients(self, grads=None, **options):
        backward = recurrent_backward if self.directions == 1 else bidirectional_backward
        grads, cache = grads or map_leaves(unwritten, self.weights), self.forward()[2]
        found = backward(self.dy, self.dfinal, cache, self.weights, self.cell, grads, **options)
        return leaves([found, grads])


def assert_all_close(actual, expected):
    for one, other in zip(leaves(actual), leaves(expected), strict=True):
        assert_close(one, other)


def test_packing_is_time_major_with_the_longest_first():
    rows, packing = pack(np.array([[10, 20, 30], [11, -1, 31], [-1, -1, 32]]), [2, 1, 3])
    assert rows.tolist() == [30, 10, 20, 31, 11, 32]
    assert packing.sizes == (3, 2, 1)
    assert packing.order.tolist() == [2, 0, 1]
    assert packing.inverse.tolist() == [1, 2, 0]


@given(lengths=ragged_lengths, extra=st.integers(0, 2), rest=st.sampled_from([(), (2,), (2, 3)]))
def test_unpack_gives_back_what_was_packed_with_zeros_after_each_end(xp, lengths, extra, rest):
    x = np.random.default_rng(0).normal(size=(max(lengths) + extra, len(lengths), *rest))
    padding = np.arange(len(x))[:, None] >= lengths
    x[padding] = np.nan
    assert_close(unpack(*pack(xp.asarray(x), lengths)), np.nan_to_num(x), 0)


@given(lengths=ragged_lengths, spare=st.integers(0, 2))
def test_reversing_keeps_each_sequence_whole_and_its_spare_rows_last(xp, lengths, spare):
    packing = to_device(xp, plan_packing(np.array(lengths), np.sort(lengths)[::-1] + spare))
    rows = (10 * packing.grid.sequence + packing.grid.position + 1) * packing.real
    for b, row in enumerate(by_sequence(rows[packing.reversal], packing.grid).tolist()):
        assert row == [*range(10 * b + lengths[b], 10 * b, -1), *[0] * (len(row) - lengths[b])]


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("cell", CELLS)
@settings(max_examples=5)
@given(lengths=ragged_lengths, shape=st.tuples(*[st.integers(1, 3)] * 2), seed=seeds)
@example(lengths=[2, 0, 4], shape=(2, 2), seed=0)
def test_bptt_matches_differences(xp, cell, directions, lengths, shape, seed):
    loop = Loop(xp, np.random.default_rng(seed), lengths, *shape, CELLS[cell], directions)
    for tensor, grad in zip(loop.tensors(), loop.gradients(), strict=True):
        assert_gradient(loop.loss, tensor, grad, step=3e-6)


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@settings(max_examples=10)
@given(lengths=ragged_lengths, shape=st.tuples(*[st.integers(1, 4)] * 2), seed=seeds)
@example(lengths=[2, 1, 4], shape=(2, 2), seed=0)
def test_the_loop_matches_pytorch_in_the_callers_order(xp, torch, cell, lengths, shape, seed):
    def leaf(array):
        return torch.tensor(to_host(array), requires_grad=True)

    loop, utils = (
        Loop(xp, np.random.default_rng(seed), lengths, *shape, CELLS[cell]),
        torch.nn.utils,
    )
    x, initial, weights = map_leaves(leaf, (loop.padded, loop.initial, leaves(loop.weights)))
    names = ["weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0"]
    rnn = getattr(torch.nn, cell.upper())(*shape, dtype=torch.float64)
    state = tuple(part[None] for part in initial) if cell == "lstm" else initial[0][None]
    arguments = utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), state
    y, final = torch.func.functional_call(rnn, dict(zip(names, weights, strict=True)), arguments)
    outputs = [utils.rnn.pad_packed_sequence(y)[0], *(part[0] for part in leaves(final))]
    torch.autograd.backward(
        outputs, map_leaves(leaf, [unpack(loop.dy, loop.packing), *loop.dfinal])
    )

    our_y, our_final, _ = loop.forward()
    assert_all_close([unpack(our_y, loop.packing), our_final], [part.detach() for part in outputs])
    dx, *others = loop.gradients()
    expected = [tensor.grad for tensor in (x, *initial, *weights)]
    assert_all_close([unpack(dx, loop.packing), others], expected)


def test_none_stands_for_zeros(xp, rng):
    loop = Loop(xp, rng, [2, 5, 1])
    zeros, dh = xp.zeros((3, 2)), loop.dfinal[0]
    for dfinal, spelled_out in [(None, (zeros, zeros)), ((dh, None), (dh, zeros))]:
        loop.initial, loop.dfinal = (zeros, zeros), spelled_out
        expected = loop.forward()[:2], loop.gradients()
        loop.initial, loop.dfinal = None, dfinal
        assert_all_close((loop.forward()[:2], loop.gradients()), expected)
    loop.dy = 0 * loop.dy
    expected, loop.dy = loop.gradients(), None
    assert_all_close(loop.gradients(), expected)


@pytest.mark.parametrize("cell", ["lstm", "gru", "leaky"])
def test_add_adds_to_what_the_gradients_hold(xp, rng, cell):
    loop = Loop(xp, rng, [2, 5, 1], cell=CELLS[cell])
    grads = map_leaves(xp.ones_like, loop.weights)
    loop.gradients(grads, add=True)
    alone = loop.gradients()[-len(leaves(grads)) :]
    assert_all_close(grads, [1 + gradient for gradient in alone])


@pytest.mark.parametrize("cell", ["lstm", "leaky"])
def test_truncation_equals_a_backward_pass_for_each_chunk(xp, rng, cell):
    loop = Loop(xp, rng, [5, 5], cell=CELLS[cell])
    state, grads, dxs = loop.initial, layers.zeros_like(loop.weights), []
    for start in range(0, 5, 2):
        x, packing = pack(loop.padded[start : start + 2])
        _, state, cache = recurrent_forward(x, packing, state, loop.weights, loop.cell)
        dy, dfinal = loop.dy[2 * start : 2 * start + 4], loop.dfinal if start == 4 else None
        dx, _ = recurrent_backward(dy, dfinal, cache, loop.weights, loop.cell, grads, add=True)
        dxs.append(dx)
    dx, *others = loop.gradients(truncate=2)
    assert_all_close([dx, others[len(state) :]], [xp.concatenate(dxs), grads])


def test_calls_with_sizes_in_a_row_equal_one_call(xp, rng):
    loop = Loop(xp, rng, [5, 4, 2, 1])
    state, ys, calls = loop.initial, [], []
    for rows, sizes in [(slice(4), [4]), (slice(4, 9), [3, 2]), (slice(9, 12), [2, 1])]:
        y, state, cache = recurrent_forward(loop.x[rows], sizes, state, loop.weights, LSTM)
        ys, calls = [*ys, y], [(loop.dy[rows], cache), *calls]
    assert_all_close([xp.concatenate(ys), state], loop.forward()[:2])
    grads, dstate, dxs = layers.zeros_like(loop.weights), loop.dfinal, []
    for dy, cache in calls:
        dx, dstate = recurrent_backward(dy, dstate, cache, loop.weights, LSTM, grads, add=True)
        dxs.insert(0, dx)
    assert_all_close([xp.concatenate(dxs), dstate, grads], loop.gradients())


def test_caches_are_not_joined_since_their_orders_may_differ(rng):
    loop = Loop(np, rng, [1, 2])
    cache, caches, grads = loop.forward()[2], [], layers.zeros_like(loop.weights)
    with pytest.raises(TypeError):
        cache + cache
    caches += cache
    for joined in (caches, cache[:1], [cache, cache]):
        with pytest.raises(InputError, match="dinitial as its dfinal"):
            recurrent_backward(None, loop.dfinal, joined, loop.weights, LSTM, grads)


def test_a_cache_goes_only_with_its_own_weights_or_a_copy_of_them(rng):
    loop, other = Loop(np, rng, [1, 2]), Loop(np, rng, [1, 2])
    cache, grads = loop.forward()[2], layers.zeros_like(loop.weights)
    with pytest.raises(InputError, match="not the weights with which this cache was made"):
        recurrent_backward(loop.dy, loop.dfinal, cache, other.weights, LSTM, grads)
    copy = map_leaves(np.copy, loop.weights)
    found = recurrent_backward(loop.dy, loop.dfinal, cache, copy, LSTM, grads)
    assert_all_close([found, grads], loop.gradients())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"packing": [3, 1, 2]}, r"none larger than the one before, not \[3, 1, 2\]"),
        ({"packing": [3.0, 2.0, 1.0]}, "sizes must be a list of whole numbers"),
        ({"packing": [3, 2]}, r"x must be an array of shape \(5, 3\), not \(6, 3\)"),
        ({"x": np.zeros((3, 2, 3))}, r"shape \(6, 3\), not \(3, 2, 3\).*pack"),
        ({"initial": np.zeros((3, 2))}, r"each of the cell's states \(h, c\), not an array"),
        ({"initial": [np.zeros((3, 2))]}, r"each of the cell's states \(h, c\), not 1 part"),
        ({"initial": np.zeros((2, 1, 2))}, r"initial h must be an array of shape \(3, 2\)"),
        ({"cell": GRU}, "is this their cell"),
        ({"dy": np.zeros((3, 3, 2))}, r"dy must be an array of shape \(6, 2\), not \(3, 3, 2\)"),
        ({"dy": 1.0}, r"dy must be an array of shape \(6, 2\), not a float"),
        ({"dfinal": (None, np.zeros(2))}, r"dfinal c must be an array of shape \(3, 2\)"),
    ],
)
def test_a_wrong_shape_is_named(rng, changes, message):
    loop = Loop(np, rng, [2, 1, 3])
    vars(loop).update(changes)
    with pytest.raises(InputError, match=message):
        loop.gradients()


@pytest.mark.parametrize("lengths", [[2, 4], [2], [0, 0], [-1, 2], [1.5, 2], [[1, 2]]])
def test_pack_refuses_lengths_that_do_not_fit(lengths):
    with pytest.raises(InputError, match="lengths must be"):
        pack(np.zeros((3, 2, 1)), lengths)


def test_no_backward_pass_takes_the_weights_for_their_gradients(rng):
    loop, table, linear = Loop(np, rng, [2, 1]), np.ones((3, 2)), layers.linear_weights(2, 2, rng)
    cache, grads, dy = loop.forward()[2], layers.zeros_like(loop.weights), loop.dy
    turned = layers.LinearWeights(linear.weight.T, np.zeros(2))
    for mistake in [
        lambda: recurrent_backward(dy, None, cache, grads, LSTM, loop.weights),
        lambda: layers.linear_backward(dy, layers.linear_forward(dy, linear)[1], turned),
        lambda: layers.linear_backward(dy, layers.linear_forward(dy, linear)[1], linear),
        lambda: layers.embedding_backward(dy, layers.embedding_forward([0, 1, 2], table)[1], table),
    ]:
        with pytest.raises(InputError, match="is the weight itself"):
            mistake()
