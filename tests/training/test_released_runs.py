"""Runs that the releases 13c9f40 and 9136493 saved go on as they would have there."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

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


def save_as_released(run, training, validation):
    """A run on these pairs that, like a released one, records only their count and their hash."""
    minis2s.train(training, run, valid=validation, hidden=2, tokenizer="char", epochs=1)
    last = run / "last.safetensors"
    with safe_open(last, "numpy") as file:
        metadata = file.metadata()
    data = {}
    for name, pairs in (("training", training), ("validation", validation)):
        text = "".join(f"{source}\t{target}\n" for source, target in pairs)
        data[name] = {"pairs": len(pairs), "sha256": hashlib.sha256(text.encode()).hexdigest()}
    state = json.loads(metadata["training"]) | {"data": data}
    save_file(load_file(last), last, metadata | {"training": json.dumps(state)})


def json_lines(*records):
    return "\n".join(map(json.dumps, records))


AB = {"source": "a", "target": "b"}


@pytest.mark.parametrize(
    ("name", "text", "as_released", "options"),
    [
        ("a.tsv", "a\tb\tV;PST\nc\td\tV;PRS\n", "ab cd", "--columns 1 2"),
        ("a.tsv", "tgt\tsrc\na\tb\nc\td\n", "ab cd", "--columns tgt src"),
        ("a.tsv", "word\tform\na\tb\n", [("word", "form"), "ab"], "--no-header"),
        ("a.tsv", '"""a"""\tb\nc\td\n', [('"""a"""', "b"), "cd"], "--format tsv"),
        ("a.tsv", "n\tsource\ttarget\n" + "1\ta\tb\n" * 3, "ab ab ab", "source target"),
        ("a.tsv", "x\ty\noutput\tinput\nb\ta\nd\tc\n", "ab cd", "--columns input output"),
        ("a.csv", "translation,word\nb,a\nd,c\n", "ab cd", "--columns word translation"),
        ("a.csv", "prompt,input,output\n" + "x,a,b\nx,c,d\n" * 2, "ab cd ab cd", "input output"),
        ("a.jsonl", json_lines(AB, AB, {"src": "c", "tgt": "d"}), "ab ab", "source target"),
        ("a.tsv", "answer\tanswers\na\tb\nc\td\n", "ab cd", "answer answers --header"),
        ("a.json", '[["de", "en"], ["a", "b"]]', [("de", "en"), "ab"], "--no-header"),
    ],
    ids=range(11),
)
def test_a_file_that_is_now_read_differently_resumes_and_the_options_are_named(
    tmp_path, name, text, as_released, options
):
    pairs = [tuple(pair) for pair in (as_released.split() if " " in as_released else as_released)]
    save_as_released(tmp_path, pairs, pairs)
    (path := tmp_path / name).write_text(text)
    with pytest.warns(minis2s.InputWarning) as caught:
        minis2s.train(path, tmp_path, valid=pairs, resume=True, epochs=2)
    assert any("as it began" in str(w.message) and options in str(w.message) for w in caught)
    assert len(validation_losses(tmp_path / "metrics.jsonl")) == 2


@pytest.mark.parametrize("repeat", [("target", "source"), ("Source", "Target")])
def test_a_run_that_took_a_repeated_header_for_a_pair_resumes_each_time(tmp_path, repeat):
    header, pairs = ("source", "target"), [("a", "b"), repeat, ("c", "d")]
    save_as_released(tmp_path, pairs, pairs)
    (path := tmp_path / "a.tsv").write_text("\n".join(map("\t".join, [header, *pairs, header])))
    with pytest.warns(minis2s.InputWarning, match="a new run would read .* differently"):
        minis2s.train(path, tmp_path, valid=pairs, resume=True, epochs=2)
    minis2s.train(path, tmp_path, valid=pairs, resume=True, epochs=3)
    assert len(validation_losses(tmp_path / "metrics.jsonl")) == 3


def test_a_run_that_validated_in_the_opposite_direction_is_told_so(tmp_path):
    save_as_released(tmp_path, [("a", "b")], [("b", "a")])
    (tmp_path / "train").write_text("de\ten\na\tb\n")
    (tmp_path / "valid").write_text("en\tde\nb\ta\n")
    with pytest.warns(minis2s.InputWarning, match="valid differently.*--columns en de"):
        minis2s.train(tmp_path / "train", tmp_path, valid=tmp_path / "valid", resume=True, epochs=2)
