"""Read one file of pairs, or two aligned files: from bytes to lines, and from lines to rows."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from statistics import median_high
from typing import Any

from minis2s.data.columns import SAMPLE, TITLE_ROWS, Row, Table, has_names, labels
from minis2s.data.corpus import AROUND_GROUPS, NOT_TEXT, Corpus, TrainingFile, collect_pairs
from minis2s.errors import InputError, check_fields, checked_list, option

MAX_SIZE = 500_000_000  # characters in a file of pairs, unpacked: over 100 times Multi30k
MAX_ROWS = 5_000_000  # more than the 4.5 million pairs of WMT14 English-German
MAX_LINE = 1_000_000  # characters
MAX_JSON = 100_000_000  # characters of one value, which takes several times that memory to parse
LONG_LINE = 1000  # characters, past which a pattern that backtracks would be slow
PATTERN_SECONDS = 2  # for one such line
CUT_OFF = "pair(s) without the end that --pattern cuts off"
WHOLE_ROW = "quoted cell(s) with a whole row inside, as after a stray quotation mark"

KINDS = {".csv": "csv", ".tsv": "tsv", ".json": "jsonl", ".jsonl": "jsonl", ".ndjson": "jsonl"}
DELIMITERS = {"tsv": "\t", "quoted-tsv": "\t", "csv": ",", "semicolon": ";"}
WORDS = {"tsv": "tab", "quoted-tsv": "tab", "csv": "comma", "semicolon": "semicolon"}
FORMATS = (*DELIMITERS, "jsonl")
READ_OPTIONS = ("encoding", "format", "columns", "header", "pattern")  # those that a user can give
AS_WRITTEN: Any = {"parse_int": str, "parse_float": str, "strict": False}  # JSON's numbers and tabs
QUOTED_CELL = re.compile(r'(?:^|(?<=[,;\t\n])) *"[^"]*(?:""[^"]*)*"')
QUOTED_BETWEEN_TABS = re.compile(r'(?<![^\t\n]) *"([^"]*(?:""[^"]*)*)" *(?![^\t\n])')


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. What is None follows from the file."""

    encoding: str = option("UTF-8", "the text's encoding; default: UTF-8")
    format: str | None = option(None, "default: by the extension, or else tsv", choices=FORMATS)
    columns: Sequence[Any] | None = None  # the source's and the target's name, or number
    header: bool | None = option(None, "whether a row names the columns")
    pattern: str | None = None
    exact_repeats: bool = False  # to resume old runs: any other repeat of the header is a pair
    like: TrainingFile = field(default_factory=TrainingFile)  # if the file is for a trained model

    def __post_init__(self) -> None:
        check_fields(self)
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {self.encoding}: there is no such encoding") from None
        if self.columns is not None:
            columns = checked_list("columns", self.columns, "a list of two names or numbers")
            if len(columns) != 2:
                raise InputError("--columns takes two names, or two numbers counted from 1")
            object.__setattr__(self, "columns", [str(c).strip().lower() for c in columns])
        if self.pattern is not None and self.format is not None:
            raise InputError("give either --pattern or --format, not both")

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "ReadOptions":
        """Remove from a command's options those that say how to read its files."""
        return cls(**{name: options.pop(name) for name in READ_OPTIONS if name in options})

    def after(self, training_file: TrainingFile | None) -> "ReadOptions":
        return replace(self, like=training_file or TrainingFile())

    def given(self) -> dict[str, Any]:
        defaults = {entry.name: entry.default for entry in fields(self) if entry.name != "like"}
        return {name: vars(self)[name] for name in defaults if vars(self)[name] != defaults[name]}


def read_pairs(paths: Sequence[Path], reading: ReadOptions) -> Corpus:
    if len(paths) not in (1, 2):
        raise InputError(f"expected one file of pairs or two aligned files, not {len(paths)} files")
    reading = replace(reading, encoding=_encoding(paths, reading))
    if len(paths) == 2:
        return _aligned(paths, reading)

    path, file = paths[0], str(paths[0])
    kind = KINDS.get(Path(path.name.lower().removesuffix(".gz")).suffix, "")
    # The training file's options hold, unless the user or this file's name asks for another format.
    before = reading.like.given if kind in ("", reading.like.kind) else {}
    left_open = ["header"] if reading.header is None else []
    left_open += ["format", "pattern"] if reading.format is None and reading.pattern is None else []
    if inherited := {name: before[name] for name in left_open if name in before}:
        reading = replace(reading, **inherited)
        file += f" (with the {' and the '.join(f'--{name}' for name in inherited)} of training)"
    table, form = Table(file, reading.exact_repeats), None
    if reading.pattern is not None:
        _fill_by_pattern(table, _all_lines(path, reading.encoding), reading.pattern)
    elif (form := reading.format or kind) == "jsonl":
        _fill_from_json(table, _all_lines(path, reading.encoding, MAX_JSON), reading)
    else:
        lines = _all_lines(path, reading.encoding)
        form = reading.format or _find_format(table, lines, kind, reading)
        _fill_by_delimiter(table, lines, form)
    corpus = table.read(reading.columns or (), reading.header, reading.like)

    given = reading.given() | ({"columns": table.wanted} if table.asked else {})
    settled = given | {"format": form, "columns": table.columns, "header": bool(table.names)}
    names = table.columns if has_names(table.names, table.columns) else []
    remembered = TrainingFile(given, kind, form, names, table.width, table.in_order)
    return corpus._replace(reading=settled, file=remembered)


