"""The slope of the loss along one direction, with an estimate of its own error.

With f(t) = loss(x + t · direction), the central difference is D(h) = (f(h) − f(−h)) / 2h. It errs
by truncation, which grows as h², and by rounding, which grows as 1 / h. Both are estimated from the
steps h, 2h and 4h. Steps are powers of two, h = 2^level. `best_estimate` chooses a level that is
long enough to escape rounding, and short enough to escape curvature.

Rounding depends on the noise in the loss. To measure it, the loss is sampled along a line so short
that a cubic should fit it. What is left over, the scatter, is noise, unless the loss has real
detail finer than the line.
"""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, Snapshot, array_module

REPEATS = 2  # further calls at the original point, to see whether the loss is deterministic
SAMPLES = 14  # the cubic uses up four, and ten are left to measure the scatter
FLOAT64_EPS_BELOW = 1e-10  # lies between the machine epsilons of float32 and float64

# The lengths of the line, as shares of each entry's size.
SPAN = 2.0**-17  # 64 roundings of float32, so that its noise shows too
CLOSE_SPAN = 2.0**-34  # float32 stands still over this, and a fine ripple looks smooth
CLOSEST_SPAN = 2.0**-42  # a thousand roundings of float64: nothing finer can be seen
LONGEST_SPAN = 1 / 16  # beyond this a cubic no longer fits an ordinary loss

# The most scatter that each precision explains, as a share of the loss: hundreds of roundings.
FLOAT64_SCATTER = 1e-13
FLOAT32_SCATTER = 1e-5

# A jump stays whole while the line is halved this often, to below the rounding of float64.
HALVINGS = 40
CLEAR_NOISE = 8  # a change of this many standard deviations is more than noise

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


def entry_scales(tensor: Array) -> Array:
    """The unit that steps are measured in: an entry's size, or the tensor's typical one if more."""
    sizes = np.abs(np.nan_to_num(tensor.astype(np.float64).ravel(), posinf=0, neginf=0))
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return np.maximum(sizes, typical)


class Objective:
    """Tensors are nudged in place, since a loss may well reach them through a model of its own."""

    def __init__(self, loss: Callable[[Any], Any], params: Mapping[str, Array]) -> None:
        self.loss = loss
        self.params = params
        self.snapshot = Snapshot(params)
        self.originals = self.snapshot.originals
        self.tensors_eps = max(float(np.finfo(x.dtype).eps) for x in self.originals.values())
        self.overwritten: list[str] = []  # the tensors that the loss itself writes into

        # These are measured by `measure_value` and `measure_noise`.
        self.value = math.nan  # at the original point
        self.spread = 0.0  # how much that value changes from call to call
        self.eps = 0.0  # of the arithmetic that makes the value
        self.noise = 0.0  # the standard deviation of the rounding error in one value
        self.has_fine_detail = False  # such as a ripple, which the usual step passes over

    def at(self, directions: Mapping[str, Array], step: float) -> float:
        """The loss with `step · direction` added to each of these tensors. Directions are flat."""
        try:
            for name, direction in directions.items():
                original = self.originals[name]
                self._write(name, original + step * direction.reshape(original.shape))
            return float(self.loss(self.params).item())
        except (OverflowError, np.linalg.LinAlgError):
            if not directions:
                raise
            return math.nan  # the step left the loss's domain
        finally:
            for name in (*directions, *self.overwritten):
                self._write(name, self.originals[name])

    def measure_value(self) -> None:
        """Call the loss several times here, and elsewhere in between, to see if it varies."""
        values, rng = [self.at({}, 0)], np.random.default_rng(0)
        self.overwritten = self.snapshot.changed()
        self.snapshot.restore()
        for _ in range(REPEATS):
            self.at(_directions(self, rng), self.tensors_eps**0.25)  # about as far as a usual step
            values.append(self.at({}, 0))
        self.value, self.spread = values[0], float(np.ptp(values))

    def noise_of(self, value: float) -> float:
        """The standard deviation of one rounding: that of a uniform error of width eps · value."""
        return self.eps * abs(value) / 3  # 3 is √12, rounded to the safe side

    def _write(self, name: str, values: Array) -> None:
        tensor = self.params[name]
        tensor[...] = array_module(tensor).asarray(values, dtype=tensor.dtype)


def precision(values: Array) -> float:
    """The machine epsilon that these values were computed with, whatever type they are kept in."""
    with np.errstate(over="ignore"):
        fits_float32 = values.dtype.itemsize > 4 and (values.astype(np.float32) == values).all()
    return float(np.finfo(np.float32 if fits_float32 else values.dtype).eps)


