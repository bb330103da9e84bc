"""From a table's rows to pairs. One rule finds the header, and one the columns, in every format."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from statistics import median_high
from typing import Any

from minis2s.data import corpus
from minis2s.data.corpus import CHARACTERS_SHOWN, TrainingFile, as_typed
from minis2s.errors import InputError

SAMPLE = 1000  # rows, from which the layout is worked out
TITLE_ROWS = 10  # the most that may stand above a header

SOURCE = "source|src|input|original|question|prompt|instruction"
TARGET = "target|tgt|trg|output|translation|translated|reference|answer|completion|response"
TEXT = "text|sentence"
LANGUAGE = (
    "english|german|deutsch|french|spanish|italian|portuguese|dutch|russian|chinese|japanese"
    "|korean|arabic|hindi|en|de|fr|es|it|pt|nl|ru|zh|ja|ko|eng|deu|fra|spa"
)
LABEL = re.compile(  # a common name for a column
    rf"({SOURCE}|{TARGET}|{TEXT}|{LANGUAGE})([ _.-]?({TEXT})|[ _.-]({LANGUAGE})| ?\(.*\))?"
    rf"|(\w+_)?({SOURCE}|{TARGET})s?(_\w+)?"
    r"|id|key|lemma|form|tags|word|pronunciation"
)
IN_A_LANGUAGE = re.compile(rf"(.*\.)?(({TEXT})[ _])?({LANGUAGE})([ _]({TEXT}))?")
ABOUT_A_TEXT = re.compile(r"(\b|_)(id|lang|language|locale|url|file|len|length|score)s?\b")
REMARK = re.compile(
    r"[-+\d.,]+(e[-+]\d+)?$|.*(CC[- ]?(BY|0)|©|https?://|[Aa]ttribution|[Tt]atoeba)"
)

SURPLUS = "pair(s) without their extra cells, where a sentence may be split in two"
BLANK_START = "pair(s) with a blank column before a + of --columns"

Row = tuple[int, list[Any]]  # a line number, and the cells
Sides = list[list[int]]  # the columns that are joined as the source, and those of the target


class UnclearError(InputError):
    """The file is refused, but --columns with two of `names` would read it."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


