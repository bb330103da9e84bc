"""`check_bptt`: the step and the gate at which a backward pass through time first goes wrong."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.backend.trees import Path
from minis2s.errors import InputError
from minis2s.gradcheck.arrays import name_of, names_of
from minis2s.gradcheck.check import MAX_ENTRIES, RTOL
from minis2s.gradcheck.layer import NOT_REPEATABLE, Layer
from minis2s.gradcheck.recurrence import Recurrence, Sign, UnknownError
from minis2s.gradcheck.report import Cause, Diagnosis, Report

# Such as h0, c_prev or state[1]. A wrong gradient of that name is not blamed on the weights.
STATE_NAME = re.compile(r"(^|\.|(prev|init)_?)[achs](_?(0|prev|init))?$|state|initial")
# Under a constant input and weights this much smaller, the state stops changing within these steps.
STEADY_SCALE, STEADY_STEPS = 0.1, 30
NEEDS_OUTPUTS = (
    "The bug is in what it gets from the next step, or it uses the saved values of another step. "
    "To tell which, let forward return h at every step."
)


def check_bptt(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    arguments: Any,
    *,
    time_axis: int = 0,
    gates: Sequence[str] | None = None,
    constant: str | Collection[str] = (),
    rtol: float = RTOL,
    max_entries: int = MAX_ENTRIES,
    seed: int = 0,
) -> Report:
    """`check_layer` for a recurrent layer. If it fails, the report's `diagnosis` says where.

    The first argument is the input sequence, whose steps lie along `time_axis`. The output is a
    sequence, the last state, or both. `gates` names the blocks of stacked weights, such as "ifog".
    """
    if gates is not None and not (isinstance(gates, Sequence) and len(set(gates)) == len(gates)):
        raise InputError(f'gates must name each block once, as "ifog" does, not {gates!r}')
    layer = Layer(forward, backward, arguments, constant, rtol, max_entries, seed)
    x = next(iter(layer.arguments.values()), None)
    shape = (len(x),) if isinstance(x, tuple | list) else tuple(getattr(x, "shape", ()))
    if time_axis not in range(-len(shape), len(shape)):
        found = f"its shape is {shape}" if shape else f"it is a {type(x).__name__}"
        raise InputError(
            "the first argument must be the input sequence: an array or a list, with its steps "
            f"along time_axis={time_axis}. But {found}"
        )
    if shape[time_axis] < 2:
        layer.notes.append(f"x has one step along time_axis={time_axis}, so no carry is checked")

    report = layer.check()
    if report.ok:
        return report
    try:
        with np.errstate(all="ignore"):
            diagnosis = _diagnose(layer, report, time_axis, gates or ())
    except Exception as error:  # the layer may also refuse the inputs that we made up
        reason = error if isinstance(error, UnknownError) else f"a trial raised {error!r}"
        diagnosis = Diagnosis("unknown", f"The bug cannot be located: {reason}.")
    return replace(report, diagnosis=diagnosis)


def _diagnose(layer: Layer, report: Report, time_axis: int, gates: Sequence[str]) -> Diagnosis:
    right = {path for path in layer.grads if report.verdicts.get(name_of(path)) == "ok"}
    wrong = [path for path in layer.grads if report.verdicts.get(name_of(path)) == "wrong"]
    if layer.overwritten:
        raise UnknownError(f"backward changes {names_of(layer.overwritten)} in place")
    if not wrong:
        return Diagnosis("unknown", "No gradient is known to be wrong, but see what is unresolved.")
    if not layer.is_repeatable():
        raise UnknownError(NOT_REPEATABLE)

    # dx, dW_ih and the biases' gradient each use every dz. So if one is right, every dz is.
    rnn = Recurrence(layer, time_axis)
    if right.issuperset(rnn.x_paths):
        return _after_dz(rnn, wrong, [rnn.input])
    output_steps = rnn.output_steps()
    rnn.find_gates(gates)
    if right.issuperset(rnn.matrices):
        return _after_dz(rnn, wrong, rnn.matrices)
    biases = [rnn.biases(matrix) for matrix in rnn.matrices]
    if all(map(right.intersection, biases)):
        return _after_dz(rnn, wrong, [path for own in biases for path in own if path in right])

    reasons = {report.tensors[name_of(path)].reason for path in wrong}
    if len(reasons) == 1 and re.search("sign|times", reason := reasons.pop()):
        raise UnknownError(f"in every wrong tensor, {reason}. Look at how dy and sums are scaled")
    return _in_dz(rnn, wrong, output_steps, has_witness=rnn.has_dx or all(biases))


def _after_dz(rnn: Recurrence, wrong: list[Path], witnesses: Iterable[Path]) -> Diagnosis:
    text = [f"Every step's dz is right, since the gradient of {names_of(witnesses)} is."]
    others = [path for path in wrong if path not in rnn.x_paths]
    states = [path for path in others if STATE_NAME.search(str(name_of(path)))]
    weights = [path for path in others if path not in states]
    if others != wrong:
        text += ["The input's gradient is wrong: look at how a step computes dx from its dz."]
    if states:
        text += [
            f"The gradient of {names_of(states)} is wrong. If that is the initial state, backward "
            "must return what step 0 passes back."
        ]
    if weights:
        text += [f"The gradient of {names_of(weights)} is wrong."]
        if one_step := _wrong_for_one_step(rnn, weights):
            text += [
                f"That of {names_of(one_step)} is wrong even for one step, so look at the line "
                "that computes it, and at whether it needs this step's state or the previous one."
            ]
        else:
            text += ["Look at the sum over time: each step must add its own share, with +=."]
    return Diagnosis("weights" if weights else "unknown", " ".join(text))


def _in_dz(rnn: Recurrence, wrong: list[Path], output_steps: Array, has_witness: bool) -> Diagnosis:
    dy, last = rnn.layer.random_dy(rnn.layer.point), len(rnn.x) - 1
    t, signs = _first_wrong_step(rnn, dy)
    gates = tuple(gate for gate in signs if signs[gate] == "wrong")
    is_missing = rnn.gives_zero(gates, dy, t)
    is_zero = is_missing and "ok" not in signs.values()

    if t == last and "ok" not in signs.values() and not has_witness:
        raise UnknownError("without dx, a wrong dz looks like a wrong product with x. Return dx")
    # A wrong dz is passed back, so the same gates must be wrong at step 0.
    in_doubt = not rnn.has_dx or output_steps.min() == t
    if in_doubt and "ok" in map(rnn.dz(rnn.x, dy, 0).get, gates):
        if not is_missing:
            raise UnknownError(f"step {t} is wrong, but not step 0. Does it read x in reverse?")
        explanation = (
            "The backward pass ends with a right dz, so all before it are right. But the "
            f"gradient of {names_of(wrong)} lacks step {t}: each step must add its share, with +=."
        )
        return Diagnosis("weights", explanation)

    first_gate, gates = gates[0], tuple(filter(None, gates))
    where = f", in {'gates' if gates[1:] else 'gate'} {', '.join(gates)}" if gates else ""
    text = [f"The backward pass is right down to step {t + 1}. At step {t}, dz is wrong{where}."]
    if t == last:
        text = [f"The backward pass begins at step {t}, and there dz is wrong{where}."]

    if t in output_steps:
        cause, evidence = _cause(rnn, dy, output_steps == t, t, signs)
    else:
        cause, evidence = _cause_without_output(rnn, t, first_gate, is_zero)
    text += [evidence]
    if cause == "carry" and list(signs.values()).count("ok") > 1:
        cause = "unknown"  # a wrong dh or dc would reach more gates
        text += ["But the other gates get the right dh and dc: does this one use all of them?"]
    elif cause == "carry":
        source = "the final state" if t == last else f"step {t + 1}"
        text += [f"So the bug is in what {source} passes back.", _advice_for_carry(signs)]
        if one_step := _wrong_for_one_step(rnn, wrong):
            text += [f"The gradient of {names_of(one_step)} is wrong even for one step."]
    elif cause == "cell" and is_zero:
        text += ["Its dz is zero: does the loop reach this step?"]
    elif cause == "cell":
        text += [_advice_for_cell(signs) if t == last else "Look at which saved values it uses."]
    if "" in signs:
        text += ['To find the gate, name the blocks of the weights, as in gates="ifog".']
    return Diagnosis(cause, " ".join(text), t, gates)


def _first_wrong_step(rnn: Recurrence, dy: Array) -> tuple[int, dict[str, Sign]]:
    """Go through the steps as the backward pass does."""
    for t in reversed(range(len(rnn.x))):
        signs = rnn.dz(rnn.x, dy, t)
        if "unresolved" in signs.values():
            raise UnknownError(f"the check of step {t} is unresolved. Try float64, and fewer steps")
        if "wrong" in signs.values():
            return t, signs
        if t > 0 and {"ok", "zero"} <= set(signs.values()):
            raise UnknownError("a gate has no effect in our trials. Give x more than one feature")
    raise UnknownError("no single step's dz is wrong")


def _cause(
    rnn: Recurrence, dy: Array, own: Array, t: int, signs: dict[str, Sign]
) -> tuple[Cause, str]:
    """Is step t wrong if only its `own` outputs have a gradient, so that no carry is needed?"""
    is_last = t == len(rnn.x) - 1
    if is_last:  # further arrays in the output, such as a final state, act as a later step
        ends = np.cumsum([math.prod(shape) for shape in rnn.output_shapes])
        own[min(ends[ends > own.argmax()], default=len(own)) :] = False
    alone = rnn.dz(rnn.x, dy * own, t) if (dy * ~own).any() else signs

    if all(alone[gate] == "ok" for gate in signs if signs[gate] != "zero"):
        return "carry", "It is right if only its own output has a gradient."
    if is_last:
        return "cell", "No later step sends it a gradient, so the bug is inside the step."
    if "wrong" not in alone.values():
        return "unknown", "The check could not tell whether the step is right on its own."
    if set(rnn.dz(rnn.x, dy * ~own, t).values()) - {"zero"} == {"ok"}:
        return "unknown", "What it gets from later steps is right: look at how it adds its own dy."
    return "cell", "It is wrong even with no gradient from later steps."


def _cause_without_output(rnn: Recurrence, t: int, gate: str, is_zero: bool) -> tuple[Cause, str]:
    """The same, if only the last state is an output. Then other sequences must tell."""
    shorter = list(range(t + 1))
    if (dy := rnn.dy_for_steps(shorter)) is None:
        return "unknown", NEEDS_OUTPUTS
    if "wrong" in rnn.dz(rnn.x[shorter], dy, t).values():
        return "cell", "It is wrong even if the sequence ends there."

    # A step may use another step's saved values. That does no harm if all steps save the same.
    if not is_zero:
        steady = [t] * (STEADY_STEPS + len(rnn.x) - t)
        if (dy := rnn.dy_for_steps(steady)) is None:
            return "unknown", NEEDS_OUTPUTS
        values = {path: STEADY_SCALE * weight for path, weight in rnn.weights.items()}
        if rnn.dz_of(gate, values | {rnn.input: rnn.x[steady]}, dy, STEADY_STEPS) != "wrong":
            return "unknown", NEEDS_OUTPUTS
    return "carry", "It is right if the sequence ends there."


def _advice_for_cell(signs: dict[str, Sign]) -> str:
    if len(signs) == 1:
        return "Look at the activations' derivatives, and at the dh that they multiply."
    if "ok" not in signs.values():
        return "Look at what all gates share: dh, and the saved values that the step reads."
    if list(signs.values()).count("wrong") == 1:
        return "Look at the line that computes this gate's dz."
    return "Look at what these gates share, such as dc or the derivative of their activation."


def _advice_for_carry(signs: dict[str, Sign]) -> str:
    """A wrong dh reaches every gate, and a wrong dc every gate but the output gate."""
    if right := [gate for gate in signs if signs[gate] == "ok"]:
        return f"Gate {right[0]} needs only dh, and it is right. So look at dc, and not at dh."
    if len(signs) > 1:
        return "Every gate is affected, so look at dh."
    return "Look at dh, and at any other part of the state."


def _wrong_for_one_step(rnn: Recurrence, paths: list[Path]) -> list[Path]:
    if (dy := rnn.dy_for_steps([0])) is None:
        return []
    values, paths = {rnn.input: rnn.x[:1]}, [path for path in paths if path in rnn.weights]
    return [path for path in paths if rnn.sign(values, dy, path, ...) == "wrong"]
