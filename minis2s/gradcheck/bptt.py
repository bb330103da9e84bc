"""`check_bptt`: trials that show the step and the gate at which a backward pass goes wrong."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from minis2s.backend import Array, Path
from minis2s.errors import InputError
from minis2s.gradcheck.arrays import name_of, names_of
from minis2s.gradcheck.layer import check_at_two_points
from minis2s.gradcheck.passes import FOR_A_CLASS, NOT_REPEATABLE, Layer
from minis2s.gradcheck.recurrence import SATURATING, Recurrence
from minis2s.gradcheck.report import Cause, Diagnosis, Report, TensorCheck
from minis2s.gradcheck.trials import COARSE, Sign, UnknownError, Values

# Such as h0, c_prev or state[1]. An array of that name is not taken for a weight.
STATE_NAME = re.compile(
    r"(^|\.|(prev|init)_?)([chs]|hidden|[achs]_?(0|prev|init))$|(prev|init)_?a$|state|initial"
)
# Under a constant input and weights this much smaller, the state stops changing within these steps.
STEADY_SCALE, STEADY_STEPS = 0.1, 30
ELSEWHERE = 0.7  # a factor is a constant if it also fits with the weights scaled by this
ONLY_THERE = (
    "The gradients are wrong with your values, but not with random ones of a moderate size. Look "
    "for a limit, such as clipping, or for a branch that only your values reach."
)
REST_IS_RIGHT = "Apart from that, the gradients are right."
FOR_ONE_STEP = "It is so even for one step. Does it need this step's state, or the previous one?"
OVER_TIME = "Does each step add its share, with +=, and use its own input and the previous state?"
UNDECIDED = "The bug is in the carry or in its saved values. To tell which, return every step's h."


def check_bptt(
    forward: Callable[..., Any],
    backward: Callable[..., Any] | None,
    arguments: Any,
    *,
    time_axis: int = 0,
    gates: Sequence[str] | None = None,
    **options: Any,
) -> Report:
    """`check_layer` for a recurrent layer. If it fails, the report's `diagnosis` says where.

    The first argument is the input: floats or ids, whose steps lie along `time_axis`. The output is
    a sequence, the last state, or a loss. `gates` names the blocks of stacked weights, as "ifog".
    The `options` are those of `check_layer`, such as `weights` and `grads`.
    """
    if gates is not None and not (isinstance(gates, Sequence) and len(set(gates)) == len(gates)):
        raise InputError(f'gates must name each block once, as "ifog" does, not {gates!r}')
    layer = Layer(forward, backward, arguments, **options)
    key, x = next(iter(layer.inputs.items()), (None, None))
    shape = (len(x),) if isinstance(x, tuple | list) else tuple(getattr(x, "shape", ()))
    if time_axis not in range(-len(shape), len(shape)):
        what = f"its shape is {shape}" if shape else f"it is a {type(x).__name__}"
        rule = "the first argument must be the input sequence, with its steps along time_axis"
        raise InputError(f"{rule}={time_axis}. But {what}")
    if shape[time_axis] < 2:
        layer.notes.append(f"x has one step along time_axis={time_axis}, so no carry is checked")

    with layer.borrowing_weights():
        report = check_at_two_points(layer, [path for path in layer.given if path[0] == key])
        others = [path for path in layer.floats if path[0] != key]
        if not layer.live and all(map(_is_state, others)):
            row = TensorCheck("unresolved", f"no weight was checked. {FOR_A_CLASS}")
            report = replace(report, tensors=report.tensors | {"(weights)": row})
        if report.ok:
            return report

        found: list[str] = []  # what the code does to all of its gradients
        try:
            diagnosis = _diagnose(layer, report, time_axis, gates or (), found)
        except Exception as error:  # the layer may also refuse the inputs that we made up
            reason = error if isinstance(error, UnknownError) else f"a trial raised {error!r}"
            diagnosis = Diagnosis("unknown", f"The bug cannot be located: {reason}.")
    clips_alone = ["clips" in text for text in found] == [True]
    if clips_alone and diagnosis.explanation == REST_IS_RIGHT and Report(layer.own_rows).ok:
        note = "the backward pass clips its gradients, but not with your values"
        return Report(layer.own_rows, report.constants, (*report.notes, note))
    explanation = " ".join([*found, diagnosis.explanation])
    return replace(report, diagnosis=diagnosis._replace(explanation=explanation))


def _is_state(path: Path) -> bool:
    return bool(STATE_NAME.search(str(name_of(path))))


def _diagnose(
    layer: Layer, report: Report, time_axis: int, gates: Sequence[str], found: list[str]
) -> Diagnosis:
    if changed := names_of(path for path in layer.given if path in layer.overwritten):
        advice = "If that is the update of the weights, move it out, and check again."
        return Diagnosis("unknown", f"The backward pass changes {changed} in place. {advice}")
    if "wrong" not in report.verdicts.values():
        return Diagnosis("unknown", "No gradient is known to be wrong, but see what is unresolved.")
    if NOT_REPEATABLE in report.notes:
        raise UnknownError(NOT_REPEATABLE)

    rnn = Recurrence(layer, time_axis)
    signs = _signs(rnn, layer.rows)
    values: Values = {}
    if "wrong" not in signs.values():  # at the well-scaled point, so go back to the caller's
        signs, values = _signs(rnn, report.tensors), rnn.values_at({})
    if (kind := rnn.find_clipping(values)) is not None:
        limit = ", so each is checked up to a factor" * (kind == "by norm" and not layer.takes_dy)
        found.append(f"The backward pass clips its gradients {kind}".strip() + f"{limit}.")
        signs |= {path: rnn.sign(values, rnn.dy, path) for path in _having("wrong", signs)}
    if values:
        return Diagnosis("unknown", ONLY_THERE if "wrong" in signs.values() else REST_IS_RIGHT)
    return _locate(rnn, signs, gates, found)


def _locate(
    rnn: Recurrence, signs: dict[Path, Sign], gates: Sequence[str], found: list[str]
) -> Diagnosis:
    right, wrong = set(_having("ok", signs)), _having("wrong", signs)
    if not wrong:
        is_sure = "unresolved" not in signs.values()
        return Diagnosis("unknown", REST_IS_RIGHT if is_sure else "The rest is unresolved.")

    # dx, dW_ih and the biases' gradient each use every dz. So if one is right, every dz is.
    if rnn.input in right:
        return _after_dz(rnn, wrong, [rnn.input])
    ratios = [] if right else [rnn.ratio({}, rnn.dy, (path, ...), ELSEWHERE) for path in wrong]
    if rnn.factor == 1 and ratios and all(ratios) and _agree(ratios):
        subject, factor = "Every gradient", ratios[0]
    else:
        if witnesses := _witnesses(rnn, right, gates):
            return _after_dz(rnn, wrong, witnesses)
        if rnn.factor != 1 or not (factor := _factor_of_last_step(rnn)):
            return _in_dz(rnn, wrong, bool(right), found)
        subject = "The last step's dz"

    rnn.factor = factor
    found.append(
        f"{subject} is {factor:.4g} times what it should be: a constant factor, as if the loss "
        "were a mean in one pass and a sum in the other. The trials divide it out."
    )
    return _locate(rnn, {path: rnn.sign({}, rnn.dy, path) for path in wrong}, gates, found)


def _witnesses(rnn: Recurrence, right: set[Path], gates: Sequence[str]) -> list[Path]:
    """Right gradients that between them use every gate's dz."""
    rnn.find_gates(gates)
    found = [[p for p in (matrix, *rnn.biases(matrix)) if p in right] for matrix in rnn.matrices]
    if rnn.embedding and rnn.embedding[0] in right:
        return [rnn.embedding[0]]
    return [own[0] for own in found] if all(found) else []


