"""Pairs from delimited text: which delimiter, where the header is, and which two columns."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from statistics import median_high
from typing import NamedTuple

from minis2s.errors import InputError

DELIMITERS = {"tsv": "\t", "csv": ",", "semicolon": ";"}
WORDS = {"tsv": "tab", "csv": "comma", "semicolon": "semicolon"}
SAMPLE = 1000  # rows, from which the layout is worked out
TITLE_ROWS = 10  # the most that may stand above a header
QUOTED_CELL = re.compile(r'(?:^|(?<=[,;\t\n])) *"[^"]*(?:""[^"]*)*"')

# A first row with two different ones of these is a header: neither translates into the other.
LABELS = re.compile(
    r"(source|target|src|tgt|trg|input|output|translation|original|text|sentence)(.?text)?"
    r"|english|german|deutsch|french|spanish|italian|portuguese|dutch|russian|chinese|japanese"
    r"|en|de|fr|es|it|pt|nl|ru|zh|ja|eng|deu|fra|spa"
)


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without the blank ones at the end
    delimited: bool


def split_rows(lines: Iterable[str], form: str, name: str) -> Iterator[Row]:
    """The rows that are not blank."""
    if form == "tsv":  # a quotation mark is an ordinary character here
        split: Iterable[tuple[int, list[str]]] = enumerate((x.split("\t") for x in lines), start=1)
    else:
        split = _quoted_rows(lines, DELIMITERS[form], name)
    for line, raw in split:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells, len(raw) > 1)


def _quoted_rows(
    lines: Iterable[str], delimiter: str, name: str
) -> Iterator[tuple[int, list[str]]]:
    stray_spaces = re.compile(rf'(?<!")((?:"")*")\s+(?={delimiter}|$)')  # after a closing quote
    tidied = (stray_spaces.sub(r"\1", line).replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(tidied, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if start > 1 or "".join(cells).strip() != "sep=":  # Excel's note of the delimiter
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {start} is not valid CSV ({error}): close each quoted cell, and "
            "double the quotation marks inside it"
        ) from None


def find_format(
    lines: Iterable[str], name: str, columns: Sequence[str] | None
) -> tuple[str, Iterable[str]]:
    """The delimiter of a .csv file, which follows a spreadsheet's language; and the same lines."""
    lines = iter(lines)
    sample = list(islice(lines, SAMPLE))
    merits = {form: _merit(sample, form, columns) for form in ("csv", "semicolon", "tsv")}
    best = [form for form, merit in merits.items() if merit == max(merits.values())]
    if len(best) > 1 and any(merits[best[0]]):
        raise InputError(
            f"{name} splits into columns at the {' and at the '.join(WORDS[f] for f in best)} "
            f"alike: give --format {' or --format '.join(best)}"
        )
    return best[0], chain(sample, lines)


def _merit(sample: list[str], form: str, columns: Sequence[str] | None) -> tuple[bool, int]:
    """Whether this delimiter gives a header, and how many rows get the usual number of cells."""
    top: list[Row] = []
    with suppress(InputError):  # the rows up to there still count
        top.extend(islice(split_rows(sample, form, ""), TITLE_ROWS + 1))
    unquoted = QUOTED_CELL.sub("", "\n".join(sample)).split("\n")
    counts = [count for line in unquoted if (count := line.count(DELIMITERS[form]))]
    return _find_header(top, columns) is not None, counts.count(median_high(counts or [0]))


def table_pairs(
    rows: Iterator[Row],
    form: str,
    name: str,
    columns: Sequence[str] | None,
    has_header: bool | None,
    notes: list[str],
) -> Iterator[tuple[int, str, str]]:
    """Each pair with its line number. What is skipped is added to `notes`."""
    sample = list(islice(rows, SAMPLE))
    if not sample:
        return
    undelimited = [row.line for row in sample if not row.delimited]
    if len(undelimited) == len(sample) or 2 * len(undelimited) > len(sample) + TITLE_ROWS:
        raise InputError(
            f"{name}, line {undelimited[0]} has no {WORDS[form]}, like most: put one between "
            "a source and its target, give another --format, or give two aligned files"
        )
    at = None if has_header is False else _find_header(sample, columns, has_header)
    header, sample = (None, sample) if at is None else (sample[at], sample[at + 1 :])
    if header:
        above = " and the title above it" if at else ""
        notes.append(f"{name}: skipped the header on line {header.line}{above}")

    if (
        form == "tsv"
        and sample
        and all(row.cells[0][:1] == row.cells[0][-1:] == '"' for row in sample)
    ):
        notes.append(f"warning: {name} has tabs, so the quotation marks around its cells are text")

    widths = [len(row.cells) for row in sample] or [0]
    width = max(2, len(header.cells) if header else median_high(widths))
    chosen = _choose_columns(header, sample, width, name, columns)
    if width > 2:
        notes.append(f"{name}: took columns {chosen[0] + 1} and {chosen[1] + 1} of {width}")
    for line, cells, _ in chain(sample, rows):
        if len(cells) > width and not (columns and columns[0].isdecimal()):
            raise InputError(
                f"{name}, line {line} has {len(cells)} columns where the table has {width}, so a "
                f"{WORDS[form]} may be splitting a sentence: mend the line, or give --columns "
                f"{chosen[0] + 1} {chosen[1] + 1} to ignore the rest"
            )
        if not header or cells != header.cells:  # joined files repeat it
            source, target = (cells[k] if k < len(cells) else "" for k in chosen)
            yield line, source, target


def _find_header(
    rows: Sequence[Row], columns: Sequence[str] | None, certain: bool | None = None
) -> int | None:
    """The row with the names that we look for; or else the first full one, if it holds labels."""
    top = [[cell.lower() for cell in row.cells] for row in rows[: TITLE_ROWS + 1]]
    names = {column for column in columns or () if not column.isdecimal()} or {"source", "target"}
    for k, cells in enumerate(top):
        if names <= set(cells):
            return k
    for k, cells in enumerate(top):
        if len(filled := set(filter(None, cells))) > 1:
            return k if certain or sum(bool(LABELS.fullmatch(c)) for c in filled) > 1 else None
    return None


def _choose_columns(
    header: Row | None, sample: list[Row], width: int, name: str, columns: Sequence[str] | None
) -> list[int]:
    names = [cell.lower() for cell in header.cells] if header else []
    first = " | ".join(cell[:30] for cell in (header or sample[0]).cells[:8])
    if columns is None and {"source", "target"} <= set(names):
        columns = "source", "target"
    if columns is None:
        # Two columns and an attribution are usual. A column of numbers before two more is not.
        numbered = all(row.cells[0].isdecimal() for row in sample[1:] or sample)
        if width > 3 or (width == 3 and (numbered or names[:1] in (["id"], [""]))):
            raise InputError(
                f"{name} has {width} columns, and none is named source or target: choose two "
                f"with --columns, by name or number. It begins {first}"
            )
        return [0, 1]

    for column in columns:
        if names.count(column) > 1:
            raise InputError(f"{name} has two columns named {column}: give --columns by number")
        if column not in names and not (column.isdecimal() and 1 <= int(column) <= width):
            raise InputError(f"--columns: {name} has no column {column}. It begins {first}")
    return [names.index(column) if column in names else int(column) - 1 for column in columns]