def measure_noise(objective: Objective, rng: np.random.Generator, should_move: bool) -> Objective:
    """Measure `eps`, `noise` and `has_fine_detail`. Return a copy with the noise between jumps."""
    directions, tensors_eps = _directions(objective, rng), objective.tensors_eps
    size = abs(objective.value)

    span = max(SPAN, 64 * tensors_eps)  # float16 needs a longer line to be rounded 64 times
    values, scatter = _sample(objective, directions, span, rng)
    close_scatter = math.inf
    if tensors_eps < FLOAT64_EPS_BELOW and not scatter <= FLOAT64_SCATTER * size:
        # Either float32 is at work somewhere, or the loss bends sharply. Look more closely.
        close_values, close_scatter = _look_closely(objective, directions, rng)
        if math.isfinite(close_scatter):
            objective.has_fine_detail = _is_smooth(objective, directions, scatter, close_scatter)
            if objective.has_fine_detail or not scatter <= FLOAT32_SCATTER * size:
                values, scatter = close_values, close_scatter

    # A loss that takes fewer values than a cubic has coefficients moves in coarse jumps, if at all.
    while should_move and len(set(values)) < 4 and span < LONGEST_SPAN:
        span *= 16
        values, scatter = _sample(objective, directions, span, rng)

    objective.eps = precision(np.array([objective.value, *values]))
    least = objective.noise_of(objective.value)
    objective.noise = max(least, scatter) if math.isfinite(scatter) else least
    between_jumps = copy.copy(objective)
    between_jumps.noise = max(least, close_scatter)
    return between_jumps


def _directions(objective: Objective, rng: np.random.Generator) -> dict[str, Array]:
    """Each entry moves by a random share of its own size, so that none changes its sign."""
    directions = {}
    for name, tensor in objective.originals.items():
        sizes = np.nan_to_num(tensor.astype(np.float64).ravel(), posinf=0, neginf=0)
        sizes = np.where(sizes == 0, entry_scales(tensor), sizes)
        directions[name] = sizes * rng.uniform(-1, 1, len(sizes))
    return directions


def _sample(
    objective: Objective, directions: Mapping[str, Array], span: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """The loss's values along the line, and their scatter around a cubic."""
    # Evenly spaced points could fall in step with the rounding, and hide it.
    t = (np.arange(SAMPLES) + rng.uniform(0.2, 1, SAMPLES)) / SAMPLES
    values = np.array([objective.at(directions, span * point) for point in t.tolist()])
    if not np.isfinite(values).all():
        return values[np.isfinite(values)], math.inf
    changes = values - values[0]
    residuals = changes - np.polyval(np.polyfit(t, changes, 3), t)
    return values, math.hypot(*residuals) / math.sqrt(SAMPLES - 4)


def _look_closely(
    objective: Objective, directions: Mapping[str, Array], rng: np.random.Generator
) -> tuple[Array, float]:
    """The values and scatter of a much shorter line. The scatter is infinite if nothing moves."""
    values, scatter = np.empty(0), math.inf
    for span in (CLOSE_SPAN, CLOSEST_SPAN):
        closer_values, closer_scatter = _sample(objective, directions, span, rng)
        if len(set(closer_values)) <= SAMPLES // 2:
            break
        if CLEAR_NOISE * closer_scatter < scatter:
            values, scatter = closer_values, closer_scatter
        if scatter <= FLOAT64_SCATTER * abs(objective.value):
            break
    return values, scatter


def _is_smooth(
    objective: Objective, directions: Mapping[str, Array], scatter: float, close_scatter: float
) -> bool:
    """Whether the scatter is a ripple. Bisection looks for a jump, which rounding would make."""
    close_noise = max(close_scatter, np.finfo(float).eps * abs(objective.value))
    if not 2 * CLEAR_NOISE * close_noise < scatter:
        return False  # a jump could not be told from the noise
    slope = (objective.at(directions, CLOSE_SPAN) - objective.value) / CLOSE_SPAN

    def departure(t: float) -> float:
        return objective.at(directions, t) - objective.value - slope * t

    start, end = 0.0, SPAN
    at_start, at_end = 0.0, departure(end)
    for _ in range(HALVINGS):
        middle = (start + end) / 2
        at_middle = departure(middle)
        if abs(at_middle - at_start) > abs(at_end - at_middle):
            end, at_end = middle, at_middle
        else:
            start, at_start = middle, at_middle
    return bool(abs(at_end - at_start) < CLEAR_NOISE * close_noise)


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
        self.levels: set[int] = set()  # those that have been estimated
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
        self.levels.add(level)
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
        """Among many kinks a small error can be luck, so let it fit the neighbouring steps too."""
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
