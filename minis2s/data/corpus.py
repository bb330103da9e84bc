"""Pairs of text, with an account of every row: it gave a pair, or it was skipped for a reason."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

from minis2s.data.vocabulary import normalize
from minis2s.errors import InputError

MAX_CHARACTERS = 20_000  # of one side of a pair
MOST_SHOWN = 10  # lines or columns, in one message
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # UTF-16 read as UTF-8; or bytes that did not decode

# Why a row gives no pair. The first three lose nothing, and any other reason gets a warning.
BLANK, TITLE, HEADER = HARMLESS = "blank row(s)", "title row(s)", "header row(s)"
BLANK_SIDE = "pair(s) with a blank side"

Pair = tuple[str, str]  # source, target
Outcome = tuple[int, Pair | str]  # a row's line, and its pair or the reason why it has none


class Corpus(NamedTuple):
    pairs: list[Pair]
    name: str
    lines: Sequence[int]  # each pair's line number
    unit: str = "line"  # what `lines` count: "record" in a JSON array, or in a list
    skipped: Mapping[str, Sequence[int]] = {}  # for each reason, the lines that gave no pair
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    reading: Mapping[str, Any] = {}  # the options that read its file in this way, with no guess

    def sources(self) -> list[str]:
        return [source for source, _ in self.pairs]

    def targets(self) -> list[str]:
        return [target for _, target in self.pairs]

    def select(self, chosen: Sequence[bool]) -> "Corpus":
        lines = array("q", compress(self.lines, chosen))
        return self._replace(pairs=list(compress(self.pairs, chosen)), lines=lines)

    def messages(self) -> tuple[list[str], list[str]]:
        """Return (notes on how the file was read, warnings of all that was lost)."""
        notes, warnings = list(self.notes), list(self.warnings)
        for reason, lines in self.skipped.items():
            kind, verb = (notes, "skipped") if reason in HARMLESS else (warnings, "dropped")
            rows = f"{len(lines):,} {reason}, on {self.unit}(s) {listed(lines)}"
            kind.append(f"{self.name}: {verb} " + rows.replace("(s)", "s" if lines[1:] else ""))
        return notes, warnings


def collect_pairs(rows: Iterable[Outcome], name: str, unit: str = "line") -> Corpus:
    """The rows of every reader end here, and each is counted once."""
    pairs, lines, skipped = [], array("q"), defaultdict(list)
    for line, row in rows:
        if isinstance(row, str):
            skipped[row].append(line)
            continue
        source, target = map(normalize, row)
        if max(len(source), len(target)) > MAX_CHARACTERS:
            skipped[f"pair(s) with a side of over {MAX_CHARACTERS:,} characters"].append(line)
        elif not (source and target):
            skipped[BLANK_SIDE if source or target else BLANK].append(line)
        else:
            pairs.append((source, target))
            lines.append(line)
    corpus = Corpus(pairs, name, lines, unit, dict(skipped))
    if not pairs:
        problem = f"found no pair of a source and a target in {name}"
        raise InputError("; ".join([problem, *chain(*corpus.messages())]))
    return corpus


def listed(items: Sequence[object]) -> str:
    more = ", ..." if len(items) > MOST_SHOWN else ""
    return ", ".join(map(str, items[:MOST_SHOWN])) + more
