"""The weights that a cell declares for itself, checked with messages that name the mistake."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array, to_host
from minis2s.errors import InputError
from minis2s.layers.cell import Cell

EXAMPLE = 'such as `lambda hidden, rng: {"gain": np.ones(hidden)}`'


def initial_weights(cell: Cell, hidden: int, rng: np.random.Generator) -> dict[str, Array]:
    """The initial values of one layer's own weights, as NumPy arrays of floats."""
    if _obstacle_to_calling(cell.weights, hidden, rng):
        raise InputError(f"the cell's weights must be a function of hidden and rng, {EXAMPLE}")
    declared = cell.weights(hidden, rng)
    if not isinstance(declared, Mapping):
        raise InputError(
            f"the cell's weights must return a dict of arrays, {EXAMPLE}, "
            f"but it returns {type(declared).__name__}"
        )
    for name in declared:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(
                f"the cell has a weight named {name!r}. Its forward gets each weight as a keyword "
                "argument, so use a name that a Python variable could have"
            )
    if obstacle := _obstacle_to_calling(cell.forward, "zx", "zh", "previous", **declared):
        arguments = ", ".join(["zx", "zh", "previous", *declared])
        raise InputError(f"the cell's forward must take the arguments ({arguments}): {obstacle}")
    return {name: _real_array(name, value) for name, value in declared.items()}


def _obstacle_to_calling(function: Callable[..., Any], /, *values: Any, **named: Any) -> str:
    """Why the function does not take these arguments, or "" if it does. It is not called."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*values, **named)
    except TypeError as error:
        return str(error)
    except ValueError:
        pass  # a compiled function may not tell which arguments it takes
    return ""


def _real_array(name: str, value: Any) -> Array:
    try:
        array = to_host(value)
    except ValueError:  # rows of unequal length
        array = np.array(None)  # which is refused below
    if array.dtype.kind not in "biuf":  # bool, int, unsigned or float
        raise InputError(
            f"the cell's weight {name} must be an array of real numbers, not {value!r:.60}"
        )
    if array.size == 0:
        raise InputError(f"the cell's weight {name} has no entries: its shape is {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"the cell's weight {name} must start finite, but it holds NaN or inf")
    return array.astype(np.float64)
