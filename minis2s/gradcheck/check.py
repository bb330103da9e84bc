"""`check_gradients`: any scalar function of NumPy or CuPy arrays."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, to_host
from minis2s.errors import InputError
from minis2s.gradcheck.coverage import examine
from minis2s.gradcheck.objective import Objective
from minis2s.gradcheck.probes import Prober
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.gradcheck.verdicts import Judgement, judge

MAX_ENTRIES = 64
RTOL = 1e-5  # a smaller relative difference comes from a guard such as log(p + 1e-8), not a bug


def check_gradients(
    loss: Callable[[Any], Any],
    params: Mapping[str, Array],
    grads: Mapping[str, Any],
    *,
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """Judge `grads` as the gradient of the scalar `loss(params)`, tensor by tensor.

    The arrays of `params` are nudged in place, and come back bit for bit whatever happens. Tensors
    of up to `max_entries` are checked entry by entry, and larger ones along random directions.
    """
    _validate(params, grads)
    claimed = {name: _real_copy(name, grads[name]) for name in params}  # `loss` may overwrite them
    objective = Objective(_scalar(loss), params)
    rng = np.random.default_rng(seed)
    judgements = {}
    try:
        with np.errstate(all="ignore"):  # a long step may overflow, and is then not used
            obstacle = _calibrate(objective, claimed, rng)
            for name, grad in claimed.items():
                if check := _at_a_glance(objective, name, grad) or obstacle:
                    judgements[name] = Judgement(check)
                else:
                    judgements[name] = _judge_tensor(objective, name, grad, rtol, max_entries, rng)
    finally:
        objective.restore()

    # If nothing moves the loss, the numbers hold no scale: 1 + 0 · x looks like 1e20 + sin x.
    movement = max(judgement.movement for judgement in judgements.values()) or 1.0
    return Report(
        {
            name: _with_dtype_note(judgement.settled(movement), params[name], claimed[name])
            for name, judgement in judgements.items()
        }
    )


def _judge_tensor(
    objective: Objective,
    name: str,
    grad: Array,
    rtol: float,
    max_entries: int,
    rng: np.random.Generator,
) -> Judgement:
    def attempt(objective: Objective) -> Judgement:
        prober = Prober(objective, name, grad, rtol, rng)
        return judge(prober, examine(prober, max_entries))

    first = attempt(objective)
    if first.check.verdict != "ok" and (sharper := objective.sharper()):
        # Agreement at very short steps acquits. Disagreement there could be rounding after all.
        second = attempt(sharper)
        return second if second.check.verdict == "ok" else first
    return first


def _validate(params: Mapping[str, Array], grads: Mapping[str, Any]) -> None:
    if not isinstance(params, Mapping) or not isinstance(grads, Mapping) or not params:
        raise InputError("params and grads must be dicts of arrays, with at least one entry")
    if missing := [name for name in params if grads.get(name) is None]:
        raise InputError(f"grads lacks {missing}: params and grads must have the same keys")
    if extra := [name for name in grads if name not in params]:
        raise InputError(f"params lacks {extra}: params and grads must have the same keys")
    for name, tensor in params.items():
        if not isinstance(tensor, array_module(tensor).ndarray):
            raise InputError(f"{name} is a {type(tensor).__name__}: make it a NumPy or CuPy array")
        if tensor.dtype.kind != "f":
            raise InputError(f"{name} has dtype {tensor.dtype}: only floats can be nudged")
        if isinstance(tensor, np.ndarray) and not tensor.flags.writeable:
            raise InputError(f"{name} is read-only, and is nudged in place: pass a copy")


def _real_copy(name: str, grad: Any) -> Array:
    array = to_host(grad).copy()
    if array.dtype.kind not in "fiub":
        raise InputError(f"the gradient of {name} has dtype {array.dtype}, not a real number's")
    return array


def _scalar(loss: Callable[[Any], Any]) -> Callable[[Any], Array]:
    def checked(params: Any) -> Array:
        result = loss(params)
        value = np.empty(0) if isinstance(result, tuple) else to_host(result)
        if value.size != 1 or value.dtype.kind not in "fiu":
            found = f"shape {value.shape}" if value.size > 1 else type(result).__name__
            raise InputError(f"the loss must return one real number, not {found}")
        return value

    return checked


def _calibrate(
    objective: Objective, claimed: Mapping[str, Array], rng: np.random.Generator
) -> TensorCheck | None:
    """Measure the loss's noise. Return the verdict for all tensors, if the loss allows no check."""
    spread = objective.calibrate(rng, should_move=any(grad.any() for grad in claimed.values()))
    if not math.isfinite(objective.value):
        reason = f"the loss is {objective.value} at this point. Check where it is finite"
    elif not spread <= 64 * objective.eps * abs(objective.value):  # a sum's order may vary
        reason = (
            f"the loss is not deterministic: calls at one point differ by {spread:.1g}. "
            "Draw dropout masks and other randomness once, outside the loss"
        )
    else:
        return None
    return TensorCheck("unresolved", reason)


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
