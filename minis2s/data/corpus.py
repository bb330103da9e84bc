"""Pairs of text, with an account of every row: it gave a pair, or it was skipped for a reason."""

import re
import shlex
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

from minis2s.data.vocabulary import normalize
from minis2s.errors import InputError

MAX_CHARACTERS = 20_000  # of one side of a pair
MOST_SHOWN = 10  # lines or columns, in one message
CHARACTERS_SHOWN = 30  # of a cell or a token, in a message
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # UTF-16 read as UTF-8; or bytes that did not decode

# What became of some rows. A harmless outcome gets a note, and any other gets a warning.
BLANK, TITLE, HEADER = "blank row(s)", "title row(s)", "header row(s)"
BLANK_SIDE = "pair(s) with a blank side"
OTHER_COLUMNS = "pair(s) without their other columns"
AROUND_GROUPS = "pair(s) without what --pattern matches outside its groups"
BLANK_ADDITION = "pair(s) with a blank column after a + of --columns"
HARMLESS = BLANK, TITLE, HEADER, OTHER_COLUMNS, AROUND_GROUPS, BLANK_ADDITION

Pair = tuple[str, str]  # source, target
Outcome = tuple[int, Pair | str]  # a row's line, and its pair or the reason why it has none


class TrainingFile(NamedTuple):
    """What a model remembers of its training file, so that it can read later files alike."""

    given: Mapping[str, Any] = {}  # the options that read it, other than the defaults
    kind: str = ""  # the format that its name suggested
    format: str | None = None  # the format that it had
    names: Sequence[str] | None = None  # of the source's and the target's column; empty if unnamed
    width: int = 0  # its number of columns
    in_order: bool = True  # whether the source stood before the target

    @classmethod
    def of_run(cls, record: Mapping[str, Any]) -> "TrainingFile | None":
        """An earlier run recorded how its file was read, but not which options the user gave."""
        reading = record["training"].get("reading", {})
        given = {name: reading[name] for name in ("encoding", "pattern") if reading.get(name)}
        if reading.get("header"):
            return cls(given, names=reading["columns"])
        if columns := reading.get("columns"):
            return cls(given | {"columns": columns}, names=[], in_order=columns == ["1", "2"])
        return None


class Corpus(NamedTuple):
    pairs: list[Pair]
    name: str
    lines: Sequence[int]  # each pair's line number
    unit: str = "line"  # what `lines` count: "record" in a JSON array, or in a list
    skipped: Mapping[str, Sequence[int]] = {}  # for each reason, the lines that gave no pair
    flaws: Mapping[str, tuple[str, Sequence[int]]] = {}  # of pairs: the first text, and the lines
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    reading: Mapping[str, Any] = {}  # the options that read its file in this way, with no guess
    file: TrainingFile | None = None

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
            kind.append(f"{self.name}: {verb} {self._count(reason, lines)}")
        for flaw, (text, lines) in self.flaws.items():
            kind, first = notes if flaw in HARMLESS else warnings, text[:CHARACTERS_SHOWN]
            kind.append(f"{self.name}: took {self._count(flaw, lines)}. The first has {first!r}")
        return notes, warnings

    def _count(self, what: str, lines: Sequence[int]) -> str:
        rows = f"{len(lines):,} {what}, on {self.unit}(s) {listed(lines)}"
        return rows.replace("(s)", "s" if len(lines) > 1 else "")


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


def as_typed(*words: object) -> str:
    """Arguments that can be pasted into a shell. To Windows' cmd.exe, ' is an ordinary mark."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(w if re.fullmatch(r"[\w.:/\\+-]+", w) else f'"{w}"' for w in map(str, words))
