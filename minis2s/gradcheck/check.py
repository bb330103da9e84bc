"""`check_gradients`, for any scalar function of arrays, and the check that every other one uses."""

import copy
import math
from collections.abc import Callable, Collection, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.backend.trees import Path
from minis2s.errors import InputError, require_at_least
from minis2s.gradcheck import arrays
from minis2s.gradcheck.arrays import has_names, leaves, name_of
from minis2s.gradcheck.differences import Objective, measure_noise
from minis2s.gradcheck.matching import match_gradients
from minis2s.gradcheck.probes import Prober, examine
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.gradcheck.verdicts import LOSS_ROUNDINGS, Judgement, judge

MAX_ENTRIES = 64
RTOL = 1e-5  # a smaller relative difference comes from a guard such as log(p + 1e-8), not a bug
NOTHING_TO_CHECK = (
    "params must be an array of floats, or a dict, list or tuple that holds at least one that is "
    "not constant. For a PyTorch module, pass dict(module.named_parameters())"
)


def check_gradients(
    loss: Callable[[Any], Any],
    params: Any,
    grads: Any,
    *,
    constant: str | Collection[str] = (),
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Judge `grads` as the gradient of the scalar `loss(params)`, tensor by tensor.

    `params` is an array, or arrays in any nesting, and `grads` is nested alike. Each array of
    floats needs a gradient, unless `constant` names it. A relative difference under `rtol` is `ok`.

    The arrays of `params` are nudged in place, and come back bit for bit whatever happens. Tensors
    of up to `max_entries` are checked entry by entry, and larger ones along random directions.
    """
    tree, grads = (params, grads) if has_names(params) else ({"params": params}, {"params": grads})
    given, constants = leaves(tree), arrays.marked_constant(tree, constant)
    tensors = _tensors(tree, constants)
    if not any(map(arrays.is_array, given.values())):
        raise InputError(NOTHING_TO_CHECK)
    found = match_gradients(tree, grads, constants, "grads has")  # copied: `loss` may reuse them
    if missing := [name_of(path) for path in tensors if path not in found]:
        raise InputError(
            f"grads lacks {missing}. Give each array of floats a gradient; if it has none, as a "
            f"mask has none, pass constant={missing}"
        )
    if not tensors:
        raise InputError(NOTHING_TO_CHECK)
    if extra := [name_of(path) for path in found if path not in given]:
        raise InputError(f"params lacks {extra}: params and grads must have the same keys")

    named = {name_of(path): tensor for path, tensor in tensors.items()}
    claimed = {name_of(path): found[path] for path in tensors}
    # The loss may update a constant, such as a running mean.
    statistics = arrays.snapshot({path: given[path] for path in constants})
    try:
        report = check_tensors(
            lambda: _number(loss(params)), named, claimed, rtol, max_entries, seed
        )
    finally:
        statistics.restore()

    notes = _uniform_arrays(named) if report.ok else _shared_memory(named)
    return Report(report.tensors, tuple(map(name_of, constants)), (*report.notes, *notes))


def _tensors(tree: Any, constants: Collection[Path]) -> dict[Path, Array]:
    """The arrays to check, as views that can be nudged."""
    for path, leaf in leaves(tree).items():
        if arrays.is_float(leaf) and path not in constants:
            raise InputError(
                f"{name_of(path)} is a {type(leaf).__name__}, which cannot be nudged in place: "
                f"make it an array, or pass constant=[{name_of(path)!r}]"
            )
    tensors = {}
    for path, leaf in arrays.float_arrays(tree).items():
        if path in constants:
            continue
        name = name_of(path)
        tensor = tensors[path] = arrays.view(name, leaf)
        if isinstance(tensor, np.ndarray) and not tensor.flags.writeable:
            raise InputError(f"{name} is read-only, and is nudged in place: pass a copy")
        if isinstance(tensor, np.ndarray) and tensor.size and arrays.entries_overlap(tensor):
            raise InputError(f"the entries of {name} share their memory: pass a copy")
    return tensors


def _number(result: Any) -> Array:
    is_number = arrays.is_array(result) or isinstance(result, int | float | np.number | list)
    value = arrays.read("the loss", result) if is_number else np.empty(0)
    if value.size != 1 or value.dtype.kind not in "fiu":
        found = f"shape {value.shape}" if value.size > 1 else type(result).__name__
        if value.dtype.kind == "c":
            found = "a complex one"
        raise InputError(f"the loss must return one real number, not {found}")
    return value


def _shared_memory(tensors: Mapping[str, Array]) -> list[str]:
    on_host = [name for name, tensor in tensors.items() if isinstance(tensor, np.ndarray)]
    return [
        f"{a} and {b} share their memory. A nudge moves both, so give each their gradients' sum"
        for a, b in combinations(on_host, 2)
        if np.shares_memory(tensors[a], tensors[b])
    ]


def _uniform_arrays(tensors: Mapping[str, Array]) -> list[str]:
    names = ", ".join(str(name) for name, tensor in tensors.items() if arrays.is_uniform(tensor))
    note = f"equal entries, as in {names}, can hide a bug. Check again with random values there"
    return [note] if names else []


def check_tensors(
    loss: Callable[[], Array],
    tensors: Mapping[str, Array],
    grads: Mapping[str, Array],
    rtol: float,
    max_entries: int,
    seed: int,
) -> Report:
    """Judge `grads`, which are on the host, while `tensors` are nudged in place under `loss`."""
    require_at_least("rtol", rtol, 0)
    tensors, grads = _as_real(tensors, grads)
    objective = Objective(lambda _: loss(), tensors)
    rng = np.random.default_rng(seed)

    def examined(objective: Objective, name: str) -> Judgement:
        prober = Prober(objective, name, grads[name], rtol, rng)
        return judge(prober, examine(prober, max_entries))

    judgements = {}
    try:
        with np.errstate(all="ignore"):  # a long step may overflow, and is then not used
            should_move = any(grad.any() for grad in grads.values())
            obstacle, between_jumps = _prepare(objective, should_move, rng)
            for name, grad in grads.items():
                if check := _at_a_glance(objective, name, grad) or obstacle:
                    judgements[name] = Judgement(check)
                    continue
                judgements[name] = examined(objective, name)
                if judgements[name].check.verdict != "ok" and between_jumps:
                    # Only agreement counts here: such short steps miss any float32 term's slope.
                    second = examined(between_jumps, name)
                    if second.check.verdict == "ok":
                        judgements[name] = second
    finally:
        objective.snapshot.restore()

    # If nothing moves the loss, the numbers hold no scale: 1 + 0 · x looks like 1e20 + sin x.
    movement = max(judgement.movement for judgement in judgements.values()) or 1.0
    checks = {
        name: _with_dtype_note(judgement.settled(movement), tensors[name], grads[name])
        for name, judgement in judgements.items()
    }
    notes = tuple(f"the loss changes {name} in place" for name in objective.overwritten)
    return Report(checks, notes=notes)


def _as_real(
    tensors: Mapping[str, Array], grads: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """A complex array is checked as two real ones. Its gradient is ∂L/∂real + i · ∂L/∂imag."""
    pairs = {}
    for name, tensor in tensors.items():
        grad = grads[name]
        if tensor.dtype.kind == "c":
            pairs[f"{name}.real"] = tensor.real, grad.real
            pairs[f"{name}.imag"] = tensor.imag, grad.imag
        elif grad.dtype.kind == "c":
            raise InputError(
                f"{name} is real, but its gradient has dtype {grad.dtype}: give its real part"
            )
        else:
            pairs[name] = tensor, grad
    return {name: pairs[name][0] for name in pairs}, {name: pairs[name][1] for name in pairs}


def _prepare(
    objective: Objective, should_move: bool, rng: np.random.Generator
) -> tuple[TensorCheck | None, Objective | None]:
    """Measure the loss's value and noise.

    Return the verdict for all tensors, if the loss allows no check; and the same loss with the
    noise between its jumps, if that is much lower.
    """
    repeats = objective.repeats(np.random.default_rng(0))
    objective.value = repeats[0]
    if not math.isfinite(objective.value):
        reason = f"the loss is {objective.value} at this point. Check where it is finite"
        return TensorCheck("unresolved", reason), None

    close_noise = measure_noise(objective, rng, should_move)
    spread = float(np.ptp(repeats))
    if not spread <= LOSS_ROUNDINGS * objective.eps * abs(objective.value):
        reason = (
            f"the loss is not deterministic: it changes from call to call, by {spread:.1g} at one "
            "point. Reset any state that it keeps, and draw dropout masks once, outside it"
        )
        return TensorCheck("unresolved", reason), None

    if close_noise is None:
        return None, None
    between_jumps = copy.copy(objective)
    between_jumps.noise = close_noise
    return None, between_jumps


def _at_a_glance(objective: Objective, name: str, grad: Array) -> TensorCheck | None:
    """The verdicts that need no finite difference."""
    shape = objective.originals[name].shape
    if grad.shape != shape:
        hint = ": is it transposed?" if grad.shape == shape[::-1] else ""
        return TensorCheck("wrong", f"the gradient has shape {grad.shape}, not {shape}{hint}")
    if math.isfinite(objective.value) and not np.isfinite(grad).all():
        position = np.argwhere(~np.isfinite(grad))[0].tolist()
        found = grad[tuple(position)]
        return TensorCheck(
            "wrong", f"the loss is finite, but the gradient is {found} at {position}"
        )
    return None if grad.size else TensorCheck("ok", "the tensor is empty")


def _with_dtype_note(check: TensorCheck, tensor: Array, grad: Array) -> TensorCheck:
    if tensor.dtype == grad.dtype:
        return check
    note = f"note that the gradient has dtype {grad.dtype} and the tensor {tensor.dtype}"
    return check._replace(reason="; ".join(filter(None, [check.reason, note])))
