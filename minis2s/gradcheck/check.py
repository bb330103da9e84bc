"""`check_gradients`, and what every check shares: from probes to a verdict with its reason."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minis2s.backend import Array, Path
from minis2s.errors import InputError, require_at_least
from minis2s.gradcheck import arrays
from minis2s.gradcheck.arrays import has_names, leaves, name_of
from minis2s.gradcheck.differences import FLOAT32_SCATTER, Objective, measure_noise
from minis2s.gradcheck.matching import match_gradients
from minis2s.gradcheck.probes import MARGIN, RESOLUTION, Findings, Probe, Prober, examine
from minis2s.gradcheck.report import Entry, Report, TensorCheck

Pairs: TypeAlias = Mapping[str, tuple[Array, Array]]  # each tensor, and its gradient on the host

MAX_ENTRIES = 64
RTOL = 1e-5  # a smaller relative difference comes from a guard such as log(p + 1e-8), not a bug
MUCH_QUIETER = 1000  # a look between the jumps is of use only if it lowers the noise this much
ROWS_NAMED = 8
LOSS_ROUNDINGS = 64  # two values of a loss may differ by this many, since a sum's order may vary

NOTHING_TO_CHECK = (
    "params must be an array of floats, or a dict, list or tuple that holds at least one that is "
    "not constant. For a PyTorch module, pass dict(module.named_parameters())"
)
KINK = "the loss has a kink here, so its two slopes differ. Add a little noise to the values"
EDGE = "the loss is not finite right next to this point. Check at a point inside its domain"
ROUGH = "the slope depends on the step, as if the loss jumps here. Hold any argmax or branch fixed"
STAIRS = (
    "the loss moves in jumps, as it does after np.round or a cast to float32, so short and long "
    "steps show different slopes. Take the rounding out of the forward pass"
)
LOST = "the gradient is lost in the loss's rounding"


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
    tensors = views(tree, constants)
    if not any(map(arrays.is_array, given.values())):
        raise InputError(NOTHING_TO_CHECK)
    found = match_gradients(tree, grads, constants, "grads has")  # copied: `loss` may reuse them
    if missing := [name_of(path) for path in tensors if path not in found]:
        raise InputError(f"grads lacks {missing}. Give their gradients, or pass constant={missing}")
    if not tensors:
        raise InputError(NOTHING_TO_CHECK)
    if extra := [name_of(path) for path in found if path not in given]:
        raise InputError(f"params lacks {extra}: params and grads must have the same keys")

    pairs = {name_of(path): (tensor, found[path]) for path, tensor in tensors.items()}
    # The loss may update a constant, such as a running mean.
    statistics = arrays.snapshot({path: given[path] for path in constants})
    try:
        report = check_tensors(lambda: _number(loss(params)), pairs, rtol, max_entries, seed)
    finally:
        statistics.restore()

    notes = (*report.notes, *_notes(tensors, report.ok))
    return Report(report.tensors, tuple(map(name_of, constants)), notes)


def views(tree: Any, constants: Collection[Path]) -> dict[Path, Array]:
    """The arrays to check, as views that can be nudged."""
    for path, leaf in leaves(tree).items():
        if arrays.is_float(leaf) and path not in constants:
            advice = f"make it an array, or pass constant=[{name_of(path)!r}]"
            raise InputError(f"{name_of(path)} is a {type(leaf).__name__}: {advice}")
    tensors = {}
    for path, leaf in arrays.float_arrays(tree, constants).items():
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


def _notes(tensors: Mapping[Path, Array], all_ok: bool) -> list[str]:
    """What in the arrays themselves may have misled the check."""
    if all_ok:
        names = arrays.names_of(path for path in tensors if arrays.is_uniform(tensors[path]))
        note = f"equal entries, as in {names}, can hide a bug. Check again with random values there"
        return [note] if names else []
    advice = "A nudge moves both, so give each their gradients' sum"
    return [f"{pair} share their memory. {advice}" for pair in shared_memory(tensors)]


def shared_memory(tensors: Mapping[Path, Array]) -> list[str]:
    on_host = {name_of(path): x for path, x in tensors.items() if isinstance(x, np.ndarray)}
    pairs = combinations(on_host, 2)
    return [f"{a} and {b}" for a, b in pairs if np.shares_memory(on_host[a], on_host[b])]


class Judgement(NamedTuple):
    """Whether a gradient is truly zero can only be settled once all tensors have been seen."""

    check: TensorCheck
    movement: float = 0.0  # how much this tensor has been shown to move the loss
    zero_within: float = math.inf  # a gradient that looks like zero is at most this


def check_tensors(
    loss: Callable[[], Array], pairs: Pairs, rtol: float, max_entries: int, seed: int
) -> Report:
    """Judge the gradients, while their tensors are nudged in place under `loss`."""
    require_at_least("rtol", rtol, 0)
    pairs = _as_real(pairs)
    objective = Objective(lambda _: loss(), {name: tensor for name, (tensor, _) in pairs.items()})
    rng = np.random.default_rng(seed)

    def examined(objective: Objective, name: str, grad: Array) -> Judgement:
        if check := _at_a_glance(objective, name, grad):
            return Judgement(check)
        prober = Prober(objective, name, grad, rtol, rng)
        return _judge(prober, examine(prober, max_entries))

    judgements = {}
    try:
        with np.errstate(all="ignore"):  # a long step may overflow, and is then not used
            objective.measure_value()
            should_move = any(grad.any() for _, grad in pairs.values())
            between_jumps = measure_noise(objective, rng, should_move)
            is_quieter = MUCH_QUIETER * between_jumps.noise < objective.noise
            for name, (_, grad) in pairs.items():
                judgements[name] = examined(objective, name, grad)
                if judgements[name].check.verdict != "ok" and is_quieter:
                    # Only agreement counts here: such short steps miss any float32 term's slope.
                    second = examined(between_jumps, name, grad)
                    if second.check.verdict == "ok":
                        judgements[name] = second
    finally:
        objective.snapshot.restore()

    # If nothing moves the loss, the numbers hold no scale: 1 + 0 · x looks like 1e20 + sin x.
    movement = max(judgement.movement for judgement in judgements.values()) or 1.0
    checks = {}
    for name, (tensor, grad) in pairs.items():
        check = judgements[name].check
        if judgements[name].zero_within <= RESOLUTION * movement:
            check = check._replace(verdict="ok", reason="zero, to within rounding")
        if tensor.dtype != grad.dtype:
            note = f"note that the gradient has dtype {grad.dtype} and the tensor {tensor.dtype}"
            check = check._replace(reason=f"{check.reason}; {note}".removeprefix("; "))
        checks[name] = check
    notes = tuple(f"the loss changes {name} in place" for name in objective.overwritten)
    return Report(checks, notes=notes)


def _as_real(pairs: Pairs) -> Pairs:
    """A complex array is checked as two real ones. Its gradient is ∂L/∂real + i · ∂L/∂imag."""
    real = {}
    for name, (tensor, grad) in pairs.items():
        if tensor.dtype.kind == "c":
            real[f"{name}.real"] = tensor.real, grad.real
            real[f"{name}.imag"] = tensor.imag, grad.imag
        elif grad.dtype.kind == "c":
            raise InputError(f"{name} is real, but its gradient is complex: give its real part")
        else:
            real[name] = tensor, grad
    return real


def _at_a_glance(objective: Objective, name: str, grad: Array) -> TensorCheck | None:
    """The verdicts that need no finite difference."""
    shape, value, spread = objective.originals[name].shape, objective.value, objective.spread
    if grad.shape != shape:
        hint = ": is it transposed?" if grad.shape == shape[::-1] else ""
        return TensorCheck("wrong", f"the gradient has shape {grad.shape}, not {shape}{hint}")
    if not grad.size:
        return TensorCheck("ok", "the tensor is empty")
    if not math.isfinite(value):
        reason = f"the loss is {value} at this point. Check where it is finite"
        return TensorCheck("unresolved", reason)
    if not np.isfinite(grad).all():
        position = np.argwhere(~np.isfinite(grad))[0].tolist()
        reason = f"the loss is finite, but the gradient is {grad[tuple(position)]} at {position}"
        return TensorCheck("wrong", reason)
    if not spread <= LOSS_ROUNDINGS * objective.eps * abs(value):
        return TensorCheck(
            "unresolved",
            f"the loss is not deterministic: it changes from call to call, by {spread:.1g} at one "
            "point. Reset any state that it keeps, and draw dropout masks once, outside it",
        )
    return None


def _judge(prober: Prober, findings: Findings) -> Judgement:
    judgement, culprit = _compare(prober, findings), findings.culprit
    right_between_jumps = culprit and culprit.right_between_jumps(prober.shortest_step)
    # Noise that is too large for floats to explain comes from jumps, and may hide the slope.
    objective, movement = prober.objective, judgement.movement
    explained = max(FLOAT32_SCATTER, LOSS_ROUNDINGS * prober.eps) * abs(objective.value)
    hidden = objective.noise > max(explained, RESOLUTION * max(movement, prober.largest))
    if right_between_jumps or (movement > 0 and hidden):
        return Judgement(TensorCheck("unresolved", STAIRS, findings.coverage))
    return judgement


def _compare(prober: Prober, findings: Findings) -> Judgement:
    probes, culprit = findings.covering, findings.culprit
    doubtful = [probe for probe in probes if not probe.right]
    worst = culprit or max(doubtful or probes, key=_bound)
    check = TensorCheck("ok", "", findings.coverage, worst=_entry(prober, worst))

    if culprit:
        reason = _pattern(prober, findings)
        error = culprit.gap / max(culprit.size, abs(culprit.estimate.slope))
        movement = abs(culprit.estimate.slope) if culprit.estimate.slope_is_clear else 0
        return Judgement(check._replace(verdict="wrong", reason=reason, error=error), movement)
    if not doubtful:
        bound = max(_bound(probe) / probe.size for probe in probes)
        gap = max((probe.gap / probe.size for probe in probes if probe.differs), default=0)
        allowed = f"it differs by {gap:.1e} of its size, which rtol={prober.rtol:g} allows"
        return Judgement(check._replace(reason=allowed if gap else "", error=bound), prober.largest)

    check = check._replace(verdict="unresolved", reason=_obstacle(prober, doubtful))
    if all(probe.zero for probe in probes):
        # At a minimum the loss curves, which shows that the check is sharp.
        flat = [probe for probe in probes if probe.tolerance > RESOLUTION * probe.curvature()]
        # Otherwise a gradient that is not exactly zero must be the residue of terms that cancel.
        if all(probe.claimed == 0 or probe.cancels() for probe in flat):
            return Judgement(check, zero_within=max((p.tolerance for p in flat), default=0))
    return Judgement(check)


def _bound(probe: Probe) -> float:
    return probe.gap + probe.tolerance if math.isfinite(probe.tolerance) else math.inf


def _entry(prober: Prober, probe: Probe) -> Entry | None:
    if len(probe.entries) > 1 or not math.isfinite(probe.tolerance):
        return None
    scale = float(prober.scales[probe.entries.start])
    index = tuple(int(k) for k in np.unravel_index(probe.entries.start, prober.grad.shape))
    values = (probe.claimed, probe.estimate.slope, probe.tolerance)
    return Entry(index, *(value / scale for value in values))


def _obstacle(prober: Prober, doubtful: list[Probe]) -> str:
    # Float32 needs steps so long that they cross kinks nearby.
    also = ". Float64 would allow much shorter steps" if prober.low_precision else ""
    if any(probe.estimate.at_kink for probe in doubtful):
        return KINK + also
    firsts = [probe.line.estimate(prober.level) for probe in doubtful]
    if any(math.isnan(first.slope) for first in firsts):
        return EDGE
    if any(first.truncation == math.inf for first in firsts) or not all(p.stable for p in doubtful):
        return ROUGH + also
    if prober.low_precision:
        return f"{LOST}. Run the check in float64"
    return f"{LOST}. Take large constants out of the loss, or check this part on its own"


def _pattern(prober: Prober, findings: Findings) -> str:
    """What kind of mistake a wrong gradient looks like."""
    probes = [probe for probe in findings.covering if np.isfinite(probe.tolerance)]
    claimed = np.array([probe.claimed for probe in probes])
    measured = np.array([probe.estimate.slope for probe in probes])
    tolerance = MARGIN * np.array([probe.tolerance for probe in probes])
    tolerance += [probe.negligible for probe in probes]

    def explains(slopes: Array) -> bool:
        return len(probes) > 0 and bool((np.abs(slopes - measured) <= tolerance).all())

    grad = prober.grad
    if not grad.any():
        return "the gradient is zero, and should not be"
    if explains(0 * claimed):
        return "the loss does not depend on this tensor, but the gradient is not zero"
    if explains(-claimed):
        return "the sign is flipped"
    if grad.ndim == 2 and grad.shape[0] == grad.shape[1]:
        directions = [probe.line.directions[prober.name] for probe in probes]
        if explains(np.array([grad.T.ravel() @ direction for direction in directions])):
            return "the gradient is transposed"
    if sum(probe.wrong for probe in probes) > 1:
        most_exact = np.argmax(np.abs(measured) / (tolerance + np.finfo(float).tiny))
        factor = claimed[most_exact] / measured[most_exact]
        factor_error = tolerance[most_exact] / abs(measured[most_exact])
        tolerance += factor_error * np.abs(measured)
        if factor and explains(claimed / factor):
            return f"the gradient is {factor:.6g} times what it should be"
    return _rows(prober, findings.pieces)


def _rows(prober: Prober, pieces: list[Probe]) -> str:
    grad, width = prober.grad, prober.row_width
    wrong = [probe for probe in pieces if probe.wrong and len(probe.entries) <= width]
    rows = sorted({probe.entries.start // width for probe in wrong})
    if not rows or grad.size == 1 or len(rows) == len(grad):
        return ""
    one, many = ("row", "rows") if grad.ndim > 1 else ("entry", "entries")
    if len(rows) > 2 and rows[-1] - rows[0] == len(rows) - 1:
        named = f"{rows[0]} to {rows[-1]}"
    else:
        named = ", ".join(map(str, rows[:ROWS_NAMED])) + (", ..." if rows[ROWS_NAMED:] else "")
    which = f"{one} {named} is" if len(rows) == 1 else f"{many} {named} are"
    known = [probe for probe in pieces if probe.right or probe.entries.start // width in rows]
    if sum(len(probe.entries) for probe in known) == grad.size:
        return f"only {which} wrong"
    return f"{which} wrong, and maybe others"
