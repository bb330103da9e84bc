"""What a notebook passes to the Python interface."""

import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import minis2s
from minis2s import InputError

SMALL = {"hidden": 4, "embedding": 4, "epochs": 2}
SIZES = {"source_vocab_size": 5, "target_vocab_size": 5}


def weights(translator):
    return translator.model.params.flat.tolist()


@pytest.mark.parametrize("form", [list, iter, np.array, lambda pairs: [list(p) for p in pairs]])
def test_pairs_in_memory_train_as_their_file_does(numbers, number_pairs, tmp_path, form):
    from_file = minis2s.train(numbers, tmp_path / "file", **SMALL)
    in_memory = minis2s.train(form(number_pairs), tmp_path / "list", **SMALL)
    assert weights(in_memory) == weights(from_file)


def test_a_run_on_pairs_in_memory_resumes(number_pairs, tmp_path):
    unbroken = minis2s.train(number_pairs, tmp_path / "a", **SMALL)
    minis2s.train(number_pairs, tmp_path / "b", max_steps=1, **SMALL)
    with pytest.raises(InputError, match="data has changed"):
        minis2s.train(number_pairs[1:], tmp_path / "b", resume=True)
    resumed = minis2s.train(iter(number_pairs), tmp_path / "b", resume=True)
    assert weights(resumed) == weights(unbroken)


def test_numpy_scalars_train_as_pythons_numbers_do(numbers, tmp_path):
    options = SMALL | {"seed": 3, "lr": 0.125, "bidirectional": False, "attention": "dot"}
    scalars = {name: np.array(value)[()] for name, value in options.items()}
    trained = minis2s.train(numbers, tmp_path / "a", **scalars | {"lr": np.float32(0.125)})
    assert weights(trained) == weights(minis2s.train(numbers, tmp_path / "b", **options))
    assert trained.translate(np.array(["One."]), beam=np.int8(2)) == trained.translate(
        ["One."], beam=2
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.dtype("float64")])
def test_a_numpy_dtype_stands_for_its_name(numbers, tmp_path, dtype):
    minis2s.train(numbers, tmp_path / "run", dtype=dtype, max_steps=1, **SMALL)
    minis2s.train(numbers, tmp_path / "run", dtype=dtype, resume=True)
    model = minis2s.load(tmp_path / "run").model
    assert (model.config.dtype, model.params.flat.dtype) == (np.dtype(dtype).name, dtype)


def test_evaluate_gives_what_the_command_prints(cli, trained_run, numbers, number_pairs):
    printed = json.loads(cli("evaluate", trained_run, numbers, "--json", "--beam", 2).out)
    assert minis2s.evaluate(trained_run, numbers, beam=2) == printed
    assert minis2s.evaluate(minis2s.load(trained_run), iter(number_pairs), beam=2) == printed


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("seed", value) for value in (None, "1", 1.5, [1], np.random.default_rng(0))],
        *[("hidden", value) for value in (True, "4", float("nan"), np.arange(2))],
        *[(name, "no") for name in ("bidirectional", "lowercase", "resume", "header", "lr")],
        *[(name, None) for name in ("dropout", "patience", "cell", "device", "encoding", "out")],
        *[(name, ["a"]) for name in ("preset", "attention", "tokenizer", "format", "columns")],
        *[("data", value) for value in (None, 3, [], {"a": "b"}, [("a", None)], [("a",)], [1])],
        ("data", [("a", "b"), "cd"]),
        ("data", [{"source": "a", "target": "b"}]),
        ("valid", 0.1),
        ("columns", 1),
    ],
)
def test_train_names_an_argument_of_the_wrong_type(numbers, tmp_path, name, value):
    with pytest.raises(InputError, match=name):
        minis2s.train(**{"data": numbers, "out": tmp_path / "run", name: value})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda t: t.translate([None]),
        lambda t: t.translate([b"one"]),
        lambda t: t.translate([["one"]]),
        lambda t: t.translate(None),
        lambda t: t.translate(["one"], beam="2"),
        lambda t: t.n_best([float("nan")]),
        lambda t: t.n_best(["one"], length_penalty=None),
        lambda t: minis2s.load(None),
        lambda t: minis2s.Seq2Seq(t.model.config, seed="0"),
        lambda t: minis2s.Adam(t.model.params, lr="0.1"),
        lambda t: minis2s.save(t, None),
        lambda t: minis2s.save(t.model.config, "model"),
        lambda t: minis2s.evaluate(t.model, "dates"),
        lambda t: minis2s.evaluate(t, "dates", split="dev"),
        lambda t: minis2s.from_pytorch(t.model, [], []),
        lambda t: minis2s.ModelConfig(**SIZES, bidirectional="no"),
        lambda t: minis2s.ModelConfig(**SIZES, hidden=2.5),
    ],
)
def test_other_calls_refuse_a_wrong_type(trained_run, call):
    with pytest.raises(InputError, match="must be"):
        call(minis2s.load(trained_run))


def test_a_model_without_a_seed_gets_fresh_weights():
    config = minis2s.ModelConfig(**SIZES, hidden=2)
    first, second = (minis2s.Seq2Seq(config, seed=None).params.flat for _ in range(2))
    assert (first != second).any()


def test_a_run_that_was_saved_with_a_word_for_a_switch_still_resumes(numbers, tmp_path):
    minis2s.train(numbers, tmp_path, max_steps=1, **SMALL)
    path = tmp_path / "last.safetensors"
    with safe_open(path, "numpy") as file:
        metadata = {key: text.replace("true", '"yes"') for key, text in file.metadata().items()}
    save_file({name: array.copy() for name, array in load_file(path).items()}, path, metadata)
    assert minis2s.train(numbers, tmp_path, resume=True).model.config.bidirectional is True
