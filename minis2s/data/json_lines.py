"""Pairs from JSON Lines: an object or an array on each line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from minis2s.data.lines import NOT_TEXT
from minis2s.errors import InputError


def json_pairs(
    lines: Iterable[str], name: str, columns: Sequence[str] | None
) -> Iterator[tuple[int, str, str]]:
    """Each pair with its line number. A side that is null or absent is blank."""
    keys, first, found = None, None, False
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        fields = _fields(line, f"{name}, line {number}")
        if keys is None:  # a column's number means its place in the first line, in every line
            first, default = list(fields), ("1", "2") if "1" in fields else ("source", "target")
            places = {str(place): key for place, key in enumerate(fields, start=1)}
            keys = [key if key in fields else places.get(key, key) for key in columns or default]
        found = found or all(key in fields for key in keys)
        source, target = ("" if fields.get(key) is None else fields[key] for key in keys)
        for key, value in zip(keys, (source, target), strict=True):
            if not isinstance(value, str) or NOT_TEXT.search(value):
                raise InputError(f"{name}, line {number}: the value of {key} is not text")
        yield number, source, target
    if keys and not found:
        raise InputError(
            f"no line of {name} has the keys {' and '.join(keys)}: choose two with --columns. "
            f"The first has {', '.join(first or ['none'])}"
        )


def _fields(line: str, where: str) -> dict[str, Any]:
    """Numbers stay as they were written. The keys of an inner object count as the line's own."""
    try:
        record = json.loads(line, parse_int=str, parse_float=str, strict=False)
    except (ValueError, RecursionError):
        record = None
    if isinstance(record, list):
        return {str(place): value for place, value in enumerate(record, start=1)}
    if not isinstance(record, dict):
        raise InputError(f"{where} is not a whole JSON object: JSON Lines has one on each line")
    inner = [item for value in record.values() if isinstance(value, dict) for item in value.items()]
    outer = [item for item in record.items() if not isinstance(item[1], dict)]
    return {key.strip().lower(): value for key, value in (*inner, *outer)}
