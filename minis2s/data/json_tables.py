"""A table from JSON: an object or an array on each line, or one array of them."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from minis2s.data.columns import Table
from minis2s.data.tables import SAMPLE
from minis2s.errors import InputError


def json_table(lines: Iterable[str], file: str) -> Table:
    """The columns are the keys of the first records. A key that a record lacks is a blank cell."""
    unit, records = _records(lines, file)
    rows = ((k, _fields(record, f"{file}, {unit} {k}")) for k, record in records)
    first = list(islice(rows, SAMPLE))
    # The order of the keys may decide which side is the source, so the fullest record sets it.
    fullest_first = sorted((fields for _, fields in first), key=len, reverse=True)
    names = list(dict.fromkeys(chain.from_iterable(fullest_first)))
    cells = ((k, [fields.get(name) for name in names]) for k, fields in chain(first, rows))
    return Table(names, len(names), list(islice(cells, SAMPLE)), cells, unit, is_json=True)


def _records(lines: Iterable[str], file: str) -> tuple[str, Iterator[tuple[int, Any]]]:
    """What the numbers count, and the numbered records."""
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    first = list(islice(filled, 2))
    numbered = chain(first, filled)
    if not first or (len(first) == 2 and _is_whole(first[0][1])):
        return "line", ((k, _parse([(k, line)], file)) for k, line in numbered)

    document = _parse(list(numbered), file)
    parts = list(document.values()) if isinstance(document, dict) else document
    if not isinstance(parts, list) or not all(isinstance(part, list | dict) for part in parts):
        return "record", enumerate([document], start=1)
    if isinstance(document, dict):  # a key for each column, as pandas saves by default
        document = _transposed(document)
    return "record", enumerate(document, start=1)


def _transposed(columns: dict[str, Any]) -> list[Any]:
    """Records from columns that are lists, or objects with a key for each row number."""
    numbered = {n: dict(enumerate(c)) if isinstance(c, list) else c for n, c in columns.items()}
    rows = dict.fromkeys(row for column in numbered.values() for row in column)
    if not all(str(row).isdecimal() for row in rows):
        return [columns]  # it is one record after all, of inner objects
    return [{name: column.get(row) for name, column in numbered.items()} for row in rows]


def _is_whole(line: str) -> bool:
    try:
        _parse([(1, line)], "")
    except InputError:
        return False
    return True


def _parse(lines: list[tuple[int, str]], file: str) -> Any:
    """Numbers stay as they were written."""
    numbers, texts = zip(*lines, strict=True)
    try:
        return json.loads("\n".join(texts), parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError) as error:
        line = numbers[getattr(error, "lineno", 1) - 1]
        raise InputError(
            f"{file}, line {line} is not valid JSON ({getattr(error, 'msg', error)}): "
            "put one object on each line, or all of them in one array"
        ) from None


def _fields(record: Any, where: str) -> dict[str, Any]:
    """An inner object's keys come first, as `outer.inner`. An array's are 1, 2 and so on."""
    if isinstance(record, list):
        return {str(place): value for place, value in enumerate(record, start=1)}
    if not isinstance(record, dict):
        raise InputError(f"{where} is neither a JSON object nor an array")
    inner: dict[str, Any] = {}
    outer: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            inner |= {f"{key}.{inner_key}": cell for inner_key, cell in value.items()}
        else:
            outer[key] = value
    return {key.strip().lower(): cell for key, cell in (inner | outer).items()}