class Table:
    """A file's rows, and what there is to say about them. A reader of a format fills it."""

    def __init__(self, file: str, exact_repeats: bool) -> None:
        self.file, self.exact_repeats = file, exact_repeats
        self.unit = "line"  # what the rows' numbers count
        self.names: Sequence[str] = ()  # in lower case, with a dot after an outer key
        self.header_line = 0
        self.keys_line = 0  # the JSON object whose keys the names are. Other keys follow the cells
        self.why_one_cell = corpus.BLANK_SIDE
        self.notes, self.warnings = list[str](), list[str]()
        self.flaws: dict[str, tuple[str, array[int]]] = {}

    def fill(self, rows: Iterable[Row]) -> None:
        """All the rows, even the blank ones."""
        ahead, self.rows = tee(rows)
        self.sample = list(islice((row for row in ahead if trimmed(row[1])), SAMPLE))

    def note_flaw(self, flaw: str, line: int, text: str) -> None:
        if text := text.strip():
            self.flaws.setdefault(flaw, (text, array("q")))[1].append(line)

    def read(self, asked: Sequence[str], header: bool | None, like: TrainingFile) -> corpus.Corpus:
        """`asked` and `header` are the user's options. Where they leave it open, `like` decides."""
        asked_before = like.given.get("columns", ())
        if not self.names and header is not False:
            self._find_header(asked or asked_before, header, like)
        widths = [len(trimmed(cells)) for _, cells in self.sample]
        self.width = len(self.names) or max(2, median_high(widths or [0]))
        wanted = asked if asked and asked != asked_before else self._as_in_training(asked, like)
        sides = [self._find(side, wanted) for side in wanted] if wanted else self._choose()
        self.asked = asked or (asked_before if wanted else ())
        self.wanted, self.chosen = wanted, sides[0] + sides[1]
        self.in_order = self.chosen == sorted(self.chosen) or bool(self.keys_line and not wanted)
        # Without a header, a column that only some rows have may hold the end of a split sentence.
        self.narrowest = len(self.names) or min([w for w in widths if w > max(self.chosen)] or [2])
        found = corpus.collect_pairs(self._outcomes(sides), self.file, self.unit)

        source, target = self.columns = ["+".join(map(self._label, side)) for side in sides]
        if self.width > 2 or self.columns not in (["1", "2"], ["source", "target"]):
            choice = f"column {source} as the source, and {target} as the target"
            self.notes.append(f"{self.file}: took {choice}")
        if not self.names and header is None:
            first = tuple(text[:CHARACTERS_SHOWN] for text in found.pairs[0])
            advice = "If it is a header, give --header"
            self.notes.append(f"{self.at(found.lines[0])} is the first pair, {first}. {advice}")
        return found._replace(flaws=self.flaws, notes=self.notes, warnings=self.warnings)

    def _as_in_training(self, asked: Sequence[str], like: TrainingFile) -> Sequence[str]:
        """The columns that match the training file's, or none if this file can speak for itself."""
        names, asked_before = like.names or (), like.given.get("columns", ())
        if has_names(self.names, names) or (names and all(map(self._named, _parts(*names)))):
            return names
        if asked:
            return asked
        is_flipped = names and (role(names[0]) == "target" or role(names[1]) == "source")
        if self.names and not is_flipped and any(map(_has_both_roles, (self.names, names))):
            return ()
        if self.names and names:
            return names  # they are refused, since the other names could be in either order
        if _are_numbers(asked_before) and (self.width == like.width or not like.in_order):
            return list(asked_before)
        return () if like.in_order else names

    def _outcomes(self, sides: Sides) -> Iterator[corpus.Outcome]:
        for line, cells in self.rows:
            source, target = self._text(line, cells, sides[0]), self._text(line, cells, sides[1])
            if len(cells) > self.width and line > self.header_line:
                self._check_surplus(line, cells[self.width :], bool(source and target))
            if not (source or target or trimmed(cells)):
                yield line, corpus.BLANK
            elif line < self.header_line:
                yield line, "pair(s) above the header" if source and target else corpus.TITLE
            elif self.header_line and self._is_header(line, cells):
                yield line, corpus.HEADER
            elif source and target:
                if len(cells) > 2 or len(set(self.chosen)) != 2:
                    self._note_flaws(line, cells, sides)
                yield line, (source, target)
            else:
                yield line, self.why_one_cell if len(cells) == 1 else corpus.BLANK_SIDE

    def _note_flaws(self, line: int, cells: list[Any], sides: Sides) -> None:
        """Count the text that the pair leaves out, and the joined columns that give it none."""
        texts = {k: text for k, text in enumerate(trimmed(cells)) if text}
        others = [k for k in texts if k not in self.chosen]
        if others and others[-1] >= self.narrowest and not self.keys_line:
            self.note_flaw(SURPLUS, line, texts[others[-1]])
        elif others:
            self.note_flaw(corpus.OTHER_COLUMNS, line, texts[others[0]])
        if blank := [side for side in sides if not texts.keys() >= set(side)]:
            flaw = corpus.BLANK_ADDITION if all(s[0] in texts for s in blank) else BLANK_START
            self.note_flaw(flaw, line, self._text(line, cells, blank[0]))

    def _is_header(self, line: int, cells: list[Any]) -> bool:
        """Tables that were joined repeat the header. In another order, it would swap the sides."""
        if self.exact_repeats:
            return trimmed(cells) == self.header
        row = [cell.lower() for cell in trimmed(cells)]
        if row != self.names and sorted(filter(None, row)) == sorted(filter(None, self.names)):
            problem = f"{self.at(line)} repeats the header of {self.unit} {self.header_line}"
            advice = "Give joined tables the same order, or --no-header if all rows are pairs"
            raise InputError(f"{problem} with its columns in another order. {advice}")
        return row == self.names

    def _text(self, line: int, cells: list[Any], side: list[int]) -> str:
        text = ""
        for k in side:
            if k < len(cells) and cells[k] is not None:
                if not isinstance(cells[k], str) or corpus.NOT_TEXT.search(cells[k]):
                    raise InputError(f"{self.at(line)}: the value of {self._label(k)} is not text")
                text += f" {cells[k]}"
        return text.strip()

    def _check_surplus(self, line: int, surplus: list[Any], is_pair: bool) -> None:
        """Refuse a row if a side may be in the cells past the last column, or under other keys."""
        count = self.width + len(trimmed(surplus))
        if not self.keys_line and not _are_numbers(self.asked) and count > self.width:
            problem = f"{self.at(line)} has {count} columns where the table has {self.width}"
            advice = "mend it, or give --columns by number, such as 1 2, to leave out the rest"
            raise InputError(f"{problem}, so a sentence may be split in two: {advice}")
        if self.keys_line and not self.asked:
            has_inner_side = any("." in self.names[k] for k in self.chosen)
            rivals = [key for key in surplus if role(key) and (has_inner_side or "." not in key)]
            if rivals or not is_pair:
                problem = f"{self.at(line)} has the keys {corpus.listed(surplus)}"
                usual = f"{self.unit} {self.keys_line} has {corpus.listed(self.names)}"
                advice = "Make them alike, or name two --columns to drop the records that lack them"
                raise UnclearError(f"{problem}, but {usual}. {advice}", [*self.names, *surplus])

    def _find_header(self, asked: Sequence[str], certain: bool | None, like: TrainingFile) -> None:
        """The row with the names asked for; or with a source and a target; or else the first."""
        top = {line: trimmed(cells) for line, cells in self.sample[: TITLE_ROWS + 1]}
        full = {k: [cell.lower() for cell in row] for k, row in top.items() if any(row[:-1])}
        named = [k for k in full if has_names(full[k], asked)]
        with_roles = [k for k in full if _has_both_roles(labels(full[k]))]
        line = [*named, *with_roles, *full, 0][0]
        names = full.pop(line, [])
        if with_roles and not named:
            places = sorted((role(name), k) for k, name in enumerate(names) if role(name))
            source, target = places[0][1], places[-1][1]
            if above := [k for k in full if k < line and len(full[k]) > max(source, target)]:
                doubt = f"looks like a header, but {self.unit} {above[0]} above it could be a pair"
                columns = as_typed(names[source], names[target])
                advice = f"Give --no-header if all rows are pairs, or else --columns {columns}"
                raise UnclearError(f"{self.at(line)} {doubt}. {advice}", names)
        # pandas calls columns without names 0 and 1. Above text, those are not a pair.
        is_numbered = names[-2:] == ["0", "1"] and not any(r[-1].isdecimal() for r in full.values())
        is_known = named or certain or is_numbered or has_names(names, like.names or ())
        if is_known or len({role(name) or name for name in labels(names)}) > 1:
            self.names, self.header_line, self.header = names, line, top.get(line, [])
            self.sample = [row for row in self.sample if row[0] > line]
        elif len(labels(names)) > 1 and like.names != []:  # such as "answer" and "answers"
            problem = f"{self.at(line)} could be a header or a pair"
            raise UnclearError(f"{problem}: give --header or --no-header", names)

    def _choose(self) -> Sides:
        at_the_top = ["" if "." in name else name for name in self.names]
        for names in (at_the_top, self.names):  # JSON's outer keys come before the inner ones
            sources = [k for k, name in enumerate(names) if role(name) == "source"]
            targets = [k for k, name in enumerate(names) if role(name) == "target"]
            languages = [k for k, name in enumerate(names) if IN_A_LANGUAGE.fullmatch(name)]
            if len(sources) == len(targets) == 1:
                pair = sources + targets
            elif len(languages) == 2 and not any(map(role, names[: languages[0]])):
                pair = languages
            elif names is self.names and not (sources and targets) and self._has_pair_first():
                pair = [0, 1]
            else:
                continue
            # A column of a few values, such as languages, is no source. Few is under √rows.
            cells = self._column(pair[0]) if self.width > 2 else []
            if len(cells) <= max(2, len(set(cells)) ** 2):
                return [[k] for k in pair]
        joined = ["+".join(map(self._label, side[:3])) for side in (sources, targets)]
        example = as_typed(*joined) if len(sources) > 1 and targets else "1+3 2"
        problem = f"{self.file} has {self.width} columns, and it is not clear which are the pair"
        advice = f"Choose with --columns SOURCE TARGET, or join some, as in --columns {example}"
        raise UnclearError(f"{problem}. They are {self._describe()}. {advice}", self.names)

    def _has_pair_first(self) -> bool:
        """Two columns; or three, of which the last is a credit, a number or always the same."""
        first, second, *_ = [*self.names, "?", "?"]
        is_backwards = (role(first), role(second)) in [("target", None), (None, "source")]
        if first in ("", "id", "index", "key") or second == "id" or is_backwards:
            return False
        ends_in_a_remark = _is_remark(self._column(2)) and not _is_remark(self._column(0))
        return self.width == 2 or (self.width == 3 and ends_in_a_remark)

    def _find(self, side: str, asked: Sequence[str]) -> list[int]:
        """Numbers count places, unless all that is asked for are names, as pandas' 0 and 1 are."""
        all_are_names = set(_parts(*asked)) <= set(self.names)
        found = []
        for part in [side] if side in self.names else _parts(side):
            is_a_place = part.isdecimal() and not all_are_names and 1 <= int(part) <= self.width
            matches = [int(part) - 1] if is_a_place else self._named(part)
            if len(matches) != 1:
                problem = f"{len(matches)} columns named {part}" if matches else f"no column {part}"
                problem += f" for the pair {', '.join(asked)}. Its columns are {self._describe()}"
                advice = "Give --columns names that all your files have, or numbers counted from 1"
                raise InputError(f"{self.file} has {problem}. {advice}")
            found += matches
        return found

    def _named(self, name: str) -> list[int]:
        whole = [k for k, known in enumerate(self.names) if known == name]
        return whole or [k for k, known in enumerate(self.names) if known.endswith(f".{name}")]

    def _column(self, k: int) -> list[str]:
        return [text for _, cells in self.sample for text in trimmed(cells[k : k + 1])]

    def _label(self, k: int) -> str:
        """The column as --columns would name it."""
        name = self.names[k] if self.names else ""
        return name if name and name.isprintable() and self.names.count(name) == 1 else str(k + 1)

    def _describe(self) -> str:
        shown = range(min(self.width, corpus.MOST_SHOWN + 1))
        firsts = [next(iter(self._column(k)), "")[:CHARACTERS_SHOWN] for k in shown]
        return corpus.listed([f"{self._label(k)} ({firsts[k]!r})" for k in shown])

    def at(self, line: int) -> str:
        return f"{self.file}, {self.unit} {line}"


