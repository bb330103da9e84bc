"""What BPTT multiplies and adds: the trace's Jacobians, and its shares of dW_hh."""

import numpy as np
import pytest

import minis2s
from minis2s.backend import to_host
from tests.helpers import assert_close
from tests.model.own_cells import own_cell
from tests.study.conftest import ARCHITECTURES, OWN_CELLS, speller
from tests.study.test_report import page_data

pytestmark = pytest.mark.usefixtures("own_cells")

SOURCE, TARGET = "abca", "fdd"
MODELS = ARCHITECTURES | {
    "dropout": {"dropout": 0.5, "attention": "dot"},
    "own weights": {"cell": "normalised", "bidirectional": True},
    "writes into its arguments": {"cell": "in place"},
}


def translator_of(name, device):
    """The tests' own cells are written for NumPy alone."""
    return speller("cpu" if MODELS[name].get("cell") in OWN_CELLS else device, **MODELS[name])


def layers_of(found):
    """Each side's trace, with each of its layers' number and the pattern of its weights' names."""
    for name, side in (("encoder", found.encoder), ("decoder", found.decoder)):
        for layer, label in enumerate(side.layers):
            yield side, layer, f"{name}.rnn.{{}}_l{label.replace(' ', '_')}"


def pytorch_step(torch, model, pattern, inputs):
    """PyTorch's own cell with this layer's weights, as a function of x and the whole state."""

    def tensor(name):
        return torch.tensor(to_host(model.params[pattern.format(name)]))

    cells = {"gru": torch.nn.GRUCell, "rnn": torch.nn.RNNCell}
    cell = cells.get(model.config.cell, torch.nn.LSTMCell)(inputs, model.config.hidden).double()
    cell.load_state_dict({name: tensor(name) for name in cell.state_dict()})
    if model.config.cell in cells:
        return cell

    def step(x, state):
        h, c = cell(x, state.chunk(2))
        if model.config.cell == "normalised":
            h = torch.nn.functional.layer_norm(h, h.shape, tensor("cell_gain"), eps=1e-2)
        return torch.cat([h, c])

    return step


def inputs_of(translator, side, layer, pattern):
    depth = int(side.layers[layer].split()[0])
    if depth == 0:
        table = to_host(translator.model.params[pattern.split(".")[0] + ".embedding.weight"])
        return table[[translator.source_vocab.tokens.index(token) for token in side.tokens]]
    below = [k for k, label in enumerate(side.layers) if label.startswith(str(depth - 1))]
    return np.hstack(side.values["h"][below])


@pytest.mark.parametrize("name", MODELS)
def test_the_jacobian_equals_pytorchs(torch, device, name):
    translator = translator_of(name, device)
    model = translator.model
    for side, layer, pattern in layers_of(minis2s.trace(translator, SOURCE, TARGET)):
        x = torch.tensor(inputs_of(translator, side, layer, pattern))
        step = pytorch_step(torch, model, pattern, x.shape[1])
        earlier, *following = [3, 2, 1, 0] if "reverse" in pattern else [0, 1, 2, 3]

        def run(state, step=step, inputs=x[following]):
            for row in inputs:
                state = step(row, state)
            return state

        states = np.hstack([side.values[state][layer] for state in model.cell.states])
        start, later = torch.tensor(states[earlier]), following[-1]
        assert_close(states[later], run(start).detach())
        expected = torch.autograd.functional.jacobian(run, start)
        assert expected.abs().max() > 1e-4
        assert_close(side.jacobian(later, earlier, layer), expected)


@pytest.mark.parametrize("cell", ["lstm", "leaky", "peephole", "layernorm"])
def test_the_jacobian_carries_the_gradient_from_the_context_to_each_earlier_step(cell):
    if cell != "lstm":
        own_cell(cell)
    translator = speller(cell=cell, layers=1)
    found = minis2s.trace(translator, SOURCE, TARGET).encoder
    carried = np.hstack([found.carried[state][0] for state in translator.model.cell.states])
    for step in range(6):
        assert_close(carried[-1] @ found.jacobian(-1, step), carried[step])