def _encoding(paths: Sequence[Path], reading: ReadOptions) -> str:
    """The training file's is only for text that is not UTF-8, since cp1252 would garble that."""
    before = reading.like.given.get("encoding")
    if before and "encoding" not in reading.given():
        try:
            for path in filter(Path.is_file, paths):  # a pipe cannot be read twice
                _all_lines(path, reading.encoding, MAX_JSON)
        except InputError:
            return str(before)
    return reading.encoding


def _aligned(paths: Sequence[Path], reading: ReadOptions) -> Corpus:
    if (given := reading.given()).keys() - {"encoding"}:
        raise InputError("--format, --columns, --header and --pattern are for one file, not two")
    sources, targets = (_all_lines(path, reading.encoding) for path in paths)
    surplus = sources[len(targets) :] + targets[len(sources) :]
    if any(map(str.strip, surplus)):  # blank lines after the other's end shift nothing
        problem = f"{paths[0]} has {len(sources):,} lines but {paths[1]} has {len(targets):,}"
        raise InputError(f"{problem}: the two files must be aligned line by line")
    rows = enumerate(zip_longest(sources, targets, fillvalue=""), start=1)
    corpus = collect_pairs(rows, f"{paths[0]} and {paths[1]}")
    return corpus._replace(reading=given, file=TrainingFile(given) if given else None)


def _all_lines(path: Path, encoding: str, limit: int = MAX_LINE) -> list[str]:
    """No line is parsed before all are counted, so a huge file is refused quickly."""
    lines, size = [], 0
    for line in read_lines(path, encoding, limit):
        lines.append(line)
        size += len(line)
        if len(line) > limit:
            problem = f"{path}, line {len(lines)} is longer than the limit of {limit:,} characters"
            raise InputError(f"{problem}: put each sentence or pair on a line of its own")
        if size > MAX_SIZE or len(lines) > MAX_ROWS:
            most = f"{MAX_SIZE:,} characters" if size > MAX_SIZE else f"{MAX_ROWS:,} lines"
            raise InputError(f"{path} holds more than the limit of {most}: use a part of it")
    return lines


def read_lines(path: Path, encoding: str, limit: int = MAX_LINE) -> Iterator[str]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield from decode_lines(stream, str(path), encoding, limit)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def decode_lines(stream: Any, name: str, encoding: str, limit: int = MAX_LINE) -> Iterator[str]:
    """The lines of a binary stream. One that is over the limit is cut just past it."""
    buffered = io.BufferedReader(stream, MAX_LINE)
    most, number = limit + 2, 1  # with a byte-order mark, and one character over the limit
    try:
        # A lone CR must not shift an alignment. It ends a line only where old Macs saved the file.
        start = buffered.peek().decode(encoding, errors="ignore").strip()
        newline = None if "\r" in start and "\n" not in start else "\n"
        with io.TextIOWrapper(buffered, encoding, "surrogateescape", newline) as text:
            while line := text.readline(most):
                if NOT_TEXT.search(line):
                    raise UnicodeError
                yield line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
                while len(line) == most and not line.endswith("\n"):
                    line = text.readline(most)
                number += 1
    except UnicodeError:
        raise InputError(
            f"{name}, line {number} is not {encoding} text: give its --encoding, such as cp1252 or "
            "utf-16. Save a spreadsheet as CSV, and unpack an archive unless its name ends in .gz"
        ) from None


def _fill_by_delimiter(table: Table, lines: list[str], form: str) -> None:
    plain = enumerate((line.split("\t") for line in lines), start=1)  # a quotation mark is text
    table.fill(plain if form == "tsv" else _quoted_rows(table, lines, DELIMITERS[form]))
    bare = [line for line, cells in table.sample if len(cells) == 1]
    if bare and (len(bare) == len(table.sample) or 2 * len(bare) > len(table.sample) + TITLE_ROWS):
        pattern = r'a --pattern whose groups are the source and the target, such as "(\S+) (.*)"'
        advice = f"Give another --format, two aligned files, or {pattern}"
        raise InputError(f"{table.at(bare[0])} has no {WORDS[form]}, like most. {advice}")


