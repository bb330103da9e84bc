"""What a cell must be and do, checked with messages that name the mistake."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import InputError
from minis2s.layers.cell import Cell, CellGradients, State
from minis2s.layers.cell_weights import initial_weights

SEQUENCES = 2  # the fewest that show a mix-up between rows
PERTURBATION = 0.3  # added to a cell's initial weights, since ones and zeros hide mistakes


class ChangedArgumentError(InputError):
    """A cell wrote into an array that the time loop still needs."""


class StepInputs(NamedTuple):
    zx: Array  # (n, G·H)
    zh: Array  # (n, G·H)
    previous: State  # each (n, H)
    weights: dict[str, Array]  # the cell's own


def check_description(cell: Cell) -> None:
    if not isinstance(cell, Cell):
        raise InputError(f"expected a minis2s.layers.Cell, not {type(cell).__name__}")
    names = [*cell.gates, *cell.states]
    if not cell.gates or tuple(cell.states[:1]) != ("h",) or len(set(names)) < len(names):
        raise InputError(
            "a cell needs at least one gate, h as its first state, and no name twice; this one has "
            f"gates {cell.gates} and states {cell.states}"
        )


def random_inputs(
    cell: Cell, hidden: int, rng: np.random.Generator, xp: ModuleType = np
) -> StepInputs:
    """Arguments for one step of this cell, in float64."""

    def random(width: int) -> Array:
        array: Array = xp.asarray(rng.standard_normal((SEQUENCES, width)))
        return array

    zx = random(len(cell.gates) * hidden)
    zh = random(len(cell.gates) * hidden)
    previous = tuple(random(hidden) for _ in cell.states)
    weights = {}
    for name, weight in initial_weights(cell, hidden, rng).items():
        weights[name] = xp.asarray(weight + PERTURBATION * rng.standard_normal(np.shape(weight)))
    return StepInputs(zx, zh, previous, weights)


def require_contract(cell: Cell, hidden: int, xp: ModuleType = np) -> None:
    """Run one step forward and backward, and raise an InputError if the cell breaks a rule."""
    if messages := list(changed_arguments(cell, hidden, xp).values()):
        raise ChangedArgumentError(messages[0])


def changed_arguments(cell: Cell, hidden: int, xp: ModuleType = np) -> dict[str, str]:
    """A message for each array that the cell changes in place. A malformed result raises."""
    check_description(cell)
    rng = np.random.default_rng(0)
    inputs = random_inputs(cell, hidden, rng, xp)
    zx, zh, previous, weights = inputs
    watched: dict[str, Any] = {"zx": zx, "zh": zh, **weights}
    for name, part in zip(cell.states, previous, strict=True):
        watched[f"{name}_prev"] = part

    before = _contents(watched)
    result = cell.forward(zx, zh, previous, **weights)
    _require_state(cell, result, previous)
    by_forward = _changed(before, watched)

    state, cache = result
    dstate = tuple(xp.asarray(rng.standard_normal(part.shape)) for part in previous)
    watched |= {"dstate": dstate, "cache": cache, "the new state": state}
    before = _contents(watched)
    _require_gradients(cell, cell.backward(dstate, cache), inputs)
    by_backward = _changed(before, watched)

    messages = {}
    for name in by_forward + by_backward:
        function = "forward" if name in by_forward else "backward"
        array = f"its weight {name}" if name in weights else name
        messages[name] = (
            f"the cell's {function} changes {array} in place, but that array is used again. "
            "Write `a = a * b` for `a *= b`, or work on a copy"
        )
    return messages


def _require_state(cell: Cell, result: Any, previous: State) -> None:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            f"the cell's forward must return the pair ({_spelled(cell.states)}, cache), "
            f"but it returns {_kind(result)}"
        )
    _require_tuple("forward must return the state as", result[0], cell.states)
    for name, part, like in zip(cell.states, result[0], previous, strict=True):
        _require_like(f"forward returns {name}", part, like)


def _require_gradients(cell: Cell, found: Any, inputs: StepInputs) -> None:
    if not isinstance(found, CellGradients):
        raise InputError(
            "the cell's backward must return CellGradients(dzx, dzh, dprevious), "
            f"but it returns {_kind(found)}"
        )
    _require_like("backward returns dzx", found.dzx, inputs.zx)
    if found.dzh is not None:
        _require_like("backward returns dzh", found.dzh, inputs.zh)

    names = [f"d{state}_prev" for state in cell.states]
    _require_tuple("backward must return dprevious as", found.dprevious, names)
    for name, gradient, like in zip(names, found.dprevious, inputs.previous, strict=True):
        if gradient is not None:
            _require_like(f"backward returns {name}", gradient, like)

    if found.dstate is not None:
        names = [f"d{state}" for state in cell.states]
        _require_tuple("backward must return dstate as", found.dstate, names)
        for name, gradient, like in zip(names, found.dstate, inputs.previous, strict=True):
            _require_like(f"backward returns {name} in dstate", gradient, like)

    if not isinstance(found.dweights, Mapping) or set(found.dweights) != set(inputs.weights):
        given = list(found.dweights) if isinstance(found.dweights, Mapping) else None
        raise InputError(
            f"the cell's backward must return dweights as a dict with the keys of its weights, "
            f"{list(inputs.weights)}, not {_kind(found.dweights) if given is None else given}"
        )
    for name, weight in inputs.weights.items():
        _require_like(f"backward returns dweights[{name!r}]", found.dweights[name], weight)


def _require_tuple(rule: str, found: Any, names: Sequence[str]) -> None:
    if not isinstance(found, tuple | list) or len(found) != len(names):
        raise InputError(f"the cell's {rule} the tuple {_spelled(names)}, not as {_kind(found)}")


def _require_like(what: str, found: Any, like: Array) -> None:
    xp = array_module(like)
    if not isinstance(found, xp.ndarray | np.generic):
        raise InputError(f"the cell's {what} as {_kind(found)}, not as a {xp.__name__} array")
    if found.shape != like.shape:
        raise InputError(f"the cell's {what} with shape {found.shape}, not {like.shape}")
    if found.dtype.kind != "f":
        raise InputError(f"the cell's {what} with dtype {found.dtype}, not as floats")


def _changed(before: Mapping[str, list[bytes]], watched: Mapping[str, Any]) -> list[str]:
    changed = [name for name, contents in _contents(watched).items() if contents != before[name]]
    if len(changed) > 1 and "cache" in changed:
        changed.remove("cache")  # it holds another changed array, whose name is more helpful
    return changed


def _contents(watched: Mapping[str, Any]) -> dict[str, list[bytes]]:
    return {name: list(_bytes_of_arrays(value)) for name, value in watched.items()}


def _bytes_of_arrays(value: Any) -> Iterator[bytes]:
    if is_dataclass(value):
        value = getattr(value, "__dict__", {})
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for part in value:
            yield from _bytes_of_arrays(part)
    elif isinstance(value, array_module(value).ndarray):
        yield to_host(value).tobytes()


def _spelled(names: Sequence[str]) -> str:
    """The names as Python writes a tuple of them: (h,) or (h, c)."""
    return f"({names[0]},)" if len(names) == 1 else f"({', '.join(names)})"


def _kind(value: Any) -> str:
    if value is None:
        return "None"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, array_module(value).ndarray):
        return f"one {array_module(value).__name__} array"
    return f"a {type(value).__name__}"