def _signs(rnn: Recurrence, rows: Mapping[str, TensorCheck]) -> dict[Path, Sign]:
    """The verdicts by path. An input that is a list gets the worst of its steps'."""
    verdicts = {path: rows[name_of(path)].verdict for path in rnn.layer.grads}
    of_x = [verdicts.pop(path) for path in rnn.x_paths if path in verdicts]
    return {**({rnn.input: max(of_x)} if of_x else {}), **verdicts}  # "wrong" sorts last


def _having(sign: Sign, signs: dict[Any, Sign]) -> list[Any]:
    return [key for key in signs if signs[key] == sign]


def _agree(ratios: Collection[float]) -> bool:
    return all(math.isclose(ratio, max(ratios), rel_tol=COARSE) for ratio in ratios)


def _factor_of_last_step(rnn: Recurrence) -> float:
    """The constant by which its dz is too large, or 0. A gate with a bug fits no constant."""
    probe = rnn.probe(rnn.last)
    fits = {rnn.ratio(probe, rnn.dy, entries): entries for entries in rnn.gates.values()}
    ratios = [ratio for ratio in fits if ratio > 0] or [ratio for ratio in fits if ratio]
    if not ratios or any(_agree([ratio, 1]) for ratio in ratios):
        return 0
    if _agree(ratios) and rnn.is_rescaled(probe):
        return 0
    if _agree(ratios) and rnn.ratio(probe, rnn.dy, fits[ratios[0]], ELSEWHERE):
        return ratios[0]
    raise UnknownError("the last step's dz is off by factors that differ by gate or by point")


