"""What the data changes in a preset, and which weights a run then keeps."""

import json

import numpy as np
import pytest

import minis2s
from minis2s.training.recipe import ENOUGH_FOR_TWO_LAYERS, FEW_PAIRS, MOST_EPOCHS, PRESETS
from minis2s.training.run import prepare


def words(count):
    letters = np.random.default_rng(0).choice(list("abcdefghij"), (count, 6))
    return ["".join(row) for row in letters]


def write(path, pairs):
    path.write_text("".join(f"{s}\t{t}\n" for s, t in pairs), encoding="utf-8")
    return path


def recipe_for(tmp_path, source, target, count=200, preset=None, **options):
    """`source` and `target` are templates, which are filled in with a word and its letters."""
    pairs = [[side.format(w, " ".join(w)) for side in (source, target)] for w in words(count)]
    path = write(tmp_path / "pairs.tsv", pairs)
    return prepare(path, path, preset, "cpu", options).trainer.recipe


@pytest.mark.parametrize("sides", [("{0}", "{1}"), ("{1}", "{0}"), ("{0} V;PST", "{0}ed")])
def test_a_few_short_strings_get_their_own_defaults(tmp_path, sides):
    recipe = recipe_for(tmp_path, *sides)
    assert (recipe.attention, recipe.hidden, recipe.keep_last) == ("additive", 192, True)


@pytest.mark.parametrize(
    "sides",
    [
        ("The {0} runs home.", "Der {0} läuft heim."),
        ("the {0} runs home now", "der {0} läuft jetzt heim"),
        ("The {0} runs home.", "{0}"),
        ("今天{0}天气很好。", "今日{0}はいい天気です。"),
        ("{0}" * 20, "{0}" * 20),
    ],
)
def test_sentences_and_long_strings_do_not(tmp_path, sides):
    recipe = recipe_for(tmp_path, *sides)
    assert (recipe.attention, recipe.hidden, recipe.keep_last) == ("dot", 128, False)


@pytest.mark.parametrize(("preset", "count"), [("attention", FEW_PAIRS), ("tiny", 200)])
def test_many_short_strings_and_other_presets_keep_the_presets_defaults(tmp_path, preset, count):
    recipe = recipe_for(tmp_path, "{0}", "{0}s", count, preset)
    assert recipe == PRESETS[preset].with_options({"tokenizer": "char"})


@pytest.mark.parametrize(("count", "epochs"), [(20, MOST_EPOCHS), (800, 50), (2000, 30)])
def test_fewer_pairs_get_more_epochs_within_limits(tmp_path, count, epochs):
    assert recipe_for(tmp_path, "{0}", "{1}", count).epochs == epochs


def test_enough_short_strings_get_a_second_layer(tmp_path):
    too_few = recipe_for(tmp_path, "{0}", "{1}", ENOUGH_FOR_TWO_LAYERS - 1)
    enough = recipe_for(tmp_path, "{0}", "{1}", ENOUGH_FOR_TWO_LAYERS)
    assert (too_few.layers, too_few.hidden, too_few.epochs) == (1, 192, 30)
    assert (enough.layers, enough.hidden, enough.epochs) == (2, 160, 24)
    assert (enough.attention, enough.keep_last) == ("additive", True)


def test_as_many_sentences_keep_one_layer(tmp_path):
    recipe = recipe_for(tmp_path, "The {0} runs home.", "Der {0} läuft heim.", 3000)
    assert (recipe.layers, recipe.epochs) == (1, 30)


def test_options_overrule_the_second_layer(tmp_path):
    recipe = recipe_for(tmp_path, "{0}", "{1}", ENOUGH_FOR_TWO_LAYERS, layers=1, epochs=3)
    assert (recipe.layers, recipe.epochs) == (1, 3)


@pytest.fixture
def train_against_validation(tmp_path):
    """Train on pairs that contradict the validation pairs, so that the validation loss rises."""
    training = write(tmp_path / "train.tsv", [("ab", "xxx")] * 30 + [("ba", "y")])
    valid = write(tmp_path / "valid.tsv", [("ab", "yyy")])

    def train(**options):
        small = {"hidden": 8, "embedding": 8, "epochs": 4, "batch_size": 8}
        options = small | {"lr": 0.02, "label_smoothing": 0, "unigram_bias": False} | options
        translator = minis2s.train(training, tmp_path / "run", valid=valid, **options)
        log = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
        losses = [json.loads(line)["valid_loss"] for line in log]
        assert min(losses) < losses[-1] - 0.01
        return minis2s.evaluate(translator, valid)["loss"], losses

    return train


def test_keep_last_keeps_the_last_epoch_though_its_loss_is_higher(train_against_validation):
    kept, losses = train_against_validation()
    assert kept == pytest.approx(losses[-1])


@pytest.mark.parametrize("options", [{"keep_last": False}, {"patience": 1}, {"max_steps": 12}])
def test_otherwise_the_lowest_loss_is_kept(train_against_validation, options):
    kept, losses = train_against_validation(**options)
    assert kept == pytest.approx(min(losses))


def test_keep_last_holds_when_a_run_is_resumed(train_against_validation):
    train_against_validation(max_steps=10)
    for epochs in (4, 4, 6):
        kept, losses = train_against_validation(resume=True, epochs=epochs)
        assert len(losses) == epochs
        assert kept == pytest.approx(losses[-1])
