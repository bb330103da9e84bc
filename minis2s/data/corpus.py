"""Pairs of text, and where each came from."""

from array import array
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

Pair = tuple[str, str]  # source, target
LINES_SHOWN = 5


class Corpus(NamedTuple):
    pairs: list[Pair]
    name: str
    lines: Sequence[int]  # each pair's line number
    notes: tuple[str, ...] = ()  # for the user to see: above all, what was left out
    unit: str = "line"  # what `lines` count: "record" in a JSON array, or in a list

    def select(self, chosen: Sequence[bool]) -> "Corpus":
        lines = array("q", compress(self.lines, chosen))
        return self._replace(pairs=list(compress(self.pairs, chosen)), lines=lines)

    def divide(self, chosen: Sequence[bool]) -> tuple["Corpus", "Corpus"]:
        """Return (the other pairs, the chosen pairs)."""
        return self.select([not is_chosen for is_chosen in chosen]), self.select(chosen)

    def sources(self) -> list[str]:
        return [source for source, _ in self.pairs]

    def targets(self) -> list[str]:
        return [target for _, target in self.pairs]


def source_key(source: str) -> str:
    """Sources with the same key count as one, since a model that lower-cases sees them so."""
    return source.lower()


def dropped_note(name: str, reason: str, lines: Sequence[int], unit: str) -> str:
    plural = "s" if len(lines) > 1 else ""
    shown = ", ".join(map(str, lines[:LINES_SHOWN]))
    if len(lines) > LINES_SHOWN:
        shown += ", ..."
    return f"{name}: dropped {len(lines):,} pair{plural} {reason}, on {unit}{plural} {shown}"