def _find_delimiter(lines: list[str], file: str, reading: ReadOptions) -> str:
    """The delimiter of a .csv file follows the language of the spreadsheet that saved it."""
    unquoted = QUOTED_CELL.sub("", "\n".join(lines[:SAMPLE])).split("\n")
    top = list(islice(filter(str.strip, lines), TITLE_ROWS + 1))
    asked = reading.columns or reading.like.names or ()

    def score(delimiter: str) -> tuple[bool, int]:
        """Whether it alone splits a header, and how many rows get the usual number of cells."""
        its_own = [line.lower() for line in top if set(line) & set(",;\t") == {delimiter}]
        rows = [[cell.strip(' "') for cell in line.split(delimiter)] for line in its_own]
        has_header = any(len(labels(row)) > 1 or has_names(row, asked) for row in rows)
        counts = [line.count(delimiter) for line in unquoted if delimiter in line]
        return has_header, counts.count(median_high(counts or [0]))

    scores = {form: score(DELIMITERS[form]) for form in ("csv", "semicolon", "tsv")}
    best = [form for form in scores if scores[form] == max(scores.values())]
    if reading.like.format in best:
        return reading.like.format
    if len(best) > 1 and any(scores[best[0]]):
        problem = f"{file} splits alike at the {' and at the '.join(WORDS[f] for f in best)}"
        raise InputError(f"{problem}: give --format {' or --format '.join(best)}")
    return best[0]


def _find_format(table: Table, lines: list[str], kind: str, reading: ReadOptions) -> str:
    if kind == "csv" and (form := _find_delimiter(lines, table.file, reading)) != "tsv":
        return form
    # Excel and pandas put quotation marks only around whole cells, and only for a reason.
    with_marks = [line for line in lines if '"' in line]
    text = "\n".join(with_marks)
    if not with_marks or '"' in QUOTED_BETWEEN_TABS.sub("", text):
        return "tsv"
    cells = QUOTED_BETWEEN_TABS.findall(text)
    has_doubled_marks = any('""' in cell and "\t" not in cell for cell in cells)
    has_broken_line = any("\t" not in line for line in with_marks)
    in_every_row = len(with_marks) == sum(bool(line.strip()) for line in lines)
    if has_doubled_marks or has_broken_line or in_every_row or reading.like.format == "quoted-tsv":
        note = "removed the quotation marks around cells; --format tsv keeps them"
        table.notes.append(f"{table.file}: {note}")
        return "quoted-tsv"
    warning = "kept the quotation marks around some cells as text; --format quoted-tsv removes them"
    table.warnings.append(f"{table.file}: {warning}")
    return "tsv"