def role(name: str) -> str | None:
    """The side that a name such as `src` or `target_text` speaks of. Its last such word counts."""
    words = re.findall(rf"(?<![a-z])({SOURCE}|{TARGET})(?:{TEXT})?s?(?![a-z])", name)
    if words and not ABOUT_A_TEXT.search(name):
        return "source" if re.fullmatch(SOURCE, words[-1]) else "target"
    return "source" if re.fullmatch(TEXT, name) else None


def labels(names: Sequence[str]) -> set[str]:
    return {name for name in names if LABEL.fullmatch(name)}


def _has_both_roles(names: Iterable[str]) -> bool:
    return {"source", "target"} <= set(map(role, names))


def has_names(row: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether `columns` holds any name, and the row has all of them."""
    names = {part for part in _parts(*columns) if not part.isdecimal()}
    return bool(names) and (names <= set(row) or set(columns) <= set(row))


def _are_numbers(columns: Sequence[str]) -> bool:
    return bool(columns) and _parts(*columns)[0].isdecimal()


def _parts(*sides: str) -> list[str]:
    return [part.strip() for side in sides for part in side.split("+")]


def trimmed(cells: Sequence[Any]) -> list[str]:
    """The cells as text without spaces around it, up to the last one that is not blank."""
    texts = ["" if cell is None else str(cell).strip() for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _is_remark(cells: list[str]) -> bool:
    remarks = sum(bool(REMARK.match(cell)) for cell in cells)
    return 2 * remarks > len(cells) or (len(cells) > 1 and len(set(cells)) == 1)
