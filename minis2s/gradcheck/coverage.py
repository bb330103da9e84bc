"""Which probes a tensor gets: every entry, or random directions and then a search for a fault."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from minis2s.gradcheck.probes import RESOLUTION, Probe, Prober

Key = TypeVar("Key")

DIRECTIONS = 3  # errors in several entries may cancel along one direction, but hardly along three
BISECTION_PROBES = 48  # for the rows, and as many again for an entry in them
# If the loss is not differentiable along a direction, this many entries can be checked one by one.
AFFORDABLE_ENTRIES = 2048
SAMPLED_ENTRIES = 24  # of a larger tensor


class Findings(NamedTuple):
    covering: list[Probe]  # between them, these move every entry
    culprit: Probe | None  # the worst probe that is wrong, and confirmed at shorter steps
    wrong_rows: list[int]
    other_rows_pass: bool
    coverage: str


def examine(prober: Prober, max_entries: int) -> Findings:
    if prober.grad.size <= max(max_entries, 1):
        return _each_entry(prober)
    return _directions(prober)


def _each_entry(prober: Prober) -> Findings:
    probes = [prober.entry(index) for index in range(prober.grad.size)]
    _hold_lone_entry_to_its_own_size(prober, probes)
    culprit = _confirmed(prober, probes)
    width = _row_width(prober)
    rows = sorted({index // width for index, probe in enumerate(probes) if probe.wrong})
    rest_pass = all(p.right for index, p in enumerate(probes) if index // width not in rows)
    return Findings(probes, culprit, rows, rest_pass, f"each of {len(probes):,} entries")


def _hold_lone_entry_to_its_own_size(prober: Prober, probes: list[Probe]) -> None:
    """An approximation touches many entries. If only one differs, being small is no excuse."""
    differing = [index for index, probe in enumerate(probes) if probe.differs]
    if len(differing) == 1:
        lone = probes[differing[0]]
        allowed = max(RESOLUTION, prober.rtol) * abs(lone.claimed)
        probes[differing[0]] = lone._replace(negligible=min(lone.negligible, allowed))


def _directions(prober: Prober) -> Findings:
    count, width = prober.grad.size, _row_width(prober)
    probes = [prober.group(0, count, aligned=k == 0) for k in range(DIRECTIONS)]
    coverage = f"all {count:,} entries, {DIRECTIONS} directions"
    culprit = _confirmed(prober, probes)
    if culprit is None and not any(_suspect(probe) for probe in probes):
        return Findings(probes, None, [], False, coverage)

    if count <= AFFORDABLE_ENTRIES and any(_has_no_slope(probe) for probe in probes):
        return _each_entry(prober)

    row_search = _Bisection(prober, width)
    rows = dict(row_search.suspects(0, count // width))
    entries = _entries_in(prober, rows) if width > 1 else list(rows.values())
    if not any(probe.wrong for probe in entries):
        largest = int(np.abs(prober.effects).argmax())
        sample = prober.rng.permutation(count)[:SAMPLED_ENTRIES].tolist()
        entries += [prober.entry(index) for index in (largest, *sample)]

    kinks = [probe for probe in probes + entries if probe.estimate.at_kink]
    # Kinks can cancel along a direction and so fake a fault. Among them, only an entry is proof.
    culprit = _confirmed(prober, entries) or (None if kinks else culprit)
    wrong_rows = sorted(row for row, probe in rows.items() if probe.wrong)
    complete = row_search.complete and len(wrong_rows) == len(rows)
    return Findings(probes + kinks[:1], culprit, wrong_rows, complete, coverage)


def _entries_in(prober: Prober, rows: dict[int, Probe]) -> list[Probe]:
    """The suspect entries of these rows, worst row first, up to the first entry that is wrong."""
    width = _row_width(prober)
    search = _Bisection(prober, 1)
    entries = []
    for row in _worst_first(rows):
        for _, probe in search.suspects(row * width, (row + 1) * width):
            entries.append(probe)
            if probe.wrong:
                return entries
    return entries


class _Bisection:
    """A search over units of `width` entries, the worse half first, on a budget of probes."""

    def __init__(self, prober: Prober, width: int) -> None:
        self.prober = prober
        self.width = width
        self.budget = BISECTION_PROBES
        self.complete = True  # every unit that was not yielded has been shown right

    def suspects(self, start: int, end: int) -> Iterator[tuple[int, Probe]]:
        if self.budget <= 0:
            self.complete = False
            return
        middle = (start + end) // 2
        halves = [(a, b) for a, b in ((start, middle), (middle, end)) if a < b]
        self.budget -= len(halves)
        probes = {(a, b): self.prober.group(a * self.width, b * self.width) for a, b in halves}
        for a, b in _worst_first(probes):
            if not _suspect(probes[a, b]):
                self.complete &= probes[a, b].right
            elif b - a == 1:
                yield a, probes[a, b]
            else:
                yield from self.suspects(a, b)


def _suspect(probe: Probe) -> bool:
    """A gap that is negligible for a whole group may be large for one entry in it."""
    return probe.differs or _has_no_slope(probe)


def _has_no_slope(probe: Probe) -> bool:
    """The loss is not differentiable here, perhaps in one entry that a smaller group leaves out."""
    rough = probe.estimate.at_kink or not np.isfinite(probe.tolerance)
    return rough and not probe.right and not probe.wrong


def _worst_first(probes: dict[Key, Probe]) -> list[Key]:
    return sorted(probes, key=lambda key: (not probes[key].wrong, -probes[key].gap))


def _confirmed(prober: Prober, probes: list[Probe]) -> Probe | None:
    """The worst of the wrong probes that shorter steps confirm. Others are updated in place."""
    suspects = [k for k, probe in enumerate(probes) if probe.wrong]
    for k in sorted(suspects, key=lambda k: -probes[k].gap):
        probes[k] = prober.confirm(probes[k])
        if probes[k].wrong:
            return probes[k]
    return None


def _row_width(prober: Prober) -> int:
    return prober.grad[0].size if prober.grad.ndim > 1 else 1
