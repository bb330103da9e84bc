"""A table from delimited text: its delimiter, its quoting and its header."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from statistics import median_high
from typing import NamedTuple

from minis2s.data.columns import LANGUAGE, SOURCE, TARGET, TEXT, Table, parts_of, role
from minis2s.errors import InputError

DELIMITERS = {"tsv": "\t", "quoted-tsv": "\t", "csv": ",", "semicolon": ";"}
WORDS = {"tsv": "tab", "quoted-tsv": "tab", "csv": "comma", "semicolon": "semicolon"}
SAMPLE = 1000  # rows, from which the layout is worked out
TITLE_ROWS = 10  # the most that may stand above a header
LONGEST_CELL = 2**31 - 1  # the csv module's own limit would refuse a file for one long cell
QUOTED_CELL = re.compile(r'(?:^|(?<=[,;\t\n])) *"[^"]*(?:""[^"]*)*"')
QUOTED_BETWEEN_TABS = re.compile(r'(?<![^\t\n]) *"([^"]*(?:""[^"]*)*)" *(?![^\t\n])')

# A first row with two different ones of these is a header: neither translates into the other.
LABEL = re.compile(
    rf"({SOURCE}|{TARGET}|{TEXT}|{LANGUAGE})([ _.-]?({TEXT})|[ _.-]({LANGUAGE})| ?\(.*\))?"
    rf"|(\w+_)?({SOURCE}|{TARGET})s?(_\w+)?"
    r"|id|key|lemma|form|tags|word|pronunciation"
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
    spaces_after_quote = re.compile(rf'(?<!")((?:"")*")[^\S\t]+(?={delimiter}|$)')
    tidied = (spaces_after_quote.sub(r"\1", line).replace("\r", " ") + "\n" for line in lines)
    csv.field_size_limit(LONGEST_CELL)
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
    scores = {form: _score(sample, form, columns) for form in ("csv", "semicolon", "tsv")}
    best = [form for form, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and any(scores[best[0]]):
        raise InputError(
            f"{name} splits into columns at the {' and at the '.join(WORDS[f] for f in best)} "
            f"alike: give --format {' or --format '.join(best)}"
        )
    return best[0], chain(sample, lines)


def _score(sample: list[str], form: str, columns: Sequence[str] | None) -> tuple[bool, int]:
    """Whether this delimiter gives a header, and how many rows get the usual number of cells."""
    top: list[Row] = []
    with suppress(InputError):  # the rows before a bad one still count
        top.extend(islice(split_rows(sample, form, ""), TITLE_ROWS + 1))
    unquoted = QUOTED_CELL.sub("", "\n".join(sample)).split("\n")
    counts = [count for line in unquoted if (count := line.count(DELIMITERS[form]))]
    return _find_header(top, columns) is not None, counts.count(median_high(counts or [0]))


def find_quoting(lines: Iterable[str], name: str, notes: list[str]) -> tuple[str, Iterable[str]]:
    """Whether a file with tabs is quoted as Excel and pandas quote; and the same lines.

    It is if quotation marks occur only around whole cells, and something shows why they are there.
    """
    held = deque(lines)  # the first quotation mark may come late
    with_marks = [line for line in held if '"' in line]
    text, form = "\n".join(with_marks), "tsv"
    if with_marks and '"' not in QUOTED_BETWEEN_TABS.sub("", text):
        cells = QUOTED_BETWEEN_TABS.findall(text)
        has_doubled_marks = any('""' in cell and "\t" not in cell for cell in cells)
        has_broken_line = any("\t" not in line for line in with_marks)
        in_every_row = len(with_marks) == sum(bool(line.strip()) for line in held)
        if has_doubled_marks or has_broken_line or in_every_row:
            form = "quoted-tsv"
            notes.append(
                f"{name}: removed the quotation marks around cells; --format tsv keeps them"
            )
        else:
            notes.append(
                f"warning: {name} has quotation marks around some cells, and they are kept as "
                "text: to remove them, give --format quoted-tsv"
            )
    return form, (held.popleft() for _ in range(len(held)))  # frees each line once it is read


def delimited_table(
    rows: Iterator[Row],
    form: str,
    name: str,
    columns: Sequence[str] | None,
    has_header: bool | None,
    notes: list[str],
) -> Table:
    """What is skipped is added to `notes`."""
    sample = list(islice(rows, SAMPLE))
    bare = [row.line for row in sample if not row.delimited]
    if bare and (len(bare) == len(sample) or 2 * len(bare) > len(sample) + TITLE_ROWS):
        raise InputError(
            f"{name}, line {bare[0]} has no {WORDS[form]}, like most: put one between "
            "a source and its target, give another --format, or give two aligned files"
        )
    header: list[str] = []
    if has_header is not False and (at := _find_header(sample, columns, has_header)) is not None:
        above = " and the title above it" if at else ""
        notes.append(f"{name}: skipped the header on line {sample[at].line}{above}")
        header, sample = sample[at].cells, sample[at + 1 :]
    width = max(2, len(header) or median_high([len(row.cells) for row in sample] or [0]))
    by_number = columns and parts_of(columns[0])[0].isdecimal()

    def body(rows: Iterable[Row]) -> Iterator[tuple[int, list[str]]]:
        for line, cells, _ in rows:
            if len(cells) > width and not by_number:
                raise InputError(
                    f"{name}, line {line} has {len(cells)} columns where the table has {width}, "
                    f"so a {WORDS[form]} may be splitting a sentence: mend the line, or give "
                    "--columns by number, such as 1 2, to ignore the rest"
                )
            if cells != header:  # joined files repeat it
                yield line, cells

    return Table([cell.lower() for cell in header], width, list(body(sample)), body(rows))


def _find_header(
    rows: Sequence[Row], columns: Sequence[str] | None, certain: bool | None = None
) -> int | None:
    """The row with the names that we look for; or else the first full one, if it holds labels."""
    top = [[cell.lower() for cell in row.cells] for row in rows[: TITLE_ROWS + 1]]
    asked = [parts_of(column) for column in columns or ()]
    names = {part for parts in asked for part in parts if not part.isdecimal()}
    for k, cells in enumerate(top):
        if names and (names <= set(cells) or set(columns or ()) <= set(cells)):
            return k
        if not names and {"source", "target"} <= {role(c) for c in cells if LABEL.fullmatch(c)}:
            return k
    for k, cells in enumerate(top):
        if len(filled := set(filter(None, cells))) > 1:
            is_labels = sum(bool(LABEL.fullmatch(cell)) for cell in filled) > 1
            return k if certain or is_labels or _is_numbered(cells, top[k + 1 :]) else None
    return None


def _is_numbered(cells: list[str], below: list[list[str]]) -> bool:
    """pandas calls columns without names 0 and 1. Above text, those are not a pair."""
    return cells[-2:] == ["0", "1"] and not any(row[-1].isdecimal() for row in below)
