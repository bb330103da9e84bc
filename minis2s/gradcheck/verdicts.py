"""From a tensor's probes to `ok`, `wrong` or `unresolved`, with the reason."""

import math
from typing import NamedTuple

import numpy as np

from minis2s.gradcheck.coverage import Findings
from minis2s.gradcheck.patterns import describe_pattern
from minis2s.gradcheck.probes import RESOLUTION, Probe, Prober
from minis2s.gradcheck.report import Entry, TensorCheck

KINK = (
    "the loss has a kink here: its slopes to the left and right differ. "
    "Move the values off the kink, for example by adding a little noise"
)
EDGE = "the loss is not finite right next to this point. Check at a point inside its domain"
ROUGH = (
    "the slope depends on the step, as if the loss jumps here. "
    "Hold any argmax, rounding or branch fixed, or check at another point"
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
    probes, culprit = findings.covering, findings.culprit
    doubtful = [probe for probe in probes if not probe.right]
    worst = culprit or max(doubtful or probes, key=_bound)
    check = TensorCheck("ok", "", findings.coverage, worst=_entry(prober, worst))

    if culprit:
        reason = describe_pattern(prober, findings)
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