@pytest.mark.parametrize("truncate", [0, 2])
@pytest.mark.parametrize("name", MODELS)
def test_the_shares_add_up_to_the_gradient_of_w_hh(device, name, truncate):
    translator = translator_of(name, device)
    model, encode = translator.model, translator.source_vocab.encode
    _, cache = model.forward(model.batch([encode(SOURCE)], [encode(TARGET)]))
    grads = model.backward(cache, dlosses=1, truncate=truncate)
    found = minis2s.trace(translator, SOURCE, TARGET, truncate=truncate)
    for side, layer, pattern in layers_of(found):
        shares = side.dweight_hh(layer)
        assert len(shares) == len(side.tokens)
        assert_close(shares.sum(axis=0), grads[pattern.format("weight_hh")])


def test_a_share_belongs_to_the_step_of_its_token():
    found = minis2s.trace(speller(bidirectional=True), SOURCE, TARGET, token=1)
    # A layer's first step starts from h = 0, and no step after a token can change its loss.
    assert found.encoder.dweight_hh(0).any(axis=(1, 2)).tolist() == [False] + [True] * 5
    assert found.encoder.dweight_hh(1).any(axis=(1, 2)).tolist() == [True] * 5 + [False]
    assert found.decoder.dweight_hh().any(axis=(1, 2)).tolist() == [True, True, False, False]


def test_with_truncation_the_jacobian_is_zero_across_a_cut_and_whole_inside_a_chunk():
    translator = speller(bidirectional=True)
    whole, cut = (minis2s.trace(translator, SOURCE, TARGET, truncate=k).encoder for k in (0, 4))
    assert_close(cut.jacobian(3, 0), whole.jacobian(3, 0))
    assert_close(cut.jacobian(2, 5, layer=1), whole.jacobian(2, 5, layer=1))
    assert_close(cut.jacobian(4, 3), np.zeros((8, 8)))
    assert_close(cut.jacobian(1, 2, layer=1), np.zeros((8, 8)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((1, 3), r"left to right.*jacobian\(3, 1\)"),
        ((3, 1, 1), r"layer reads from right to left.*jacobian\(1, 3\)"),
        ((6, 0), "later must be from 0 to 5, not 6"),
        ((3, 0.5), "earlier must be a whole number"),
        ((3, 0, 4), "layer must be from 0 to 3, not 4"),
    ],
)
def test_a_jacobian_that_does_not_exist_is_refused(arguments, cause):
    found = minis2s.trace(speller(bidirectional=True), SOURCE, TARGET)
    with pytest.raises(minis2s.InputError, match=cause):
        found.encoder.jacobian(*arguments)


@pytest.mark.parametrize(("hidden", "tolerance"), [(4, 1e-6), (48, 0.1)])
def test_the_report_has_the_spectral_radii_of_the_jacobians(hidden, tolerance):
    """A state of up to 20 numbers is spanned by Arnoldi's 20 rows, and a larger one is not."""
    translator = speller(hidden=hidden, layers=1, bidirectional=True)
    found = minis2s.trace(translator, SOURCE, TARGET).encoder
    loops = page_data(minis2s.inspect(translator, SOURCE, TARGET))["loops"]
    for layer, shown in enumerate(loop["radii"] for loop in loops[:2]):
        assert shown["distances"] == [1, 2, 3, 4, 5]
        for distance in range(1, 6):
            whole = found.jacobian(0, distance, 1) if layer else found.jacobian(5, 5 - distance)
            for k, block in enumerate([whole[:hidden, :hidden], whole[hidden:, hidden:], whole]):
                radius = abs(np.linalg.eigvals(block)).max()
                assert shown["blocks"][k][distance - 1] == pytest.approx(radius, rel=tolerance)
