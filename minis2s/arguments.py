"""Check the types of what a Python caller passes, and turn NumPy's scalars into Python's.

A wrong type seldom fails where it is given: `bidirectional="no"` counts as true, and an
`np.int64` works until the run is saved as JSON.
"""

import os
import reprlib
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from minis2s.errors import InputError

KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "a string"}

T = TypeVar("T", bool, int, float, str)


def checked(name: str, value: object, kind: type[T]) -> T:
    """`value` as a plain `kind`."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not _is_a(kind, value):
        raise wrong_type(name, value, KINDS[kind])
    plain: Any = value
    return plain if kind is str else kind(plain)


def _is_a(kind: type, value: object) -> bool:
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if kind is str:
        return isinstance(value, str)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return kind is float or value % 1 == 0  # 1e3 is a whole number too


def check_fields(options: Any) -> None:
    """Check and convert each field of a frozen dataclass whose type is in KINDS, or that | None."""
    for field in fields(options):
        value = getattr(options, field.name)
        kind, *others = get_args(field.type) or (field.type,)
        if kind in KINDS and not (value is None and type(None) in others):
            object.__setattr__(options, field.name, checked(field.name, value, kind))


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
