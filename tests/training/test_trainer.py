import json
from functools import partial

import numpy as np
import pytest
from safetensors import safe_open

import minis2s
from minis2s import DivergedError, InputError
from minis2s.training.run import prepare
from tests.helpers import SOURCES, TARGETS, make_model, stepper_on

SMALL = {"hidden": 8, "embedding": 4, "batch_size": 10, "epochs": 3, "dropout": 0.2}


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture
def train(numbers):
    return partial(minis2s.train, numbers, preset="tiny", **SMALL, teacher_forcing=0.5)


def test_a_model_learns_to_translate_into_natural_text(trained_run, number_pairs):
    sources, targets = zip(*number_pairs, strict=True)
    assert minis2s.load(trained_run).translate(sources) == [target.lower() for target in targets]


def test_the_same_seed_gives_the_same_weights(train, tmp_path):
    first, again, other = (
        train(tmp_path / str(k), seed=seed).model.params.flat for k, seed in enumerate([1, 1, 2])
    )
    assert first.tobytes() == again.tobytes() != other.tobytes()


def test_each_epoch_has_its_own_order(numbers):
    trainer = prepare(numbers, None, None, "cpu", SMALL).trainer
    assert trainer.batches(1) == trainer.batches(1) != trainer.batches(2)


def test_there_is_a_line_for_each_epoch_and_one_at_max_steps(train, numbers, tmp_path):
    train(tmp_path, valid=numbers, max_steps=7)
    lines = metrics(tmp_path)
    assert [(line["epoch"], line["step"]) for line in lines] == [(1, 3), (2, 6), (3, 7)]
    assert [line["tokens"] for line in lines] == [125, 125, 50]  # four tokens and <eos> a pair
    assert all(line["train_seconds"] > 0 and 1 < line["train_loss"] < 3 for line in lines)


def test_zero_steps_save_the_initial_weights(train, tmp_path):
    model = train(tmp_path, max_steps=0, seed=5).model
    assert (model.params.flat == minis2s.Seq2Seq(model.config, seed=5).params.flat).all()
    assert [(line["step"], line["train_loss"]) for line in metrics(tmp_path)] == [(0, None)]


def test_the_best_and_the_latest_weights_are_both_kept(train, tmp_path):
    contrary = [("One, two.", "! ! ! ! ! ! Eins")]
    (tmp_path / "valid").write_text("\t".join(contrary[0]))
    train(tmp_path, valid=tmp_path / "valid", lr=0.05)
    losses = [line["valid_loss"] for line in metrics(tmp_path)]
    assert min(losses) < losses[-1]
    for name, loss in [("model.safetensors", min(losses)), ("last.safetensors", losses[-1])]:
        assert minis2s.evaluate(tmp_path / name, contrary)["loss"] == pytest.approx(loss)


def test_training_stops_when_the_patience_runs_out(cli, numbers, tmp_path):
    (tmp_path / "valid").write_text("One, two.\t! ! ! ! ! ! Eins")
    options = ["--preset", "tiny", "--hidden", 8, "--lr", 0.05, "--epochs", 50, "--patience", 3]
    result = cli("train", numbers, "--valid", "valid", "--out", "run", *options)
    losses = [line["valid_loss"] for line in metrics(tmp_path / "run")]
    assert len(losses) == np.argmin(losses) + 1 + 3 < 50
    assert "stopped early" in result.err


def test_reported_losses_are_not_smoothed(train, tmp_path):
    for smoothing in (0, 0.5):
        train(tmp_path / str(smoothing), label_smoothing=smoothing, max_steps=1)
    plain, smoothed = (metrics(tmp_path / name)[0] for name in ("0", "0.5"))
    assert plain["train_loss"] == smoothed["train_loss"]
    assert plain["valid_loss"] != smoothed["valid_loss"]


def test_the_latest_file_holds_the_optimizers_state(train, tmp_path):
    train(tmp_path)
    with safe_open(tmp_path / "last.safetensors", "numpy") as file:
        assert file.get_tensor("optimizer.v.decoder.fc_out.bias").min() > 0
        assert json.loads(file.metadata()["training"])["progress"]["step"] == 9


def test_vocabularies_come_from_the_training_pairs_alone(train, tmp_path):
    (tmp_path / "valid").write_text("six\tsechs\n")
    translator = train(tmp_path, valid=tmp_path / "valid", max_steps=0)
    assert "five" in translator.source_vocab.tokens
    assert "six" not in translator.source_vocab.tokens
    assert "sechs" not in translator.target_vocab.tokens


def test_the_cooldown_lowers_the_rate_only_towards_the_end(numbers):
    trainer = prepare(numbers, None, "tiny", "cpu", SMALL | {"epochs": 4, "lr": 1e-3}).trainer
    rates = []
    for _ in range(trainer.total_steps):
        trainer.step([0])
        rates.append(trainer.optimizer.lr * 1e3)
    assert rates == pytest.approx([1] * 8 + [10 / 12, 7.5 / 12, 5 / 12, 2.5 / 12])


def test_a_side_can_differ_from_the_option_for_both(train, tmp_path):
    translator = train(tmp_path, tokenizer="char", target_tokenizer="space", source_embedding=7)
    assert (translator.source_vocab.tokenizer, translator.target_vocab.tokenizer) == (
        "char",
        "space",
    )
    config = translator.model.config
    assert (config.source_embedding, config.target_embedding) == (7, 4)


def test_the_length_limit_leaves_room_for_the_training_targets(tmp_path):
    (tmp_path / "pairs").write_text(f"a\t{'b' * 40}\n" * 3)
    translator = minis2s.train(tmp_path / "pairs", tmp_path, max_steps=0)
    translator.model.params["decoder.fc_out.bias"][4] = 100
    assert translator.translate(["a", "aa"]) == ["b" * 40, "b" * 70]


def test_a_loss_that_is_not_finite_stops_before_the_update():
    model = make_model()
    model.params["decoder.fc_out.bias"][0] = np.inf
    before = model.params.flat.copy()
    with pytest.raises(DivergedError, match=r"not finite at step 1: decoder.fc_out.bias holds inf"):
        stepper_on(model, SOURCES, TARGETS).step(range(3))
    assert (model.params.flat == before).all()


def test_a_misspelt_option_is_refused(train, tmp_path):
    with pytest.raises(InputError, match="no training option hiden"):
        train(tmp_path, hiden=3)
