"""The training loop. It reports by yielding events, and prints nothing."""

import hashlib
import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minis2s.data.batching import shuffled_batches
from minis2s.errors import DivergedError
from minis2s.training import checkpoints, run_folder
from minis2s.training.metrics import mean_loss
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES
from minis2s.training.recipe import Recipe
from minis2s.training.step import train_step
from minis2s.training.translator import Example, Translator, batch_of, example_lengths

SHUFFLE, NOISE = 1, 2  # independent random streams of one seed


class Progress(NamedTuple):
    """After each step. The last three fields cover the epoch so far."""

    epoch: int
    step: int
    train_loss: float | None  # per token; None before the first step
    tokens: int
    train_seconds: float


class Validated(NamedTuple):
    """After each validation, once the weights are saved."""

    progress: Progress
    valid_loss: float
    best: bool


class Trainer:
    """An epoch's order follows from (seed, epoch) and a step's noise from (seed, step), so the
    weights, the optimizer's moments and the step count are the whole state of a run."""

    def __init__(
        self,
        translator: Translator,
        recipe: Recipe,
        training: Sequence[Example],
        validation: Sequence[Example],
    ) -> None:
        self.translator = translator
        self.model = translator.model
        self.recipe = recipe
        self.training = training
        self.validation = validation
        self.optimizer = OPTIMIZERS[recipe.optimizer](self.model.params, recipe.lr)
        self.grads = self.model.params.zeros_like()
        self.best_loss = math.inf
        self.best_epoch = 0
        self.data_hash = hashlib.sha256(json.dumps([training, validation]).encode()).hexdigest()

        # `max_steps` cuts a run short without changing the steps that it does take.
        self.planned_steps = recipe.epochs * math.ceil(len(training) / recipe.batch_size)
        self.total_steps = self.planned_steps
        if recipe.max_steps is not None:
            self.total_steps = min(self.total_steps, recipe.max_steps)

    def run(self, folder: Path) -> Iterator[Progress | Validated]:
        """Create the folder at once, and train as the result is iterated."""
        run_folder.create(folder)
        return self._events(folder)

    def batches(self, epoch: int) -> list[list[int]]:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, SHUFFLE, epoch])
        lengths = example_lengths(self.training)
        return shuffled_batches(lengths, recipe.batch_size, rng, recipe.similar_lengths)

    def step(self, indices: Sequence[int]) -> tuple[float, int]:
        """Train on these pairs. Return their summed loss and their number of target tokens."""
        recipe, optimizer = self.recipe, self.optimizer
        optimizer.lr = recipe.lr * SCHEDULES[recipe.schedule](optimizer.steps / self.planned_steps)
        rng = np.random.default_rng([recipe.seed, NOISE, optimizer.steps])
        batch = batch_of(self.model, self.training, indices)
        noise = self.model.noise(batch, rng, teacher_forcing=recipe.teacher_forcing)
        loss = train_step(
            self.model, optimizer, self.grads, batch, noise, recipe.clip, recipe.label_smoothing
        )
        return loss, len(batch.targets)

    def out_of_patience(self, epochs_done: int) -> bool:
        return 0 < self.recipe.patience <= epochs_done - self.best_epoch

    def _events(self, folder: Path) -> Iterator[Progress | Validated]:
        progress = Progress(0, 0, None, 0, 0.0)
        if self.total_steps == 0:
            yield self._validate_and_save(progress, folder)
        while progress.step < self.total_steps and not self.out_of_patience(progress.epoch):
            epoch, total, tokens, seconds = progress.epoch + 1, 0.0, 0, 0.0
            for indices in self.batches(epoch)[: self.total_steps - progress.step]:
                start = time.perf_counter()
                loss, count = self.step(indices)
                seconds += time.perf_counter() - start
                total, tokens = total + loss, tokens + count
                progress = Progress(epoch, self.optimizer.steps, total / tokens, tokens, seconds)
                yield progress
            yield self._validate_and_save(progress, folder)

    def _validate_and_save(self, progress: Progress, folder: Path) -> Validated:
        with np.errstate(over="ignore", invalid="ignore"):
            valid_loss = mean_loss(self.model, self.validation, self.recipe.batch_size)
        if not math.isfinite(valid_loss):
            raise DivergedError(f"the validation loss is not finite after step {progress.step}")
        best = valid_loss < self.best_loss
        if best:
            self.best_loss, self.best_epoch = valid_loss, progress.epoch
            checkpoints.save(folder / checkpoints.BEST, self.translator)

        moments = {
            f"{kind}.{name}": tensor
            for kind, moment in self.optimizer.moments.items()
            for name, tensor in moment.items()
        }
        state = {
            **progress._asdict(),
            "best_valid_loss": self.best_loss,
            "best_epoch": self.best_epoch,
            "recipe": asdict(self.recipe),
            "data_sha256": self.data_hash,
        }
        checkpoints.save(folder / checkpoints.LAST, self.translator, moments, state)
        run_folder.append_metrics(folder, {**progress._asdict(), "valid_loss": valid_loss})
        return Validated(progress, valid_loss, best)
