"""The training loop. It reports by yielding events, and neither prints nor saves."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import device_of
from minis2s.data.examples import Examples, shuffled_batches
from minis2s.training.recipe import Recipe
from minis2s.training.step import Indices, Step, Stepper, diverged
from minis2s.translation.scores import mean_loss
from minis2s.translation.translator import BATCH_SIZES, Translator

SHUFFLE = 1  # seeds the order of the pairs, together with the run's seed and the epoch
LOGGED = ("epoch", "step", "train_loss", "tokens", "train_seconds")
MAX_STEPS_KEPT = 2000  # about one for each pixel of a wide chart

Line = dict[str, Any]  # of a log


class Progress(NamedTuple):
    """After each step. The fields after the first two cover the epoch so far."""

    epoch: int = 0
    step: int = 0
    summed_loss: float = 0.0
    tokens: int = 0
    train_seconds: float = 0.0
    counted_steps: int = 0  # the steps that the next two fields cover; old runs lack them
    summed_norm: float = 0.0
    clipped_steps: int = 0

    def after(self, step: Step, seconds: float) -> "Progress":
        return self._replace(
            step=step.step,
            summed_loss=self.summed_loss + step.loss * step.tokens,
            tokens=self.tokens + step.tokens,
            train_seconds=self.train_seconds + seconds,
            counted_steps=self.counted_steps + 1,
            summed_norm=self.summed_norm + step.gradient_norm,
            clipped_steps=self.clipped_steps + step.clipped,
        )

    @property
    def train_loss(self) -> float | None:
        return self.summed_loss / self.tokens if self.tokens else None

    def as_line(self) -> Line:
        line = {name: getattr(self, name) for name in LOGGED}
        sums = {"gradient_norm": self.summed_norm, "clipped": self.clipped_steps}
        steps = self.counted_steps
        return line | {name: total / steps if steps else None for name, total in sums.items()}


class Validated(NamedTuple):
    progress: Progress
    valid_loss: float
    is_lowest: bool


@dataclass
class History:
    log: list[Line] = field(default_factory=list)  # a line for each validation
    steps: list[Line] = field(default_factory=list)  # step 1, and every `stride`-th after it
    stride: int = 1
    best_since: int = 0  # no step before this one can be the best: its weights are not kept

    @property
    def best(self) -> Line | None:
        candidates = [line for line in self.log if line["step"] >= self.best_since]
        return min(candidates, key=lambda line: line["valid_loss"], default=None)

    def add_step(self, step: Step) -> None:
        """When the record is full, every other entry goes, so it always spans the whole run."""
        if (step.step - 1) % self.stride == 0:
            names = "step", "loss", "gradient_norm", "learning_rate"
            self.steps.append({name: getattr(step, name) for name in names})
        if len(self.steps) > MAX_STEPS_KEPT:
            self.stride *= 2
            self.steps = [kept for kept in self.steps if (kept["step"] - 1) % self.stride == 0]


class Trainer:
    """The weights, the optimizer, `progress` and `history` are a run's whole state."""

    def __init__(
        self, translator: Translator, recipe: Recipe, training: Examples, validation: Examples
    ) -> None:
        self.translator = translator
        self.model = translator.model
        self.recipe = recipe
        self.training = training
        self.validation = validation
        self.stepper = Stepper(self.model, recipe, training)
        self.optimizer = self.stepper.optimizer
        self.progress = Progress()
        self.history = History()
        self.callback: Callable[[Step], object] | None = None

        # `max_steps` cuts a run short without changing the steps that it does take.
        self.total_steps = self.stepper.planned_steps
        if recipe.max_steps is not None:
            self.total_steps = min(self.total_steps, recipe.max_steps)

    @property
    def out_of_patience(self) -> bool:
        """Only whole epochs count, so a pause at `max_steps` cannot end the run."""
        if not self.recipe.patience or not (best := self.history.best):
            return False
        whole_epochs = self.progress.step // self.stepper.epoch_steps
        return bool(whole_epochs - best["epoch"] >= self.recipe.patience)

    @property
    def finished(self) -> bool:
        done = self.progress.step >= self.total_steps or self.out_of_patience
        return done and not self._validation_is_due()

    def events(self) -> Iterator[Progress | Validated]:
        """Train from where `progress` stands, as the result is iterated."""
        log = self.history.log
        if log and not self.finished and not self.ends_an_epoch(log[-1]["step"]):
            log.pop()  # it was at `max_steps`, and its epoch goes on
        while not self.finished:
            if self._validation_is_due():
                yield self._validate()
            else:
                yield from self._rest_of_epoch()

    def batches(self, epoch: int) -> list[list[int]]:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, SHUFFLE, epoch])
        lengths = self.training.lengths()
        return shuffled_batches(lengths, recipe.batch_size, rng, recipe.similar_lengths)

    def step(self, indices: Indices, upcoming: Indices | None = None) -> None:
        start = time.perf_counter()
        step = self.stepper.step(indices, upcoming)
        self.progress = self.progress.after(step, time.perf_counter() - start)
        self.history.add_step(step)
        if self.callback:
            self.callback(step)

    def ends_an_epoch(self, step: int) -> bool:
        return step > 0 and step % self.stepper.epoch_steps == 0

    def _rest_of_epoch(self) -> Iterator[Progress]:
        epochs_done, position = divmod(self.progress.step, self.stepper.epoch_steps)
        if position == 0:
            self.progress = Progress(epochs_done + 1, self.progress.step)
        batches = self.batches(self.progress.epoch)[position:]
        batches = batches[: self.total_steps - self.progress.step]
        for indices, upcoming in zip_longest(batches, batches[1:]):
            self.step(indices, upcoming)
            yield self.progress

    def _validation_is_due(self) -> bool:
        step, log = self.progress.step, self.history.log
        validated = bool(log) and log[-1]["step"] == step
        return (self.ends_an_epoch(step) or step == self.total_steps) and not validated

    def _validate(self) -> Validated:
        progress, batch_size = self.progress, self.recipe.batch_size
        if device_of(self.model.params.flat) == "cuda":
            batch_size = max(batch_size, BATCH_SIZES["cuda"])
        with np.errstate(over="ignore", invalid="ignore"):
            loss = mean_loss(self.model, self.validation, batch_size)
        if not math.isfinite(loss):
            raise diverged("the validation loss", progress.step, self.model.params)
        is_lowest = all(loss < earlier["valid_loss"] for earlier in reversed(self.history.log))
        self.history.log.append(progress.as_line() | {"valid_loss": loss})
        if self.recipe.keep_last and progress.step == self.stepper.planned_steps:
            self.history.best_since = progress.step
        return Validated(progress, loss, is_lowest)
