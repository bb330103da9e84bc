"""Run a Python file that the user names, and point at its line if it fails."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minis2s.errors import InputError


def run_user_file(path: Path) -> dict[str, Any]:
    """Return the file's globals. It may import the files beside it, but they hide no library."""
    if (folder := str(path.parent.absolute())) not in sys.path:
        sys.path.append(folder)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    names: dict[str, Any] = {"__name__": __name__, "__file__": str(path.absolute())}
    try:
        exec(compile(source, path, "exec"), names)
    except Exception as error:
        raise InputError(describe_failure(error, path)) from None
    return names


@contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """Treat an exception that comes out of the code in `path` as bad input."""
    try:
        yield
    except Exception as error:
        if path is None or isinstance(error, MemoryError) or not _lines(error, path):
            raise
        raise InputError(describe_failure(error, path)) from None


def describe_failure(error: Exception, path: Path) -> str:
    """The error, with the last line of `path` that led to it."""
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return f"{path}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    where = f"{path}, line {lines[-1]}" if (lines := _lines(error, path)) else str(path)
    return f"{where}: {type(error).__name__}: {error}".removesuffix(": ")


def _lines(error: Exception, path: Path) -> list[int | None]:
    return [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
