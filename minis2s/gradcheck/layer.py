"""`check_layer` and `check_cell`: a forward and a backward function, under a random dy."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from minis2s.backend import Array
from minis2s.backend.trees import Path
from minis2s.cells import breaches, random_step
from minis2s.errors import InputError, require_at_least
from minis2s.gradcheck import arrays
from minis2s.gradcheck.arrays import is_float, leaves, name_of, names_of, replaced
from minis2s.gradcheck.check import MAX_ENTRIES, RTOL, Pairs, check_tensors
from minis2s.gradcheck.matching import VARIADIC, bind, match_gradients, signature_of
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.layers.cell import Cell, CellGradients, split_gates

Point: TypeAlias = dict[Path, Any]  # other values for some of the arguments

HIDDEN = 5  # differs from the number of sequences and of most cells' gates, so that a mix-up shows
LARGE = 1e3  # the fill of a mask, such as −1e4 or −inf, is larger than this
STILL = 0.01  # and it changes by less than this share when all the arguments do
LOWEST_FLOATS = -1e38  # float32 ends here, so an input below it is such a fill too
FOR_A_CLASS = (
    "For a class, write a function forward(x, W, b) that makes a new object with these weights and "
    "returns (layer.forward(x), layer). Then backward(dy, layer) returns "
    "(layer.backward(dy), layer.dW, layer.db)"
)
NOT_REPEATABLE = (
    "a second call of backward gives other gradients than the first. If it adds into an array "
    "such as self.dW, set that to zero each time"
)


def check_layer(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    arguments: Any,
    *,
    constant: str | Collection[str] = (),
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Check `backward(dy, cache)` against `forward(**arguments)`, which returns (y, cache).

    Each array of floats among the arguments is checked, at any depth, unless `constant` names it.
    `backward` returns their gradients: in the order of forward's parameters, or as a dict by name.
    It may also write them into a further parameter, called `grads` for the weights or `dx` for x.

    The loss is Σ dy ⊙ y with a random dy, nested as y is. A plain sum could hide errors: a
    softmax's is always 1. Both functions get copies, so the caller's arrays stay as they are.
    """
    return Layer(forward, backward, arguments, constant, rtol, max_entries, seed).check()


