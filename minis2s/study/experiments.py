"""Experiments on training itself: short runs of the real training step, with settings to compare.

The task is to write a few random symbols backwards. The last symbol of the output is the first
one that the encoder read, so the model must remember it through all the steps in between.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minis2s.data.examples import Examples
from minis2s.diagnosis.bugs import BUGS
from minis2s.errors import DivergedError
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import SPECIALS
from minis2s.training.recipe import PRESETS
from minis2s.training.step import Stepper
from minis2s.translation.scores import mean_loss

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SYMBOLS = 8
VOCAB_SIZE = len(SPECIALS) + SYMBOLS
LENGTHS = range(2, 7)  # of a source, in symbols
HELD_OUT = 500  # pairs
PAIRS = 3  # the random stream of a seed that gives the pairs; training uses 1 and 2

# The lowest loss without reading the source: guess each symbol, and guess where the output ends.
_MEAN_LENGTH = sum(LENGTHS) / len(LENGTHS)
GUESSING_LOSS = (_MEAN_LENGTH * math.log(SYMBOLS) + math.log(len(LENGTHS))) / (_MEAN_LENGTH + 1)

# A model so small that a step takes a few milliseconds.
RECIPE = PRESETS["tiny"].with_options(
    {"hidden": 32, "embedding": 16, "batch_size": 32, "epochs": 1}
)

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"  # distinct to colour-blind readers too


class Run(NamedTuple):
    setting: str
    seed: int
    losses: list[float]  # of each step's batch; they end early if the gradient overflows
    gradient_norms: list[float]  # of each step, before clipping
    valid_loss: float  # at the end, on pairs drawn apart from the training pairs
    accuracy: float  # the share of those pairs whose whole output is right


RunsBySetting = Mapping[str, list[Run]]


class Experiment(NamedTuple):
    settings: Mapping[str, dict[str, Any]]  # for each name, what it changes in RECIPE
    draw: Callable[["Figure", RunsBySetting], None]  # its docstring is the question, for --help
    seeds: int
    steps: int


def run_seed(experiment: Experiment, seed: int, device: str) -> Iterator[Run]:
    """Train once with each setting. All get the same pairs, and every step gets new ones."""
    rng = np.random.default_rng([seed, PAIRS])
    validation = random_pairs(HELD_OUT, rng)
    sources, targets = zip(*validation, strict=True)
    training = random_pairs(experiment.steps * RECIPE.batch_size, rng)
    for setting, options in experiment.settings.items():
        recipe = RECIPE.with_options({**options, "seed": seed})
        model = Seq2Seq(recipe.model_config(VOCAB_SIZE, VOCAB_SIZE), seed=seed, device=device)
        stepper, steps = Stepper(model, recipe, training), []
        with suppress(DivergedError):  # that is a result too: the run keeps the weights that it has
            for first in range(0, len(training), recipe.batch_size):
                steps.append(stepper.step(range(first, first + recipe.batch_size)))
        losses, norms = [step.loss for step in steps], [step.gradient_norm for step in steps]

        outputs = greedy_search(model, sources, limits=[len(target) + 1 for target in targets])
        right = sum(output == target for output, target in zip(outputs, targets, strict=True))
        valid_loss = mean_loss(model, validation, HELD_OUT)
        yield Run(setting, seed, losses, norms, valid_loss, accuracy=right / HELD_OUT)


def random_pairs(count: int, rng: np.random.Generator) -> Examples:
    lengths = rng.choice(LENGTHS, count)
    sources = (rng.integers(len(SPECIALS), VOCAB_SIZE, size=int(length)) for length in lengths)
    return Examples((source, source[::-1]) for source in sources)


def _name(**options: Any) -> str:
    """A setting's name is the options of `minis2s train` that set it apart."""
    return " ".join(f"--{name} {value}".removesuffix(".0") for name, value in options.items())


def _grid(shared: dict[str, Any], **values: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """A setting for each combination of these options' values."""
    combinations = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
    return {_name(**options): shared | options for options in combinations}


# Clipping: a plain RNN trains by SGD, with and without it, at several learning rates.

# Adam divides by the gradient's usual size, which would hide much of what clipping does.
PLAIN_RNN = {"cell": "rnn", "hidden": 64, "optimizer": "sgd"}
RATES = (0.5, 1.0, 2.0, 4.0)
SHOWN_RATE = 2.0  # the runs that are drawn step by step
CLIP_LIMIT = 0.5
CLIPPING_SETTINGS = _grid(PLAIN_RNN, lr=RATES, clip=(0, CLIP_LIMIT))


def draw_clipping(figure: "Figure", runs: RunsBySetting) -> None:
    """What does gradient clipping do for a plain RNN?"""
    figure.set_size_inches(11, 4.2)
    norms, losses, finals = figure.subplots(1, 3)
    for clip, colour, marker in ((0, ORANGE, "s"), (CLIP_LIMIT, BLUE, "o")):
        for run in runs[_name(lr=SHOWN_RATE, clip=clip)]:
            steps = np.arange(1, len(run.losses) + 1)
            norms.semilogy(steps, run.gradient_norms, color=colour, linewidth=0.5, alpha=0.6)
            losses.semilogy(steps, run.losses, color=colour, linewidth=0.5, alpha=0.6)
        final = [[run.valid_loss for run in runs[_name(lr=rate, clip=clip)]] for rate in RATES]
        label = f"norm clipped to {clip:g}" if clip else "no clipping"
        finals.loglog(RATES, final, marker, color=colour, markersize=4, alpha=0.6)
        finals.loglog(RATES, np.median(final, axis=1), color=colour, label=label)

    title = f"Each seed, at a learning rate of {SHOWN_RATE:g}"
    norms.set(title=title, xlabel="step", ylabel="gradient's norm, before clipping")
    losses.set(title=title, xlabel="step", ylabel="training loss")
    finals.set(title="Each seed, and the median", xlabel="learning rate", ylabel="validation loss")
    finals.set_xticks(RATES, [f"{rate:g}" for rate in RATES])
    finals.set_xticks([], minor=True)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)


