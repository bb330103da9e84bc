"""What a user asks of `train`, and what is ready once that has been checked."""

from typing import Any, NamedTuple

from minis2s.data.datasets import Data, PathLike
from minis2s.data.reading import ReadOptions
from minis2s.training.run_folder import Origin, Saved
from minis2s.training.trainer import Trainer
from minis2s.translation.translator import Translator


class Job(NamedTuple):
    data: Data
    valid: Data | None  # None: the data set's own, or a share of the training pairs
    preset: str | None  # None: the one that suits the data
    device: str  # "auto" is settled once the data has been read
    options: dict[str, Any]  # only those that the user gave
    reading: ReadOptions
    start_from: PathLike | Translator | None  # None: fresh weights


class Prepared(NamedTuple):
    trainer: Trainer
    origin: Origin
    saved: Saved | None  # the state that the trainer goes on from
    summary: list[str]  # of the data, for the user to see
    device_note: str = ""  # which device `auto` took, and why
