"""The training loop. It reports by yielding events, and neither prints nor saves."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from minis2s.data.batching import shuffled_batches
from minis2s.data.examples import Examples
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES
from minis2s.training.recipe import Recipe
from minis2s.training.step import diverged, train_step
from minis2s.translation.scores import mean_loss
from minis2s.translation.translator import Translator, batch_of

SHUFFLE, NOISE = 1, 2  # independent random streams of one seed


class Progress(NamedTuple):
    """After each step. The last three fields cover the epoch so far."""

    epoch: int = 0
    step: int = 0
    summed_loss: float = 0.0
    tokens: int = 0
    train_seconds: float = 0.0

    @property
    def train_loss(self) -> float | None:
        return self.summed_loss / self.tokens if self.tokens else None


class Validated(NamedTuple):
    progress: Progress
    valid_loss: float
    best: bool


class Trainer:
    """An epoch's order follows from (seed, epoch) and a step's noise from (seed, step), so the
    weights, the optimizer, `progress` and `log` are the whole state of a run."""

    def __init__(
        self,
        translator: Translator,
        recipe: Recipe,
        training: Examples,
        validation: Examples,
    ) -> None:
        self.translator = translator
        self.model = translator.model
        self.recipe = recipe
        self.training = training
        self.validation = validation
        self.optimizer = OPTIMIZERS[recipe.optimizer](self.model.params, recipe.lr)
        self.grads = self.model.params.zeros_like()
        self.progress = Progress()
        self.log: list[dict[str, Any]] = []  # a line for each validation

        # `max_steps` cuts a run short without changing the steps that it does take.
        self.epoch_steps = math.ceil(len(training) / recipe.batch_size)
        self.planned_steps = self.total_steps = recipe.epochs * self.epoch_steps
        if recipe.max_steps is not None:
            self.total_steps = min(self.total_steps, recipe.max_steps)

    @property
    def best(self) -> dict[str, Any] | None:
        return min(self.log, key=lambda line: line["valid_loss"], default=None)

    @property
    def out_of_patience(self) -> bool:
        waited = self.log[-1]["epoch"] - self.best["epoch"] if self.best else 0
        return 0 < self.recipe.patience <= waited

    @property
    def finished(self) -> bool:
        done = self.progress.step >= self.total_steps or self.out_of_patience
        return done and not self._validation_is_due()

    def events(self) -> Iterator[Progress | Validated]:
        """Train from where `progress` stands, as the result is iterated."""
        if self.log and not self.finished and not self._ends_an_epoch(self.log[-1]["step"]):
            self.log.pop()  # a line at `max_steps`, which that of its whole epoch will cover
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

    def step(self, indices: Sequence[int]) -> tuple[float, int]:
        """Train on these pairs. Return their summed loss and their number of target tokens."""
        recipe, optimizer, rng = self.recipe, self.optimizer, self.begin_step()
        batch = batch_of(self.model, self.training, indices)
        noise = self.model.noise(batch, rng, teacher_forcing=recipe.teacher_forcing)
        loss = train_step(
            self.model, optimizer, self.grads, batch, noise, recipe.clip, recipe.label_smoothing
        )
        return loss, len(batch.targets)

    def begin_step(self) -> np.random.Generator:
        """Set the next step's learning rate, and return the source of its noise."""
        recipe, steps = self.recipe, self.optimizer.steps
        self.optimizer.lr = recipe.lr * SCHEDULES[recipe.schedule](steps / self.planned_steps)
        return np.random.default_rng([recipe.seed, NOISE, steps])

    def _rest_of_epoch(self) -> Iterator[Progress]:
        epochs_done, position = divmod(self.progress.step, self.epoch_steps)
        if position == 0:
            self.progress = Progress(epochs_done + 1, self.progress.step)
        batches = self.batches(self.progress.epoch)[position:]
        for indices in batches[: self.total_steps - self.progress.step]:
            start = time.perf_counter()
            loss, count = self.step(indices)
            epoch, step, total, tokens, seconds = self.progress
            seconds += time.perf_counter() - start
            self.progress = Progress(epoch, step + 1, total + loss, tokens + count, seconds)
            yield self.progress

    def _ends_an_epoch(self, step: int) -> bool:
        return step > 0 and step % self.epoch_steps == 0

    def _validation_is_due(self) -> bool:
        step = self.progress.step
        validated = bool(self.log) and self.log[-1]["step"] == step
        return (self._ends_an_epoch(step) or step == self.total_steps) and not validated

    def _validate(self) -> Validated:
        progress = self.progress
        with np.errstate(over="ignore", invalid="ignore"):
            loss = mean_loss(self.model, self.validation, self.recipe.batch_size)
        if not math.isfinite(loss):
            raise diverged("the validation loss", progress.step, self.model.params)
        names = "epoch", "step", "train_loss", "tokens", "train_seconds"
        self.log.append({name: getattr(progress, name) for name in names} | {"valid_loss": loss})
        return Validated(progress, loss, self.best is self.log[-1])
