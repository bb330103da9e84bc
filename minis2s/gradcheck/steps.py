"""Choose the step h = 2^level: long enough to escape rounding, short enough to escape curvature."""

import math

from minis2s.gradcheck.differences import Estimate, Line

LOWEST, HIGHEST = -64, 64  # levels that a search may reach
OWN_SCALE = -2  # at this level the longest step, 4h, is as large as the entries themselves
LEAP = 8  # levels that a search moves at once while it is far from its goal
# Rounding can drown a kink without the step having left it. A real escape cuts the error this much.
KINK_ESCAPED = 4
# Truncation below this many times the rounding error may itself be rounding: the search goes on.
MAYBE_ROUNDING = 3
SHORTER = 6  # levels between the steps that look for detail finer than the chosen step


def best_estimate(line: Line, level: int, goal: float) -> Estimate:
    """From this level, move the step until the error is within `goal` or stops falling."""
    best = line.estimate(level)
    far_from_goal = best.error > 2**LEAP * goal
    for stride in (LEAP, 1) if far_from_goal else (1,):
        best = _shorten(line, best, stride, goal)
        best = _lengthen(line, best, stride, goal)
    return best


def _shorten(line: Line, best: Estimate, stride: int, goal: float) -> Estimate:
    last = best
    while best.error > goal and last.level > LOWEST:
        next_rounding = last.rounding * 2**stride
        if not next_rounding < best.error:
            break
        last = line.estimate(last.level - stride)
        needed_gain = KINK_ESCAPED if best.at_kink else 1
        # Where two steps conflict, the shorter one is nearer to the derivative.
        if needed_gain * last.error < best.error or last.contradicts(best):
            best = last
    return best


def _lengthen(line: Line, best: Estimate, stride: int, goal: float) -> Estimate:
    last = best
    while best.error > goal and last.level < HIGHEST:
        growing_errors = last.truncation + last.kink
        if not growing_errors < max(best.error, MAYBE_ROUNDING * last.rounding):
            break
        last = line.estimate(last.level + stride)
        if last.contradicts(best):
            break
        # Far from the point, a loss that stays still tells nothing: sin(t) / t is small too.
        if last.level <= OWN_SCALE or last.slope_is_clear:
            best = min(best, last, key=lambda estimate: estimate.error)
        elif stride == 1:
            break
    return best


def with_cautious_error(line: Line, estimate: Estimate) -> Estimate:
    """The estimate with an error that also fits three shorter steps and one longer step.

    A search picks the level whose error looks least. Among many small kinks, that can be luck.
    """
    errors = [estimate.truncation]
    for level in range(estimate.level - 3, estimate.level):
        shorter = line.estimate(level)  # what its own rounding explains does not count
        errors.append(abs(shorter.slope - estimate.slope) - shorter.rounding / 2)
        errors.append(shorter.kink - shorter.rounding)
    longer = line.estimate(estimate.level + 1)  # twice the step has at least twice the error
    if math.isfinite(longer.slope):
        errors.append(abs(longer.slope - estimate.slope) / 2)
        errors.append(longer.kink / 2)
    return estimate._replace(truncation=max(errors))


def contradiction(line: Line, estimate: Estimate, size: float) -> Estimate | None:
    """An estimate from a shorter step that disagrees, among those with rounding below `size`."""
    last = estimate
    while last.rounding * 2**SHORTER < size and last.level > LOWEST:
        last = line.estimate(last.level - SHORTER)
        if last.contradicts(estimate):
            return last
    return None
