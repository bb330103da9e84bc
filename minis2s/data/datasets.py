"""What the DATA argument means: a name, a file of pairs, or two aligned files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from minis2s.data.corpus import Corpus
from minis2s.data.holding_out import hold_out_sources
from minis2s.data.multi30k import load_multi30k
from minis2s.data.reading import ReadOptions, read_pairs
from minis2s.data.tasks import TASKS, load_task
from minis2s.errors import InputError

NAMES = (*TASKS, "multi30k")

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[PathLike]


def as_list(data: Data) -> list[PathLike]:
    return [data] if isinstance(data, str | os.PathLike) else list(data)


def dataset_name(data: Data) -> str | None:
    """The data set that `data` names, or None if it means files."""
    parts = as_list(data)
    return str(parts[0]) if len(parts) == 1 and parts[0] in NAMES else None


def load_split(data: Data, split: str, reading: ReadOptions | None = None) -> Corpus:
    """A split of a named data set. Files have no splits, and are read whole."""
    if name := dataset_name(data):
        return load_task(name, split) if name in TASKS else load_multi30k(split)
    paths = [Path(part) for part in as_list(data)]
    if len(paths) == 1 and not paths[0].exists():
        raise InputError(f"{paths[0]} is neither a file nor a data set ({', '.join(NAMES)})")
    return read_pairs(paths, reading or ReadOptions())


def load_training_data(
    data: Data,
    valid: Data | None,
    seed: int,
    reading: ReadOptions | None = None,
    hold_out: Callable[[Corpus, int], tuple[Corpus, Corpus]] = hold_out_sources,
) -> tuple[Corpus, Corpus]:
    """The training and the validation pairs. Files without `valid` give up a share of theirs."""
    training = load_split(data, "train", reading)
    if valid is not None:
        return training, load_split(valid, "valid", reading)
    if dataset_name(data):
        return training, load_split(data, "valid")
    return hold_out(training, seed)
