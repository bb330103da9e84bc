"""Train into a folder, and read what a run has saved there.

`last.safetensors` holds the whole state, and is saved first. The best weights and the two logs
follow from it, so a run that is killed between the files can write the others again.
"""

import json
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from minis2s.atomic import rename, replacing
from minis2s.backend import Array, array_module
from minis2s.errors import InputError, TrainingWarning, if_out_of_memory, warn
from minis2s.training.recipe import Recipe
from minis2s.training.step import diverged
from minis2s.training.trainer import History, Line, Progress, Trainer, Validated
from minis2s.translation import weight_files
from minis2s.translation.weight_files import BEST, LAST, OPTIMIZER_PREFIX, LostFileError

METRICS = "metrics.jsonl"  # a line for each validation
STEPS = "steps.jsonl"  # the loss, gradient's norm and learning rate of some steps
LOCK = ".lock"
# A stop at `max_steps` validates inside an epoch, and those weights may be the best. A resumed run
# drops that validation, and so needs the weights that it displaced.
DISPLACED = ".displaced.safetensors"

SECONDS_BETWEEN_SAVES = 180
SECONDS_FOR_A_LOG = 0.5  # the wait for a program that has it open, which may last the whole run
# Saving takes about 20 µs for each line of the log. So that a long log does not slow a run of
# short epochs, a run waits this long for each line past the first hundred before it saves again.
SECONDS_PER_LINE, FREE_LINES = 0.002, 100
TOO_LARGE = (
    "a batch does not fit beside the model: lower --batch-size. If even one pair does not fit, "
    "lower --hidden, --embedding or --layers, shorten the longest pairs, or give --device cpu"
)


class Saved(NamedTuple):
    preset: str
    data: dict[str, Any]  # how its pairs were read and split, with their count and their hash
    recipe: Recipe
    progress: Progress
    history: History


class Prepared(NamedTuple):
    trainer: Trainer
    preset: str
    data: dict[str, Any]
    saved: Saved | None  # the state that the trainer goes on from
    notes: list[str]  # on the data and the device, which the command prints
    warnings: list[str]


@contextmanager
def writing_to(
    folder: Path, prepared: Prepared, say: Callable[[str], object] = lambda _: None
) -> Iterator[Iterator[Progress | Validated]]:
    """Lock the folder, tell the user about the data, and yield the trainer's events."""
    with locked(folder), deferred_signals() as signals:
        if read_saved(folder) != prepared.saved:
            raise InputError(f"another process has just trained in {folder}: try again")
        if prepared.saved:
            _repair(folder, prepared)
        if not prepared.trainer.finished:
            for note in prepared.notes:
                say(note)
            for warning in prepared.warnings:
                warn(warning)
        with if_out_of_memory(TOO_LARGE), prepared.trainer.stepper.gradients.holding_memory():
            yield _saving(folder, prepared, signals)


def _saving(folder: Path, prepared: Prepared, signals: list[int]) -> Iterator[Progress | Validated]:
    """Save at each validation, every few minutes, and when told to stop."""
    trainer, history = prepared.trainer, prepared.trainer.history
    params, saved_at = trainer.model.params, time.monotonic()
    for event in trainer.events():
        stopping, validated = bool(signals), isinstance(event, Validated)
        pause = SECONDS_PER_LINE * (len(history.log) - FREE_LINES)
        wait = min(pause, SECONDS_BETWEEN_SAVES) if validated else SECONDS_BETWEEN_SAVES
        is_due = stopping or time.monotonic() - saved_at >= wait or (validated and trainer.finished)
        # `best` reads the whole log, so most epochs should not ask for it.
        may_be_best = isinstance(event, Validated) and (event.is_lowest or history.best_since)
        is_best = may_be_best and history.best is history.log[-1]
        if (is_due or is_best) and not array_module(params.flat).isfinite(params.flat).all():
            raise diverged("the update", trainer.progress.step, params)
        if is_due:
            save(folder, prepared)
            saved_at = time.monotonic()
        elif is_best:
            _keep_best(folder, trainer)  # the next step will change these weights
        yield event
        if stopping:
            step = trainer.progress.step
            raise KeyboardInterrupt(f"saved at step {step:,}; add --resume to go on")


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect requests to stop, such as Ctrl-C, so that none interrupts an update or a save."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Open MPI kills its ranks soon after a SIGTERM, but only passes SIGUSR1 on. Windows lacks it,
    # and a program that calls us may have its own use for it.
    if hasattr(signal, "SIGUSR1") and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        numbers.append(signal.SIGUSR1)
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # only the main thread may handle signals
    received: list[int] = []
    before = {k: signal.signal(k, lambda number, _: received.append(number)) for k in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def locked(folder: Path) -> AbstractContextManager[object]:
    """Make the folder, and keep other processes out. A crash frees the lock too."""
    from filelock import FileLock, Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOCK).touch()
    except OSError as error:
        raise InputError(f"cannot use {folder} as a run folder: {error.strerror}") from None
    # The library's fallback is a lock that outlives a crash, and would then keep `--resume` out.
    try:
        return FileLock(folder / LOCK, blocking=False, fallback_to_soft=False).acquire()
    except Timeout:
        raise InputError(f"another process is training in {folder}: stop it first") from None
    except OSError as error:
        risk = "so make sure that no other process trains there"
        warn(f"cannot lock {folder} ({error.strerror}), {risk}", TrainingWarning)
        return nullcontext()


