"""Compare an array that a student returned with the right one, and say how they differ."""

from itertools import groupby
from typing import Any

import numpy as np

from minis2s.backend import Array

# As a share of the largest entry. It allows the 1e-6 that PyTorch adds to the norm in clipping.
TOLERANCE = 1e-5
ROUNDING = 1e-14  # what another order of operations may leave where the right value is zero
BY_STEP = ("dx", "dsource", "dtarget")  # with three axes, these hold a matrix for each step


def is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f"


def agrees(found: Any, right: Array) -> bool:
    return is_floats(found) and found.shape == right.shape and not _wrong(found, right).any()


def _wrong(found: Array, right: Array) -> Array:
    """True at each entry that differs, or is NaN."""
    allowed = TOLERANCE * np.abs(right).max() + ROUNDING
    close: Array = np.abs(np.asarray(found) - right) <= allowed
    return ~close


def describe(name: str, found: Any, right: Array) -> str:
    """Say "ok", or what is wrong: the type, the shape, or which steps and the worst entry."""
    if not is_floats(found):
        return f"must be an array of floats, not {getattr(found, 'dtype', type(found).__name__)}"
    if found.shape != right.shape:
        return f"has shape {found.shape}, but must have {right.shape}"
    wrong = _wrong(found, right)
    if not wrong.any():
        return "ok"

    where = f"in {wrong.sum()} of {wrong.size} entries"
    if name in BY_STEP and right.ndim == 3:
        wrong_steps = [bool(step.any()) for step in wrong]
        where = "at every step" if all(wrong_steps) else f"at t = {_runs(wrong_steps)}"
    worst = np.unravel_index(np.argmax(np.abs(found - right)), right.shape)
    index = ", ".join(str(k) for k in worst)
    return f"wrong {where}; [{index}] is {found[worst]:.6g}, but should be {right[worst]:.6g}"


def _runs(flags: list[bool]) -> str:
    """The positions that are true, such as "0 to 3, 6"."""
    runs = []
    for flag, group in groupby(range(len(flags)), key=lambda k: flags[k]):
        first, *rest = group
        if flag:
            runs.append(f"{first} to {rest[-1]}" if rest else str(first))
    return ", ".join(runs)
