"""The slope of the loss along one direction, with an estimate of its own error.

With f(t) = loss(x + t · direction), the central difference is D(h) = (f(h) − f(−h)) / 2h. It errs
by truncation, which grows as h², and by rounding, which grows as 1 / h. Both are estimated from the
steps h, 2h and 4h, and h = 2^level is moved to where their sum is small.
"""

import math
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.gradcheck.objective import Objective

LOWEST, HIGHEST = -64, 64  # levels that a search may reach
OWN_SCALE = -2  # at this level the longest step, 4h, is as large as the entries themselves
SURELY_LINEAR = -7  # up to this level, a loss that stays still is taken to have no slope
SIGMAS = 4  # standard deviations of rounding noise that count as the rounding error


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
    def kinked(self) -> bool:
        return self.kink > 4 * (self.truncation + self.rounding)

    @property
    def saw_movement(self) -> bool:
        return self.change > 30 * self.error * 2.0**self.level

    @property
    def saw_slope(self) -> bool:
        return abs(self.slope) > 10 * self.error

    def contradicts(self, other: "Estimate") -> bool:
        return abs(self.slope - other.slope) > 2 * (self.error + other.error)


class Line:
    """One tensor moved along one flat direction. Each step is evaluated at most once."""

    def __init__(self, objective: Objective, name: str, direction: Array) -> None:
        self.objective = objective
        self.directions = {name: direction}
        self.estimates: dict[int, Estimate] = {}
        self._changes: dict[int, tuple[float, float]] = {}

        # x + h · direction is itself rounded. This is by how much, as an error in h.
        original, moved = objective.originals[name], np.flatnonzero(direction)
        sizes = np.nan_to_num(np.abs(original.ravel()[moved] / direction[moved]), posinf=0)
        self.step_error = float(np.finfo(original.dtype).eps) * float(sizes.max()) / 4

    def changes(self, level: int) -> tuple[float, float]:
        """f(h) − f(0) and f(−h) − f(0)."""
        if level not in self._changes:
            h, at, value = 2.0**level, self.objective.at, self.objective.value
            self._changes[level] = at(self.directions, h) - value, at(self.directions, -h) - value
        return self._changes[level]

    def estimate(self, level: int) -> Estimate:
        if level not in self.estimates:
            self.estimates[level] = self._estimate(level)
        return self.estimates[level]

    def _estimate(self, level: int) -> Estimate:
        h = 2.0**level
        pairs = {k: self.changes(level + shift) for shift, k in enumerate((1, 2, 4))}
        if not all(math.isfinite(up - down) for up, down in pairs.values()):
            return Estimate(level, math.nan, math.inf, 0, 0, math.inf)
        d1, d2, d4 = ((up - down) / (2 * k * h) for k, (up, down) in pairs.items())
        e1, e2, e4 = ((up + down) / (k * h) for k, (up, down) in pairs.items())

        # D(h) = f' + a h² + …, so (4 D(h) − D(2h)) / 3 is free of the h² term (Richardson).
        slope, coarser = (4 * d1 - d2) / 3, (4 * d2 - d4) / 3
        truncation = abs(slope - coarser) / 2  # 1/15 would do for a smooth loss, but not all are
        # The right slope less the left one is jump + b h + c h³ + …; this cancels b and c.
        jump = (16 * e1 - 10 * e2 + e4) / 7

        change = max(abs(side) for pair in pairs.values() for side in pair)
        steepest = change / (4 * h)
        noise = self.objective.noise + self.objective.eps * change / 3 + self.step_error * steepest
        rounding = SIGMAS * noise / h
        if truncation > steepest / 100 + rounding:
            truncation = math.inf
        kink = max(0.0, abs(jump) / 2 - rounding)
        return Estimate(level, slope, truncation, rounding, kink, change)

    def search(self, level: int, goal: float) -> Estimate:
        """From this level, move the step until the error is within `goal` or stops falling."""
        best = self.estimate(level)
        for stride in (8, 1) if best.error > 256 * goal else (1,):
            best = self._grow(self._shrink(best, stride, goal), stride, goal)
        return best

    def _shrink(self, best: Estimate, stride: int, goal: float) -> Estimate:
        last = best
        while best.error > goal and last.rounding * 2**stride < best.error and last.level > LOWEST:
            last = self.estimate(last.level - stride)
            # A kink is left behind only if the error drops; rounding can also just drown it.
            gain = 4 if best.kinked else 1
            if gain * last.error < best.error or last.contradicts(best):  # the shorter is the truer
                best = last
        return best

    def _grow(self, best: Estimate, stride: int, goal: float) -> Estimate:
        last = best
        while best.error > goal and last.level < HIGHEST:
            if not last.truncation + last.kink < max(best.error, 3 * last.rounding):
                break
            last = self.estimate(last.level + stride)
            if last.contradicts(best):
                break
            # Far from the point, a loss that stays still tells nothing: sin(t) / t is small too.
            if last.level <= OWN_SCALE or last.saw_slope:
                best = min(best, last, key=lambda estimate: estimate.error)
            elif stride == 1:
                break
        return best

    def cautious(self, estimate: Estimate) -> Estimate:
        """The estimate with an error that also fits the steps around it.

        A search picks the level whose error looks least. Among many small kinks, that can be luck.
        """
        doubts = [estimate.truncation]
        for shift in (-3, -2, -1, 1):
            other = self.estimate(estimate.level + shift)
            apart = abs(other.slope - estimate.slope)
            if shift < 0:
                doubts += [apart - other.rounding / 2, other.kink - other.rounding]
            elif math.isfinite(apart):
                doubts += [apart / 2, other.kink / 2]
        return estimate._replace(truncation=max(doubts))

    def contradiction(self, estimate: Estimate, size: float) -> Estimate | None:
        """An estimate from a smaller step that disagrees, among those that could see `size`."""
        last = estimate
        while last.rounding * 64 < size and last.level > LOWEST:
            last = self.estimate(last.level - 6)
            if last.contradicts(estimate):
                return last
        return None
