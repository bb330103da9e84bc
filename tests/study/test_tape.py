"""A tape of a model that a user builds from the public layers."""

import pickle
from copy import deepcopy

import numpy as np
import pytest

import minis2s
from minis2s import InputError, layers
from minis2s.backend import leaves, map_leaves, to_host
from minis2s.study import loop as loop_module
from tests.helpers import SOURCES, TARGETS, assert_close, make_model, normal, opinionated_model
from tests.model.test_composition import DIFFS, edit_side
from tests.study.conftest import OWN_CELLS
from tests.study.test_report import assert_all_measured_alike, lines_of, page_data

CELLS = {"LSTM": layers.LSTM, "GRU": layers.GRU, "RNN": layers.RNN}
LENGTHS, STEPS, INPUTS, HIDDEN = np.array([3, 1, 5]), 6, 2, 3  # sorting these is a 3-cycle


class Pass:
    """A loss with a gradient at every output and at the final state, in calls of `chunk` steps."""

    def __init__(self, cell=layers.LSTM, xp=np, lengths=LENGTHS, seed=0, dtype="float64"):
        rng, self.cell, self.lengths = np.random.default_rng(seed), cell, np.array(lengths)
        weights = layers.recurrent_weights(INPUTS, HIDDEN, cell, rng, dtype=dtype)
        self.weights = map_leaves(xp.asarray, weights)
        self.x, self.dy = (normal(xp, rng, STEPS, 3, width) for width in (INPUTS, HIDDEN))
        self.initial, self.dfinal = (
            tuple(normal(xp, rng, len(cell.states), 3, HIDDEN)) for _ in "ab"
        )

    def run(self, chunk=STEPS, truncate=0, backward=True):
        state, calls, grads = self.initial, [], layers.zeros_like(self.weights)
        for start in range(0, self.lengths.max(), chunk):
            lengths, steps = (self.lengths - start).clip(0, chunk), slice(start, start + chunk)
            x, packing = layers.pack(self.x[steps], lengths)
            _, state, cache = layers.recurrent_forward(x, packing, state, self.weights, self.cell)
            calls.append((layers.pack(self.dy[steps], lengths)[0], cache))
        dstate = self.dfinal
        for dy, cache in reversed(calls if backward else []):
            given = dy, dstate, cache, self.weights, self.cell, grads, truncate
            _, dstate = layers.recurrent_backward(*given, add=True)
        return state, dstate, grads

    def tape(self, **options):
        with minis2s.record() as tape:
            self.run(**options)
        return tape


def pytorch_steps(torch, name, weights, inputs, state):
    """Each step's h and c of one sequence, as tensors that keep their gradients."""
    W_ih, b_ih, W_hh, b_hh = weights
    cell = getattr(torch.nn, f"{name}Cell")(W_ih.shape[1], W_hh.shape[1])
    named = {"weight_ih": W_ih, "bias_ih": b_ih, "weight_hh": W_hh, "bias_hh": b_hh}
    states = []
    for x in inputs:
        if name == "LSTM":  # by hand, since LSTMCell hides the path from c to the same step's h
            i, f, g, o = (W_ih @ x + b_ih + W_hh @ state[0] + b_hh).chunk(4)
            c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
            state = o.sigmoid() * c.tanh(), c
        else:
            state = (torch.func.functional_call(cell, named, (x, state[0])),)
        for part in state:
            part.retain_grad()
        states.append(state)
    return states


def as_tensors(torch, tree):
    return map_leaves(lambda array: torch.tensor(to_host(array), requires_grad=True), tree)


