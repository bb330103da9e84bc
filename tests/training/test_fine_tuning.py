"""`train DATA --from RUN`."""

import json
import shutil

import numpy as np
import pytest

import minis2s

SWAPPED = [("one, two.", "zwei, eins!"), ("three, four.", "vier, drei!")]


def test_the_new_run_begins_with_the_models_weights_and_vocabularies(cli, trained_run, tmp_path):
    (tmp_path / "new").write_text("one, six.\teins, sechs!\n")
    options = "--valid", "new", "--max-steps", 0, "--hidden", 64, "--dropout", 0.1
    result = cli("train", "new", "--from", trained_run, *options)
    old, new = minis2s.load(trained_run), minis2s.load("runs/new")
    assert np.array_equal(new.model.params.flat, old.model.params.flat)
    assert (new.target_vocab.tokens, new.model.config.dropout) == (old.target_vocab.tokens, 0.1)
    assert "unknown tokens: 25.0% in training" in result.err
    assert "train a new model without --from" in result.err


def test_it_learns_the_new_pairs_and_leaves_the_original_alone(trained_run, tmp_path):
    old = minis2s.load(trained_run)
    new = minis2s.train(SWAPPED, tmp_path, valid=SWAPPED, start_from=old, epochs=30, lr=0.01)
    sources, targets = zip(*SWAPPED, strict=True)
    assert tuple(new.translate(sources)) == targets
    assert old.translate(sources) == ["eins, zwei!", "drei, vier!"]


def test_it_resumes_exactly_even_when_the_first_model_is_gone(trained_run, tmp_path):
    first = shutil.copy(trained_run / "model.safetensors", tmp_path)
    options = {"valid": SWAPPED, "start_from": first, "epochs": 4, "resume": True}
    minis2s.train(SWAPPED, tmp_path / "unbroken", **options)
    minis2s.train(SWAPPED, tmp_path / "broken", max_steps=2, **options)
    (tmp_path / "model.safetensors").unlink()
    minis2s.train(SWAPPED, tmp_path / "broken", **options)
    logs = [(tmp_path / run / "metrics.jsonl").read_text() for run in ("broken", "unbroken")]
    broken, unbroken = ([json.loads(x)["valid_loss"] for x in log.splitlines()] for log in logs)
    assert broken == unbroken


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--hidden 8", "--hidden was 64"),
        ("--tokenizer char", "--source-tokenizer"),
        ("--no-lowercase", "--lowercase"),
        ("--min-count 2", "--min-count has no effect"),
        ("--from nowhere", "nowhere does not exist"),
    ],
)
def test_an_option_that_the_model_settles_is_refused(cli, trained_run, numbers, options, cause):
    result = cli("train", numbers, "--from", trained_run, *options.split())
    assert (result.status, cause in result.err) == (2, True)


@pytest.mark.parametrize("tokenizer", ["word", "char", "subword"])
@pytest.mark.parametrize("side", ["source", "target"])
def test_pairs_that_are_mostly_unknown_are_refused(numbers, tmp_path, tokenizer, side):
    old = minis2s.train(numbers, tmp_path / "old", tokenizer=tokenizer, hidden=2, max_steps=0)
    pair = {"source": "One, two.", "target": "Eins, zwei!"}
    pair[side] = "один, два" + pair[side][-1]
    with pytest.raises(minis2s.InputError, match=f"half or more of the {side} tokens"):
        minis2s.train([tuple(pair.values())] * 3, tmp_path / "new", start_from=old)
    assert not (tmp_path / "new").exists()
