"""Data-parallel training through MPI.

Only rank 0 reads, validates, writes and prints. It sends the others its state once, and
then each batch's indices. Every rank takes the ordinary step of step.py on its share of the batch.
All that MPI adds is the reduce, after which every rank makes the same update.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import DivergedError, InputError
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.run_folder import deferred_signals
from minis2s.training.step import Indices, Stepper, Team

BAD_INPUT = 2  # the exit status


class Ranks(Team):
    def __init__(self, world: Any) -> None:
        self.world, self.rank, self.size = world, world.rank, world.size
        self.signals: list[int] = []  # that this rank has received
        self.awaited = self.rank > 0  # whether the others would wait for ever if this rank failed

    def join(self, stepper: Stepper) -> None:
        """Let the stepper take its steps with this team, from the weights and moments of rank 0."""
        self.awaited = True
        if self.rank == 0:
            model, on_cpu = stepper.model, stepper.gradients.xp is np
            steps = stepper.optimizer.steps
            self.world.bcast((model.config, stepper.recipe, stepper.examples, steps, on_cpu))
        for tensors in (stepper.model.params, *stepper.optimizer.moments.values()):
            _through_host(self.world.Bcast, tensors.flat)
        stepper.team = self
        self.awaited = self.rank > 0

    def begin(self, indices: Indices, upcoming: Indices | None) -> None:
        if self.rank == 0:
            self.awaited = True
            self.world.bcast((indices, upcoming))

    def reduce(self, grads: Parameters, loss: Array) -> Array:
        from mpi4py import MPI

        _through_host(lambda flat: self.world.Allreduce(MPI.IN_PLACE, flat), grads.flat)
        loss_and_signals = np.array([float(loss), len(self.signals)])
        self.world.Allreduce(MPI.IN_PLACE, loss_and_signals)
        total, signals = loss_and_signals
        if self.rank == 0:
            self.awaited = False
            if signals:  # another rank was told to stop, so rank 0 saves and stops
                signal.raise_signal(signal.SIGTERM)
        summed: Array = array_module(loss).asarray(total, loss.dtype)
        return summed

    def follow(self, device: str) -> None:
        """Take the steps that rank 0 announces, until it sends None."""
        if start := self.world.bcast(None):
            config, recipe, examples, steps, on_cpu = start
            stepper = Stepper(Seq2Seq(config, device="cpu" if on_cpu else device), recipe, examples)
            stepper.optimizer.steps = steps
            self.join(stepper)
            with stepper.gradients.holding_memory():
                while batches := self.world.bcast(None):
                    with suppress(DivergedError):  # rank 0 has it too, and reports it
                        stepper.step(*batches)
        self.awaited = False


def run_ranks(device: str, lead: Callable[[Ranks], int]) -> int:
    """Rank 0 calls `lead`, and the others follow it. Return the exit status."""
    if (world := start_mpi()) is None:
        return BAD_INPUT
    from mpi4py import MPI
    from mpi4py.run import set_abort_status

    ranks = Ranks(world)
    try:
        _share_the_machine(world.Split_type(MPI.COMM_TYPE_SHARED), device)
        if world.rank == 0:
            return lead(ranks)
        with deferred_signals() as ranks.signals:
            ranks.follow(device)
        return 0
    finally:
        if ranks.awaited:
            set_abort_status(1)  # ends the job, once the error has been shown
        elif world.rank == 0:
            world.bcast(None)


def start_mpi(problem: str | None = None) -> Any:
    """The world, or None if any rank has a problem. Every rank calls this, or the rest wait."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        advice = 'In the clone, pip install ".[mpi]". If a cluster has MPI, install only mpi4py'
        raise InputError(f"--mpi needs mpi4py and MPI. {advice}") from None
    world = MPI.COMM_WORLD
    problems = {rank: found for rank, found in enumerate(world.allgather(problem)) if found}
    if problems and world.rank == 0:
        rank, first = min(problems.items())
        raise InputError(first if len(problems) == world.size else f"on rank {rank}: {first}")
    return None if problems else world


def usable_cores() -> set[int]:
    """A scheduler may give a job some of the cores, and may bind each rank to its own."""
    return getattr(os, "sched_getaffinity", lambda _: set(range(os.cpu_count() or 1)))(0)


def _share_the_machine(neighbours: Any, device: str) -> None:
    """The ranks of one machine divide its cores, and take its GPUs in turn."""
    from threadpoolctl import threadpool_info, threadpool_limits

    cores = usable_cores()
    sharing = sum(bool(cores & theirs) for theirs in neighbours.allgather(cores))
    own_cores = max(1, len(cores) // sharing)
    threadpool_limits(min([own_cores, *(pool["num_threads"] for pool in threadpool_info())]))
    if device != "cpu":
        # This comes before any use of CUDA, which would take memory on GPU 0 for every rank.
        with suppress(ImportError, RuntimeError):  # a missing GPU is reported with the model
            import cupy

            runtime = cupy.cuda.runtime
            runtime.setDevice(neighbours.rank % max(1, runtime.getDeviceCount()))


def _through_host(communicate: Callable[[Array], object], array: Array) -> None:
    """Let MPI change an array in place. An ordinary MPI cannot reach the memory of a GPU."""
    on_host = to_host(array)
    communicate(on_host)
    array[...] = array_module(array).asarray(on_host)