def _after_dz(rnn: Recurrence, wrong: list[Path], witnesses: Iterable[Path]) -> Diagnosis:
    text = [f"Every step's dz is right, since the gradient of {names_of(witnesses)} is."]
    unexplained = []
    for path in wrong:
        subject = f"The gradient of {name_of(path)}"
        if path == rnn.input:
            text += ["The input's gradient is wrong: look at how a step computes dx from its dz."]
        elif _is_state(path):
            text += [f"{subject} is wrong. For an initial state, return what step 0 passes back."]
        elif ratio := rnn.ratio({}, rnn.dy, (path, ...), ELSEWHERE):
            text += [f"{subject} is {ratio / rnn.factor:.4g} times what it should be."]
        else:
            unexplained.append(path)
    if unexplained:
        short = {rnn.input: rnn.x[:1]}
        dy = rnn.dy_for(short)
        signs = {dy is not None and rnn.sign(short, dy, path) for path in unexplained}
        advice = FOR_ONE_STEP if signs == {"wrong"} else OVER_TIME
        text += [f"The gradient of {names_of(unexplained)} is wrong. {advice}"]
    return Diagnosis(_cause_outside_dz(rnn, wrong), " ".join(text))


def _cause_outside_dz(rnn: Recurrence, wrong: list[Path]) -> Cause:
    return "weights" if any(p != rnn.input and not _is_state(p) for p in wrong) else "unknown"


def _in_dz(rnn: Recurrence, wrong: list[Path], some_right: bool, found: list[str]) -> Diagnosis:
    # With no dy to make small, a small output layer keeps the loop from clipping.
    small = {} if rnn.layer.takes_dy else rnn.output_layer()
    reach = _reach(rnn, small)
    if min(reach) < rnn.last:
        steps = max(end - t + 1 for t, end in enumerate(reach))
        found.append(f"The backward pass is truncated: a gradient reaches at most {steps} steps.")
    t, signs, dy = _first_wrong_step(rnn, reach)
    if not signs:
        return _only_truncated(rnn, wrong, reach)

    if small and small.keys().isdisjoint(wrong) and set(rnn.dz(dy, t, small).values()) == {"ok"}:
        found.append(f"Step {t} is right if {names_of(small)} is small, as if the loop clips.")
        rnn.values |= small
        rnn.weights |= small
        return _locate(rnn, {path: rnn.sign({}, rnn.dy, path) for path in wrong}, (), found)

    gates = tuple(_having("wrong", signs))
    claimed = rnn.claimed(rnn.probe(t), dy)
    is_missing = not any(claimed[gate].any() for gate in gates)
    is_zero = is_missing and "ok" not in signs.values()

    # A wrong dz is passed back, so the same gates must be wrong at step 0.
    in_doubt = (not rnn.has_dx or rnn.output_steps.min() == t) and reach[0] >= t
    if in_doubt and "ok" in map(rnn.dz(dy, 0).get, gates):
        if not is_missing:
            raise UnknownError(f"step {t} is wrong, but not step 0. Does it read x in reverse?")
        explanation = (
            "The backward pass ends with a right dz, so all before it are right. But the "
            f"gradient of {names_of(wrong)} lacks step {t}: each step must add its share, with +=."
        )
        return Diagnosis("weights", explanation)
    if t == rnn.last and "ok" not in signs.values():
        if after := names_of(path for path in rnn.output_layer() if path in wrong):
            raise UnknownError(f"the gradient of {after} is wrong too, so look at the loss first")
        if set(wrong) <= set(rnn.matrices):
            raise UnknownError("a wrong dz looks like a wrong product with x. Return dx, to tell")

    first_gate, gates = gates[0], tuple(filter(None, gates))
    where = f", in {'gates' if gates[1:] else 'gate'} {', '.join(gates)}" if gates else ""
    text = [f"The backward pass is right down to step {t + 1}. At step {t}, dz is wrong{where}."]
    if t == rnn.last:
        text = [f"The backward pass begins at step {t}, and there dz is wrong{where}."]

    if t in rnn.output_steps:
        cause, evidence = _cause(rnn, dy, t, signs)
    else:
        cause, evidence = _cause_without_output(rnn, t, signs, first_gate, is_zero)
    text += [evidence]
    right = [gate for gate in _having("ok", signs) if rnn.sees_every_sequence(gate, t)]
    if cause == "carry" and len(right) > 1:
        cause = "unknown"  # a wrong dh or dc would reach more gates
        text += ["But the other gates get the right dh and dc: does this one use all of them?"]
    elif cause == "carry" and rnn.factor != 1 and not (right or some_right) and _compounds(rnn, t):
        cause = "unknown"
        text += ["Either the factor is inside each step, or what a step passes back is wrong too."]
    elif cause == "carry":
        source = "the final state" if t == rnn.last else f"step {t + 1}"
        text += [f"So the bug is in what {source} passes back.", _advice_for_carry(signs, right)]
    elif cause == "cell" and is_zero:
        text += ["Its dz is zero: does the loop reach this step?"]
    elif cause == "cell":
        is_last = t == rnn.last
        text += [_advice_for_cell(signs) if is_last else "Look at which saved values it uses."]
    if "" in signs:
        text += ['To find the gate, name the blocks of the weights, as in gates="ifog".']
    return Diagnosis(cause, " ".join(text), t, gates)


