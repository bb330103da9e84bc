"""Runs that release 13c9f40 saved go on as they would have there."""

import json
import shutil
from pathlib import Path

import pytest

import minis2s


def validation_losses(path):
    return [json.loads(line)["valid_loss"] for line in path.read_text().splitlines()]


def test_a_run_keeps_its_own_tokenizers_and_its_own_split(tmp_path):
    """It has subwords for "lemma TAG", and held out pairs whose sources it also trains on."""
    run = shutil.copytree(Path(__file__).parent / "held-out-pairs", tmp_path / "run")
    translator = minis2s.train(run / "pairs.tsv", run, resume=True)
    assert translator.source_vocab.tokenizer == "subword"
    expected = validation_losses(run / "unbroken.jsonl")
    assert validation_losses(run / "metrics.jsonl") == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "as_released"),
    [
        ("walk\twalked\tV;PST\nrun\truns\tV;PRS\n", {"columns": [1, 2]}),
        ("tgt\tsrc\na\tb\nc\td\n", {"columns": [1, 2]}),
        ("word\tform\na\tb\nc\td\n", {"header": False}),
        ('"""a"""\tb\nc\td\n', {"format": "tsv"}),
        ('"""a"""\tb\tx\nc\td\ty\n', {"format": "tsv", "columns": [1, 2]}),
        ("n\tsource\ttarget\n" + "1\ta\tb\n" * 3, {"columns": ["source", "target"]}),
    ],
)
def test_a_run_keeps_the_way_in_which_its_file_was_read(tmp_path, text, as_released):
    (pairs := tmp_path / "pairs.tsv").write_text(text)
    minis2s.train(pairs, tmp_path, hidden=2, epochs=1, **as_released)
    minis2s.train(pairs, tmp_path, resume=True, epochs=2)
    assert len(validation_losses(tmp_path / "metrics.jsonl")) == 2
