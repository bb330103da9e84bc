"""From a tensor's probes to `ok`, `wrong` or `unresolved`, with the reason."""

import math
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.gradcheck.differences import FLOAT32_SCATTER
from minis2s.gradcheck.probes import MARGIN, RESOLUTION, Findings, Probe, Prober
from minis2s.gradcheck.report import Entry, TensorCheck

ROWS_NAMED = 8
LOSS_ROUNDINGS = 64  # two values of a loss may differ by this many, since a sum's order may vary

KINK = (
    "the loss has a kink here: its slopes to the left and right differ. "
    "Move the values off the kink, for example by adding a little noise"
)
EDGE = "the loss is not finite right next to this point. Check at a point inside its domain"
ROUGH = (
    "the slope depends on the step, as if the loss jumps here. "
    "Hold any argmax, rounding or branch fixed, or check at another point"
)
STAIRS = (
    "the loss moves in jumps, as it does after np.round or a cast to float32, so short and long "
    "steps show different slopes. Take the rounding out of the forward pass"
)
LOST = "the gradient is lost in the loss's rounding"


class Judgement(NamedTuple):
    """Whether a gradient is truly zero can only be settled once all tensors have been seen."""

    check: TensorCheck
    movement: float = 0.0  # how much this tensor has been shown to move the loss
    zero_within: float = math.inf  # a gradient that looks like zero is at most this

    def settled(self, movement: float) -> TensorCheck:
        """`movement` is the most that any tensor moves the loss."""
        if self.zero_within <= RESOLUTION * movement:
            return self.check._replace(verdict="ok", reason="zero, to within rounding")
        return self.check


def judge(prober: Prober, findings: Findings) -> Judgement:
    judgement, culprit = _compare(prober, findings), findings.culprit
    right_between_jumps = culprit and culprit.right_between_jumps(prober.shortest_step)
    if right_between_jumps or _jumps_hide_the_slope(prober, judgement):
        return Judgement(TensorCheck("unresolved", STAIRS, findings.coverage))
    return judgement


def _jumps_hide_the_slope(prober: Prober, judgement: Judgement) -> bool:
    """Whether the noise is too large for floats to explain, and hides the slope near this point."""
    objective, movement = prober.objective, judgement.movement
    explained = max(FLOAT32_SCATTER, LOSS_ROUNDINGS * prober.eps) * abs(objective.value)
    hidden = objective.noise > max(explained, RESOLUTION * max(movement, prober.largest))
    return movement > 0 and hidden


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
        reason = _negligible_difference(prober, probes)
        return Judgement(check._replace(reason=reason, error=bound), prober.largest)

    check = check._replace(verdict="unresolved", reason=_obstacle(prober, doubtful))
    if all(probe.zero for probe in probes):
        # At a minimum the loss curves, which shows that the check is sharp.
        flat = [probe for probe in probes if probe.tolerance > RESOLUTION * probe.curvature()]
        # Otherwise a gradient that is not exactly zero must be the residue of terms that cancel.
        if all(probe.claimed == 0 or probe.cancels() for probe in flat):
            return Judgement(check, zero_within=max((p.tolerance for p in flat), default=0))
    return Judgement(check)


def _negligible_difference(prober: Prober, probes: list[Probe]) -> str:
    gaps = [probe.gap / probe.size for probe in probes if probe.differs]
    if not gaps:
        return ""
    return f"it differs by {max(gaps):.1e} of its size, which rtol={prober.rtol:g} allows"


def _bound(probe: Probe) -> float:
    return probe.gap + probe.tolerance if math.isfinite(probe.tolerance) else math.inf


def _entry(prober: Prober, probe: Probe) -> Entry | None:
    if probe.entry is None or not math.isfinite(probe.tolerance):
        return None
    scale = float(prober.scales[probe.entry])
    index = tuple(int(k) for k in np.unravel_index(probe.entry, prober.grad.shape))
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
