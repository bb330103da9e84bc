"""One step: batches in parts, what a step reports, and the options for experiments."""

import tracemalloc

import numpy as np
import pytest

import minis2s
from minis2s import InputError, ModelConfig, Seq2Seq, global_norm
from minis2s.data.examples import Examples
from minis2s.model.batch import framed
from minis2s.model.budget import CPU_BUDGET, bytes_needed, parts_within
from minis2s.training.recipe import Recipe
from minis2s.training.run_folder import METRICS, STEPS, read_log
from minis2s.training.step import Stepper
from minis2s.translation import scores, translator
from tests.helpers import assert_close, opinionated_model

SMALL = {"preset": "tiny", "hidden": 8, "embedding": 4, "batch_size": 10, "epochs": 2}


def random_examples(count, longest, seed=0):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, longest + 1, (count, 2))
    return Examples([rng.integers(4, 9, length) for length in lengths] for lengths in sizes)


@pytest.mark.parametrize("attention", ["none", "dot", "additive"])
@pytest.mark.parametrize("budget", [1, 30_000])
def test_a_batch_in_parts_has_the_gradients_of_the_whole(device, attention, budget):
    recipe = Recipe(teacher_forcing=0.5, label_smoothing=0.1, truncate=3)
    examples, steps = random_examples(7, 6), []
    for own_budget in (CPU_BUDGET, budget):
        model = opinionated_model(device, attention=attention, bidirectional=True, dropout=0.3)
        stepper = Stepper(model, recipe, examples)
        stepper.gradients.budget = own_budget
        steps.append(stepper.step(range(7)))
    sources, targets = map(framed, zip(*examples, strict=True))
    assert len(parts_within(budget, model.config, sources, targets)) > 1
    whole, in_parts = steps
    assert in_parts.loss == pytest.approx(whole.loss, abs=1e-12, rel=0)
    assert_close(in_parts.gradients.flat, whole.gradients.flat)


def test_a_loss_in_parts_is_that_of_the_whole(monkeypatch):
    model, examples = opinionated_model(attention="additive"), random_examples(7, 6)
    whole = scores.mean_loss(model, examples, 7)
    monkeypatch.setattr(scores, "memory_budget", lambda xp: 1)
    assert scores.mean_loss(model, examples, 7) == pytest.approx(whole, abs=1e-12, rel=0)


@pytest.mark.parametrize("attention", ["none", "dot", "additive"])
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_the_estimate_covers_what_a_pass_allocates(cell, attention):
    sizes = {"source_vocab_size": 9, "target_vocab_size": 200, "hidden": 64}
    sizes |= {"source_embedding": 32, "target_embedding": 32}
    config = ModelConfig(**sizes, cell=cell, attention=attention, bidirectional=True)
    model, pairs = Seq2Seq(config), ([[4] * 40] * 16, [[5] * 40] * 16)
    batch, grads = model.batch(*pairs), model.params.zeros_like()
    noise = model.noise(batch, 0, teacher_forcing=1)
    tracemalloc.start()
    model.backward(model.forward(batch, noise)[1], grads)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= bytes_needed(config, *map(framed, pairs)) <= 2 * peak


def test_the_callback_and_both_logs_tell_of_the_same_steps(numbers, tmp_path):
    seen = []

    def callback(step):
        assert float(global_norm(step.gradients)) == step.gradient_norm
        assert step.gradients.keys() == step.model.params.keys()
        seen.append(step)

    minis2s.train(numbers, tmp_path, **SMALL, valid=numbers, clip=0.26, callback=callback)
    assert [step.step for step in seen] == [1, 2, 3, 4, 5, 6]
    assert [step.clipped for step in seen] == [step.gradient_norm > 0.26 for step in seen]
    assert 0 < sum(step.clipped for step in seen) < 6
    names = "step", "loss", "gradient_norm", "learning_rate"
    assert read_log(tmp_path, STEPS) == [{name: getattr(s, name) for name in names} for s in seen]
    for line, steps in zip(read_log(tmp_path, METRICS), (seen[:3], seen[3:]), strict=True):
        assert line["gradient_norm"] == pytest.approx(np.mean([s.gradient_norm for s in steps]))
        assert line["clipped"] == pytest.approx(np.mean([s.clipped for s in steps]))


def test_training_truncates_as_the_model_does():
    model, examples = opinionated_model(), random_examples(5, 6)
    batch = model.batch(*zip(*examples, strict=True))
    expected, whole = (model.backward(model.forward(batch)[1], truncate=k) for k in (2, 0))
    step = Stepper(model, Recipe(teacher_forcing=1, truncate=2), examples).step(range(5))
    assert_close(step.gradients.flat, expected.flat)
    assert abs(whole.flat - expected.flat).max() > 0.01


def test_a_planted_bug_is_recorded_and_is_not_in_the_saved_model(cli, numbers, tmp_path):
    options = "--hidden", 4, "--embedding", 4, "--max-steps", 1, "--out", "run"
    assert "planted: " in cli("train", numbers, *options, "--plant", "swapped-gates").err
    assert minis2s.training.run_folder.read_saved(tmp_path / "run").recipe.plant == "swapped-gates"
    model = minis2s.load(tmp_path / "run").model
    assert model.encoder.side.cell is model.decoder.side.cell is minis2s.layers.LSTM


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"truncate": -1}, "truncate must be at least 0"),
        ({"truncate": 1.5}, "truncate must be a whole number"),
        ({"plant": "typo"}, "plant must be one of"),
        ({"plant": "swapped-gates", "cell": "gru"}, "a mistake in the lstm cell alone"),
        ({"plant": "unreversed-gradient"}, "needs a model with --bidirectional"),
        ({"plant": "fresh-dropout-mask", "dropout": 0}, "needs --dropout above 0"),
        ({"plant": "scatter-to-true-tokens", "teacher_forcing": 1}, "--teacher-forcing below 1"),
        ({"graphs": "no"}, "graphs must be True or False"),
        ({"callback": 3}, "callback must be a function"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(numbers, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        minis2s.train(numbers, tmp_path / "run", **SMALL, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("beam", [1, 4])
def test_a_search_keeps_within_the_budget_and_finds_the_same(monkeypatch, tmp_path, beam):
    options = SMALL | {"hidden": 32, "attention": "additive", "dtype": "float64", "max_steps": 0}
    model = minis2s.train([("ab", "c"), ("ba", "d")], tmp_path, **options)
    model.length_ratio, budget = 0, 1 << 20
    sources = ["ab" * k for k in range(40)]
    whole = model.translate(sources, beam=beam)
    monkeypatch.setattr(translator, "memory_budget", lambda xp: budget)
    tracemalloc.start()
    in_parts = model.translate(sources, beam=beam)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert in_parts == whole
    assert peak <= budget
