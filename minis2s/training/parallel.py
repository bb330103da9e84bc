"""Data-parallel training through MPI.

Rank 0 leads: it alone reads, validates, writes and prints. It sends the others its state once, and
then each batch's indices. Every rank finds the gradient of its share of the batch, one all-reduce
adds the shares, and every rank makes the same update.
"""

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minis2s.backend import array_module, device_module, to_host
from minis2s.data.examples import Examples
from minis2s.errors import DivergedError, InputError
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.run import deferred_signals
from minis2s.training.step import clip_and_update
from minis2s.training.trainer import Trainer
from minis2s.translation.translator import Translator, batch_of


def run_ranks(device: str, lead: Callable[[Callable[[Trainer], Trainer]], int]) -> int:
    """Rank 0 calls `lead(share)`, and trains with `share(trainer)`. The others follow it."""
    try:
        from mpi4py import MPI
        from mpi4py.run import set_abort_status
    except (ImportError, RuntimeError):
        raise InputError('--mpi needs mpi4py and MPI: in the clone, pip install ".[mpi]"') from None
    world = MPI.COMM_WORLD
    _share_the_machine(world.Split_type(MPI.COMM_TYPE_SHARED), device)
    awaited = world.rank > 0  # if this rank failed now, others would wait for it for ever
    leader: Rank | None = None

    def share(trainer: Trainer) -> Trainer:
        nonlocal awaited, leader
        t, steps, awaited = trainer.translator, trainer.optimizer.steps, True
        vocabularies = t.source_vocab, t.target_vocab
        world.bcast((t.model.config, vocabularies, trainer.recipe, trainer.training, steps))
        leader, awaited = Rank(trainer, world), False
        return leader

    try:
        if world.rank == 0:
            return lead(share)
        with deferred_signals() as signals:
            _follow(world, device, signals)
        awaited = False
        return 0
    finally:
        if awaited or (leader and leader.owes_a_gradient):
            set_abort_status(1)  # ends the job, once the error has been shown
        elif world.rank == 0:
            world.bcast(None)  # dismisses the others


def _follow(world: Any, device: str, signals: list[int]) -> None:
    if start := world.bcast(None):
        config, vocabularies, recipe, training, steps = start
        translator = Translator(Seq2Seq(config, device=device), *vocabularies)
        rank = Rank(Trainer(translator, recipe, training, Examples()), world)
        rank.optimizer.steps = steps
        while indices := world.bcast(None):
            with suppress(DivergedError):  # rank 0 has it too, and reports it
                rank.step_together(indices, stop=bool(signals))


def _share_the_machine(neighbours: Any, device: str) -> None:
    from threadpoolctl import threadpool_info, threadpool_limits

    threads = [pool["num_threads"] for pool in threadpool_info()]
    threadpool_limits(min([max(1, (os.cpu_count() or 1) // neighbours.size), *threads]))
    with suppress(InputError):  # a missing GPU is reported when the model is made
        if (xp := device_module(device)) is not np:
            xp.cuda.runtime.setDevice(neighbours.rank % xp.cuda.runtime.getDeviceCount())


class Rank(Trainer):
    def __init__(self, trainer: Trainer, world: Any) -> None:
        """Take over a trainer, with the weights and the moments of rank 0."""
        vars(self).update(vars(trainer))
        self.world, self.owes_a_gradient = world, False
        params = self.model.params
        self.xp = array_module(params.flat)
        for tensors in (params, *self.optimizer.moments.values()):
            world.Bcast(host := to_host(tensors.flat))
            tensors.flat[...] = self.xp.asarray(host)
        # The loss and a request to stop travel with the gradient.
        self.message = self.xp.zeros(params.flat.size + 2, params.flat.dtype)
        self.grads = trainer.grads = Parameters(params.layout, self.message[:-2])

    def step(self, indices: Sequence[int]) -> tuple[float, int]:
        return self.step_together(self.world.bcast(indices), stop=False)

    @np.errstate(over="ignore", invalid="ignore")
    def step_together(self, indices: Sequence[int], stop: bool) -> tuple[float, int]:
        from mpi4py import MPI

        self.owes_a_gradient = True
        model, recipe, xp, rng = self.model, self.recipe, self.xp, self.begin_step()
        tokens = sum(len(self.training[k].target) + 1 for k in indices)
        if own := indices[self.world.rank :: self.world.size]:
            # The coins are the whole batch's, but each rank draws masks of its own.
            batch, own_rng = batch_of(model, self.training, own), rng.spawn(self.world.size)
            coins = model.noise(batch, rng, teacher_forcing=recipe.teacher_forcing, dropout=False)
            noise = model.noise(batch, own_rng[self.world.rank])._replace(
                free_steps=coins.free_steps
            )
            loss, cache = model.forward(batch, noise, label_smoothing=recipe.label_smoothing)
            model.backward(cache, self.grads, xp.full(loss.tokens, 1 / tokens, model.config.dtype))
            self.message[-2] = loss.total
        else:
            self.message.fill(0)
        self.message[-1] = float(stop)

        self.world.Allreduce(MPI.IN_PLACE, summed := to_host(self.message))
        self.owes_a_gradient = False
        if xp is not np:
            self.message[...] = xp.asarray(summed)
        if summed[-1] and self.world.rank == 0:
            signal.raise_signal(signal.SIGTERM)  # another rank was told to stop, so save and stop
        return clip_and_update(self.optimizer, self.grads, self.message[-2], recipe.clip), tokens
