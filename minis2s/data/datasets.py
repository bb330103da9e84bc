"""What the DATA argument means: a name, a file of pairs, two aligned files, or a list of pairs."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from minis2s.data.corpus import Corpus
from minis2s.data.holding_out import hold_out_sources
from minis2s.data.lines import NOT_TEXT
from minis2s.data.multi30k import load_multi30k
from minis2s.data.reading import ReadOptions, collect_pairs, read_pairs
from minis2s.data.tasks import TASKS, load_task
from minis2s.errors import InputError, checked_list, wrong_type

NAMES = (*TASKS, "multi30k")

PathLike = str | os.PathLike[str]
Data = PathLike | Iterable[PathLike] | Iterable[Sequence[str]]


def checked_data(name: str, data: Data) -> list[Any]:
    """A list of paths or a list of pairs. Unlike a `zip`, it can be iterated twice."""
    if isinstance(data, str | os.PathLike):
        return [data]
    expected = "a name, a path, two paths or a list of (source, target) pairs"
    if isinstance(data, Mapping | set) or hasattr(data, "columns"):  # the last is a data frame
        raise wrong_type(name, type(data), f"{expected}, such as zip(sources, targets)")
    items = checked_list(name, data, expected)
    if not items:
        raise InputError(f"{name} is empty: it must be {expected}")
    if all(isinstance(item, str | os.PathLike) for item in items):
        return items
    return [_checked_pair(f"{name}[{k}]", item) for k, item in enumerate(items)]


def _checked_pair(name: str, pair: Any) -> tuple[str, str]:
    expected = "a pair of strings, (source, target)"
    sides = [] if isinstance(pair, Mapping | set) else checked_list(name, pair, expected)
    if len(sides) != 2 or not all(isinstance(s, str) and not NOT_TEXT.search(s) for s in sides):
        raise wrong_type(name, pair, expected)
    return str(sides[0]), str(sides[1])


def _as_list(data: Data) -> list[Any]:
    return [data] if isinstance(data, str | os.PathLike) else list(data)


def dataset_name(data: Data) -> str | None:
    """The data set that `data` names, or None if it means files or pairs."""
    parts = _as_list(data)
    return str(parts[0]) if len(parts) == 1 and parts[0] in NAMES else None


def load_split(data: Data, split: str, reading: ReadOptions | None = None) -> Corpus:
    """A split of a named data set. Files and lists have no splits, and are taken whole."""
    if name := dataset_name(data):
        return load_task(name, split) if name in TASKS else load_multi30k(split)
    parts = _as_list(data)
    if parts and isinstance(parts[0], tuple):
        numbered = ((k, source, target) for k, (source, target) in enumerate(parts, start=1))
        return collect_pairs(numbered, "the list of pairs", [], "record")
    paths = [Path(part) for part in parts]
    if len(paths) == 1 and not os.path.exists(paths[0]):
        raise InputError(f"{paths[0]} is neither a file nor a data set ({', '.join(NAMES)})")
    return read_pairs(paths, reading or ReadOptions())


def load_training_data(
    data: Data,
    valid: Data | None,
    seed: int,
    reading: ReadOptions | None = None,
    hold_out: Callable[[Corpus, int], tuple[Corpus, Corpus]] = hold_out_sources,
) -> tuple[Corpus, Corpus]:
    """Return (training, validation). Without `valid`, some of a file's pairs are held out."""
    training = load_split(data, "train", reading)
    if valid is not None:
        return training, load_split(valid, "valid", reading)
    if dataset_name(data):
        return training, load_split(data, "valid")
    return hold_out(training, seed)
