"""Read pairs of text from a tab-separated file, or from two aligned files."""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from minis2s.data.tokenizers import normalize
from minis2s.errors import InputError

Pair = tuple[str, str]  # source, target


class Corpus(NamedTuple):
    pairs: list[Pair]
    notes: tuple[str, ...] = ()  # what was left out, for the user to see


def read_pairs(paths: Sequence[Path]) -> Corpus:
    """Read one file of pairs, or a file of sources and a file of targets."""
    if len(paths) not in (1, 2):
        raise InputError(f"expected one file of pairs or two aligned files, not {len(paths)} files")
    name = " and ".join(map(str, paths))
    rows = _tab_separated(*paths) if len(paths) == 1 else _aligned(*paths)

    pairs, one_sided, wide = [], [], []
    for number, (source, target, *rest) in rows:
        if source.strip() and target.strip():
            pairs.append((normalize(source), normalize(target)))
        elif source.strip() or target.strip():
            one_sided.append(number)
        if "".join(rest).strip():
            wide.append(number)
    if not pairs:
        raise InputError(f"found no pair with both a source and a target in {name}")

    left_out = {"dropped pairs with a blank side": one_sided, "ignored a third column": wide}
    notes = (f"{name}: {what} on {_lines(where)}" for what, where in left_out.items() if where)
    return Corpus(pairs, tuple(notes))


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a text file, which may be gzipped. It is opened at once, and read as needed."""

    def lines() -> Iterator[str]:
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
                yield ""
                yield from decode_lines(stream, str(path))
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {path}: {cause}") from None

    opened = lines()
    next(opened)  # runs as far as the first yield, with the file open
    return opened


def decode_lines(stream: Iterable[bytes], name: str) -> Iterator[str]:
    """UTF-8 lines. Only a newline ends one, so no other separator can shift an alignment."""
    for number, line in enumerate(stream, start=1):
        try:
            yield line.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise InputError(f"{name}, line {number} is not UTF-8: save it as UTF-8") from None


def _tab_separated(path: Path) -> Iterator[tuple[int, Sequence[str]]]:
    lines = (item for item in enumerate(read_lines(path), start=1) if item[1].strip())
    for position, (number, line) in enumerate(lines):
        columns = line.split("\t")
        if position == 0 and _is_header(columns):
            continue
        if len(columns) == 1:
            raise InputError(
                f"{path}, line {number} has no tab: each line must hold a source, a tab and a "
                "target (or give two aligned files)"
            )
        if "\r" in line and len(columns) > 2:
            raise InputError(f"{path} ends its lines with CR alone: save it with LF or CRLF")
        if "".join(columns[3:]).strip():
            raise InputError(
                f"{path}, line {number} has {len(columns)} columns: expected a source, a target "
                "and at most a comment"
            )
        yield number, columns


def _is_header(columns: Sequence[str]) -> bool:
    return [column.strip().lower() for column in columns[:2]] == ["source", "target"]


def _aligned(source: Path, target: Path) -> Iterator[tuple[int, Sequence[str]]]:
    sources, targets = list(read_lines(source)), list(read_lines(target))
    for path, lines in ((source, sources), (target, targets)):
        if not lines:
            raise InputError(f"{path} is empty")
    # Blank lines after the other file's end shift nothing.
    if "".join(sources[len(targets) :] + targets[len(sources) :]).strip():
        raise InputError(
            f"{source} has {len(sources):,} lines but {target} has {len(targets):,}: "
            "the two files must be aligned line by line"
        )
    return enumerate(zip(sources, targets, strict=False), start=1)


def _lines(numbers: Sequence[int]) -> str:
    first = ", ".join(map(str, numbers[:5]))
    if len(numbers) == 1:
        return f"line {first}"
    return f"lines {first}" + (f" and {len(numbers) - 5:,} more" if numbers[5:] else "")
