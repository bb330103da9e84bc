"""Train into a folder: save at each validation, every few minutes, and when told to stop."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minis2s.arguments import checked_path
from minis2s.backend import array_module
from minis2s.data.datasets import Data, PathLike
from minis2s.data.reading import ReadOptions
from minis2s.errors import InputError
from minis2s.training import run_folder
from minis2s.training.prepare import Prepared, prepare
from minis2s.training.step import diverged
from minis2s.training.trainer import Progress, Validated
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import load

SECONDS_BETWEEN_SAVES = 180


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
    **options: Any,
) -> Translator:
    """Do what `minis2s train` does, silently, and return the best model.

    `options` are the command's, with underscores: `hidden=64, batch_size=32`.
    `start_from` is its `--from`.
    """
    folder, reading = checked_path("out", out), ReadOptions(encoding, format, columns, header)
    prepared = prepare(data, valid, preset, device, options, reading, folder, resume, start_from)
    with writing_to(folder, prepared) as events:
        for _ in events:
            pass
    return load(folder, device)


@contextmanager
def writing_to(folder: Path, prepared: Prepared) -> Iterator[Iterator[Progress | Validated]]:
    """Take the folder, and yield the trainer's events."""
    with run_folder.locked(folder), deferred_signals() as signals:
        if run_folder.read_saved(folder) != prepared.saved:
            raise InputError(f"another process has just trained in {folder}: try again")
        if prepared.saved:
            run_folder.catch_up(folder, prepared.trainer)
        yield _saving(folder, prepared, signals)


def _saving(folder: Path, prepared: Prepared, signals: list[int]) -> Iterator[Progress | Validated]:
    trainer, saved_at = prepared.trainer, time.monotonic()
    params = trainer.model.params
    for event in trainer.events():
        stopping, due = bool(signals), time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES
        if stopping or due or isinstance(event, Validated):
            if not array_module(params.flat).isfinite(params.flat).all():
                raise diverged("the update", trainer.progress.step, params)
            run_folder.save(folder, trainer, prepared.origin)
            saved_at = time.monotonic()
        yield event
        if stopping:
            step = trainer.progress.step
            raise KeyboardInterrupt(f"saved at step {step:,}; add --resume to go on")


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Only note Ctrl-C and SIGTERM, so that neither can land in the middle of an update."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if on_main_thread else ())
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
