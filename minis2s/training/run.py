"""Train into a folder: save at each validation, every few minutes, and when told to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minis2s.backend import array_module, device_of, release_memory
from minis2s.data.datasets import Data, PathLike
from minis2s.data.reading import ReadOptions
from minis2s.errors import InputError, checked_path, if_out_of_memory, warn, wrong_type
from minis2s.model.batch import framed
from minis2s.model.budget import bytes_needed
from minis2s.training import run_folder
from minis2s.training.prepare import Prepared, prepare
from minis2s.training.step import Step, diverged
from minis2s.training.trainer import Progress, Trainer, Validated
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import load

SECONDS_BETWEEN_SAVES = 180
# Saving takes about 20 µs for each line of the log. So that a long log does not slow a run of
# short epochs, a run waits this long for each line past the first hundred before it saves again.
SECONDS_PER_LINE, FREE_LINES = 0.002, 100


def train(
    data: Data,
    out: PathLike,
    *,
    valid: Data | None = None,
    preset: str | None = None,
    device: str = "cpu",
    resume: bool = False,
    start_from: PathLike | Translator | None = None,
    encoding: str = "UTF-8",
    format: str | None = None,
    columns: Sequence[str | int] | None = None,
    header: bool | None = None,
    pattern: str | None = None,
    callback: Callable[[Step], object] | None = None,
    **options: Any,
) -> Translator:
    """Do what `minis2s train` does, and return the best model. It prints nothing, but it warns.

    `options` are the command's, with underscores: `hidden=64, batch_size=32`.
    `start_from` is its `--from`. `callback` is called after each step with a `Step`, which has the
    loss, the model and the gradients.
    """
    if callback is not None and not callable(callback):
        raise wrong_type("callback", callback, "a function of one step")
    folder = checked_path("out", out)
    reading = ReadOptions(encoding, format, columns, header, pattern)
    prepared = prepare(data, valid, preset, device, options, reading, folder, resume, start_from)
    prepared.trainer.callback = callback
    with writing_to(folder, prepared) as events:
        for _ in events:
            pass
    device = device_of(prepared.trainer.model.params.flat)
    del prepared  # the best model takes the memory of the one that was trained
    translator = load(folder, device)
    release_memory(array_module(translator.model.params.flat))
    return translator


@contextmanager
def writing_to(
    folder: Path, prepared: Prepared, say: Callable[[str], object] = lambda _: None
) -> Iterator[Iterator[Progress | Validated]]:
    """Lock the folder, tell the user about the data, and yield the trainer's events."""
    with run_folder.locked(folder), deferred_signals() as signals:
        if run_folder.read_saved(folder) != prepared.saved:
            raise InputError(f"another process has just trained in {folder}: try again")
        if prepared.saved:
            run_folder.repair(folder, prepared.trainer, prepared.origin)
        if not prepared.trainer.finished:
            for note in prepared.notes:
                say(note)
            for warning in prepared.warnings:
                warn(warning)
        gradients = prepared.trainer.stepper.gradients
        with if_out_of_memory(_memory_advice(prepared.trainer)), gradients.holding_memory():
            yield _saving(folder, prepared, signals)


def _memory_advice(trainer: Trainer) -> str:
    """A smaller batch helps only if the longest pair fits on its own."""
    target, source = max(trainer.training.lengths() + trainer.validation.lengths(), key=sum)
    needed = bytes_needed(trainer.model.config, framed([[0] * source]), framed([[0] * target]))
    advice = "lower --hidden, --embedding or --layers, or shorten the longest pairs"
    if device_of(trainer.model.params.flat) == "cuda":
        advice += ", or give --device cpu"
    if trainer.recipe.batch_size > 1 and needed < trainer.stepper.gradients.budget:
        return f"a batch does not fit beside the model: lower --batch-size. Or {advice}"
    return f"even one pair does not fit beside the model: {advice}"


def _saving(folder: Path, prepared: Prepared, signals: list[int]) -> Iterator[Progress | Validated]:
    trainer = prepared.trainer
    saved_at = time.monotonic()
    for event in trainer.events():
        stopping, waited = bool(signals), time.monotonic() - saved_at
        if stopping or _save_is_due(trainer, event, waited):
            _require_finite_weights(trainer)
            run_folder.save(folder, trainer, prepared.origin)
            saved_at = time.monotonic()
        elif isinstance(event, Validated) and trainer.history.best is trainer.history.log[-1]:
            _require_finite_weights(trainer)
            run_folder.keep_best(folder, trainer)  # the next step will change these weights
        yield event
        if stopping:
            step = trainer.progress.step
            raise KeyboardInterrupt(f"saved at step {step:,}; add --resume to go on")


def _save_is_due(trainer: Trainer, event: Progress | Validated, waited: float) -> bool:
    if isinstance(event, Validated):
        pause = SECONDS_PER_LINE * (len(trainer.history.log) - FREE_LINES)
        if waited >= pause or trainer.finished:
            return True
    return waited >= SECONDS_BETWEEN_SAVES


def _require_finite_weights(trainer: Trainer) -> None:
    params = trainer.model.params
    if not array_module(params.flat).isfinite(params.flat).all():
        raise diverged("the update", trainer.progress.step, params)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Delay a request to stop, such as Ctrl-C, so that it cannot interrupt an update or a save.

    Yield a list, to which each signal's number is added as it arrives.
    """
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _stop_signals()
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop_signals() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []  # only the main thread may handle signals
    signals = [signal.SIGINT, signal.SIGTERM]
    # Open MPI kills its ranks soon after a SIGTERM, but only passes SIGUSR1 on. Windows lacks it,
    # and a program that calls us may have its own use for it.
    if hasattr(signal, "SIGUSR1") and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        signals.append(signal.SIGUSR1)
    return signals
