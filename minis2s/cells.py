"""The cells that a config can name, and the contract that each must keep (docs/cells.md)."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from traceback import extract_tb
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, Snapshot, array_module, leaves, map_leaves, to_host
from minis2s.backend.trees import Path, leaves_by_path
from minis2s.errors import InputError, wrong_type
from minis2s.layers import GRU, LSTM, RNN, Cell, CellGradients
from minis2s.layers.cell import State

BUILT_IN = {"lstm": LSTM, "gru": GRU, "rnn": RNN}
CELLS = dict(BUILT_IN)

SEQUENCES = 2  # the fewest that show a mix-up between rows
PERTURBATION = 0.3  # added to a cell's initial weights, since ones and zeros hide mistakes
LARGE = 1e4  # a cell that clips an array in place changes it only if its values are large
LATER_STEPS = 64  # enough to come round again in a cell that takes turns among several buffers
ROUNDING = 1e-4  # two ways to compute one number may differ by this much in float32

EXAMPLE = 'such as `lambda hidden, rng: {"gain": np.ones(hidden)}`'
OVERWRITTEN = (
    "the cell works for one step, but the next step overwrites what it saved. Put all that "
    "backward needs in the cache, as new arrays, and not in an attribute or a global variable"
)
REMEMBERS = (
    "the cell's forward uses values from its last call, and no gradient goes back to those. "
    "Make all that it remembers a part of its state"
)
COPY_IT = "A cell must change no argument: write `a = a * b` for `a *= b`, or work on a copy"
NOT_A_SUM = "adds_projections is set, but the cell does not use only zx + zh"


def register_cell(name: str, cell: Cell) -> None:
    """Let `cell=name` mean this cell, in configs, in training and in the models that are loaded."""
    if name in BUILT_IN:
        raise InputError(f"{name} is built in: give your cell another name")
    _require_description(cell)
    CELLS[name] = cell


def find_cell(name: str) -> Cell:
    if name not in CELLS:
        advice = "For your own, give --cell-file, or call minis2s.register_cell first"
        raise InputError(f"there is no cell {name!r}: --cell takes {', '.join(CELLS)}. {advice}")
    return CELLS[name]


def _require_description(cell: Cell) -> None:
    if not isinstance(cell, Cell):
        raise InputError(f"expected a minis2s.layers.Cell, not {type(cell).__name__}")
    names = [*cell.gates, *cell.states]
    if not cell.gates or tuple(cell.states[:1]) != ("h",) or len(set(names)) < len(names):
        rule = "a cell needs at least one gate, h as its first state, and no name twice"
        raise InputError(f"{rule}; this one has gates {cell.gates} and states {cell.states}")


def initial_weights(cell: Cell, hidden: int, rng: np.random.Generator) -> dict[str, Array]:
    """The initial values of one layer's own weights, as NumPy arrays of floats."""
    if _obstacle_to_calling(cell.weights, hidden, rng):
        raise InputError(f"the cell's weights must be a function of hidden and rng, {EXAMPLE}")
    declared = cell.weights(hidden, rng)
    if not isinstance(declared, Mapping):
        raise _malformed(f"weights must return a dict of arrays, {EXAMPLE}", declared)
    for name in declared:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"the cell has a weight named {name!r}: use a Python variable's name")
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
    with suppress(ValueError):  # rows of unequal length
        array = to_host(value)
        is_real = array.dtype.kind in "biuf"  # bool, int, unsigned or float
        if is_real and array.size and np.isfinite(array).all():
            return array.astype(np.float64)
    raise wrong_type(f"the cell's weight {name}", value, "a non-empty array of finite real numbers")