# Truncation: an LSTM trains with chunks of each length, with and without attention.

LONGEST = max(LENGTHS) + 2  # steps of the encoder, with <sos> and <eos>: such a chunk cuts nothing
CHUNKS = (1, 2, 3, 4, 6, LONGEST)
STYLES = {"none": ("without attention", ORANGE, "s"), "dot": ("with attention", BLUE, "o")}
TRUNCATION_SETTINGS = _grid({"lr": 0.02}, attention=STYLES, truncate=CHUNKS)


def draw_truncation(figure: "Figure", runs: RunsBySetting) -> None:
    """How short can the chunks of truncated BPTT be?"""
    figure.set_size_inches(7, 4.2)
    axes = figure.subplots()
    for attention, (label, colour, marker) in STYLES.items():
        names = [_name(attention=attention, truncate=chunk) for chunk in CHUNKS]
        percent = [[100 * run.accuracy for run in runs[name]] for name in names]
        axes.plot(CHUNKS, percent, marker, color=colour, markersize=4, alpha=0.6)
        axes.plot(CHUNKS, np.median(percent, axis=1), color=colour, label=label)
    axes.set_xticks(CHUNKS, [f"{k} (no cut)" if k == LONGEST else str(k) for k in CHUNKS])
    axes.set_title(f"Reversing {min(LENGTHS)} to {max(LENGTHS)} symbols: each seed, and the median")
    axes.set(xlabel="steps in a chunk of truncated BPTT", xlim=(0.6, LONGEST + 0.6))
    axes.set(ylabel="outputs that are wholly right, in %", ylim=(-3, 103))
    axes.legend(loc="lower right")


# Planted bugs: each is compared with the same model under a correct backward pass.

# Wide enough that every kind of model learns the task when it has no bug.
WIDE_ENOUGH = {"hidden": 48, "embedding": 32, "lr": 0.01}
# Without these training options, these two bugs would change nothing.
TRAINING_NEEDS: dict[str, dict[str, Any]] = {
    "fresh-dropout-mask": {"dropout": 0.1},
    "scatter-to-true-tokens": {"teacher_forcing": 0.8},
}


def _needs(bug: str) -> dict[str, Any]:
    return {"cell": "lstm"} | BUGS[bug].needs | TRAINING_NEEDS.get(bug, {})


def _correct_name(bug: str) -> str:
    """The name of the setting that has this bug's model, without the bug."""
    needs = _needs(bug)
    return "no bug: " + ", ".join([needs.pop("cell"), *needs]).replace("_", " ")


def draw_bugs(figure: "Figure", runs: RunsBySetting) -> None:
    """Does the loss still fall when the gradient is wrong?"""
    figure.set_size_inches(9, 6.4)
    axes = figure.subplots()
    names = sorted(BUGS, key=lambda name: -np.median([run.valid_loss for run in runs[name]]))
    rows = [name for name in names for _ in runs[name]]
    planted = [run.valid_loss for name in names for run in runs[name]]
    correct = [run.valid_loss for name in names for run in runs[_correct_name(name)]]
    axes.plot(planted, rows, "o", color=ORANGE, ms=5, alpha=0.7, label="with the bug", zorder=3)
    axes.plot(correct, rows, "|", color=BLUE, ms=11, label="the same model without it")

    every = [run for own in runs.values() for run in own]
    axes.axvline(GUESSING_LOSS, color=GREY, linestyle="--", label="best without reading the source")
    axes.axvline(float(np.mean([run.losses[0] for run in every])), color=GREY, label="untrained")
    steps = max(len(run.losses) for run in every)
    axes.set(title="A mark for each seed", xlabel=f"validation loss after {steps:,} steps")
    axes.set_xlim(left=-0.05)  # so that a mark at 0 does not hide in the frame
    figure.legend(loc="outside lower center", ncols=4, frameon=False)


BUG_SETTINGS = {_correct_name(bug): WIDE_ENOUGH | _needs(bug) for bug in BUGS}
BUG_SETTINGS |= {bug: WIDE_ENOUGH | _needs(bug) | {"plant": bug} for bug in BUGS}

EXPERIMENTS = {
    "clipping": Experiment(CLIPPING_SETTINGS, draw_clipping, seeds=5, steps=600),
    "truncation": Experiment(TRUNCATION_SETTINGS, draw_truncation, seeds=4, steps=400),
    "bugs": Experiment(BUG_SETTINGS, draw_bugs, seeds=3, steps=200),
}
