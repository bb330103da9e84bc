"""One comparison: the slope that a gradient claims along a direction, against the measured one."""

import math
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.gradcheck.differences import OWN_SCALE, SURELY_LINEAR, Estimate, Line
from minis2s.gradcheck.objective import Objective, entry_scales, precision

RESOLUTION = 9e-4  # `ok` rules out an error of 0.1% of the gradient's size
MARGIN = 3  # `wrong` is this many times what the errors of both sides can explain
KINK_MARGIN = 20  # several kinks at one point can partly cancel, so their error counts for more


class Probe(NamedTuple):
    """Slopes are changes of the loss per unit of the direction, which is sized like the entries."""

    line: Line
    entry: int | None  # the flat index, if the direction is a single entry
    claimed: float
    estimate: Estimate
    allowance: float  # for rounding in the claimed gradient itself
    size: float  # of the gradient: what an error is large or small against
    stable: bool = True  # False if smaller steps gave another slope

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.estimate.slope)

    @property
    def tolerance(self) -> float:
        return self.estimate.error + self.allowance

    @property
    def wrong(self) -> bool:
        estimate = self.estimate
        credible = self.stable and (estimate.level <= SURELY_LINEAR or estimate.saw_movement)
        return credible and self.gap > (KINK_MARGIN if estimate.kinked else MARGIN) * self.tolerance

    @property
    def right(self) -> bool:
        """Even the largest error that the numbers allow is small."""
        agrees = self.gap <= MARGIN * self.tolerance
        return agrees and self.gap + self.tolerance < RESOLUTION * self.size

    @property
    def zero(self) -> bool:
        """Neither side can be told from zero."""
        largest = max(abs(self.claimed), abs(self.estimate.slope))
        return largest <= self.tolerance < math.inf and not self.estimate.kinked

    def curvature(self) -> float:
        """How far the loss moves within the entries' own size. At a minimum, it does move."""
        change = self.line.estimate(OWN_SCALE - 2).change
        return change if math.isfinite(change) else self.estimate.change

    def cancels(self) -> bool:
        """Whether long steps stirred the loss's rounding, as shifting all logits at once does."""
        estimates, noise = self.line.estimates.values(), self.line.objective.noise
        stirred = any(e.level > OWN_SCALE and e.change > 8 * noise for e in estimates)
        return stirred and not any(estimate.saw_slope for estimate in estimates)


class Prober:
    """Makes the probes of one tensor."""

    def __init__(
        self, objective: Objective, name: str, grad: Array, rtol: float, rng: np.random.Generator
    ) -> None:
        self.objective = objective
        self.name = name
        self.rng = rng
        self.grad = grad.astype(np.float64)
        self.scales = entry_scales(objective.originals[name])
        self.effects = self.grad.ravel() * self.scales  # on the loss, of one unit of each entry
        self.largest = float(np.abs(self.effects).max())

        eps = max(objective.eps, float(np.finfo(objective.originals[name].dtype).eps))
        self.level = -13 if eps < 1e-10 else -4  # near the best step of a well-behaved loss
        self.goal = max(1e-7, 1000 * eps)
        self.allowance = max(
            1e-10, rtol / MARGIN, 64 * precision(grad) if grad.dtype.kind == "f" else 0
        )

    def entry(self, index: int) -> Probe:
        weights = np.zeros(len(self.scales))
        weights[index] = 1
        return self._probe(weights, index, self.largest)

    def group(self, start: int, end: int, aligned: bool = False) -> Probe:
        """A random direction through all of these flat entries, none of them with a small share.

        `aligned` takes its signs from the gradient, so that a common factor adds up in full.
        """
        if end - start == 1:
            return self.entry(start)
        effects = self.effects[start:end]
        weights = np.zeros(len(self.scales))
        shares = self.rng.uniform(-0.5, 0.5, end - start)
        shares += np.copysign(0.5, shares)
        weights[start:end] = np.where(aligned & (shares * effects < 0), -shares, shares)
        # However many entries there are, losing the largest must still show.
        norm = self.largest * float(np.linalg.norm(effects / (self.largest or 1)))
        size = min(max(norm, self.largest), 0.1 / RESOLUTION * self.largest)
        return self._probe(weights, None, size)

    def confirm(self, probe: Probe) -> Probe:
        """Try smaller steps before calling it wrong: the loss may have detail finer than h."""
        finer = probe.line.contradiction(probe.estimate, probe.gap)
        if finer is None:
            return probe._replace(estimate=probe.line.cautious(probe.estimate))
        estimate = probe.line.search(finer.level, self.goal * probe.size)
        return probe._replace(estimate=estimate, stable=False)

    def _probe(self, weights: Array, entry: int | None, size: float) -> Probe:
        line = Line(self.objective, self.name, weights * self.scales)
        claimed = float(self.effects @ weights)
        size = max(size, abs(claimed))
        # A gradient of zero has no size to aim by, so a first look at the slope supplies one.
        first = line.estimate(self.level)
        seen = abs(first.slope) if first.saw_slope else 0
        estimate = line.search(self.level, self.goal * max(size, seen))
        return Probe(line, entry, claimed, estimate, self.allowance * size, size)
