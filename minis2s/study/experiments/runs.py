"""What the experiments share: a task that needs memory, and short runs of the real training step.

The task is to write a few random symbols backwards. The last symbol of the output is the first
one that the encoder read, so the model must remember it through all the steps in between.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minis2s.data.examples import Example, Examples
from minis2s.errors import DivergedError
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import SPECIALS
from minis2s.training.presets import PRESETS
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
    question: str
    settings: Mapping[str, dict[str, Any]]  # for each name, what it changes in RECIPE
    seeds: int
    steps: int
    draw: Callable[["Figure", RunsBySetting], None]


def run_seed(experiment: Experiment, seed: int, device: str) -> Iterator[Run]:
    """Train once with each setting. All get the same pairs, and every step gets new ones."""
    rng = np.random.default_rng([seed, PAIRS])
    validation = random_pairs(HELD_OUT, rng)
    training = random_pairs(experiment.steps * RECIPE.batch_size, rng)
    for setting, options in experiment.settings.items():
        recipe = RECIPE.with_options({**options, "seed": seed})
        model = Seq2Seq(recipe.model_config(VOCAB_SIZE, VOCAB_SIZE), seed=seed, device=device)
        yield _train(setting, Stepper(model, recipe, training), validation)


def random_pairs(count: int, rng: np.random.Generator) -> Examples:
    examples = Examples()
    for length in rng.choice(LENGTHS, count):
        source = rng.integers(len(SPECIALS), VOCAB_SIZE, size=int(length)).tolist()
        examples.append(Example(source, source[::-1]))
    return examples


def _train(setting: str, stepper: Stepper, validation: Examples) -> Run:
    model, recipe = stepper.model, stepper.recipe
    losses, norms = [], []
    for first in range(0, len(stepper.examples), recipe.batch_size):
        try:
            step = stepper.step(range(first, first + recipe.batch_size))
        except DivergedError:  # that is a result too: the run ends with the weights that it has
            break
        losses.append(step.loss)
        norms.append(step.gradient_norm)

    sources, targets = zip(*validation, strict=True)
    outputs = greedy_search(model, sources, limits=[len(target) + 1 for target in targets])
    right = sum(output == target for output, target in zip(outputs, targets, strict=True))
    valid_loss = mean_loss(model, validation, HELD_OUT)
    return Run(setting, recipe.seed, losses, norms, valid_loss, accuracy=right / len(validation))