def _reach(rnn: Recurrence, values: Values) -> list[int]:
    """For each step, the last one whose gradient gets back to it. Only truncation lowers that."""
    whole = [rnn.last] * (rnn.last + 1)
    if (end := rnn.reach(0, values)) == rnn.last or not rnn.interact(0, max(end, 0) + 1):
        return whole
    reach = [rnn.reach(t, values) for t in range(rnn.last + 1)]
    # If no step passes anything back, that is a missing carry.
    return reach if any(end > t for t, end in enumerate(reach)) else whole


def _first_wrong_step(rnn: Recurrence, reach: list[int]) -> tuple[int, dict[str, Sign], Array]:
    """Go through the steps as the backward pass does, each with the dy that gets to it."""
    for t in reversed(range(len(reach))):
        dy = rnn.dy * (rnn.output_steps <= reach[t])
        signs = rnn.dz(dy, t) if dy.any() else {}
        if "unresolved" in signs.values():
            raise UnknownError(f"the check of step {t} is unresolved. Try float64, and fewer steps")
        if "wrong" in signs.values():
            return t, signs, dy
        if t > 0 and {"ok", "zero"} <= set(signs.values()):
            raise UnknownError("a gate shows nothing in our trials. Give x more than one feature")
    if min(reach) == rnn.last:
        raise UnknownError("no single step's dz is wrong")
    return 0, {}, rnn.dy


def _only_truncated(rnn: Recurrence, wrong: list[Path], reach: list[int]) -> Diagnosis:
    """Every dz is right as far as it goes. Outputs that no cut affects then test the weights."""
    t = max(t for t, end in enumerate(reach) if end < rnn.last)
    text = f"The first cut is between steps {t + 1} and {t}. If you did not intend it, it is a bug."
    dy = rnn.dy * (rnn.output_steps <= reach[0])
    signs = {path: rnn.sign({}, dy, path) for path in wrong} if dy.any() else {}
    if still_wrong := _having("wrong", signs):
        text = f"Up to each cut, dz is right, but the gradient of {names_of(still_wrong)} is wrong."
        return Diagnosis(_cause_outside_dz(rnn, still_wrong), text)
    is_sure = signs and "unresolved" not in signs.values()
    rest = REST_IS_RIGHT if is_sure else "Until then dz is right. For the rest, use fewer steps."
    gates = tuple(filter(None, _having("wrong", rnn.dz(rnn.dy, t))))
    cause: Cause = "carry" if reach[t] >= t else "unknown"
    return Diagnosis(cause, f"{text} {rest}", t, gates)


