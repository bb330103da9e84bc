"""Read pairs from one file or from two aligned ones, and account for all that is left out."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from minis2s.arguments import check_fields, checked_list
from minis2s.data.corpus import Corpus, dropped_note
from minis2s.data.json_lines import json_pairs
from minis2s.data.lines import check_encoding, read_lines
from minis2s.data.tables import DELIMITERS, find_format, split_rows, table_pairs
from minis2s.data.tokenizers import normalize
from minis2s.errors import InputError, require_one_of

FORMATS = (*DELIMITERS, "jsonl")
MAX_CHARACTERS = 20_000  # of one side of a pair


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. What is None follows from the file."""

    encoding: str = "UTF-8"
    format: str | None = None
    columns: Sequence[str | int] | None = None  # the source's and the target's name, or number
    header: bool | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        check_encoding(self.encoding)
        if self.format is not None:
            require_one_of("format", self.format, FORMATS)
        if self.columns is None:
            return
        columns = checked_list("columns", self.columns, "a list of two names or numbers")
        if len(columns) != 2 or "0" in map(str, columns):
            raise InputError("--columns takes two names, or two numbers counted from 1")


def read_pairs(paths: Sequence[Path], reading: ReadOptions) -> Corpus:
    """Read one file of pairs, or a file of sources and a file of targets."""
    if len(paths) not in (1, 2):
        raise InputError(f"expected one file of pairs or two aligned files, not {len(paths)} files")
    name, notes = " and ".join(map(str, paths)), list[str]()
    rows = _one_file(paths[0], reading, notes) if len(paths) == 1 else _aligned(paths, reading)
    return collect_pairs(rows, name, notes)


def collect_pairs(rows: Iterable[tuple[int, str, str]], name: str, notes: list[str]) -> Corpus:
    """Normalise each (line number, source, target), and note the pairs that cannot be used."""
    pairs, lines, dropped = [], array("q"), defaultdict(list)
    for number, *sides in rows:
        source, target = map(normalize, sides)
        if max(len(source), len(target)) > MAX_CHARACTERS:
            dropped[f"with a side of over {MAX_CHARACTERS:,} characters"].append(number)
        elif source and target:
            pairs.append((source, target))
            lines.append(number)
        elif source or target:
            dropped["with a blank side"].append(number)
    notes += [dropped_note(name, *reason_and_lines) for reason_and_lines in dropped.items()]
    if not pairs:
        raise InputError("; ".join([f"found no pair of a source and a target in {name}", *notes]))
    return Corpus(pairs, name, lines, tuple(notes))


def _one_file(path: Path, reading: ReadOptions, notes: list[str]) -> Iterator[tuple[int, str, str]]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet: save it as CSV")
    columns = [str(column).strip().lower() for column in reading.columns or ()] or None
    lines, form = _lines(path, reading.encoding), reading.format
    if form == "jsonl" or (form is None and suffix in (".jsonl", ".ndjson", ".json")):
        return json_pairs(lines, str(path), columns)
    if form is None and suffix == ".csv":
        form, lines = find_format(lines, str(path), columns)
    rows = split_rows(lines, form or "tsv", str(path))
    return table_pairs(rows, form or "tsv", str(path), columns, reading.header, notes)


def _aligned(paths: Sequence[Path], reading: ReadOptions) -> Iterator[tuple[int, str, str]]:
    if (reading.format, reading.columns, reading.header) != (None, None, None):
        raise InputError("--format, --columns and --header are for one file of pairs, not for two")
    counts, unmatched = [0, 0], False
    files = (_lines(path, reading.encoding) for path in paths)
    for number, (source, target) in enumerate(zip_longest(*files), start=1):
        counts = [counts[0] + (source is not None), counts[1] + (target is not None)]
        if source is not None and target is not None:
            yield number, source, target
        elif (source or target or "").strip():  # blank lines after the other's end shift nothing
            unmatched = True
    if 0 in counts:
        raise InputError(f"{paths[counts.index(0)]} is empty")
    if unmatched:
        raise InputError(
            f"{paths[0]} has {counts[0]:,} lines but {paths[1]} has {counts[1]:,}: "
            "the two files must be aligned line by line"
        )


def _lines(path: Path, encoding: str) -> Iterable[str]:
    lines = read_lines(path, encoding)
    first = list(islice(lines, 2))
    if len(first) == 1 and "\r" in first[0]:
        raise InputError(f"{path} ends its lines with CR alone: save it with LF or CRLF")
    return chain(first, lines)
