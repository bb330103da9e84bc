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