@pytest.mark.parametrize("chunk", [STEPS, 2, 1])
@pytest.mark.parametrize("name", CELLS)
def test_a_tape_has_pytorchs_retained_gradients_in_the_callers_order(torch, xp, name, chunk):
    case = Pass(CELLS[name], xp)
    (loop,) = case.tape(chunk=chunk).loops
    given = leaves(case.weights), case.x, case.dy, case.initial, case.dfinal
    weights, x, dy, initial, dfinal = as_tensors(torch, given)
    for b, length in enumerate(LENGTHS):
        states = pytorch_steps(torch, name, weights, x[:length, b], [part[b] for part in initial])
        loss = sum(state[0] @ dy[t, b] for t, state in enumerate(states))
        (loss + sum(p @ d[b] for p, d in zip(states[-1], dfinal, strict=True))).backward()
        for k, part in enumerate(case.cell.states):
            assert_close(loop.values[part][:length, b], [s[k].detach().numpy() for s in states])
            assert_close(loop.gradients[part][:length, b], [s[k].grad.numpy() for s in states])
        carried = loop.gradients["h"] - to_host(case.dy)[: loop.steps]
        assert_close(loop.carried["h"][:length, b], carried[:length, b])
        arrays = leaves([loop.values, loop.gradients, loop.carried, loop.dx])
        assert not any(array[length:, b].any() for array in arrays)
    assert_close(loop.dx, x.grad[: loop.steps])
    assert_close(loop.dweight_hh().sum(axis=0), weights[2].grad)


@pytest.mark.parametrize("chunk", [STEPS, 1])
def test_the_jacobian_of_each_sequence_equals_pytorchs(torch, chunk):
    case = Pass()
    (loop,) = case.tape(chunk=chunk, backward=False).loops
    weights, x = as_tensors(torch, (leaves(case.weights), case.x))
    for b in (0, 2):
        start = torch.tensor(np.hstack([loop.values[part][0, b] for part in "hc"]))

        def run(state, inputs=x[1 : LENGTHS[b], b]):
            return torch.cat(pytorch_steps(torch, "LSTM", weights, inputs, state.chunk(2))[-1])

        assert_close(loop.jacobian(-1, 0, b), torch.autograd.functional.jacobian(run, start))
    with pytest.raises(InputError, match="later must be from 0 to 2, not 3"):
        loop.jacobian(3, 0, sequence=0)


def test_both_directions_are_loops_in_their_own_order_of_reading(torch):
    onward, reverse = Pass(), Pass(seed=1)
    x, packing = layers.pack(onward.x, LENGTHS)
    reverse.x = layers.unpack(x[packing.reversal], packing)
    with minis2s.record() as tape:
        onward.run(), reverse.run()
    weights, initial = as_tensors(torch, (leaves(reverse.weights), reverse.initial))
    inputs = torch.tensor(onward.x[:3, 0]).flip(0)
    states = pytorch_steps(torch, "LSTM", weights, inputs, [part[0] for part in initial])
    loss = torch.stack([h for h, _ in states]) * torch.tensor(reverse.dy[:3, 0])
    (
        loss.sum()
        + sum(p @ torch.tensor(d[0]) for p, d in zip(states[-1], reverse.dfinal, strict=True))
    ).backward()
    assert_close(tape.loops[1].gradients["c"][:3, 0], [c.grad.numpy() for _, c in states])

    for tokens, second in [("abc", "cba"), ([[1, 2, 3], [4, 5, 6]], "456")]:
        assert page_data(tape.report(tokens=tokens))["loops"][1]["tokens"] == list(second)
    with pytest.raises(InputError, match="the loops have 3, 3"):
        tape.report(tokens="abcd")


def test_single_steps_may_drop_the_sequences_that_ended():
    case = Pass(lengths=[3, 2, 1])
    state, calls, grads = case.initial, [], layers.zeros_like(case.weights)
    with minis2s.record() as tape:
        for t, rows in enumerate([3, 2, 1]):
            state = [part[:rows].copy() for part in state]
            given = case.x[t, :rows], [rows], state, case.weights, case.cell
            _, state, cache = layers.recurrent_forward(*given)
            calls.append(cache)
    assert_close(tape.loops[0].values["c"], case.tape().loops[0].values["c"][:3])
    layers.recurrent_backward(None, None, calls[-1], case.weights, case.cell, grads)
    with pytest.raises(InputError, match="no backward pass"):  # a closed tape saw nothing
        tape.report()


