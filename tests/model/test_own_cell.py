"""The cell of docs/cells.md, as a user would bring it."""

import json

import pytest

import minis2s
from minis2s.layers import GRU, LSTM, RNN
from minis2s.model.cells import CELLS
from tests.test_package import ROOT, examples

SOURCE = examples(ROOT / "docs/cells.md")[0]
OWN = ["--cell-file", "leaky.py", "--cell", "leaky", "--layers", 1, "--hidden", 2]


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
