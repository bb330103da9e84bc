"""Packing, the time loop and the stack of layers."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minis2s.backend import array_module, map_leaves, to_device, to_host
from minis2s.layers import (
    GRU,
    LSTM,
    RNN,
    LinearWeights,
    RecurrentWeights,
    dropout_mask,
    recurrent_forward,
)
from minis2s.layers.bptt import LayerWeights
from minis2s.layers.cell import Cell, CellGradients
from minis2s.layers.packing import pack, plan_packing, repack, spans, unpack
from minis2s.layers.stack import stack_backward, stack_begin, stack_final, stack_forward
from tests.helpers import assert_close, assert_gradient, normal, ragged_lengths, seeds, unwritten


def leaky_forward(zx, zh, previous):
    """h = tanh(zx) ⊙ zh + h_prev / 2: unlike the LSTM, it keeps zx and zh apart and uses h_prev."""
    squashed = array_module(zx).tanh(zx)
    return (squashed * zh + previous[0] / 2,), (squashed, zh)


def leaky_backward(dstate, cache):
    (dh,), (squashed, zh) = dstate, cache
    return CellGradients(dh * zh * (1 - squashed**2), dh * squashed, (dh / 2,), dstate)


LEAKY = Cell(("z",), ("h",), leaky_forward, leaky_backward)


def leaves(weights):
    return [tensor for (layer,) in weights for tensor in (*layer.ih, *layer.hh)]


class Stack:
    """Random inputs, weights and upstream gradients for a stack."""

    def __init__(self, xp, rng, lengths, layers, inputs, hidden, cell=LSTM, dropout=0.0):
        def linear(width):
            gates = len(cell.gates) * hidden
            return LinearWeights(normal(xp, rng, gates, width) / 2, normal(xp, rng, gates) / 2)

        def state():
            return tuple(normal(xp, rng, layers, len(lengths), hidden) for _ in cell.states)

        rows, layer_inputs = sum(lengths), [inputs] + [hidden] * (layers - 1)
        self.cell = cell
        self.packing = to_device(xp, plan_packing(np.array(lengths)))
        self.sizes = self.packing.sizes
        self.x, self.dy = normal(xp, rng, rows, inputs), normal(xp, rng, rows, hidden)
        self.initial, self.dfinal = state(), state()
        self.weights = [[LayerWeights(linear(w), linear(hidden), {})] for w in layer_inputs]
        self.masks = [dropout_mask((rows, w), dropout, rng, "float64", xp) for w in layer_inputs]

    def forward(self, cuts=()):
        cache = stack_begin(self.packing, self.initial, self.masks, self.weights, self.cell)
        ys = [stack_forward(self.x[span.rows], span, cache) for span in spans(self.packing, cuts)]
        return array_module(self.x).concatenate(ys), stack_final(cache), cache

    def loss(self):
        y, final, _ = self.forward()
        return sum((a * b).sum() for a, b in zip((y, *final), (self.dy, *self.dfinal), strict=True))

    def tensors(self):
        return [self.x, *self.initial, *leaves(self.weights)]

    def gradients(self, cuts=()):
        grads = map_leaves(unwritten, self.weights)
        dx, dinitial = stack_backward(self.dy, self.dfinal, self.forward(cuts)[2], grads)
        return [dx, *dinitial, *leaves(grads)]


def test_packing_is_time_major_with_the_longest_first():
    packing = plan_packing(np.array([2, 1, 3]))
    packed = pack([np.array([10, 11]), np.array([20]), np.array([30, 31, 32])], packing)
    assert packed.tolist() == [30, 10, 20, 31, 11, 32]
    assert packing.sizes == (3, 2, 1)
    assert packing.order.tolist() == [2, 0, 1]
    assert packing.inverse.tolist() == [1, 2, 0]


@pytest.mark.parametrize("cell", [LSTM, GRU, RNN, LEAKY], ids=["lstm", "gru", "rnn", "another"])
@settings(max_examples=8)
@given(lengths=ragged_lengths, shape=st.tuples(*[st.integers(1, 3)] * 3), seed=seeds)
@example(lengths=[2, 1, 4], shape=(3, 2, 2), seed=0)
def test_bptt_matches_differences(xp, cell, lengths, shape, seed):
    stack = Stack(xp, np.random.default_rng(seed), lengths, *shape, cell, dropout=0.25)
    for tensor, grad in zip(stack.tensors(), stack.gradients(), strict=True):
        assert_gradient(stack.loss, tensor, grad, step=3e-6)


@given(lengths=ragged_lengths, shape=st.tuples(*[st.integers(1, 4)] * 3), seed=seeds)
def test_the_stack_matches_pytorch(xp, torch, lengths, shape, seed):
    layers, inputs, hidden = shape
    stack = Stack(xp, np.random.default_rng(seed), lengths, *shape)
    x, h, c, *weights = (torch.tensor(to_host(a), requires_grad=True) for a in stack.tensors())
    kinds = ["weight_ih", "bias_ih", "weight_hh", "bias_hh"]
    names = [f"{kind}_l{layer}" for layer in range(layers) for kind in kinds]
    packed = torch.nn.utils.rnn.PackedSequence(x, torch.tensor(stack.sizes))
    rnn = torch.nn.LSTM(inputs, hidden, layers, dtype=torch.float64)
    named = dict(zip(names, weights, strict=True))
    y, final = torch.func.functional_call(rnn, named, (packed, (h, c)))
    upstream = [torch.tensor(to_host(array)) for array in (stack.dy, *stack.dfinal)]
    torch.autograd.backward([y.data, *final], upstream)

    our_y, our_final, _ = stack.forward()
    for ours, theirs in zip([our_y, *our_final], [y.data, *final], strict=True):
        assert_close(ours, theirs.detach())
    for ours, leaf in zip(stack.gradients(), [x, h, c, *weights], strict=True):
        assert_close(ours, leaf.grad)


def test_spans_fill_one_cache_as_one_whole_span_does(xp, rng):
    stack = Stack(xp, rng, [2, 5, 1, 4], 2, 3, 2, dropout=0.25)
    assert_close(stack.forward([1, 3])[0], stack.forward()[0])
    for in_spans, whole in zip(stack.gradients([1, 3]), stack.gradients(), strict=True):
        assert_close(in_spans, whole)


def test_calls_of_recurrent_forward_in_a_row_equal_one_whole_span(xp, rng):
    stack = Stack(xp, rng, [2, 5, 1, 4], 1, 3, 2)
    y, final, _ = stack.forward()
    state, weights = tuple(p[0] for p in stack.initial), RecurrentWeights(*stack.weights[0][0][:2])
    for steps, rows in spans(stack.packing, [1, 3]):
        sizes = [stack.sizes[t] for t in steps]
        span_y, state, _ = recurrent_forward(stack.x[rows], sizes, state, weights, LSTM)
        assert_close(span_y, y[rows])
    for part, whole in zip(state, final, strict=True):
        assert_close(part, whole[0])


def test_a_cell_that_ignores_zh_may_return_none_for_its_gradient(xp, rng):
    def forward(zx, zh, previous):
        return (zx + previous[0] / 2,), None

    def backward(dstate, cache):
        return CellGradients(dstate[0], None, (dstate[0] / 2,))

    stack = Stack(xp, rng, [2, 3], 1, 2, 2, Cell(("z",), ("h",), forward, backward))
    for tensor, grad in zip(stack.tensors(), stack.gradients(), strict=True):
        assert_gradient(stack.loss, tensor, grad)


@given(lengths=ragged_lengths, spare=st.integers(0, 2))
def test_reversing_and_unpacking_keep_each_sequence_whole(xp, lengths, spare):
    sequences = [10 * b + np.arange(1, length + 1) for b, length in enumerate(lengths)]
    packing = plan_packing(np.array(lengths), room=np.sort(lengths)[::-1] + spare)
    packed = pack(sequences, packing)
    assert packed[packing.reversal].tolist() == pack([s[::-1] for s in sequences], packing).tolist()

    grid = to_device(xp, packing.grid)
    dense = unpack(xp.asarray(packed), grid)
    rows = [[*sequence, *[0] * (max(lengths) + spare - len(sequence))] for sequence in sequences]
    assert to_host(dense)[packing.inverse].tolist() == rows
    assert repack(dense, grid).tolist() == packed.tolist()
