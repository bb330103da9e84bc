"""Read pairs from one file or from two aligned ones, and account for all that is left out."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from minis2s.data.columns import Table, choose_columns, label
from minis2s.data.corpus import Corpus, dropped_note
from minis2s.data.json_tables import json_table
from minis2s.data.lines import NOT_TEXT, check_encoding, read_lines
from minis2s.data.tables import DELIMITERS, delimited_table, find_format, find_quoting, split_rows
from minis2s.data.tokenizers import normalize
from minis2s.errors import InputError, check_fields, checked_list, require_one_of

FORMATS = (*DELIMITERS, "jsonl")
MAX_CHARACTERS = 20_000  # of one side of a pair

Sides = tuple[int, str, str]  # a line number, a source and a target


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
        if self.columns is not None:
            columns = checked_list("columns", self.columns, "a list of two names or numbers")
            if len(columns) != 2:
                raise InputError("--columns takes two names, or two numbers counted from 1")


def read_pairs(paths: Sequence[Path], reading: ReadOptions) -> Corpus:
    """Read one file of pairs, or a file of sources and a file of targets."""
    if len(paths) not in (1, 2):
        raise InputError(f"expected one file of pairs or two aligned files, not {len(paths)} files")
    name, notes = " and ".join(map(str, paths)), list[str]()
    if len(paths) == 2:
        return collect_pairs(_aligned(paths, reading), name, notes, "line")
    columns = None if reading.columns is None else [str(c).strip().lower() for c in reading.columns]
    table = _table(paths[0], reading, columns, notes)
    return collect_pairs(_sides(table, columns, name, notes), name, notes, table.unit)


def collect_pairs(rows: Iterable[Sides], name: str, notes: list[str], unit: str) -> Corpus:
    """Normalise the text, and note the pairs that cannot be used."""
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
    notes += [dropped_note(name, reason, numbers, unit) for reason, numbers in dropped.items()]
    if not pairs:
        raise InputError("; ".join([f"found no pair of a source and a target in {name}", *notes]))
    return Corpus(pairs, name, lines, tuple(notes), unit)


def _table(path: Path, reading: ReadOptions, columns: list[str] | None, notes: list[str]) -> Table:
    name, form = str(path), reading.format
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet: save it as CSV")
    if form == "jsonl" or (form is None and suffix in (".jsonl", ".ndjson", ".json")):
        return json_table(read_lines(path, reading.encoding, long_lines="keep"), name)
    lines: Iterable[str] = read_lines(path, reading.encoding)
    if form is None and suffix == ".csv":
        form, lines = find_format(lines, name, columns)
    if reading.format is None and form in (None, "tsv"):
        form, lines = find_quoting(lines, name, notes)
    rows = split_rows(lines, str(form), name)
    return delimited_table(rows, str(form), name, columns, reading.header, notes)


def _sides(table: Table, columns: list[str] | None, name: str, notes: list[str]) -> Iterator[Sides]:
    if not table.sample:
        return
    chosen = choose_columns(table, columns, name)
    if table.width > 2 or chosen != ([0], [1]) or table.names not in ([], ["source", "target"]):
        source, target = ("+".join(label(table, k) for k in side) for side in chosen)
        notes.append(f"{name}: took column {source} as the source, and {target} as the target")

    def text(number: int, cells: Sequence[object], side: list[int]) -> str:
        parts = []
        for k in side:
            cell = "" if k >= len(cells) or cells[k] is None else cells[k]
            if not isinstance(cell, str) or (table.is_json and NOT_TEXT.search(cell)):
                where = f"{name}, {table.unit} {number}"
                raise InputError(f"{where}: the value of {label(table, k)} is not text")
            parts.append(cell)
        return " ".join(parts)

    for number, cells in chain(table.sample, table.rest):
        yield number, text(number, cells, chosen[0]), text(number, cells, chosen[1])


def _aligned(paths: Sequence[Path], reading: ReadOptions) -> Iterator[Sides]:
    if (reading.format, reading.columns, reading.header) != (None, None, None):
        raise InputError("--format, --columns and --header are for one file of pairs, not for two")
    counts, unmatched = [0, 0], False
    files = (read_lines(path, reading.encoding) for path in paths)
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