def _cause(rnn: Recurrence, dy: Array, t: int, signs: dict[str, Sign]) -> tuple[Cause, str]:
    """Is step t wrong if only its own outputs have a gradient, so that no carry is needed?"""
    own = rnn.output_steps == t
    if t == rnn.last:  # further arrays in the output, such as a final state, act as a later step
        ends = np.cumsum([math.prod(shape) for shape in rnn.output_shapes])
        own[min(ends[ends > own.argmax()], default=len(own)) :] = False
    alone = rnn.dz(dy * own, t) if (dy * ~own).any() else signs

    if all(alone[gate] == "ok" for gate in signs if signs[gate] != "zero"):
        return "carry", "It is right if only its own output has a gradient."
    if "wrong" not in alone.values():
        return "unknown", "The check could not tell whether the step is right on its own."
    if t == rnn.last:
        return "cell", "No later step sends it a gradient, so the bug is inside the step."
    if set(rnn.dz(dy * ~own, t).values()) - {"zero"} == {"ok"}:
        return "unknown", "What it gets from later steps is right: look at how it adds its own dy."
    return "cell", "It is wrong even with no gradient from later steps."


def _cause_without_output(
    rnn: Recurrence, t: int, signs: dict[str, Sign], gate: str, is_zero: bool
) -> tuple[Cause, str]:
    """The same, if the output is a loss or the last state. Then other sequences must tell."""
    # Saturated steps pass nothing back, or nothing that depends on a recurrent weight of zero.
    zeroed = [{p: w * rnn.matrices.get(p, False)} for p, w in rnn.weights.items() if w.ndim > 1]
    for values, later in product([{}, *zeroed], (-SATURATING, SATURATING)):
        with suppress(ArithmeticError):
            alone = rnn.dz(rnn.dy, t, values, later)
            if all(alone[gate] == "ok" for gate in signs if signs[gate] != "zero"):
                return "carry", "It is right if the gates of the later steps are saturated."

    shorter = {rnn.input: rnn.x[: t + 1 + len(rnn.x) - 1 - rnn.last]}
    if (dy := rnn.dy_for(shorter)) is None:
        return "unknown", UNDECIDED
    alone = rnn.dz(dy, t, shorter)
    if "wrong" in alone.values():
        return "cell", "It is wrong even if the sequence ends there."
    if alone[gate] != "ok":
        return "unknown", UNDECIDED

    # A step may use another step's saved values. That does no harm if all steps save the same.
    if not is_zero:
        steady = rnn.scaled({rnn.input: rnn.x[[t] * (STEADY_STEPS + len(rnn.x) - t)]}, STEADY_SCALE)
        steady |= {p: steady[p] * ~mask for p, mask in rnn.matrices.items()}  # the feature is mute
        dy = None if rnn.has_ids else rnn.dy_for(steady)
        if dy is None or rnn.dz(dy, STEADY_STEPS, steady)[gate] != "wrong":
            return "unknown", UNDECIDED
    return "carry", "It is right if the sequence ends there."


def _compounds(rnn: Recurrence, t: int) -> bool:
    """Whether the later steps' gradient may have got the factor once more."""
    dy = rnn.dy * (rnn.output_steps > t)
    ratios = (rnn.ratio(rnn.probe(t), dy, entries) for entries in rnn.gates.values())
    return t not in rnn.output_steps or any(_agree([r, rnn.factor**2]) for r in ratios)


def _advice_for_cell(signs: dict[str, Sign]) -> str:
    if "ok" not in signs.values():
        return "Look at dh, at the activations' derivatives, and at the saved values that it reads."
    if len(_having("wrong", signs)) == 1:
        return "Look at the line that computes this gate's dz."
    return "Look at what these gates share, such as dc or the derivative of their activation."


def _advice_for_carry(signs: dict[str, Sign], right: list[str]) -> str:
    """A wrong dh reaches every gate, and a wrong dc every gate but the output gate."""
    if right:
        return f"Gate {right[0]} needs only dh, and it is right. So look at dc, and not at dh."
    if len(signs) > 1 and "ok" not in signs.values():
        return "Every gate is affected, so look at dh first."
    return "Look at dh, and at any other part of the state."
