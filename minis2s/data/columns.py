"""Which columns hold the source and the target: one rule, whatever the file's format."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from minis2s.errors import InputError

SOURCE = "source|src|input|original|question|prompt|instruction"
TARGET = "target|tgt|trg|output|translation|translated|reference|answer|completion|response"
TEXT = "text|sentence"
LANGUAGE = (
    "english|german|deutsch|french|spanish|italian|portuguese|dutch|russian|chinese|japanese"
    "|korean|arabic|hindi|en|de|fr|es|it|pt|nl|ru|zh|ja|ko|eng|deu|fra|spa"
)
ABOUT_A_TEXT = re.compile(r"(\b|_)(id|lang|language|locale|url|file|len|length|score)s?\b")
NUMBER = r"[-+\d.,]+(e[-+]\d+)?$"
CREDIT = r".*(CC[- ]?(BY|0)|©|https?://|[Aa]ttribution|[Tt]atoeba)"
NOT_A_SIDE = re.compile(f"{NUMBER}|{CREDIT}")

NumberedRow = tuple[int, Sequence[Any]]  # a line number, and the cells
Chosen = tuple[list[int], list[int]]  # the columns that are joined as the source, and as the target


class Table(NamedTuple):
    names: list[str]  # in lower case, with a dot after an outer key; empty without a header
    width: int
    sample: list[NumberedRow]  # the first rows
    rest: Iterable[NumberedRow]
    unit: str = "line"  # what a row's number counts
    is_json: bool = False  # then a cell may hold anything, even an escape that is no character

    def column(self, k: int) -> list[str]:
        """The sample's cells that are not blank."""
        return [str(cells[k]) for _, cells in self.sample if k < len(cells) and cells[k]]

    def varies(self, k: int) -> bool:
        return len(self.column(k)) < 2 or len(set(self.column(k))) > 1

    def is_category(self, k: int) -> bool:
        """Whether a column holds a few values again and again, such as a language or a corpus.

        Few is under the square root of the number of rows. Two rows are not enough to tell.
        """
        cells = self.column(k)
        return len(cells) > max(2, len(set(cells)) ** 2)


def choose_columns(table: Table, asked: Sequence[str] | None, file: str) -> Chosen:
    if asked:
        return _find(table, asked, asked[0], file), _find(table, asked, asked[1], file)
    pair = _by_role(table) or _by_language(table.names) or _by_position(table)
    if pair is None or (table.width > 2 and table.is_category(pair[0])):
        raise InputError(
            f"{file} has {table.width} columns, and it is not clear which two are the pair. They "
            f"are {describe(table)}. Choose with --columns SOURCE TARGET, and join several as A+B"
        )
    return [pair[0]], [pair[1]]


def role(name: str) -> str | None:
    """The side that a name such as `src` or `target_text` speaks of. Its last such word counts."""
    words = re.findall(rf"(?<![a-z])({SOURCE}|{TARGET})(?:{TEXT})?s?(?![a-z])", name)
    if words:
        return "source" if re.fullmatch(SOURCE, words[-1]) else "target"
    return "source" if re.fullmatch(TEXT, name) else None


def describe(table: Table, most: int = 8, characters: int = 30) -> str:
    """Each column as --columns would name it, with its first cell."""
    shown = []
    for k in range(min(table.width, most)):
        first = next(iter(table.column(k)), "")
        shown.append(f"{label(table, k)} ({first[:characters]!r})")
    return ", ".join(shown) + (", ..." if table.width > most else "")


def label(table: Table, k: int) -> str:
    return table.names[k] if k < len(table.names) and table.names[k] else str(k + 1)


def _by_role(table: Table) -> tuple[int, int] | None:
    names = table.names
    roles = [None if ABOUT_A_TEXT.search(name) else role(name) for name in names]
    sources = [k for k, side in enumerate(roles) if side == "source"]
    targets = [k for k, side in enumerate(roles) if side == "target"]
    pairs = [(source, target) for source in sources for target in targets]
    # "source" often means where a pair came from. Each line narrows the choice, if it can.
    outer = [name.rpartition(".")[0] for name in names]
    inner = [name.rpartition(".")[2] for name in names]
    pairs = [(s, t) for s, t in pairs if outer[s] == outer[t]] or pairs
    pairs = [(s, t) for s, t in pairs if role(inner[s]) and role(inner[t])] or pairs
    pairs = [(s, t) for s, t in pairs if not table.is_category(s)] or pairs
    pairs = [(s, t) for s, t in pairs if (inner[s], inner[t]) == ("source", "target")] or pairs
    return pairs[0] if len(pairs) == 1 else None


def _by_language(names: list[str]) -> tuple[int, int] | None:
    """Two columns that are named for languages, unless one before them may be the source."""
    pattern = rf"(.*\.)?(({TEXT})[ _])?({LANGUAGE})([ _]({TEXT}))?"
    found = [k for k, name in enumerate(names) if re.fullmatch(pattern, name)]
    if len(found) != 2 or any(map(role, names[: found[0]])):
        return None
    return found[0], found[1]


def _by_position(table: Table) -> tuple[int, int] | None:
    """Two columns; or three, of which the last is a credit, a number or always the same."""

    def is_no_side(k: int) -> bool:
        cells = table.column(k)
        return not table.varies(k) or 2 * sum(bool(NOT_A_SIDE.match(c)) for c in cells) > len(cells)

    first, second, *_ = [*table.names, "?", "?"]
    if first in ("", "id", "index", "key") or second == "id":
        return None
    if table.width != 2 and (table.width != 3 or is_no_side(0) or not is_no_side(2)):
        return None
    backwards = [("target", "source"), ("target", None), (None, "source")]
    return (1, 0) if (role(first), role(second)) in backwards else (0, 1)


def parts_of(column: str) -> list[str]:
    return [part.strip() for part in column.split("+")]


def _find(table: Table, asked: Sequence[str], column: str, file: str) -> list[int]:
    """Numbers count places, unless all that is asked for are names, as pandas' 0 and 1 are."""
    names = table.names
    all_are_names = all(part in names for side in asked for part in parts_of(side))
    found = []
    for part in [column] if column in names else parts_of(column):
        if part.isdecimal() and not all_are_names and 1 <= int(part) <= table.width:
            matches = [int(part) - 1]
        else:
            matches = [k for k, name in enumerate(names) if name == part]
            matches = matches or [k for k, name in enumerate(names) if name.endswith(f".{part}")]
        if len(matches) != 1:
            problem = f"{len(matches)} columns named {part}" if matches else f"no column {part}"
            raise InputError(
                f"--columns: {file} has {problem}. Give names, or numbers counted from 1. Its "
                f"columns are {describe(table)}"
            )
        found += matches
    return found
