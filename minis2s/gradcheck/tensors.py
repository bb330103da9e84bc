"""The check itself, on a flat dict of arrays. Every public function ends up here."""

import copy
import math
from collections.abc import Callable, Mapping

import numpy as np

from minis2s.backend import Array
from minis2s.errors import InputError, require_at_least
from minis2s.gradcheck.arrays import real_parts
from minis2s.gradcheck.coverage import examine
from minis2s.gradcheck.noise import FLOAT32_SCATTER, measure_noise
from minis2s.gradcheck.objective import Objective
from minis2s.gradcheck.probes import RESOLUTION, Prober
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.gradcheck.verdicts import Judgement, judge

MAX_ENTRIES = 64
RTOL = 1e-5  # a smaller relative difference comes from a guard such as log(p + 1e-8), not a bug
REPEATS = 4  # calls at one point, to see whether the loss is deterministic
REPEAT_ROUNDINGS = 64  # they may differ by this many roundings, since a sum's order may vary
STAIRS = (
    "the loss moves in coarse jumps, as it does after np.round, so only steps far from this point "
    "show a slope. To check a straight-through gradient, take the rounding out of the forward pass"
)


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
        judgement = judge(prober, examine(prober, max_entries))
        if judgement.movement and _moves_in_stairs(prober, judgement.movement):
            return Judgement(TensorCheck("unresolved", STAIRS, judgement.check.coverage))
        return judgement

    judgements = {}
    try:
        with np.errstate(all="ignore"):  # a long step may overflow, and is then not used
            objective.find_overwritten()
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
        objective.restore()

    # If nothing moves the loss, the numbers hold no scale: 1 + 0 · x looks like 1e20 + sin x.
    movement = max(judgement.movement for judgement in judgements.values()) or 1.0
    checks = {
        name: _with_dtype_note(judgement.settled(movement), tensors[name], grads[name])
        for name, judgement in judgements.items()
    }
    notes = tuple(f"the loss changes {name} in place" for name in objective.overwritten)
    return Report(checks, notes=notes)


def _moves_in_stairs(prober: Prober, movement: float) -> bool:
    """Whether the noise is too large for floats to explain, and hides the slope near this point."""
    objective = prober.objective
    eps = max(objective.eps, float(np.finfo(objective.originals[prober.name].dtype).eps))
    explained = max(FLOAT32_SCATTER, REPEAT_ROUNDINGS * eps) * abs(objective.value)
    return objective.noise > max(explained, RESOLUTION * max(movement, prober.largest))


def _as_real(
    tensors: Mapping[str, Array], grads: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    real_tensors: dict[str, Array] = {}
    real_grads: dict[str, Array] = {}
    for name, tensor in tensors.items():
        is_complex, grad = tensor.dtype.kind == "c", grads[name]
        if not is_complex and grad.dtype.kind == "c":
            raise InputError(
                f"{name} is real, but its gradient has dtype {grad.dtype}: give its real part"
            )
        real_tensors |= real_parts(name, tensor, is_complex)
        real_grads |= real_parts(name, grad, is_complex)
    return real_tensors, real_grads


def _prepare(
    objective: Objective, should_move: bool, rng: np.random.Generator
) -> tuple[TensorCheck | None, Objective | None]:
    """Measure the loss's value and noise.

    Return the verdict for all tensors, if the loss allows no check; and the same loss with the
    noise between its jumps, if that is much lower.
    """
    repeats = [objective.at({}, 0) for _ in range(REPEATS)]
    objective.value = repeats[0]
    if not math.isfinite(objective.value):
        reason = f"the loss is {objective.value} at this point. Check where it is finite"
        return TensorCheck("unresolved", reason), None

    close_noise = measure_noise(objective, rng, should_move)
    spread = float(np.ptp(repeats))
    if not spread <= REPEAT_ROUNDINGS * objective.eps * abs(objective.value):
        reason = (
            f"the loss is not deterministic: calls at one point differ by {spread:.1g}. "
            "Draw dropout masks and other randomness once, outside the function"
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
