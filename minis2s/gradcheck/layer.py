"""`check_layer` and `check_cell`: a forward and a backward function, judged at two points."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np

from minis2s.backend import Array, Path, map_leaves
from minis2s.cells import Step, breaches, initial_weights, random_step
from minis2s.errors import InputError, require_at_least
from minis2s.gradcheck import arrays
from minis2s.gradcheck.arrays import is_float, name_of, names_of
from minis2s.gradcheck.check import MAX_ENTRIES, RTOL, Pairs, check_tensors
from minis2s.gradcheck.passes import NOT_READ, Layer, Point, at_most_one, nearby, well_scaled
from minis2s.gradcheck.report import Report, Rows, TensorCheck
from minis2s.layers import recurrent_backward, recurrent_forward, recurrent_weights, zeros_like
from minis2s.layers.cell import Cell, split_gates

HIDDEN = 5  # differs from the number of sequences and of most cells' gates, so that a mix-up shows
UNCLIPPED = 2.0**-10  # dy at our own point is small, so that no usual limit clips a gradient
NEXT_TO_IT = 0.98, 0.9, 0.8  # so scaled, values reach the same branches, and round differently
STEPS = 6  # of the sequence on which a cell is tried over time
CANCELS = (
    "the step's derivative is wrong, but the errors cancel over time: for a loss that reads only "
    "h, the gradients of a whole sequence are right"
)


def check_layer(
    forward: Callable[..., Any],
    backward: Callable[..., Any] | None,
    arguments: Any,
    *,
    weights: Any = None,
    grads: Any = None,
    constant: str | Collection[str] = (),
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Check `backward(dy, cache)` against `forward(**arguments)`, which returns (y, cache).

    Each array of floats among the arguments is checked, at any depth, unless `constant` names it.
    `backward` returns their gradients: in the order of forward's parameters, or as a dict by name.
    It may also write them into a further parameter, called `grads` for the weights or `dx` for x.

    `weights` are arrays that forward reads from an object or from global variables. They are
    changed in place, and always put back. `grads()` returns their gradients after `backward(dy)`.
    If `backward` is None, forward returns (loss, gradients).
    The loss is Σ dy ⊙ y with a random dy. A plain sum could hide errors: a softmax's is always 1.
    """
    layer = Layer(forward, backward, arguments, weights, grads, constant, rtol, max_entries, seed)
    with layer.borrowing_weights():
        return check_at_two_points(layer)


def check_at_two_points(layer: Layer, sequence: Collection[Path] = ()) -> Report:
    """Judge each gradient at two points. `sequence` is the input of a recurrent layer."""
    if layer.live:
        layer.try_weights(layer.random_dy({}))
    dy = layer.random_dy({})
    layer.grads = layer.gradients({}, dy)
    layer.own_rows = layer.rows = _rows(layer, {}, dy, layer.grads)
    if layer.is_repeatable():
        _check_second_point(layer, sequence)
    _discount_rounding(layer, dy)
    rows = _combined(layer.own_rows, layer.rows, names_of(layer.point))
    unchecked = [path for path in layer.floats if path not in layer.grads]
    constants = layer.constants + [path for path in unchecked if name_of(path) not in rows]
    return Report(rows, tuple(map(name_of, constants)), tuple(dict.fromkeys(layer.notes)))


def _combined(own: Rows, scaled: Rows, names: str) -> Rows:
    """A gradient is wrong if it is so at either point. Otherwise one clear result is enough."""
    rows = dict(own)
    for name, second in scaled.items():
        first = own.get(name, second)
        if second.verdict == "wrong" and first.verdict != "wrong":
            reason = f"it is wrong with random values in {names}; {second.reason}"
            rows[name] = second._replace(reason=reason.removesuffix("; "))
        elif second.verdict == "ok" and first.verdict == "unresolved":
            reason = f"checked with random values. With yours, {first.reason}"
            rows[name] = second._replace(reason=reason)
    return rows


def _check_second_point(layer: Layer, sequence: Collection[Path]) -> None:
    """Small, large and equal entries hide bugs. So a gradient must be right at others too."""
    checked = [path for path in layer.floats if path in layer.grads]
    fixed = [p for p in sequence if p not in checked and arrays.is_float_array(layer.given[p])]
    for move in (well_scaled, nearby):
        with suppress(Exception):  # it may not be defined there
            point = layer.moved(checked, move) | layer.moved(fixed, at_most_one)
            dy = layer.random_dy(point) * (UNCLIPPED if layer.takes_dy and not layer.piling else 1)
            if np.isfinite(layer.loss(point, dy)):
                layer.rows, layer.point = _rows(layer, point, dy, layer.gradients(point, dy)), point
                return
    layer.notes.append(f"one point, as in {names_of(checked)}, can hide a bug. No others work")


def _discount_rounding(layer: Layer, dy: Array) -> None:
    """In float32, a saturated gate may round a slope away. A real bug also shows next to it."""
    for scale in NEXT_TO_IT * any(layer.read(path).itemsize < 8 for path in layer.point):
        wrong = [k for k, row in layer.own_rows.items() if row.verdict == "wrong" and row.error]
        if doubtful := [name for name in wrong if layer.rows[name].verdict == "ok"]:
            point = {path: layer.like(path, scale * layer.read(path)) for path in layer.point}
            again = _rows(layer, point, dy, layer.gradients(point, dy))
            layer.own_rows |= {k: again[k] for k in doubtful if again[k].verdict != "wrong"}