class Layer:
    """The caller's two functions. Here y and dy are flat vectors of the output's floats."""

    def __init__(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        arguments: Any,
        constant: str | Collection[str],
        rtol: float,
        max_entries: int,
        seed: int,
    ) -> None:
        self.arguments, self.forward = bind(forward, arguments)
        self.backward = backward
        self.rtol, self.max_entries, self.seed = rtol, max_entries, seed
        self.given = leaves(self.arguments)
        self.constants = arrays.marked_constant(self.arguments, constant)
        self.floats = list(arrays.float_arrays(self.arguments, self.constants))

        # These are what `check` finds.
        self.notes: list[str] = []
        self.overwritten: set[Path] = set()  # the arguments that backward changes in place
        self.grads: dict[Path, Array] = {}  # at the caller's point
        self.point: dict[Path, Any] = {}  # a point nearby, if the caller's has uniform arrays

    def check(self) -> Report:
        dy = self.random_dy({})
        self.grads = self.gradients({}, dy)
        rows = self._rows({}, dy, self.grads)
        checked = [path for path in self.floats if path in self.grads]
        if uniform := [path for path in checked if arrays.is_uniform(self.read(path))]:
            self._check_nearby(uniform, rows)
        return Report(rows, tuple(map(name_of, self.constants)), tuple(dict.fromkeys(self.notes)))

    def _rows(self, point: Point, dy: Array, grads: dict[Path, Array]) -> dict[str, TensorCheck]:
        """The rows of the report, in the order of the arguments."""
        nudged = {path: arrays.duplicate(point.get(path, self.given[path])) for path in self.floats}
        tensors = {path: arrays.view(name_of(path), leaf) for path, leaf in nudged.items()}
        # A plain number is a setting, such as an epsilon, unless backward gives it a gradient.
        numbers = {p: np.array(self.given[p]) for p in grads if is_float(self.given[p])}
        tensors |= numbers
        if not tensors:
            raise InputError("no argument is an array of floats, so nothing can be checked")

        def loss() -> Array:
            values = {path: type(self.given[path])(value) for path, value in numbers.items()}
            return self.loss(nudged | values, dy)

        checks = {}
        if pairs := {name_of(p): (tensors[p], grads[p]) for p in tensors if p in grads}:
            checks = check_tensors(loss, pairs, self.rtol, self.max_entries, self.seed).tensors

        rows = {}
        for path, leaf in self.given.items():
            name = name_of(path)
            if path in self.overwritten:
                rows[name] = TensorCheck(
                    "wrong",
                    f"backward changes {name} in place, but that array is its caller's. "
                    "Write `a = a * b` for `a *= b`, or work on a copy",
                )
            elif path in grads:
                parts = [name] if name in checks else [f"{name}.real", f"{name}.imag"]
                rows |= {part: checks[part] for part in parts}
            elif path in tensors:
                rows[name] = TensorCheck(
                    "unresolved",
                    f"backward returned no gradient for {name}. Return one; or, if it is a "
                    f"constant such as a mask, pass constant=[{name!r}]",
                )
            elif is_float(leaf) and path[1:] and path[-1] == 0 and path not in self.constants:
                name = name_of(path[:-1])
                self.notes.append(f"{name} is a list of plain numbers, and is not checked")
        return rows

    def _check_nearby(self, uniform: list[Path], rows: dict[str, TensorCheck]) -> None:
        """Zeros and ones hide bugs. So a gradient must also be right with random values there."""
        names = names_of(uniform)
        point, second = self._nearby(uniform), {}
        with np.errstate(all="ignore"), suppress(Exception):  # it may not be defined there
            dy = self.random_dy(point)
            if self.is_repeatable() and np.isfinite(self.loss(point, dy)):
                second = self._rows(point, dy, self.gradients(point, dy))
        if not second:
            self.notes.append(f"equal entries, as in {names}, can hide a bug. No other values work")
            return

        self.point = point
        for name, check in second.items():
            if check.verdict == "wrong" and rows[name].verdict != "wrong":
                reason = f"it is wrong with random values in {names}; {check.reason}"
                rows[name] = check._replace(reason=reason.removesuffix("; "))

    def _nearby(self, paths: Collection[Path]) -> dict[Path, Any]:
        """Zeros grow and other numbers shrink, so that a variance or a probability stays one."""
        rng, point = np.random.default_rng([self.seed, 2]), {}
        for path in paths:
            values = self.read(path)
            share = rng.uniform(0.1, 0.5, values.shape) * (values.real > LOWEST_FLOATS)
            point[path] = self.like(path, np.where(values == 0, share, values * (1 - share)))
        return point

    def read(self, path: Path) -> Array:
        return arrays.read(name_of(path), self.point.get(path, self.given[path]))

    def like(self, path: Path, values: Array) -> Any:
        """These values in an array like the argument: in its layout too, if they have its shape."""
        original = self.given[path]
        if np.shape(values) != original.shape:
            result = arrays.like(original, values.copy())
            return result.requires_grad_() if getattr(original, "requires_grad", False) else result
        result = arrays.duplicate(original)
        view = arrays.view(name_of(path), result)
        view[...] = arrays.like(view, np.asarray(values))
        return result

    def random_dy(self, point: Point) -> Array:
        """It is tiny for the large constants that a mask puts into y: they would hide the rest."""
        y = self.output(point)
        # The seed differs from the one that the caller's inputs may come from.
        dy = np.random.default_rng([self.seed, 1]).standard_normal(len(y))
        if (large := np.abs(y) >= LARGE).any():
            with np.errstate(all="ignore"), suppress(Exception):  # it may not be defined there
                nearby = self.output({**point, **self._nearby(self.floats)})
                fills = large & np.isclose(nearby, y, STILL)
                if fills.any() and not fills.all():
                    dy[fills] /= np.abs(y[fills])
                    self.notes.append(f"the outputs that stay at {y[fills][0]:.2g} are left out")
        return dy

    def loss(self, point: Point, dy: Array) -> Array:
        return np.array(dy @ np.where(dy == 0, 0, self.output(point)))

    def output(self, point: Point) -> Array:
        """A complex number takes two places, for its real and its imaginary part."""
        parts = _floats_in(self.run(point)[0]).values()
        wide = [part.astype(np.result_type(part, float)).ravel() for part in parts]
        return np.concatenate([part.view(part.real.dtype) for part in wide])

    def run(self, point: Point) -> tuple[Any, Any, dict[Path, Any]]:
        """Return the tuple of outputs, the cache, and the copies that forward got."""
        arguments = replaced(self.arguments, point)
        found = leaves(arguments)
        copies = {path: arrays.duplicate(x) for path, x in found.items() if arrays.can_view(x)}
        result = self.forward(replaced(arguments, copies))
        if not isinstance(result, tuple) or len(result) < 2:
            raise InputError(f"forward must return a pair: (output, cache). {FOR_A_CLASS}")
        return result[:-1], result[-1], copies

    def gradients(self, point: Point, dy: Array) -> dict[Path, Array]:
        """Run both passes, and see what they return and what they overwrite."""
        arguments = replaced(self.arguments, point)
        y, cache, copies = self.run(point)
        watched = {path: copy for path, copy in copies.items() if path not in self.constants}
        between, cache_before = arrays.snapshot(watched), arrays.snapshot(leaves(cache))
        by_forward = between.differing(arrays.snapshot(leaves(arguments)).originals)

        further = _further_parameters(self.backward, len(y))
        named = {name: replaced(arguments, copies)[name] for name in further if name in arguments}
        buffers = {name: _buffer(name, arguments) for name in further if name not in arguments}
        named |= {name: buffer for name, (_, buffer) in buffers.items()}
        returned = self.backward(*_nested_like(y, dy), cache, **named)
        if isinstance(returned, CellGradients):
            raise InputError("backward is that of a recurrent cell: check the cell with check_cell")

        self.overwritten |= set(between.changed()) - set(by_forward)
        for name in map(name_of, by_forward):
            note = f"forward changes {name} in place, so its caller cannot use that array again"
            self.notes.append(note)
        if cache_before.changed() and not between.changed():
            self.notes.append("backward changes its cache in place, so it can run only once on it")

        written = arrays.float_arrays(dict(buffers.values()))
        grads = {path: arrays.read("a gradient", buffer) for path, buffer in written.items()}
        optional = [*self.constants, *written]
        grads |= match_gradients(arguments, returned, optional, "backward returned")
        given = leaves(arguments)
        if extra := [path for path in grads if path not in given]:
            raise InputError(
                f"backward returned a gradient for {names_of(extra)}, but the arrays of floats "
                f"among the arguments are {names_of(self.floats)}"
            )
        return {path: grad for path, grad in grads.items() if path not in self.constants}

    def is_repeatable(self) -> bool:
        again = self.gradients({}, self.random_dy({}))
        same = all(np.allclose(again[p], grad, 1e-3, 0, True) for p, grad in self.grads.items())
        if not same:
            self.notes.append(NOT_REPEATABLE)
        return same


