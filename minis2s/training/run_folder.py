"""The folder that a run writes to.

`last.safetensors` holds the whole state, and is saved first. The best weights and the log follow
from it, so a run that is killed between the three can write the other two again.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from minis2s.backend import Array, array_module
from minis2s.errors import InputError
from minis2s.training.recipe import Recipe
from minis2s.training.trainer import Progress, Trainer
from minis2s.translation import weight_files
from minis2s.translation.atomic import replacing
from minis2s.translation.weight_files import BEST, LAST, OPTIMIZER_PREFIX

METRICS = "metrics.jsonl"
LOCK = ".lock"


class Origin(NamedTuple):
    """What a run was started from, beside its recipe."""

    preset: str
    data: dict[str, dict[str, Any]]  # the number of pairs and their hash, for each split


class Saved(NamedTuple):
    origin: Origin
    recipe: Recipe
    progress: Progress
    log: list[dict[str, Any]]


def require_unused(folder: Path) -> None:
    if (folder / LAST).exists():
        raise InputError(f"{folder} already holds a run: add --resume, or choose another --out")
    if (folder / BEST).exists() or (folder / METRICS).exists():
        raise InputError(f"{folder} already holds a run, with no {LAST}: choose another --out")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other processes out. The system frees the lock if we die."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is training in {folder}: stop it first") from None
    except OSError as error:
        raise InputError(f"cannot use {folder} as a run folder: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def save(folder: Path, trainer: Trainer, origin: Origin) -> None:
    state = {
        **origin._asdict(),
        "recipe": asdict(trainer.recipe),
        "progress": trainer.progress._asdict(),
        "log": trainer.log,
    }
    weight_files.write_file(
        folder / LAST, trainer.translator, _moments(trainer), {"training": state}
    )
    if not trainer.log:  # until the first validation, the latest weights are the best we know
        weight_files.save(trainer.translator, folder / BEST)
    catch_up(folder, trainer)


def catch_up(folder: Path, trainer: Trainer) -> None:
    """Bring the best weights and the log up to the trainer's state, which has been saved."""
    log, best = "".join(json.dumps(line) + "\n" for line in trainer.log), trainer.best
    if (folder / METRICS).exists() and (folder / METRICS).read_bytes() == log.encode():
        return
    if best and best["step"] == trainer.progress.step:
        weight_files.save(trainer.translator, folder / BEST)
    with replacing(folder / METRICS) as staged:
        staged.write_bytes(log.encode())


def read_saved(folder: Path) -> Saved | None:
    if not (folder / LAST).exists():
        return None
    with weight_files.open_file(folder / LAST) as file:
        state = json.loads(file.metadata()["training"])
        origin, progress = Origin(state["preset"], state["data"]), Progress(**state["progress"])
        return Saved(origin, Recipe.from_saved(state["recipe"]), progress, state["log"])


def restore(folder: Path, trainer: Trainer, saved: Saved) -> None:
    """All but the weights."""
    with weight_files.open_file(folder / LAST) as file:
        for name, moment in _moments(trainer).items():
            moment[...] = array_module(moment).asarray(file.get_tensor(name))
    trainer.progress, trainer.log = saved.progress, list(saved.log)
    trainer.optimizer.steps = saved.progress.step


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Nothing, if `run` is a weight file or has no log."""
    if not (path := run / METRICS).is_file():
        return []
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _moments(trainer: Trainer) -> dict[str, Array]:
    return {
        f"{OPTIMIZER_PREFIX}{kind}.{name}": tensor
        for kind, moment in trainer.optimizer.moments.items()
        for name, tensor in moment.items()
    }
