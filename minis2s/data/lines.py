"""Bytes to lines. Only a newline ends a line, so no other separator can shift an alignment."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal

from minis2s.errors import InputError

MAX_LINE = 1_000_000  # characters
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # bytes that did not decode; or UTF-16 read as UTF-8
SIGNATURES = {  # how files begin that no --encoding would turn into text
    b"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet or a Word file: save it as CSV",
    b"\x1f\x8b": "gzipped: unpack it, or give a file whose name ends in .gz",
    rb"BZh\d1AY": "compressed with bzip2: unpack it",
    b"\xfd7zXZ": "compressed with xz: unpack it",
    b"[(]\xb5/\xfd": "compressed with zstd: unpack it",
    b"7z\xbc\xaf": "a 7z archive: unpack it",
    b"PAR1\x15": "a Parquet file: save it as CSV or JSON Lines",
}

LongLines = Literal["refuse", "cut", "keep"]  # what becomes of a line over MAX_LINE


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding}: there is no such encoding") from None


def read_lines(path: Path, encoding: str, long_lines: LongLines = "refuse") -> Iterator[str]:
    """The lines of a text file, which may be gzipped. It is opened at once, and read as needed."""

    def lines() -> Iterator[str]:
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
                yield ""
                yield from decode_lines(stream, str(path), encoding, long_lines)
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {path}: {cause}") from None

    opened = lines()
    next(opened)  # runs as far as the first yield, with the file open
    return opened


def decode_lines(
    stream: Any, name: str, encoding: str, long_lines: LongLines = "refuse"
) -> Iterator[str]:
    """`stream` is buffered, and binary."""
    beginning = stream.peek(1)
    for signature, kind in SIGNATURES.items():
        if re.match(signature, beginning):
            raise InputError(f"{name} is {kind}")
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
    advice = "give its --encoding, such as cp1252 or utf-16"
    try:
        for number, line in enumerate(_split(text, long_lines), start=1):
            if NOT_TEXT.search(line):
                raise InputError(f"{name}, line {number} is not {encoding} text: {advice}")
            line = line.removeprefix("\ufeff").rstrip("\r\n")
            if len(line) > MAX_LINE and long_lines == "refuse":
                raise InputError(
                    f"{name}, line {number} is longer than the limit of {MAX_LINE:,} "
                    "characters: put each sentence on a line of its own"
                )
            yield line
    except UnicodeError:
        raise InputError(f"{name} is not {encoding} text: {advice}") from None


def _split(text: IO[str], long_lines: LongLines) -> Iterator[str]:
    """A lone CR ends a line only in a file that has no other line ending, as old Macs save it."""
    limit = -1 if long_lines == "keep" else MAX_LINE + 2  # a byte-order mark, and 1 over the limit
    line = text.readline(limit)
    if "\r" in line.strip():
        whole = line + text.read()
        text = io.StringIO(whole, newline="\n" if "\n" in whole.rstrip() else None)
        line = text.readline(limit)
    while line:
        yield line
        while len(line) == limit and not line.endswith("\n"):  # skip the rest of a long line
            line = text.readline(limit)
        line = text.readline(limit)
