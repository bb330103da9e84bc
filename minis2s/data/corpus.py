"""Pairs of text, and where each came from."""

from array import array
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

Pair = tuple[str, str]  # source, target


class Corpus(NamedTuple):
    pairs: list[Pair]
    name: str
    lines: Sequence[int]  # each pair's line number
    notes: tuple[str, ...] = ()  # for the user to see: above all, what was left out

    def select(self, chosen: Sequence[bool]) -> "Corpus":
        lines = array("q", compress(self.lines, chosen))
        return self._replace(pairs=list(compress(self.pairs, chosen)), lines=lines)


def dropped_note(name: str, reason: str, lines: Sequence[int]) -> str:
    plural = "s" * (len(lines) > 1)
    first = ", ".join(map(str, lines[:5])) + (", ..." if lines[5:] else "")
    return f"{name}: dropped {len(lines):,} pair{plural} {reason}, on line{plural} {first}"
