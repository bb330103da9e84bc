"""A probe compares the slope that a gradient claims along a direction with the measured slope."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array
from minis2s.gradcheck import differences
from minis2s.gradcheck.differences import CLOSE_SPAN, OWN_SCALE, Estimate, Line, Objective

RESOLUTION = 9e-4  # `ok` rules out an error of 0.1% of the gradient's size
MARGIN = 3  # `wrong` is this many times what the errors of both sides can explain
KINK_MARGIN = 20  # several kinks at one point can partly cancel, so their error counts for more
SURELY_LINEAR = -7  # up to this level, a loss that stays still is taken to have no slope
FLOAT32_JUMP = 2.0**-21  # four roundings of float32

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

DIRECTIONS = 3  # errors in several entries may cancel along one direction, but hardly along three
BISECTION_PROBES = 48  # for the rows, and as many again for an entry in them
# If the loss is not differentiable along a direction, this many entries can be checked one by one.
AFFORDABLE_ENTRIES = 2048
SAMPLED_ENTRIES = 24  # of a larger tensor


class Probe(NamedTuple):
    """Slopes are changes of the loss per unit of the direction, which is sized like the entries."""

    line: Line
    entries: range  # the flat indices of those that the direction moves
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
        estimates = [self.line.estimate(level) for level in self.line.levels]
        long_changes = [estimate.change for estimate in estimates if estimate.level > OWN_SCALE]
        changed = max(long_changes, default=0) > differences.CLEAR_NOISE * self.line.objective.noise
        return changed and not any(estimate.slope_is_clear for estimate in estimates)

    def right_between_jumps(self, shortest: float) -> bool:
        """Whether the shortest steps that floats allow show the claimed slope, as with np.round."""
        objective = self.line.objective
        least = max(shortest, 4 * objective.eps * abs(objective.value) / self.gap)
        first = math.ceil(math.log2(least))
        levels = np.arange(first, first + 3)
        if levels[-1] >= self.estimate.level:
            return False
        changes = np.array([self.line.changes(level) for level in levels.tolist()])
        slopes = changes / np.outer(2.0**levels, [1, -1])  # to the right, and to the left
        agree = np.abs(slopes - self.claimed) < self.gap / 4
        return bool(agree.all(axis=0).any())  # a jump may lie on one side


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
        self.scales = differences.entry_scales(objective.originals[name])
        self.effects = self.grad.ravel() * self.scales  # on the loss, of one unit of each entry
        sizes = np.abs(self.effects)
        self.row_width = grad[0].size if grad.ndim > 1 else 1
        self.largest = float(sizes.max())
        self.typical = float(np.median(sizes[sizes > 0])) if self.largest else 0.0

        self.eps = eps = max(objective.eps, float(np.finfo(objective.originals[name].dtype).eps))
        self.low_precision = eps >= differences.FLOAT64_EPS_BELOW
        self.level = FLOAT32_LEVEL if self.low_precision else FLOAT64_LEVEL
        self.shortest_step = FLOAT32_JUMP if self.low_precision else CLOSE_SPAN
        self.goal = max(GOAL, GOAL_ROUNDINGS * eps)
        grad_eps = differences.precision(grad) if grad.dtype.kind == "f" else 0
        self.grad_error = max(LEAST_GRADIENT_ERROR, GRADIENT_ROUNDINGS * grad_eps)

    def entry(self, index: int) -> Probe:
        own = max(abs(float(self.effects[index])), self.typical)
        rtol_of = min(self.largest, OUTLIER * own)
        return self._probe(range(index, index + 1), 1, self.largest, rtol_of)

    def group(self, entries: range, aligned: bool = False) -> Probe:
        """A random direction through these entries. `aligned` signs let a common factor add up."""
        if len(entries) == 1:
            return self.entry(entries.start)
        effects = self.effects[entries.start : entries.stop]
        shares = self.rng.uniform(-0.5, 0.5, len(entries))
        shares += np.copysign(0.5, shares)  # now from ½ to 1, of either sign
        shares = np.where(aligned & (shares * effects < 0), -shares, shares)

        # Dividing by the largest effect keeps the squares from overflowing.
        norm = self.largest * float(np.linalg.norm(effects / (self.largest or 1)))
        norm = max(norm, self.largest)
        size = min(norm, LARGEST_ENTRY_SHARE * self.largest / RESOLUTION)
        return self._probe(entries, shares, size, norm)

    def _probe(self, entries: range, shares: Array | int, size: float, rtol_of: float) -> Probe:
        weights = np.zeros(len(self.scales))
        weights[entries.start : entries.stop] = shares
        line = Line(self.objective, self.name, weights * self.scales)
        claimed = float(self.effects @ weights)
        size = max(size, abs(claimed))

        # A gradient of zero has no size to aim by, so a first look at the slope supplies one.
        first = line.estimate(self.level)
        seen = abs(first.slope) if first.slope_is_clear else 0
        expected = max(size, seen)
        estimate = line.best_estimate(self.level, self.goal * expected)
        if self.objective.has_fine_detail and (finer := line.contradiction(estimate, expected)):
            estimate = line.best_estimate(finer.level, self.goal * expected)
        negligible = self.rtol * max(rtol_of, abs(claimed))
        probe = Probe(line, entries, claimed, estimate, self.grad_error * size, size, negligible)

        # The loss stayed still against the claim. A short step can show that it truly has no slope.
        if probe.excess > 0 and not probe.credible:
            short = probe._replace(estimate=line.estimate(SURELY_LINEAR))
            if short.wrong:
                return short
        return probe


class Findings(NamedTuple):
    covering: list[Probe]  # between them, these move every entry
    culprit: Probe | None  # the worst probe that is wrong, and confirmed at shorter steps
    pieces: list[Probe]  # these show which rows are wrong, and may leave some entries out
    coverage: str


def examine(prober: Prober, max_entries: int) -> Findings:
    count, width = prober.grad.size, prober.row_width
    if count <= max(max_entries, 1):
        return _each_entry(prober)

    probes = [prober.group(range(count), aligned=k == 0) for k in range(DIRECTIONS)]
    coverage = f"all {count:,} entries, {DIRECTIONS} directions"
    culprit = _confirmed(prober, probes)
    suspects = list(filter(_suspect, probes))
    if not suspects:
        return Findings(probes, None, [], coverage)
    if count <= AFFORDABLE_ENTRIES and any(map(_has_no_slope, probes)):
        return _each_entry(prober)

    # Find the suspect rows, and then their suspect entries, up to the first that is wrong.
    pieces, entries = list(_bisect(prober, suspects[:1], width)), []
    for probe in _bisect(prober, [row for row in pieces if len(row.entries) == width], 1):
        if len(probe.entries) == 1 and _suspect(probe):
            entries.append(probe)
            if probe.wrong and width > 1:  # in a vector, the other entries cost no further probe
                break
    if not any(probe.wrong for probe in entries):
        largest = int(np.abs(prober.effects).argmax())
        sample = prober.rng.permutation(count)[:SAMPLED_ENTRIES].tolist()
        entries += [prober.entry(index) for index in (largest, *sample)]

    kinks = [probe for probe in probes + entries if probe.estimate.at_kink]
    # Kinks can cancel along a direction and so fake a fault. Among them, only an entry is proof.
    culprit = _confirmed(prober, entries) or (None if kinks else culprit)
    decided = [piece for piece in pieces if piece.wrong or not _suspect(piece)]
    return Findings(probes + kinks[:1], culprit, decided, coverage)


def _each_entry(prober: Prober) -> Findings:
    probes = [prober.entry(index) for index in range(prober.grad.size)]
    # An approximation touches many entries. If only one differs, being small is no excuse.
    differing = [index for index, probe in enumerate(probes) if probe.differs]
    if len(differing) == 1:
        lone = probes[differing[0]]
        allowed = max(RESOLUTION, prober.rtol) * abs(lone.claimed)
        probes[differing[0]] = lone._replace(negligible=min(lone.negligible, allowed))

    return Findings(probes, _confirmed(prober, probes), probes, f"each of {len(probes):,} entries")


def _bisect(prober: Prober, probes: list[Probe], width: int) -> Iterator[Probe]:
    """Halve the suspect probes down to `width` entries, the worst first. Yield all the pieces."""
    waiting, budget = sorted(probes, key=_worst_first), BISECTION_PROBES
    while waiting:
        probe = waiting.pop(0)
        if _suspect(probe) and len(probe.entries) > width and budget > 0:
            middle = len(probe.entries) // width // 2 * width  # the start of a row
            halves = prober.group(probe.entries[:middle]), prober.group(probe.entries[middle:])
            waiting = sorted(halves, key=_worst_first) + waiting
            budget -= len(halves)
        else:
            yield probe


def _suspect(probe: Probe) -> bool:
    """A gap that is negligible for a whole group may be large for one entry in it."""
    return probe.differs or _has_no_slope(probe)


def _has_no_slope(probe: Probe) -> bool:
    """The loss is not differentiable here, perhaps in one entry that a smaller group leaves out."""
    rough = probe.estimate.at_kink or not np.isfinite(probe.tolerance)
    return rough and not probe.right and not probe.wrong


def _worst_first(probe: Probe) -> tuple[bool, float]:
    return not probe.wrong, -probe.gap


def _confirmed(prober: Prober, probes: list[Probe]) -> Probe | None:
    """The worst of the wrong probes that shorter steps confirm. Others are updated in place."""
    suspects = [(k, probe) for k, probe in enumerate(probes) if probe.wrong]
    for k, probe in sorted(suspects, key=lambda item: -item[1].gap):
        # The loss may have detail that is finer than the step.
        if finer := probe.line.contradiction(probe.estimate, probe.gap):
            estimate = probe.line.best_estimate(finer.level, prober.goal * probe.size)
            probes[k] = probe._replace(estimate=estimate, stable=False)
        else:
            probes[k] = probe._replace(estimate=probe.line.with_cautious_error(probe.estimate))
        if probes[k].wrong:
            return probes[k]
    return None