def _floats_in(y: Any) -> dict[Path, Array]:
    found = {}
    for path, leaf in leaves(y).items():
        if arrays.is_float_array(leaf) or isinstance(leaf, float | complex | np.inexact):
            found[path] = arrays.read("the output", leaf)
    if not found:
        raise InputError("the output of forward holds no floats, so nothing can be checked")
    return found


def _nested_like(y: Any, dy: Array) -> Any:
    """The flat dy in the shapes and containers of y. Ids and the like get None."""
    outputs = leaves(y)
    nested = dict.fromkeys(outputs)
    for path, values in _floats_in(y).items():
        kind = complex if values.dtype.kind == "c" else float
        part, dy = np.split(dy, [values.size * (2 if kind is complex else 1)])
        part = part.view(kind).reshape(values.shape).astype(values.dtype)
        nested[path] = arrays.like(outputs[path], part)
    return replaced(y, nested)


def _further_parameters(backward: Callable[..., Any], outputs: int) -> list[str]:
    """Those that backward needs after a gradient for each output, and the cache."""
    parameters = list(signature_of(backward).parameters.values())
    if len(parameters) <= outputs and not any(p.kind in VARIADIC for p in parameters):
        raise InputError(
            f"forward returns {outputs + 1} values, so backward must take as many: "
            f"({'dy, ' * outputs}cache). {FOR_A_CLASS}"
        )
    further = parameters[outputs + 1 :]
    return [p.name for p in further if p.default is p.empty and p.kind not in VARIADIC]


