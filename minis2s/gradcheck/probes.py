"""One comparison: the slope that a gradient claims along a direction, against the measured one."""

import math
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.gradcheck.differences import Estimate, Line
from minis2s.gradcheck.noise import CLEAR_NOISE, FLOAT64_EPS_BELOW, precision
from minis2s.gradcheck.objective import Objective, entry_scales
from minis2s.gradcheck.steps import OWN_SCALE, best_estimate, contradiction, with_cautious_error

RESOLUTION = 9e-4  # `ok` rules out an error of 0.1% of the gradient's size
MARGIN = 3  # `wrong` is this many times what the errors of both sides can explain
KINK_MARGIN = 20  # several kinks at one point can partly cancel, so their error counts for more
SURELY_LINEAR = -7  # up to this level, a loss that stays still is taken to have no slope

# A search starts near the best step of a well-behaved loss, and stops at this relative error.
FLOAT64_LEVEL, FLOAT32_LEVEL = -13, -4
GOAL = 1e-7
GOAL_ROUNDINGS = 1000  # or at this many roundings, where the precision is too low for that

# The gradient under test is rounded too: by some dozens of roundings, and by more if terms cancel.
GRADIENT_ROUNDINGS = 64
LEAST_GRADIENT_ERROR = 1e-10
# However many entries a direction moves, losing this share of the largest one must still show.
LARGEST_ENTRY_SHARE = 0.1
# One huge entry must not excuse the others' errors: for rtol, it is at most this many of them.
OUTLIER = 10


class Probe(NamedTuple):
    """Slopes are changes of the loss per unit of the direction, which is sized like the entries."""

    line: Line
    entry: int | None  # the flat index, if the direction is a single entry
    claimed: float
    estimate: Estimate
    claimed_error: float  # the rounding in the claimed gradient itself
    size: float  # of the gradient: what an error is large or small against
    negligible: float  # a gap up to this is too small to matter, by rtol
    stable: bool = True  # False if shorter steps gave another slope

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.estimate.slope)

    @property
    def tolerance(self) -> float:
        """The gap that the errors of both sides can explain."""
        return self.estimate.error + self.claimed_error

    @property
    def excess(self) -> float:
        """The part of the gap that is well beyond the tolerance, if positive."""
        margin = KINK_MARGIN if self.estimate.at_kink else MARGIN
        return self.gap - margin * self.tolerance

    @property
    def credible(self) -> bool:
        """A long step over a loss that stays still may have passed over its slope."""
        return self.stable and (self.estimate.level <= SURELY_LINEAR or self.estimate.loss_moved)

    @property
    def differs(self) -> bool:
        return self.credible and self.excess > 0

    @property
    def wrong(self) -> bool:
        return self.credible and self.excess > self.negligible

    @property
    def right(self) -> bool:
        """The two sides agree, and even the largest error that the numbers allow is small."""
        agrees = self.gap <= MARGIN * self.tolerance + self.negligible
        return agrees and self.gap + self.tolerance < RESOLUTION * self.size + self.negligible

    @property
    def zero(self) -> bool:
        """Neither side can be told from zero."""
        largest = max(abs(self.claimed), abs(self.estimate.slope))
        return largest <= self.tolerance < math.inf and not self.estimate.at_kink

    def curvature(self) -> float:
        """How far the loss moves over a quarter of the entries' size, as it does at a minimum."""
        change = self.line.estimate(OWN_SCALE - 2).change
        return change if math.isfinite(change) else self.estimate.change

    def cancels(self) -> bool:
        """Whether long steps changed only the loss's rounding, as shifting all logits does."""
        estimates = self.line.estimates.values()
        long_changes = [estimate.change for estimate in estimates if estimate.level > OWN_SCALE]
        changed = max(long_changes, default=0) > CLEAR_NOISE * self.line.objective.noise
        return changed and not any(estimate.slope_is_clear for estimate in estimates)


