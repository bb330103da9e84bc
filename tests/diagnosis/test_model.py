"""The checker on our own model: a share of `benchmarks/checker_survey.py`, and the command."""

import json

import pytest

from benchmarks.checker_survey import planted_bug, right_model, small_error
from minis2s.diagnosis.bugs import BUGS
from minis2s.diagnosis.frozen import LEVELS, SMALL, error_curves, freeze_batch, random_model
from tests.helpers import sampled

QUICK = ["--layers", 1, "--hidden", 2, "--embedding", 2]


@pytest.mark.parametrize("seed", sampled(range(8), [0, 1]))
def test_a_right_model_is_ok_throughout(seed):
    assert right_model(seed) == "ok"


@pytest.mark.parametrize("seed", sampled(range(8, 12), [8]))
def test_an_error_of_a_thousandth_is_placed(seed):
    assert small_error(seed) == "placed"


# One for each kind of place that no test of the command has: a carry, a lower layer, and weights.
KINDS = ["dropped-update-path", "fresh-dropout-mask", "lost-repeated-id"]


@pytest.mark.parametrize("name", sampled(BUGS, KINDS))
def test_a_planted_bug_is_placed(name):
    assert planted_bug(name, seed=0, hidden=1) == "placed"


def test_the_error_curves_are_a_v():
    for errors in error_curves(freeze_batch(random_model(SMALL, 0, "cpu"), 0.5, 0)).values():
        assert min(errors) < 1e-9
        assert max(errors[:3]) > 1e-5 < errors[-1]
        assert -26 < LEVELS[errors.index(min(errors))] < -10


def test_the_command_passes_a_trained_run(cli, trained_run):
    result = cli("gradcheck", trained_run, "--json")
    assert result.status == 0
    assert json.loads(result.out)["ok"] is True


def test_the_command_tells_the_cause_from_its_consequences(cli):
    result = cli("gradcheck", *QUICK, "--plant", "lost-context-dc", "--json")
    diagnosis = json.loads(result.out)["diagnosis"]
    assert result.status == 1
    place = {
        "side": "encoder",
        "layer": 0,
        "reverse": False,
        "step": 4,
        "states": ["c"],
        "gates": [],
    }
    assert (diagnosis["place"], diagnosis["causes"]) == (place, [])
    assert "through the context" in diagnosis["explanation"]
    assert [name.split(".")[0] for name in diagnosis["consequences"]] == ["encoder"] * 5


def test_the_command_prints_the_place_and_draws_the_plot(cli, tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed: no tests of --plot")
    result = cli("gradcheck", *QUICK, "--plant", "wrong-cell-state", "--plot", "v.svg")
    assert "First wrong: decoder, layer 0, step 3, gate f." in result.out
    assert "The gradients that arrive at step 3 are correct.\nSo the bug is in" in result.out
    assert "float32" in (tmp_path / "v.svg").read_text(encoding="utf-8")


def test_a_bug_that_would_not_show_is_refused(cli):
    result = cli("gradcheck", "--plant", "fresh-dropout-mask", "--dropout", 1e-9)
    assert result.status == 2
    assert "changes no gradient" in result.err