def _quoted_rows(table: Table, lines: list[str], delimiter: str) -> Iterator[Row]:
    spaces_after_quote = re.compile(rf'(?<!")((?:"")*")[^\S\t]+(?={delimiter}|$)')
    tidied = (spaces_after_quote.sub(r"\1", line).replace("\r", " ") + "\n" for line in lines)
    csv.field_size_limit(MAX_SIZE)  # its own limit would refuse a file for one long cell
    reader = csv.reader(tidied, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            in_a_row = max(1, len(cells) - 1)
            rows = (text for text in cells if "\n" in text and text.count(delimiter) >= in_a_row)
            table.note_flaw(WHOLE_ROW, start, next(rows, ""))
            is_excels_note = start == 1 and "".join(cells).strip() == "sep="
            yield start, [] if is_excels_note else cells
            start = reader.line_num + 1
    except csv.Error as error:
        advice = "close each quoted cell, and double the quotation marks inside it"
        raise InputError(f"{table.at(start)} is not valid CSV ({error}): {advice}") from None


def _fill_by_pattern(table: Table, lines: list[str], pattern: str) -> None:
    """A line that matches has the two groups as its cells. Any other line is one cell."""
    import regex

    try:
        usual, timed = re.compile(pattern), regex.compile(pattern)
    except (re.error, regex.error, OverflowError) as error:
        raise InputError(f"--pattern is not a regular expression: {error}") from None
    if usual.groups != 2:
        raise InputError("--pattern needs exactly two groups: write any other as (?:...)")
    groups = ("source", "target") if usual.groupindex.keys() == {"source", "target"} else (1, 2)

    def cells(number: int, line: str) -> list[Any]:
        engine: Any = timed if len(line) > LONG_LINE else usual
        limit = {"timeout": PATTERN_SECONDS} if engine is timed else {}
        try:
            found = engine.fullmatch(line, **limit) or engine.match(line, **limit)
        except TimeoutError:
            problem = f"{table.at(number)} takes --pattern over {PATTERN_SECONDS} seconds"
            advice = "shorten the line, or write a pattern whose parts cannot match the same text"
            raise InputError(f"{problem}: {advice}") from None
        if not found:
            return [line]
        (start, end), (second_start, second_end) = sorted(map(found.span, groups))
        around = line[:start] + line[end:second_start] + line[max(end, second_end) : found.end()]
        table.note_flaw(AROUND_GROUPS, number, around)
        table.note_flaw(CUT_OFF, number, line[found.end() :])
        return [found[group] for group in groups]

    table.why_one_cell = "row(s) that --pattern does not match"
    table.fill((k, cells(k, line.strip())) for k, line in enumerate(lines, start=1))


def _fill_from_json(table: Table, lines: list[str], reading: ReadOptions) -> None:
    """Arrays are rows like any others. Objects have a column for each key of the fullest one."""
    top = list(islice(filter(None, map(str.strip, lines)), 2))
    # Inside one JSON value, a closing bracket is never followed by an opening one.
    if not top or (len(top) == 2 and top[0][-1] in "]}" and top[1][0] in "[{"):
        records = (_parse(line.strip() or "[]", table.file, k) for k, line in enumerate(lines, 1))
    else:
        table.unit, records = "record", (record for record in _records(lines, table.file, reading))
    first = list(islice(records, SAMPLE))
    numbered = enumerate(chain(first, records), start=1)
    if all(isinstance(record, list) for record in first):
        return table.fill((k, _as_list(record)) for k, record in numbered)

    objects = [_fields(record) for record in first]
    fullest = max(objects, key=len)  # the order of its keys may decide which side is the source
    are_asked_for = reading.columns or "columns" in reading.like.given
    table.names = list(dict.fromkeys(chain(fullest, *objects) if are_asked_for else fullest))
    table.keys_line = 1 + objects.index(fullest)

    def cells(fields: dict[str, Any]) -> list[Any]:
        known = [fields.pop(key, None) for key in table.names]
        return [*known, *fields]

    table.fill((k, cells(_fields(record))) for k, record in numbered)


def _records(lines: list[str], file: str, reading: ReadOptions) -> list[Any]:
    """One JSON value is an array of records, one record, a key for each column, or a dictionary."""
    if sum(map(len, lines)) > MAX_JSON:
        problem = f"{file} is one JSON value, longer than the limit of {MAX_JSON:,} characters"
        raise InputError(f"{problem}: put one object on each line")
    whole = _parse("\n".join(lines), file)
    is_flat = isinstance(whole, dict) and not any(isinstance(x, dict) for x in whole.values())
    if is_flat and reading.header is False:  # its keys are text, so they must stay as they are
        whole = [list(entry) for entry in _parse("\n".join(lines), file, hook=tuple)]
    elif is_flat and len(whole) > 1 and not (reading.header or reading.columns):
        keys = list(whole)
        if 2 * len(labels(keys)) <= len(keys) and not has_names(keys, reading.like.names or ()):
            raise InputError(
                f"{file} is one JSON object. If each entry is a pair, as in a dictionary, give "
                f"--no-header. If keys such as {keys[0][:30]!r} name columns, give --header"
            )
    records = _transposed(whole) if isinstance(whole, dict) else _as_list(whole)
    if len(records) > MAX_ROWS:
        raise InputError(f"{file} holds more than the limit of {MAX_ROWS:,} records")
    return records if any(isinstance(record, list | dict) for record in records) else [records]


def _transposed(whole: dict[str, Any]) -> list[Any]:
    """A column is a list or, as pandas saves it, an object with a key for each row's number."""
    records: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, column in whole.items():
        is_numbered = isinstance(column, dict) and all(map(str.isdecimal, column))
        if not (is_numbered or isinstance(column, list)):
            return [whole]  # it is one record
        for row, cell in islice(column.items() if is_numbered else enumerate(column), MAX_ROWS + 1):
            records[row][key] = cell
    return list(records.values())


def _fields(record: Any) -> dict[str, Any]:
    """An inner object's keys come first, as `outer.inner`. An array's are 1, 2 and so on."""
    if not isinstance(record, dict):
        return {str(place): value for place, value in enumerate(_as_list(record), start=1)}
    inner, outer = {}, {}
    for key, value in record.items():
        if isinstance(value, dict):
            inner.update({f"{key}.{inner_key}": cell for inner_key, cell in value.items()})
        else:
            outer[key] = value
    return inner | outer


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _object(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    """Its keys are in lower case. A key that is repeated makes another column."""
    found: dict[str, Any] = {}
    for name, value in entries:
        if (key := name.strip().lower()) in found:
            found[f"{key} (repeated)"] = found[key]
        found[key] = value
    return found


def _parse(text: str, file: str, first_line: int = 1, hook: Any = _object) -> Any:
    try:
        return json.loads(text, **AS_WRITTEN, object_pairs_hook=hook)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        problem = f"{file}, line {line} is not valid JSON ({getattr(error, 'msg', error)})"
        raise InputError(f"{problem}: put one object on each line, or all in one array") from None
