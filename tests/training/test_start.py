"""How a new run gets its recipe."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import minis2s
from minis2s import InputError
from minis2s.training.run import prepare


@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("attention", {"tie_weights": True}),
        ("tiny", {"tie_weights": True, "hidden": 64}),
        ("tiny", {"tie_weights": True, "embedding": 128}),
    ],
)
def test_options_are_judged_against_their_own_preset(numbers, preset, options):
    assert prepare(numbers, None, preset, "cpu", options).trainer.model.config.tie_weights


def test_a_generated_task_takes_tied_weights_with_the_attention_preset(cli):
    options = "--preset", "attention", "--tie-weights", "--hidden", 4, "--max-steps", 1
    assert cli("train", "dates", *options).status == 0


def test_options_that_do_not_fit_their_own_preset_are_refused(numbers):
    with pytest.raises(InputError, match="as wide as the hidden state, 256, not 64"):
        prepare(numbers, None, "tiny", "cpu", {"tie_weights": True, "hidden": 256})


@pytest.mark.parametrize(
    ("preset", "options", "cause"),
    [
        (None, {"dropout": 2}, "dropout"),
        ("attention", {"tie_weights": True, "hiden": 3}, "no training option hiden"),
        ("huge", {}, "preset"),
    ],
)
def test_a_plainly_bad_option_is_refused_before_any_download(monkeypatch, preset, options, cause):
    monkeypatch.setattr("pooch.retrieve", lambda *_: pytest.fail("it began to download"))
    with pytest.raises(InputError, match=cause):
        prepare("multi30k", None, preset, "cpu", options)


def test_resuming_keeps_tied_weights_when_attention_none_is_repeated(cli, numbers):
    command = "train", numbers, "--attention", "none", "--hidden", 4, "--embedding", 4
    assert cli(*command, "--tie-weights", "--max-steps", 1).status == 0
    assert cli(*command, "--resume", "--max-steps", 2).status == 0


def test_sources_that_validation_shares_with_training_are_counted(tmp_path):
    (tmp_path / "train").write_text("Go.\tGeh.\nHi.\tHallo.\n")
    (tmp_path / "valid").write_text("Go.\tGeh.\nGo.\tLos.\nhi.\tTag.\nRun.\tLauf.\n")
    summary = prepare(tmp_path / "train", tmp_path / "valid", "tiny", "cpu", {}).notes
    assert "validation pairs that also occur in training: 1" in summary
    assert "validation pairs whose source also occurs in training: 3" in summary


def test_a_cell_file_that_exits_is_an_error_and_no_success(cli, numbers, tmp_path):
    (tmp_path / "cell.py").write_text("raise SystemExit(0)")
    result = cli("train", numbers, "--cell-file", "cell.py")
    assert result.status == 2
    assert "cell.py ends the program" in result.err


def test_python_gives_the_commands_warnings_at_the_callers_line(cli, tmp_path):
    (tmp_path / "a.csv").write_text('a b,x\nc d,\ne f,"y\ng h,z"\ni j,x\n')
    result = cli("train", "a.csv", "--tokenizer", "word", "--hidden", 2, "--max-steps", 0)
    with pytest.warns(minis2s.InputWarning) as caught:
        minis2s.train("a.csv", "python", tokenizer="word", hidden=2, max_steps=0)
    shown = [line for line in result.err.splitlines() if line.startswith("warning")]
    assert [f"warning: {warning.message}" for warning in caught] == shown
    assert {warning.filename for warning in caught} == {__file__}
    for cause in ("a whole row", "blank side", "source tokens are unknown"):
        assert cause in result.err


@pytest.mark.parametrize(
    ("failing", "advice"),
    [
        ("data.datasets.read_pairs", "too large to read"),
        ("training.run.encode_corpus", "use fewer pairs"),
        ("training.run.Seq2Seq", "the model does not fit: lower --hidden"),
        ("training.trainer.Trainer.step", "lower --batch-size"),
    ],
)
def test_advice_on_memory_names_what_did_not_fit(cli, numbers, monkeypatch, failing, advice):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr(f"minis2s.{failing}", exhausted)
    result = cli("train", numbers, "--hidden", 2, "--max-steps", 1)
    assert (result.status, advice in result.err) == (2, True)
    assert ("--batch-size" in result.err) == ("--batch-size" in advice)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_file_whose_name_is_not_utf_8_trains(numbers, tmp_path):
    name = shutil.copy(numbers, tmp_path / "caf\udce9.tsv")
    command = [sys.executable, "-m", "minis2s", "train", name, "--hidden=2", "--max-steps=1"]
    out = tmp_path / "caf\udce9"
    printed = subprocess.check_output([*command, "--out", out], cwd=Path(__file__).parents[2])
    assert b"caf\\udce9/model.safetensors" in printed
    assert minis2s.evaluate(out, name)["pairs"] == 25
