"""The failures that are not bugs, the warnings, and the checks of what a caller passes.

A wrong type seldom fails where it is given: `bidirectional="no"` counts as true, and an `np.int64`
works until the run is saved as JSON. So the checks also turn NumPy's scalars into Python's.
"""

import os
import re
import reprlib
import traceback
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import field, fields
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "a string"}
# A terminal obeys these: all controls but tab and newline, and the marks that reorder a line.
CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

Seed = int | np.random.Generator | None
T = TypeVar("T", bool, int, float, str)


class InputError(ValueError):
    """A file, an option or an argument cannot be used. The message says why."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote a file, and a traceback shows it too


class DivergedError(ArithmeticError):
    """Training reached a loss or a gradient that is not finite."""


class CheckFailedError(ArithmeticError):
    """Two computations that must agree do not."""


class TooLargeError(MemoryError):
    """Memory ran out. The message says what was too large, and what would help."""


class InputWarning(UserWarning):
    """The work goes on, but some of the input is left out, or the result may mislead."""


class TrainingWarning(UserWarning):
    """Training goes on, but not quite as it was asked to."""


def warn(message: str, category: type[Warning] = InputWarning) -> None:
    """Python shows this warning at the line of the user's program that called the package."""
    package = os.path.dirname(__file__) + os.sep
    files = [frame.filename for frame in traceback.extract_stack()]
    outermost = next((k for k, file in enumerate(files) if file.startswith(package)), 0)
    warnings.warn(printable(message), category, stacklevel=len(files) - outermost + 1)


def printable(text: str) -> str:
    """Write each control character as JSON does, so that the text cannot command a terminal."""
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


@contextmanager
def if_out_of_memory(advice: str) -> Iterator[None]:
    """Only the code that is running knows what was too large, so the innermost advice is kept."""
    try:
        yield
    except TooLargeError:
        raise
    except MemoryError as error:  # CuPy's OutOfMemoryError is one too
        raise TooLargeError(f"out of memory: {advice} ({error})".removesuffix(" ()")) from error


def flag(option: str) -> str:
    """An option as the command line spells it: batch_size → --batch-size."""
    return "--" + option.replace("_", "-")


def option(default: Any, meaning: str, *, least: float | None = None, choices: Any = None) -> Any:
    """A dataclass's field that is also a command's option. `check_fields` enforces its limits."""
    return field(default=default, metadata={"help": meaning, "least": least, "choices": choices})


def check_fields(options: Any) -> None:
    """Check and convert each field of a frozen dataclass whose type is in KINDS, or that | None."""
    for entry in fields(options):
        name, value = entry.name, getattr(options, entry.name)
        kind, *others = get_args(entry.type) or (entry.type,)
        if kind not in KINDS or (value is None and type(None) in others):
            continue
        value = checked(name, value, kind)
        if (least := entry.metadata.get("least")) is not None:
            require_at_least(name, value, least)
        if choices := entry.metadata.get("choices"):
            require_one_of(name, value, choices)
        object.__setattr__(options, name, value)


def checked(name: str, value: Any, kind: type[T]) -> T:
    """`value` as a plain `kind`."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_whole = is_number and value % 1 == 0  # 1e3 is a whole number too
    is_switch = isinstance(value, int) and value in (0, 1)
    if not {bool: is_switch, int: is_whole, float: is_number, str: isinstance(value, str)}[kind]:
        raise wrong_type(name, value, KINDS[kind])
    return value if kind is str else kind(value)


def checked_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, value, "a path")
    return Path(value)


def checked_list(name: str, values: Any, expected: str) -> list[Any]:
    """The items of any iterable but a string, which would fall apart into characters."""
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise wrong_type(name, values, expected)
    return list(values)


def seeded_generator(name: str, seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise wrong_type(name, seed, "a whole number from 0, a Generator or None") from None


def wrong_type(name: str, value: object, expected: str) -> InputError:
    return InputError(f"{name} must be {expected}, not {reprlib.repr(value)}")


def require_at_least(name: str, value: float, least: float) -> None:
    if not least <= value < float("inf"):
        raise InputError(f"{name} must be at least {least} and finite, not {value}")


def require_one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def require_between(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"{name} must be from {least:,} to {most:,}, not {value}")