class Step(NamedTuple):
    """One step of a cell with its arguments. Each pass checks the form of what the cell returns."""

    cell: Cell
    zx: Array  # (n, G·H)
    zh: Array  # (n, G·H)
    previous: State  # each (n, H)
    weights: dict[str, Array]  # the cell's own
    dstate: State  # each (n, H)

    @property
    def inputs(self) -> dict[str, Array]:
        pairs = zip(self.cell.states, self.previous, strict=True)
        return {"zx": self.zx, "zh": self.zh} | {f"{s}_prev": x for s, x in pairs} | self.weights

    def forward(self) -> tuple[State, Any]:
        names = self.cell.states
        result = self.cell.forward(self.zx, self.zh, self.previous, **self.weights)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise _malformed(f"forward must return the pair ({_spelled(names)}, cache)", result)
        _parts("forward", "the state", result[0], names, self.previous[0])
        return result

    def backward(self, cache: Any) -> dict[str, Array]:
        """Copies of the gradients as the time loop takes them, by the names of `inputs`."""
        cell, h = self.cell, self.previous[0]
        found = cell.backward(self.dstate, cache)
        if not isinstance(found, CellGradients):
            raise _malformed("backward must return CellGradients(dzx, dzh, dprevious)", found)
        dzx = _checked("backward returns dzx", found.dzx, self.zx)
        dzh = _checked("backward returns dzh", found.dzh, self.zh, optional=True)
        names = [f"d{state}_prev" for state in cell.states]
        dprevious = _parts("backward", "dprevious", found.dprevious, names, h, optional=True)
        if found.dstate is not None:
            _parts("backward", "dstate", found.dstate, [f"d{state}" for state in cell.states], h)

        dweights = found.dweights
        if not isinstance(dweights, Mapping) or set(dweights) != set(self.weights):
            given = list(dweights) if isinstance(dweights, Mapping) else _kind(dweights)
            rule = f"must return dweights as a dict with the keys {list(self.weights)}"
            raise InputError(f"the cell's backward {rule}, not {given}")
        grads = Step(cell, dzx, dzx if cell.adds_projections else dzh, dprevious, {}, ()).inputs
        for name, weight in self.weights.items():
            grads[name] = _checked(f"backward returns dweights[{name!r}]", dweights[name], weight)
        return grads


def random_step(
    cell: Cell, hidden: int, seed: int, xp: ModuleType = np, dtype: str = "float64"
) -> Step:
    rng = np.random.default_rng(seed)
    zx, zh = rng.standard_normal((2, SEQUENCES, len(cell.gates) * hidden))
    previous = tuple(rng.standard_normal((SEQUENCES, hidden)) for _ in cell.states)
    weights = {}
    for name, weight in initial_weights(cell, hidden, rng).items():
        weights[name] = weight + PERTURBATION * rng.standard_normal(weight.shape)
    dstate = tuple(rng.standard_normal((SEQUENCES, hidden)) for _ in cell.states)
    arguments = zx, zh, previous, weights, dstate
    return Step(cell, *map_leaves(lambda array: xp.array(array, dtype), arguments))


def require_contract(cell: Cell, hidden: int, xp: ModuleType = np, dtype: str = "float64") -> None:
    """Try the cell for some steps, and raise an InputError if it breaks a rule."""
    if messages := list(breaches(cell, hidden, xp, dtype).values()):
        raise InputError(messages[0])


def breaches(
    cell: Cell, hidden: int, xp: ModuleType = np, dtype: str = "float64"
) -> dict[str, str]:
    """A message for each array that the cell misuses. A result of the wrong form raises."""
    _require_description(cell)
    step, other = (random_step(cell, hidden, seed, xp, dtype) for seed in (0, 1))
    large = Step(cell, *map_leaves(lambda array: LARGE * array, step[1:]))
    try:
        with np.errstate(all="ignore"):  # random inputs may lie outside the cell's domain
            found = _changed_arguments(step) or _across_steps(step, other)
            return found or _changed_arguments(large)
    except ValueError as error:  # which NumPy raises for shapes that do not fit
        if isinstance(error, InputError):
            raise
        where = next(f for f in extract_tb(error.__traceback__) if f.filename != __file__)
        raise InputError(
            f"{where.filename}, line {where.lineno}: {error}. The cell was tried with {hidden} "
            "hidden units. If it needs another width, give --hidden, or hidden= in Python"
        ) from error


