"""The folder that a run writes to.

`last.safetensors` holds the whole state, and is saved first. The best weights and the two logs
follow from it, so a run that is killed between the files can write the others again.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from minis2s.atomic import replacing
from minis2s.backend import Array, array_module
from minis2s.errors import InputError, TrainingWarning, warn
from minis2s.training.recipe import Recipe
from minis2s.training.trainer import History, Line, Progress, Trainer
from minis2s.translation import weight_files
from minis2s.translation.weight_files import BEST, LAST, OPTIMIZER_PREFIX, LostFileError

METRICS = "metrics.jsonl"
STEPS = "steps.jsonl"
LOCK = ".lock"
# A stop at `max_steps` validates inside an epoch, and those weights may be the best. A resumed run
# drops that validation, and so needs the weights that it displaced.
DISPLACED = ".displaced.safetensors"


class Origin(NamedTuple):
    """What a run was started from, beside its recipe."""

    preset: str
    data: dict[str, Any]  # how its pairs were read and split, with their count and their hash


class Saved(NamedTuple):
    origin: Origin
    recipe: Recipe
    progress: Progress
    history: History


def require_unused(folder: Path) -> None:
    if (folder / LAST).exists():
        raise InputError(f"{folder} already holds a run: add --resume, or choose another --out")
    if (folder / BEST).exists() or (folder / METRICS).exists():
        raise InputError(f"{folder} already holds a run, with no {LAST}: choose another --out")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other processes out. A crash frees the lock too."""
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOCK).touch()
    except OSError as error:
        raise InputError(f"cannot use {folder} as a run folder: {error.strerror}") from None
    # The library's fallback is a lock that outlives a crash, and would then keep `--resume` out.
    lock = FileLock(folder / LOCK, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another process is training in {folder}: stop it first") from None
    except OSError as error:
        risk = "so make sure that no other process trains there"
        warn(f"cannot lock {folder} ({error.strerror}), {risk}", TrainingWarning)
    try:
        yield
    finally:
        lock.release()


def save(folder: Path, trainer: Trainer, origin: Origin) -> None:
    state = {
        **origin._asdict(),
        "recipe": asdict(trainer.recipe),
        "progress": trainer.progress._asdict(),
        **{field.name: getattr(trainer.history, field.name) for field in fields(History)},
    }
    metadata = {"training": state}
    weight_files.write_file(folder / LAST, trainer.translator, _moments(trainer), metadata)
    keep_best(folder, trainer)
    _write_lines(folder / STEPS, trainer.history.steps)
    _write_lines(folder / METRICS, trainer.history.log)  # last, as the sign of a complete save


def keep_best(folder: Path, trainer: Trainer) -> None:
    """Keep the best weights in their file. Until there is a validation, those are the latest."""
    best, step, displaced = trainer.history.best, trainer.progress.step, folder / DISPLACED
    if best and best["step"] != step:
        if displaced.exists():
            displaced.replace(folder / BEST)
        return

    may_be_dropped = len(trainer.history.log) > 1 and not trainer.ends_an_epoch(step)
    if may_be_dropped and not displaced.exists() and _opens(folder / BEST):
        with replacing(displaced) as staged:
            shutil.copyfile(folder / BEST, staged)
    weight_files.save(trainer.translator, folder / BEST)
    if not may_be_dropped:
        displaced.unlink(missing_ok=True)


def repair(folder: Path, trainer: Trainer, origin: Origin) -> None:
    """Before a resumed run goes on, write again whatever is behind the saved state, or is lost."""
    logs = {METRICS: trainer.history.log, STEPS: trainer.history.steps}
    if not _opens(folder / BEST):
        warn(_replace_lost(folder, trainer), TrainingWarning)
    elif all(_holds(folder / name, lines) for name, lines in logs.items()):
        return
    save(folder, trainer, origin)


def _replace_lost(folder: Path, trainer: Trainer) -> str:
    """If the best weights cannot be written again, make the latest the best. Say which it is."""
    best, step = trainer.history.best, trainer.progress.step
    problem = f"{folder / BEST} was missing or damaged"
    if best is None or best["step"] == step:
        return f"{problem}, and is restored from the saved state"
    if (folder / DISPLACED).exists():
        return f"{problem}, and is restored from a copy"
    trainer.history.find_best(since=step)
    return (
        f"{problem}, so the best weights are lost: those of epoch {best['epoch']}, with a "
        f"validation loss of {best['valid_loss']:.4f}. The latest weights, of step {step:,}, take "
        "their place"
    )


def _opens(path: Path) -> bool:
    """False if the file is lost. One that may be whole, but cannot be read, is an InputError."""
    try:
        with weight_files.open_file(path):
            return True
    except LostFileError:
        return False


def read_saved(folder: Path) -> Saved | None:
    if not (folder / LAST).exists():
        return None
    with weight_files.open_file(folder / LAST) as file:
        state = json.loads(file.metadata()["training"])
        origin = Origin(state["preset"], state["data"])
        progress = Progress(**state["progress"])
        history = History(**{f.name: state[f.name] for f in fields(History) if f.name in state})
        recipe = Recipe(**Recipe.with_plain_switches(state["recipe"]))
        return Saved(origin, recipe, progress, history)


def restore(folder: Path, trainer: Trainer, saved: Saved) -> None:
    """Give the trainer the saved moments, progress and history. It has the weights already."""
    with weight_files.open_file(folder / LAST) as file:
        for name, moment in _moments(trainer).items():
            moment[...] = array_module(moment).asarray(file.get_tensor(name))
    trainer.progress, trainer.history = saved.progress, saved.history
    trainer.optimizer.steps = saved.progress.step


def read_metrics(run: Path) -> list[Line]:
    """A line for each validation. Nothing, if `run` is a weight file or has no log."""
    return _read_lines(run / METRICS)


def read_steps(run: Path) -> list[Line]:
    """The loss, the gradient's norm and the learning rate of some steps, if the run has them."""
    return _read_lines(run / STEPS)


def _read_lines(path: Path) -> list[Line]:
    if not path.is_file():
        return []
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _write_lines(path: Path, lines: list[Line]) -> None:
    with replacing(path) as staged:
        staged.write_bytes(_as_json(lines))


def _holds(path: Path, lines: list[Line]) -> bool:
    return (path.read_bytes() if path.exists() else b"") == _as_json(lines)


def _as_json(lines: list[Line]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _moments(trainer: Trainer) -> dict[str, Array]:
    return {
        f"{OPTIMIZER_PREFIX}{kind}.{name}": tensor
        for kind, moment in trainer.optimizer.moments.items()
        for name, tensor in moment.items()
    }
