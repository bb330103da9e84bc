"""Which probes a tensor gets: every entry, or random directions and then a hunt for the fault."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minis2s.gradcheck.probes import Probe, Prober

DIRECTIONS = 3
HUNT_PROBES = 48  # for the rows, and as many again for an entry in them
# Where kinks blind the directions, a tensor up to this size is checked entry by entry after all.
BLINDED_ENTRIES = 2048
SAMPLED_ENTRIES = 24  # of a larger one


class Findings(NamedTuple):
    covering: list[Probe]  # between them, these move every entry
    culprit: Probe | None  # the worst probe that is wrong, and confirmed at smaller steps
    wrong_rows: list[int]
    other_rows_pass: bool
    coverage: str


def examine(prober: Prober, max_entries: int) -> Findings:
    return _each_entry(prober) if prober.grad.size <= max(max_entries, 1) else _directions(prober)


def _each_entry(prober: Prober) -> Findings:
    probes = [prober.entry(index) for index in range(prober.grad.size)]
    culprit = _confirmed(prober, probes)
    width = _row_width(prober)
    rows = sorted({index // width for index, probe in enumerate(probes) if probe.wrong})
    rest_pass = all(p.right for index, p in enumerate(probes) if index // width not in rows)
    return Findings(probes, culprit, rows, rest_pass, f"each of {len(probes):,} entries")


def _directions(prober: Prober) -> Findings:
    count, width = prober.grad.size, _row_width(prober)
    probes = [prober.group(0, count, aligned=k == 0) for k in range(DIRECTIONS)]
    coverage = f"all {count:,} entries, {DIRECTIONS} directions"
    culprit = _confirmed(prober, probes)
    if culprit is None and not any(_suspect(probe) for probe in probes):
        return Findings(probes, None, [], False, coverage)

    if count <= BLINDED_ENTRIES and any(_suspect(probe) and not probe.wrong for probe in probes):
        return _each_entry(prober)

    row_hunt = _Hunt(prober, width)
    rows = dict(row_hunt.search(0, count // width))
    entries = list(rows.values())
    if width > 1:
        entry_hunt = _Hunt(prober, 1)
        ranked = sorted(rows, key=lambda row: (not rows[row].wrong, -rows[row].gap))
        found = (p for row in ranked for _, p in entry_hunt.search(row * width, (row + 1) * width))
        entries = _up_to_first_wrong(found)
    if not any(probe.wrong for probe in entries):
        sample = prober.rng.permutation(count)[:SAMPLED_ENTRIES].tolist()
        entries += map(prober.entry, [int(np.abs(prober.effects).argmax()), *sample])

    kinks = [probe for probe in probes + entries if probe.estimate.kinked]
    # Kinks can cancel along a direction and so fake a fault. Among them, only an entry is proof.
    culprit = _confirmed(prober, entries) or (None if kinks else culprit)
    wrong_rows = sorted(row for row, probe in rows.items() if probe.wrong)
    complete = row_hunt.complete and len(wrong_rows) == len(rows)
    return Findings(probes + kinks[:1], culprit, wrong_rows, complete, coverage)


class _Hunt:
    """Bisection over units of `width` entries, the worse half first, on a budget of probes."""

    def __init__(self, prober: Prober, width: int) -> None:
        self.prober = prober
        self.width = width
        self.budget = HUNT_PROBES
        self.complete = True  # every unit that was not yielded has been shown right

    def search(self, start: int, end: int) -> Iterator[tuple[int, Probe]]:
        if self.budget <= 0:
            self.complete = False
            return
        middle = (start + end) // 2
        halves = [(a, b) for a, b in ((start, middle), (middle, end)) if a < b]
        self.budget -= len(halves)
        probes = {(a, b): self.prober.group(a * self.width, b * self.width) for a, b in halves}
        for a, b in sorted(halves, key=lambda half: (not probes[half].wrong, -probes[half].gap)):
            if not _suspect(probes[a, b]):
                self.complete &= probes[a, b].right
            elif b - a == 1:
                yield a, probes[a, b]
            else:
                yield from self.search(a, b)


def _suspect(probe: Probe) -> bool:
    """Wrong, or blinded by some entry that a smaller group could leave out."""
    blinded = probe.estimate.kinked or not np.isfinite(probe.tolerance)
    return probe.wrong or (blinded and not probe.right)


def _confirmed(prober: Prober, probes: list[Probe]) -> Probe | None:
    """The worst of the wrong probes that smaller steps bear out. Others are updated in place."""
    suspects = [k for k, probe in enumerate(probes) if probe.wrong]
    for k in sorted(suspects, key=lambda k: -probes[k].gap):
        probes[k] = prober.confirm(probes[k])
        if probes[k].wrong:
            return probes[k]
    return None


def _up_to_first_wrong(probes: Iterator[Probe]) -> list[Probe]:
    taken = []
    for probe in probes:
        taken.append(probe)
        if probe.wrong:
            break
    return taken


def _row_width(prober: Prober) -> int:
    return prober.grad[0].size if prober.grad.ndim > 1 else 1