def test_other_weights_or_another_state_begin_another_loop():
    case, copy = Pass(), Pass()
    with minis2s.record() as tape:
        case.initial = copy.initial = case.run()[0]
        copy.run()  # the same numbers, but not the same weights
        case.initial = case.run()[0]  # goes on from the first
        case.weights.ih.bias[...] += 1
        case.run(), case.run()
    assert [len(loop.calls) for loop in tape.loops] == [2, 1, 1, 1]


@pytest.mark.parametrize("cell", ["LSTM", "GRU", "normalised", "in place"])
def test_a_tape_changes_nothing_and_nothing_changes_a_tape(cell):
    case = Pass((CELLS | OWN_CELLS)[cell])
    expected = deepcopy(case).tape(truncate=2).loops[0]
    with minis2s.record() as outer, minis2s.record() as tape:
        results = case.run(truncate=2)
    for one, other in zip(leaves(results), leaves(case.run(truncate=2)), strict=True):
        assert_close(one, other, 0)
    for array in leaves([case.weights, case.x, case.dy, case.initial, case.dfinal, results]):
        array[...] = np.nan
    for (loop,) in (tape.loops, outer.loops):
        assert_close(loop.gradients["h"], expected.gradients["h"], 0)
        assert np.flatnonzero(~loop.carried["h"][:5, 2].any(axis=1)).tolist() == [1, 3]
        assert loop.jacobian(3, 2, 2).any()
        assert not loop.jacobian(2, 1, 2).any()


def test_a_missing_or_repeated_backward_pass_is_named():
    case = Pass()
    (loop,) = pickle.loads(pickle.dumps(case.tape(backward=False))).loops
    assert loop.values["f"].shape == (STEPS, 3, HIDDEN)
    for name in ("gradients", "carried", "dx"):
        with pytest.raises(InputError, match="no backward pass"):
            getattr(loop, name)
    with minis2s.record() as tape:
        with pytest.raises(InputError, match="no recurrent_forward"):
            tape.report()
        y, _, cache = layers.recurrent_forward(case.x[0], [3], None, case.weights, case.cell)
        for _ in range(2):
            layers.recurrent_backward(y, None, cache, case.weights, case.cell, Pass().weights)
    with pytest.raises(InputError, match="more than one backward pass"):
        tape.loops[0].dweight_hh()


def test_a_tape_past_its_limit_is_refused_and_closed(monkeypatch):
    case = Pass()
    (loop,) = case.tape().loops
    monkeypatch.setattr(loop_module, "MAX_BYTES", 1000)
    for too_large in (case.tape, loop.dweight_hh, lambda: loop.values):
        with pytest.raises(InputError, match="more memory than the limit"):
            too_large()
    assert case.run()[2].hh.weight.any()


@pytest.mark.parametrize("chunk", [STEPS, 2, 1])
@pytest.mark.parametrize(("cell", "dtype"), [("LSTM", "float32"), ("normalised", "float64")])
def test_each_result_of_a_report_equals_its_finite_difference(cell, dtype, chunk):
    tape = Pass((CELLS | OWN_CELLS)[cell], dtype=dtype).tape(chunk=chunk)
    for sequence, length in enumerate(LENGTHS):
        data = page_data(tape.report(sequence))
        assert len(data["loops"][0]["walk"]) == length
        assert_all_measured_alike(lines_of(data) + data["loops"][0]["cellWeights"])


def test_a_report_finds_a_wrong_cell():
    verdicts = lines_of(page_data(Pass(OWN_CELLS["forgets f"]).tape().report(2)))
    assert [line["verdict"] for line in verdicts[:7]] == ["agrees"] * 6 + ["differs"]


def test_the_spans_of_argmax_feeding_are_one_loop_in_the_callers_order(device):
    model = opinionated_model(device, attention="dot", dropout=0.3)
    batch = model.batch(SOURCES, TARGETS)
    noise, tapes = model.noise(batch, 0)._replace(free_steps=(1, 3)), []
    for _ in range(2):  # the second pass is fed the first one's tokens, in one call
        with minis2s.record() as tape:
            _, cache = model.forward(batch, noise)
            model.backward(cache)
        noise, tapes = cache.noise, [*tapes, tape]
    assert len(tapes[0].loops) == 4
    for joined, whole in zip(tapes[0].loops, tapes[1].loops, strict=True):
        assert_close(joined.gradients["c"], whole.gradients["c"])


