"""The slope of the loss along one direction, with an estimate of its own error.

With f(t) = loss(x + t · direction), the central difference is D(h) = (f(h) − f(−h)) / 2h. It errs
by truncation, which grows as h², and by rounding, which grows as 1 / h. Both are estimated from the
steps h, 2h and 4h. Steps are powers of two, h = 2^level. `best_estimate` chooses a level that is
long enough to escape rounding, and short enough to escape curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.gradcheck.objective import Objective

# The rounding error is this many standard deviations of the loss's noise, which it seldom exceeds.
SIGMAS = 4
# Estimates that differ by more than this share of the slope are not approaching any limit.
CONVERGED = 0.01
# Curvature also makes the left and right slopes differ. A kink is this many times the other errors.
CLEAR_KINK = 4
# A slope this many times its error has a sure sign and first digit.
CLEAR_SLOPE = 10
# The same for a change of the loss. It is higher, since the change is measured at 4h and not at h.
CLEAR_CHANGE = 30
# Errors are only estimated, so slopes conflict when they are this many times their errors apart.
CONFLICT = 2

LOWEST, HIGHEST = -64, 64  # levels that a search may reach
OWN_SCALE = -2  # at this level the longest step, 4h, is as large as the entries themselves
LEAP = 8  # levels that a search moves at once while it is far from its goal
# Rounding can drown a kink without the step having left it. A real escape cuts the error this much.
KINK_ESCAPED = 4
# Truncation below this many times the rounding error may itself be rounding: the search goes on.
MAYBE_ROUNDING = 3
SHORTER = 6  # levels between the steps that look for detail finer than the chosen step


class Estimate(NamedTuple):
    level: int
    slope: float
    truncation: float  # infinite where the three steps do not converge
    rounding: float
    kink: float  # half the difference between the slopes to the right and to the left
    change: float  # the most that the loss moved at any of the steps

    @property
    def error(self) -> float:
        return self.truncation + self.rounding + self.kink

    @property
    def at_kink(self) -> bool:
        return self.kink > CLEAR_KINK * (self.truncation + self.rounding)

    @property
    def loss_moved(self) -> bool:
        h = 2.0**self.level
        return self.change > CLEAR_CHANGE * self.error * h

    @property
    def slope_is_clear(self) -> bool:
        return abs(self.slope) > CLEAR_SLOPE * self.error

    def contradicts(self, other: "Estimate") -> bool:
        return abs(self.slope - other.slope) > CONFLICT * (self.error + other.error)


class Line:
    """One tensor moved along one flat direction. Each step is evaluated at most once."""

    def __init__(self, objective: Objective, name: str, direction: Array) -> None:
        self.objective = objective
        self.directions = {name: direction}
        self.estimates: dict[int, Estimate] = {}
        self._changes: dict[int, tuple[float, float]] = {}

        # x + h · direction is itself rounded, typically by eps · x / 4. That is an error in h.
        original, moved = objective.originals[name], np.flatnonzero(direction)
        sizes = np.nan_to_num(np.abs(original.ravel()[moved] / direction[moved]), posinf=0)
        self.step_error = float(np.finfo(original.dtype).eps) * float(sizes.max()) / 4

    def changes(self, level: int) -> tuple[float, float]:
        """f(h) − f(0) and f(−h) − f(0)."""
        if level not in self._changes:
            h = 2.0**level
            right = self.objective.at(self.directions, h) - self.objective.value
            left = self.objective.at(self.directions, -h) - self.objective.value
            self._changes[level] = right, left
        return self._changes[level]

    def estimate(self, level: int) -> Estimate:
        if level not in self.estimates:
            self.estimates[level] = self._estimate(level)
        return self.estimates[level]

    def _estimate(self, level: int) -> Estimate:
        h = 2.0**level
        changes = {2.0**k: self.changes(k) for k in (level, level + 1, level + 2)}  # by step
        if not all(math.isfinite(right - left) for right, left in changes.values()):
            return Estimate(level, math.nan, math.inf, 0, 0, math.inf)

        # D(h) = f' + a h² + …, so (4 D(h) − D(2h)) / 3 is free of the h² term (Richardson).
        d1, d2, d4 = ((right - left) / (2 * step) for step, (right, left) in changes.items())
        slope = (4 * d1 - d2) / 3
        coarser_slope = (4 * d2 - d4) / 3
        # For a smooth loss the error is 1/15 of their difference, but not all losses are smooth.
        truncation = abs(slope - coarser_slope) / 2

        # The right slope less the left one is jump + b h + c h³ + …; these weights cancel b and c.
        e1, e2, e4 = ((right + left) / step for step, (right, left) in changes.items())
        jump = (16 * e1 - 10 * e2 + e4) / 7

        # Rounding has three sources: the loss at this point, its change, and the step itself.
        change = max(abs(side) for sides in changes.values() for side in sides)
        steepest = change / (4 * h)
        noise = self.objective.noise + self.objective.noise_of(change) + self.step_error * steepest
        rounding = SIGMAS * noise / h

        if truncation > CONVERGED * steepest + rounding:
            truncation = math.inf
        kink = max(0.0, abs(jump) / 2 - rounding)
        return Estimate(level, slope, truncation, rounding, kink, change)

    def best_estimate(self, level: int, goal: float) -> Estimate:
        """From this level, move the step until the error is within `goal` or stops falling."""
        best = self.estimate(level)
        far_from_goal = best.error > 2**LEAP * goal
        for stride in (LEAP, 1) if far_from_goal else (1,):
            best = self._shorten(best, stride, goal)
            best = self._lengthen(best, stride, goal)
        return best

    def _shorten(self, best: Estimate, stride: int, goal: float) -> Estimate:
        last = best
        while best.error > goal and last.level > LOWEST:
            next_rounding = last.rounding * 2**stride
            if not next_rounding < best.error:
                break
            last = self.estimate(last.level - stride)
            needed_gain = KINK_ESCAPED if best.at_kink else 1
            # Where two steps conflict, the shorter one is nearer to the derivative.
            if needed_gain * last.error < best.error or last.contradicts(best):
                best = last
        return best

    def _lengthen(self, best: Estimate, stride: int, goal: float) -> Estimate:
        last = best
        while best.error > goal and last.level < HIGHEST:
            growing_errors = last.truncation + last.kink
            if not growing_errors < max(best.error, MAYBE_ROUNDING * last.rounding):
                break
            last = self.estimate(last.level + stride)
            if last.contradicts(best):
                break
            # Far from the point, a loss that stays still tells nothing: sin(t) / t is small too.
            if last.level <= OWN_SCALE or last.slope_is_clear:
                best = min(best, last, key=lambda estimate: estimate.error)
            elif stride == 1:
                break
        return best

    def with_cautious_error(self, estimate: Estimate) -> Estimate:
        """The estimate with an error that also fits three shorter steps and one longer step.

        A search picks the level whose error looks least. Among many small kinks, that can be luck.
        """
        errors = [estimate.truncation]
        for level in range(estimate.level - 3, estimate.level):
            shorter = self.estimate(level)  # what its own rounding explains does not count
            errors.append(abs(shorter.slope - estimate.slope) - shorter.rounding / 2)
            errors.append(shorter.kink - shorter.rounding)
        longer = self.estimate(estimate.level + 1)  # twice the step has at least twice the error
        if math.isfinite(longer.slope):
            errors.append(abs(longer.slope - estimate.slope) / 2)
            errors.append(longer.kink / 2)
        return estimate._replace(truncation=max(errors))

    def contradiction(self, estimate: Estimate, size: float) -> Estimate | None:
        """An estimate from a shorter step that disagrees, and whose rounding is below `size`."""
        last = estimate
        while last.rounding * 2**SHORTER < size and last.level > LOWEST:
            last = self.estimate(last.level - SHORTER)
            if last.contradicts(estimate):
                return last
        return None