def _buffer(name: str, arguments: Mapping[Any, Any]) -> tuple[Any, Any]:
    """The argument whose gradient backward writes into this parameter, and zeros like it."""
    floats = arrays.float_arrays(arguments)
    keys = list(dict.fromkeys(path[0] for path in floats))
    if name[0] == "d" and name[1:] in keys:
        key: Any = name[1:]
    elif name == "grads" and keys:
        key = ([key for key in keys if key in ("weights", "params")] or keys)[-1]
    else:
        raise InputError(
            f"backward is called as backward(dy, cache), but it also needs {name}. Wrap it in "
            "a lambda; or, if it writes the gradient of an argument x there, call that dx"
        )
    own = {path[1:]: leaf for path, leaf in floats.items() if path[0] == key}
    zeros = {p: arrays.like(x, np.zeros_like(arrays.read(key, x))) for p, x in own.items()}
    return key, replaced(arguments[key], zeros)


def check_cell(cell: Cell, *, hidden: int = HIDDEN, rtol: float = RTOL, seed: int = 0) -> Report:
    """Check the gradients of zx, of zh, of the previous state, and of the cell's own weights.

    An array that the cell misuses is `wrong`, such as one that it changes in place.
    """
    require_at_least("hidden", hidden, 1)
    misused = breaches(cell, hidden)
    step = random_step(cell, hidden, seed)
    twin = random_step(cell, hidden, seed)  # equal arrays, which a faulty cell may overwrite
    grads = twin.backward(twin.forward()[1])

    def loss() -> Array:
        return np.array(np.vdot(step.dstate, step.forward()[0]))

    def check(pairs: Pairs) -> dict[str, TensorCheck]:
        return check_tensors(loss, pairs, rtol, MAX_ENTRIES, seed).tensors

    def wrong_gates(name: str) -> str:
        """Check one projection again, with each gate's block as a tensor of its own."""
        blocks = (split_gates(z, len(cell.gates)) for z in (step.inputs[name], grads[name]))
        by_gate = check({gate: (z, dz) for gate, z, dz in zip(cell.gates, *blocks, strict=True)})
        wrong = {gate: c.reason for gate, c in by_gate.items() if c.verdict == "wrong"}
        return "; ".join(f"gate {g} is wrong: {wrong[g]}".removesuffix(": ") for g in wrong)

    checks = check({name: (tensor, grads[name]) for name, tensor in step.inputs.items()})
    for name in ("zx", "zh"):
        if checks[name].verdict == "wrong" and not misused:
            checks[name] = checks[name]._replace(reason=wrong_gates(name) or checks[name].reason)
    return Report(checks | {name: TensorCheck("wrong", why) for name, why in misused.items()})
