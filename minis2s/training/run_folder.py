"""The folder that a run writes to."""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from minis2s.errors import InputError
from minis2s.training.checkpoints import BEST, LAST

METRICS = "metrics.jsonl"


def require_unused(folder: Path) -> None:
    if any((folder / name).exists() for name in (BEST, LAST, METRICS)):
        raise InputError(f"{folder} already holds a run: choose another --out, or delete it")


def create(folder: Path) -> None:
    """Make the folder, and find out now whether it can be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder):
            pass
    except OSError as error:
        raise InputError(f"cannot use {folder} as a run folder: {error.strerror}") from None


def append_metrics(folder: Path, metrics: Mapping[str, float | None]) -> None:
    with (folder / METRICS).open("a", encoding="utf-8") as log:
        log.write(json.dumps(metrics) + "\n")


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Nothing, if `run` is a weight file or has no log."""
    if not (path := run / METRICS).is_file():
        return []
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