def save(folder: Path, prepared: Prepared) -> None:
    trainer = prepared.trainer
    state = {"preset": prepared.preset, "data": prepared.data, **vars(trainer.history)}
    state |= {"recipe": asdict(trainer.recipe), "progress": trainer.progress._asdict()}
    weight_files.write_file(folder / LAST, trainer.translator, _moments(trainer), training=state)
    _keep_best(folder, trainer)
    for path, text in _logs(folder, trainer).items():
        try:
            with replacing(path, SECONDS_FOR_A_LOG) as staged:
                staged.write_bytes(text)
        except PermissionError as error:  # the log is in `last.safetensors` too
            warn(f"{error}. The next save, or --resume, brings it up to date", TrainingWarning)


def _logs(folder: Path, trainer: Trainer) -> dict[Path, bytes]:
    """The metrics come last, as the sign of a complete save."""
    logs = {folder / STEPS: trainer.history.steps, folder / METRICS: trainer.history.log}
    return {path: "".join(json.dumps(x) + "\n" for x in log).encode() for path, log in logs.items()}


def _keep_best(folder: Path, trainer: Trainer) -> None:
    """Keep the best weights in their file. Until there is a validation, those are the latest."""
    best, step, displaced = trainer.history.best, trainer.progress.step, folder / DISPLACED
    if best and best["step"] != step:
        if displaced.exists():
            rename(displaced, folder / BEST)
        return

    may_be_dropped = len(trainer.history.log) > 1 and not trainer.ends_an_epoch(step)
    if may_be_dropped and not displaced.exists() and _opens(folder / BEST):
        with replacing(displaced) as staged:
            shutil.copyfile(folder / BEST, staged)
    weight_files.save(trainer.translator, folder / BEST)
    if not may_be_dropped:
        displaced.unlink(missing_ok=True)


def _repair(folder: Path, prepared: Prepared) -> None:
    """Before a resumed run goes on, write again whatever is behind the saved state, or is lost."""
    trainer = prepared.trainer
    best, step = trainer.history.best, trainer.progress.step
    problem = f"{folder / BEST} was missing or damaged"
    if _opens(folder / BEST):
        logs = _logs(folder, trainer)
        if all((path.read_bytes() if path.exists() else b"") == logs[path] for path in logs):
            return
    elif best is None or best["step"] == step or (folder / DISPLACED).exists():
        warn(f"{problem}, and is restored", TrainingWarning)
    else:
        trainer.history.best_since = step
        lost = f"those of epoch {best['epoch']}, with a validation loss of {best['valid_loss']:.4f}"
        outcome = f"The latest weights, of step {step:,}, take their place"
        warn(f"{problem}, so the best weights are lost: {lost}. {outcome}", TrainingWarning)
    save(folder, prepared)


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
        history = History(**{f.name: state[f.name] for f in fields(History) if f.name in state})
        recipe = Recipe(**Recipe.with_plain_switches(state["recipe"]))
        return Saved(state["preset"], state["data"], recipe, Progress(**state["progress"]), history)


def restore(folder: Path, trainer: Trainer, saved: Saved) -> None:
    """Give the trainer the saved moments, progress and history. It has the weights already."""
    with weight_files.open_file(folder / LAST) as file:
        for name, moment in _moments(trainer).items():
            moment[...] = array_module(moment).asarray(file.get_tensor(name))
    trainer.progress, trainer.history = saved.progress, saved.history
    trainer.optimizer.steps = saved.progress.step


def read_log(run: Path, name: str) -> list[Line]:
    """Nothing, if `run` is a weight file or has no such log."""
    if not (path := run / name).is_file():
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
