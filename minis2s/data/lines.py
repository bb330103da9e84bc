"""Bytes to lines. Only a newline ends a line, so no other separator can shift an alignment."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from minis2s.errors import InputError

MAX_LINE = 1_000_000  # characters
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # bytes that did not decode; or UTF-16 read as UTF-8


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding}: there is no such encoding") from None


def read_lines(path: Path, encoding: str, cut: bool = False) -> Iterator[str]:
    """The lines of a text file, which may be gzipped. It is opened at once, and read as needed."""

    def lines() -> Iterator[str]:
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
                yield ""
                yield from decode_lines(stream, str(path), encoding, cut)
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {path}: {cause}") from None

    opened = lines()
    next(opened)  # runs as far as the first yield, with the file open
    return opened


def decode_lines(stream: Any, name: str, encoding: str, cut: bool = False) -> Iterator[str]:
    """A line that is too long is refused; or with `cut`, its rest is skipped."""
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
    advice = "give its --encoding, such as cp1252 or utf-16"
    number = 0
    try:
        while line := text.readline(MAX_LINE + 1):
            number += 1
            if NOT_TEXT.search(line):
                raise InputError(f"{name}, line {number} is not {encoding} text: {advice}")
            if len(line) > MAX_LINE and not line.endswith("\n"):
                if not cut:
                    raise InputError(
                        f"{name}, line {number} is longer than the limit of {MAX_LINE:,} "
                        "characters: put each sentence on a line of its own"
                    )
                _skip_line(text)
            yield line.removeprefix("\ufeff").rstrip("\r\n")
    except UnicodeError:
        raise InputError(f"{name} is not {encoding} text: {advice}") from None


def _skip_line(text: IO[str]) -> None:
    while (piece := text.readline(MAX_LINE)) and not piece.endswith("\n"):
        pass
