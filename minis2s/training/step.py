"""One training step: gradients, then their sum over all processes, then the update."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, keep_freed_memory, to_host
from minis2s.cells import BUILT_IN, require_contract
from minis2s.data.examples import Examples
from minis2s.diagnosis.bugs import find_bug
from minis2s.errors import DivergedError
from minis2s.model.batch import framed
from minis2s.model.noise import NO_NOISE, draw_masks, toss_coins
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.gradients import Gradients, Share
from minis2s.training.optimizers import OPTIMIZERS, SCHEDULES, clip_factor, global_norm
from minis2s.training.recipe import Recipe
from minis2s.training.replay import ReplayedGradients

NOISE = 2  # seeds the coins and the dropout masks, together with the run's seed and the step

Indices = Sequence[int]  # of a batch's pairs


class Step(NamedTuple):
    """What a step did. The callback of `train` gets one after each update."""

    step: int  # counted from 1
    loss: float  # the mean over the batch's target tokens
    tokens: int
    gradient_norm: float  # before clipping
    clipped: bool
    learning_rate: float
    model: Seq2Seq  # with the updated weights
    gradients: Parameters  # before clipping; the next step overwrites them


class Team:
    """The processes that share each batch. This one is alone; parallel.py has the team for MPI."""

    rank, size = 0, 1

    def begin(self, indices: Indices, upcoming: Indices | None) -> None:
        """Tell the other processes which step to take."""

    def reduce(self, grads: Parameters, loss: Array) -> Array:
        """Add the other processes' gradients to `grads`, and return the sum of all the losses."""
        return loss


class Stepper:
    """A step's noise follows from the seed and the step's number, so no random state is kept."""

    def __init__(self, model: Seq2Seq, recipe: Recipe, examples: Examples) -> None:
        self.model = model
        self.recipe = recipe
        self.examples = examples
        self.team = Team()
        self.optimizer = OPTIMIZERS[recipe.optimizer](model.params, recipe.lr)
        self.epoch_steps = math.ceil(len(examples) / recipe.batch_size)
        self.planned_steps = recipe.epochs * self.epoch_steps
        xp, config = array_module(model.params.flat), model.config
        if config.cell not in BUILT_IN:
            require_contract(model.cell, config.hidden, xp, config.dtype)
        if recipe.plant:
            find_bug(recipe.plant, config, recipe.teacher_forcing).plant(model)
        keep_freed_memory()
        # Some planted bugs read the batch on the host, and a graph cannot record that.
        replay = recipe.graphs and xp is not np and not recipe.plant
        self.gradients = (ReplayedGradients if replay else Gradients)(model, recipe)
        self._ready: dict[tuple[int, ...], Share] = {}  # the next step's share, if it is known

    @np.errstate(over="ignore", invalid="ignore")  # what is not finite is reported by name
    def step(self, indices: Indices, upcoming: Indices | None = None) -> Step:
        """Train on these pairs. `upcoming` are those of the next step, if they are known."""
        recipe, optimizer, grads = self.recipe, self.optimizer, self.gradients.grads
        xp, done = self.gradients.xp, optimizer.steps
        self.team.begin(indices, upcoming)
        # The step before may have prepared this one already.
        share = self._ready.pop((done, *indices), None) or self._prepare(done, indices)

        loss = self.gradients.compute(share)  # the forward and backward passes
        if upcoming:  # a GPU is still computing, so the host has time for this
            self._ready = {(done + 1, *upcoming): self._prepare(done + 1, upcoming)}

        loss = self.team.reduce(grads, loss)
        total, norm = to_host(xp.stack([loss, global_norm(grads)])).tolist()  # one wait for a GPU
        if not math.isfinite(total + norm):
            what = "the gradient's norm" if math.isfinite(total) else "the loss"
            raise diverged(what, done + 1, self.model.params, grads)

        scale = clip_factor(norm, recipe.clip)
        optimizer.lr = recipe.lr * SCHEDULES[recipe.schedule](done / self.planned_steps)
        optimizer.step(grads, scale, check_finite=False)  # the norm has shown that
        mean, clipped = total / share.tokens, scale < 1
        return Step(done + 1, mean, share.tokens, norm, clipped, optimizer.lr, self.model, grads)

    def _prepare(self, done: int, indices: Indices) -> Share:
        team, config, xp = self.team, self.model.config, self.gradients.xp
        pairs = [self.examples[k] for k in indices]
        lengths = [len(target) + 1 for _, target in pairs]  # with <eos>
        own = pairs[team.rank :: team.size]
        if not own:
            return Share([], [], sum(lengths), NO_NOISE)
        sources, targets = zip(*own, strict=True)
        share = Share(framed(sources), framed(targets), sum(lengths), NO_NOISE)

        rng = np.random.default_rng([self.recipe.seed, NOISE, done])
        free_steps = toss_coins(max(lengths), self.recipe.teacher_forcing, rng)
        if team.size > 1:  # the coins are the whole batch's, but each process has its own masks
            rng = rng.spawn(team.size)[team.rank]
        rows = int(share.source_lengths.sum()), int(share.target_lengths.sum())
        masks = draw_masks(config, *rows, rng, config.dropout, xp)
        share = share._replace(noise=masks._replace(free_steps=free_steps))
        self.gradients.prepare(share)
        return share


def diverged(
    what: str, step: int, params: Parameters, grads: Parameters | None = None
) -> DivergedError:
    """Name the first tensor that is not finite, or else the one with the largest entry."""
    tensors = {**params, **{f"the gradient of {name}": g for name, g in (grads or {}).items()}}
    largest = {name: float(np.abs(to_host(tensor)).max()) for name, tensor in tensors.items()}
    broken = (name for name, entry in largest.items() if not math.isfinite(entry))
    name = next(broken, None) or max(largest, key=largest.__getitem__)
    return DivergedError(f"{what} is not finite at step {step}: {name} holds {largest[name]:.2g}")