def _changed_arguments(step: Step) -> dict[str, str]:
    before = _snapshot(step.inputs)
    state, cache = step.forward()
    culprits = {str(path[0]): "forward" for path in before.changed()}

    contents = getattr(cache, "__dict__", cache)  # the cache may be an object
    others = {"dstate": step.dstate, "the new state": state, "cache": contents}
    before = _snapshot(step.inputs | others)
    step.backward(cache)
    for path in before.changed():
        culprits.setdefault(str(path[0]), "backward")
    if len(culprits) > 1:  # the cache holds another changed array, whose name is more helpful
        culprits.pop("cache", None)

    messages = {}
    for name, function in culprits.items():
        array = f"its weight {name}" if name in step.weights else name
        messages[name] = f"the cell's {function} changes {array} in place. {COPY_IT}"
    return messages


def _snapshot(watched: Mapping[str, Any]) -> Snapshot[Path]:
    found = leaves_by_path(watched).items()
    return Snapshot({path: x for path, x in found if isinstance(x, array_module(x).ndarray)})


def _across_steps(step: Step, other: Step) -> dict[str, str]:
    """A step must give the same results if other steps, of any layer, run between its passes."""
    first_state, cache = step.forward()
    first_state, expected = _copies(first_state), step.backward(cache)
    state, cache = step.forward()
    expected_state = _copies(state)
    repeatable = nearly_equal(expected_state, first_state)
    if not repeatable:  # it may draw a dropout mask, and then only this cache has these gradients
        expected = step.backward(cache)

    for _ in range(LATER_STEPS):
        _, later_cache = other.forward()
    other.backward(later_cache)
    try:
        survived = nearly_equal((state, step.backward(cache)), (expected_state, expected))
    except (LookupError, AttributeError, TypeError, InputError):  # what it saved is gone
        survived = False
    if not survived:
        return {"cache": OVERWRITTEN}

    if not repeatable:
        # NaN spreads to whatever is computed from it.
        step._replace(zx=step.zx * np.nan, zh=step.zh * np.nan).forward()
        if np.isnan(_copies(step.forward()[0])).sum() > np.isnan(first_state).sum():
            return {"state": REMEMBERS}
    elif step.cell.adds_projections:
        state, _ = step._replace(zx=step.zx + step.zh, zh=0 * step.zh).forward()
        if not nearly_equal(state, first_state):
            return {"zh": NOT_A_SUM}
    return {}


def _copies(tree: Any) -> tuple[Array, ...]:
    return tuple(to_host(array).copy() for array in leaves(tree))


def nearly_equal(found: Any, expected: Any) -> bool:
    pairs = zip(_copies(found), _copies(expected), strict=True)
    return all(np.allclose(a, b, ROUNDING, ROUNDING, equal_nan=True) for a, b in pairs)


def _parts(
    function: str, what: str, found: Any, names: Sequence[str], like: Array, optional: bool = False
) -> State:
    """A state or its gradient has an array for each name."""
    if not isinstance(found, tuple | list) or len(found) != len(names):
        raise _malformed(f"{function} must return {what} as the tuple {_spelled(names)}", found)
    pairs = zip(names, found, strict=True)
    return tuple(_checked(f"{function} returns {name}", x, like, optional) for name, x in pairs)


def _malformed(rule: str, found: Any) -> InputError:
    return InputError(f"the cell's {rule}, but it returns {_kind(found)}")


def _checked(what: str, found: Any, like: Array, optional: bool = False) -> Array:
    """A copy on the host of an array such as `like`. An `optional` one may be None, for zero."""
    if optional and found is None:
        return np.zeros(like.shape)
    xp = array_module(like)
    if not isinstance(found, xp.ndarray | np.generic):
        raise InputError(f"the cell's {what} as {_kind(found)}, not as a {xp.__name__} array")
    if found.shape != like.shape:
        raise InputError(f"the cell's {what} with shape {found.shape}, not {like.shape}")
    if found.dtype.kind != "f":
        raise InputError(f"the cell's {what} with dtype {found.dtype}, not as floats")
    return to_host(found).copy()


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
