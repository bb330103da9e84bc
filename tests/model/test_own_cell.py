"""The cells of docs/cells.md, as a user would bring them."""

import json

import pytest

import minis2s
from minis2s.cells import CELLS
from minis2s.layers import GRU, LSTM, RNN
from tests.helpers import sampled
from tests.model.own_cells import CELL_SOURCES, cell_options

SOURCE = CELL_SOURCES["leaky"]
QUICK = ["--layers", 1, "--hidden", 2, "--embedding", 1]
OWN = ["--cell-file", "leaky.py", "--cell", "leaky", *QUICK]


@pytest.fixture(autouse=True)
def cell_file(tmp_path):
    CELLS.pop("leaky", None)
    (tmp_path / "leaky.py").write_text(SOURCE, encoding="utf-8")
    return tmp_path / "leaky.py"


@pytest.mark.parametrize("cell", [RNN, GRU, LSTM])
def test_the_built_in_cells_pass_check_cell(cell):
    minis2s.check_cell(cell).assert_ok()


def test_check_cell_names_the_wrong_gradient():
    names = {}
    exec(SOURCE.replace("dh * (1 - u),", "dh * u,"), names)
    verdicts = minis2s.check_cell(names["leaky"]).verdicts
    assert verdicts == {"zx": "ok", "zh": "ok", "h_prev": "wrong"}


def test_the_whole_model_is_checked_with_it(cli):
    assert cli("gradcheck", *OWN).status == 0


def test_the_diagnosis_names_its_gate(cli, cell_file):
    cell_file.write_text(SOURCE.replace("(1 - g**2)", "(1 - g)"), encoding="utf-8")
    place = json.loads(cli("gradcheck", *OWN, "--json").out)["diagnosis"]["place"]
    assert (place["side"], place["gates"]) == ("decoder", ["g"])


def test_a_model_with_it_loads_only_once_it_is_registered(cli, numbers):
    assert cli("train", numbers, *OWN, "--max-steps", 2, "--out", "run").status == 0
    del CELLS["leaky"]
    refused = cli("translate", "run", stdin=b"one")
    assert refused.status == 2
    assert "--cell-file" in refused.err
    assert cli("translate", "run", "--cell-file", "leaky.py", stdin=b"one").status == 0


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(minis2s.InputError, match="built in"):
        minis2s.register_cell("lstm", GRU)


@pytest.mark.parametrize("name", sampled(["peephole", "layernorm"], ["peephole"]))
def test_a_cell_with_weights_passes_with_each_of_them_checked(cli, tmp_path, name):
    result = cli("gradcheck", *cell_options(tmp_path, name), *QUICK, "--hidden", 3, "--json")
    verdicts = json.loads(result.out)["verdicts"]
    assert result.status == 0
    assert sum(".cell_" in tensor for tensor in verdicts) == {"peephole": 6, "layernorm": 10}[name]


def test_a_wrong_gradient_of_its_own_weight_is_named(cli, tmp_path):
    options = cell_options(tmp_path, "peephole", "(dzo * c)", "(dzo * c_prev)")
    result = cli("gradcheck", *options, *QUICK, "--json")
    diagnosis = json.loads(result.out)["diagnosis"]
    assert (result.status, diagnosis["place"]) == (1, None)
    assert diagnosis["causes"] == ["encoder.rnn.cell_p_o_l0", "decoder.rnn.cell_p_o_l0"]
    assert 'the bug is in dweights["p_o"] of the cell' in diagnosis["explanation"]


def test_a_forgotten_path_through_a_weight_that_starts_at_zero_is_found(cli, tmp_path):
    options = cell_options(tmp_path, "peephole", " + dzf * p_f", "")
    assert "in how step 3 passes dc back to step 2." in cli("gradcheck", *options, *QUICK).out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    zi, zf", "    zx += 0.1\n    zi, zf", "forward changes zx in place"),
        ("    zi, zf", "    p_i *= 2\n    zi, zf", "forward changes its weight p_i in place"),
        ("    dzg =", "    dc_next += 1\n    dzg =", "backward changes dstate in place"),
        ("return (h, c),", "return h,", "must return the state as the tuple (h, c)"),
        (", dweights=dweights", "", "must return dweights as a dict with the keys"),
        ("(dzo * c).sum(axis=0)", "dzo * c", "dweights['p_o'] with shape (2, 2), not (2,)"),
    ],
)
def test_a_broken_contract_is_reported_as_that(cli, tmp_path, old, new, message):
    result = cli("gradcheck", *cell_options(tmp_path, "peephole", old, new), *QUICK)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