@pytest.mark.parametrize("lowest", [0, 1])
def test_with_the_manuals_residual_connection_the_trace_equals_pytorchs(torch, monkeypatch, lowest):
    edit_side(monkeypatch, [diff.replace("k > 0", f"k >= {lowest}") for diff in DIFFS[:2]])
    model = make_model(hidden=3, source_embedding=3, target_embedding=3)
    tree = as_tensors(torch, model.params.tree)
    states, kept = [(torch.zeros(3).double(),) * 2] * 2, []
    for side, ids in zip(tree.sides, ([2, 4, 5, 6, 3], [2, 7, 8]), strict=True):
        x = embedded = side.embedding[ids]
        embedded.retain_grad()
        kept.append((embedded, []))
        for k, layer in enumerate(side.layers):
            steps = pytorch_steps(torch, "LSTM", leaves(layer), x, states[k])
            y, states[k] = torch.stack([h for h, _ in steps]), steps[-1]
            y.retain_grad()
            x = y + x if k >= lowest else y
            kept[-1][1].append((y, steps))
    logits = torch.nn.functional.linear(x, *tree.decoder.output)
    torch.nn.functional.cross_entropy(logits, torch.tensor([7, 8, 3]), reduction="sum").backward()

    found = minis2s.trace(model, [4, 5, 6], [7, 8])
    for traced, (embedded, by_layer) in zip(found[:2], kept, strict=True):
        assert_close(traced.dembeddings, embedded.grad)
        for k, (_, steps) in enumerate(by_layer):
            assert_close(traced.gradients["h"][k], [h.grad.numpy() for h, _ in steps])
    sent_down = page_data(minis2s.inspect(model, [4, 5, 6], [7, 8]))["flow"][-1]["decoder"]["dx"][1]
    assert_close(sent_down, kept[1][1][0][0].grad.norm(dim=1), 1e-6)


def long_rnn(scale, dtype="float64", seed=0):
    """Its y, and its tape, with a loss on the last state alone."""
    rng, cell = np.random.default_rng(seed), layers.RNN
    weights = layers.recurrent_weights(2, 32, cell, rng, dtype=dtype)
    weights.hh.weight[...] *= scale
    x, packing = layers.pack(0.1 * rng.normal(size=(200, 1, 2)))
    with minis2s.record() as tape:
        y, final, cache = layers.recurrent_forward(x, packing, None, weights, cell)
        layers.recurrent_backward(None, final, cache, weights, cell, layers.zeros_like(weights))
    return y, tape


@pytest.mark.parametrize("scale", [3, 3.5, 5])
def test_a_chaotic_loop_keeps_its_own_values_and_is_not_taken_for_a_bug(scale):
    y, tape = long_rnn(scale, "float32")
    assert_close(tape.loops[0].values["h"][:, 0], y, 0)
    assert "differs" not in {line["verdict"] for line in lines_of(page_data(tape.report()))}


def test_a_gradient_whose_square_is_zero_is_still_drawn():
    norms = page_data(long_rnn(0.2)[1].report())["loops"][0]["norms"]["dh"]
    assert 0 < norms[0] < 1e-170


def test_a_large_loss_hides_no_bug_and_shows_none():
    for cell, is_wrong in [("forget bias", False), ("forgets f", True)]:
        case = Pass(OWN_CELLS[cell])
        case.dy *= 1e6
        verdicts = [line["verdict"] for line in lines_of(page_data(case.tape().report(2)))]
        assert (verdicts.count("differs") > 10) == is_wrong
        assert is_wrong or set(verdicts) <= {"agrees", "too small to measure"}


def test_an_update_before_the_backward_pass_is_named():
    case = Pass()
    with minis2s.record() as tape:
        y, _, cache = layers.recurrent_forward(case.x[0], [3], None, case.weights, case.cell)
        case.weights.hh.weight[...] += 1
        layers.recurrent_backward(y, None, cache, case.weights, case.cell, Pass().weights)
    with pytest.raises(InputError, match="the weights change before the backward pass"):
        tape.report()
