"""Say what kind of mistake a wrong gradient looks like."""

import numpy as np

from minis2s.backend import Array
from minis2s.gradcheck.coverage import Findings
from minis2s.gradcheck.probes import MARGIN, Prober

ROWS_NAMED = 8


def describe_pattern(prober: Prober, findings: Findings) -> str:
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
    return _rows(findings, grad)


def _rows(findings: Findings, grad: Array) -> str:
    rows = findings.wrong_rows
    if not rows or grad.size == 1 or len(rows) == len(grad):
        return ""
    one, many = ("row", "rows") if grad.ndim > 1 else ("entry", "entries")
    if len(rows) > 2 and rows[-1] - rows[0] == len(rows) - 1:
        named = f"{rows[0]} to {rows[-1]}"
    else:
        named = ", ".join(map(str, rows[:ROWS_NAMED])) + (", ..." if rows[ROWS_NAMED:] else "")
    which = f"{one} {named} is" if len(rows) == 1 else f"{many} {named} are"
    if findings.other_rows_pass:
        return f"only {which} wrong"
    return f"{which} wrong, and maybe others"