def _rows(layer: Layer, point: Point, dy: Array, grads: dict[Path, Array]) -> Rows:
    """The rows of the report, in the order of the arguments."""
    nudged = {path: arrays.duplicate(point.get(path, layer.given[path])) for path in layer.floats}
    tensors = {path: arrays.view(name_of(path), leaf) for path, leaf in nudged.items()}
    # A plain number is a setting, such as an epsilon, unless backward gives it a gradient.
    numbers = {p: np.array(layer.given[p]) for p in grads if is_float(layer.given[p])}
    tensors |= numbers
    if not tensors:
        raise InputError("no argument is an array of floats, so nothing can be checked")

    def loss() -> Array:
        values = {path: type(layer.given[path])(value) for path, value in numbers.items()}
        return layer.loss(nudged | values, dy)

    checks = {}
    if pairs := {name_of(p): (tensors[p], grads[p]) for p in tensors if p in grads}:
        checks = check_tensors(loss, pairs, layer.rtol, layer.max_entries, layer.seed).tensors

    rows = {}
    for path, leaf in layer.given.items():
        name = name_of(path)
        if path in layer.overwritten and path in layer.live:
            reason = f"the backward pass changes {name}: move the weights' update out of it"
            rows[name] = TensorCheck("wrong", reason)
        elif path in layer.unread and np.any(grads.get(path)):
            rows[name] = TensorCheck("unresolved", NOT_READ)
        elif path in layer.overwritten:
            reason = f"backward changes {name} in place, but that array is its caller's"
            rows[name] = TensorCheck("wrong", f"{reason}. Write `a = a * b` for `a *= b`")
        elif path in grads:
            parts = [name] if name in checks else [f"{name}.real", f"{name}.imag"]
            rows |= {part: checks[part] for part in parts}
        elif path in tensors and (path in layer.live or not layer.keeps_weights):
            advice = "Give it in grads=, under that name" if layer.live else "Return one"
            advice += f"; or, if it is a constant such as a mask, pass constant=[{name!r}]"
            rows[name] = TensorCheck("unresolved", f"there is no gradient for {name}. {advice}")
        elif is_float(leaf) and path[1:] and path[-1] == 0 and path not in layer.constants:
            name = name_of(path[:-1])
            layer.notes.append(f"{name} is a list of plain numbers, and is not checked")
    return rows


def check_cell(cell: Cell, *, hidden: int = HIDDEN, rtol: float = RTOL, seed: int = 0) -> Report:
    """Check the gradients of zx, zh, the state and the weights. A misused array is `wrong`."""
    require_at_least("hidden", hidden, 1)
    misused = {name: TensorCheck("wrong", why) for name, why in breaches(cell, hidden).items()}
    rng = np.random.default_rng([seed, 2])
    step, other = (random_step(cell, hidden, seed + k) for k in (0, 1))
    with np.errstate(all="ignore"):
        checks = _check_step(step, rtol, seed)
        if misused:
            return Report(checks | misused)

        # The second point has well-scaled weights, and a state that the cell itself has made.
        initial = initial_weights(cell, hidden, rng)
        weights = {name: well_scaled(weight, rng) for name, weight in initial.items()}
        state, _ = Step(cell, other.zx, other.zh, zeros_like(step.previous), weights, ()).forward()
        scaled = _check_step(step._replace(previous=tuple(state), weights=weights), rtol, seed)
    checks = _combined(checks, scaled, "the state and the weights")
    is_wrong = any(check.verdict == "wrong" for check in checks.values())
    return Report(checks, notes=(CANCELS,) * (is_wrong and _is_right_over_time(cell, hidden, rng)))


def _check_step(step: Step, rtol: float, seed: int) -> Rows:
    cell = step.cell
    step, twin = (Step(cell, *map_leaves(np.copy, step[1:])) for _ in range(2))  # it may overwrite
    grads = twin.backward(twin.forward()[1])

    def loss() -> Array:
        return np.array(np.vdot(step.dstate, step.forward()[0]))

    def check(pairs: Pairs) -> Rows:
        return check_tensors(loss, pairs, rtol, MAX_ENTRIES, seed).tensors

    def wrong_gates(name: str) -> str:
        """Check one projection again, with each gate's block as a tensor of its own."""
        blocks = (split_gates(z, len(cell.gates)) for z in (step.inputs[name], grads[name]))
        by_gate = check({gate: (z, dz) for gate, z, dz in zip(cell.gates, *blocks, strict=True)})
        wrong = {gate: c.reason for gate, c in by_gate.items() if c.verdict == "wrong"}
        return "; ".join(f"gate {g} is wrong: {wrong[g]}".removesuffix(": ") for g in wrong)

    checks = check({name: (tensor, grads[name]) for name, tensor in step.inputs.items()})
    for name in ("zx", "zh"):
        if checks[name].verdict == "wrong":
            checks[name] = checks[name]._replace(reason=wrong_gates(name) or checks[name].reason)
    return checks


def _is_right_over_time(cell: Cell, hidden: int, rng: np.random.Generator) -> bool:
    """In the time loop, from a state of zeros and with a loss that reads only h."""

    def forward(x: Array, weights: Any) -> tuple[Array, Any]:
        y, _, steps = recurrent_forward(x, [1] * len(x), None, weights, cell)
        return y, steps

    def backward(dy: Array, steps: Any, weights: Any, grads: Any) -> Array:
        return recurrent_backward(dy, None, steps, weights, cell, grads)[0]

    arguments = rng.standard_normal((STEPS, 2)), recurrent_weights(2, hidden, cell, rng)
    return check_layer(forward, backward, arguments, max_entries=0).ok