class Prober:
    """Makes the probes of one tensor."""

    def __init__(
        self, objective: Objective, name: str, grad: Array, rtol: float, rng: np.random.Generator
    ) -> None:
        self.objective = objective
        self.name = name
        self.rtol = rtol
        self.rng = rng
        self.grad = grad.astype(np.float64)
        self.scales = entry_scales(objective.originals[name])
        self.effects = self.grad.ravel() * self.scales  # on the loss, of one unit of each entry
        sizes = np.abs(self.effects)
        self.largest = float(sizes.max())
        self.typical = float(np.median(sizes[sizes > 0])) if self.largest else 0.0

        eps = max(objective.eps, float(np.finfo(objective.originals[name].dtype).eps))
        self.low_precision = eps >= FLOAT64_EPS_BELOW
        self.level = FLOAT32_LEVEL if self.low_precision else FLOAT64_LEVEL
        self.goal = max(GOAL, GOAL_ROUNDINGS * eps)
        grad_eps = precision(grad) if grad.dtype.kind == "f" else 0
        self.grad_error = max(LEAST_GRADIENT_ERROR, GRADIENT_ROUNDINGS * grad_eps)

    def entry(self, index: int) -> Probe:
        weights = np.zeros(len(self.scales))
        weights[index] = 1
        own = max(abs(float(self.effects[index])), self.typical)
        return self._probe(weights, index, self.largest, min(self.largest, OUTLIER * own))

    def group(self, start: int, end: int, aligned: bool = False) -> Probe:
        """A random direction through all of these flat entries, none of them with a small share.

        `aligned` takes its signs from the gradient, so that a common factor adds up in full.
        """
        if end - start == 1:
            return self.entry(start)
        effects = self.effects[start:end]
        shares = self.rng.uniform(-0.5, 0.5, end - start)
        shares += np.copysign(0.5, shares)  # now from ½ to 1, of either sign
        weights = np.zeros(len(self.scales))
        weights[start:end] = np.where(aligned & (shares * effects < 0), -shares, shares)

        # Dividing by the largest effect keeps the squares from overflowing.
        norm = self.largest * float(np.linalg.norm(effects / (self.largest or 1)))
        norm = max(norm, self.largest)
        size = min(norm, LARGEST_ENTRY_SHARE * self.largest / RESOLUTION)
        return self._probe(weights, None, size, norm)

    def confirm(self, probe: Probe) -> Probe:
        """Try shorter steps before calling it wrong: the loss may have detail finer than h."""
        finer = contradiction(probe.line, probe.estimate, probe.gap)
        if finer is None:
            return probe._replace(estimate=with_cautious_error(probe.line, probe.estimate))
        estimate = best_estimate(probe.line, finer.level, self.goal * probe.size)
        return probe._replace(estimate=estimate, stable=False)

    def _probe(self, weights: Array, entry: int | None, size: float, rtol_of: float) -> Probe:
        line = Line(self.objective, self.name, weights * self.scales)
        claimed = float(self.effects @ weights)
        size = max(size, abs(claimed))

        # A gradient of zero has no size to aim by, so a first look at the slope supplies one.
        first = line.estimate(self.level)
        seen = abs(first.slope) if first.slope_is_clear else 0
        expected = max(size, seen)
        estimate = best_estimate(line, self.level, self.goal * expected)
        if self.objective.has_fine_detail and (finer := contradiction(line, estimate, expected)):
            estimate = best_estimate(line, finer.level, self.goal * expected)
        negligible = self.rtol * max(rtol_of, abs(claimed))
        probe = Probe(line, entry, claimed, estimate, self.grad_error * size, size, negligible)

        # The loss stayed still against the claim. A short step can show that it truly has no slope.
        if probe.excess > 0 and not probe.credible:
            short = probe._replace(estimate=line.estimate(SURELY_LINEAR))
            if short.wrong:
                return short
        return probe
