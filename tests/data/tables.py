"""Tables in every layout, with every option that reads them."""

import json
from collections.abc import Callable
from typing import NamedTuple

from hypothesis import strategies as st

from minis2s import InputError
from minis2s.data.corpus import TrainingFile
from minis2s.data.datasets import load_split
from minis2s.data.reading import ReadOptions


class Layout(NamedTuple):
    suffix: str
    line: Callable  # from a row's cells
    needs: dict | None = None  # the options without which it cannot be read

    @property
    def has_its_own_suffix(self):
        return self.suffix != ".txt" and not self.needs


LAYOUTS = {
    "tabs": Layout(".tsv", "\t".join),
    "commas": Layout(".csv", ",".join),
    "semicolons": Layout(".csv", ";".join),
    "quoted": Layout(".txt", lambda cells: "\t".join(f'"{cell}"' for cell in cells)),
    "commas by option": Layout(".txt", ",".join, {"format": "csv"}),
    "arrays": Layout(".jsonl", json.dumps),
    "arrays by option": Layout(".txt", json.dumps, {"format": "jsonl"}),
    "objects": Layout(".jsonl", None),
    "pattern": Layout(".txt", " = ".join, {"pattern": r"(\S*) = (\S*)"}),
}
NAMES = [
    ["de", "en"],
    ["source", "target"],
    ["target", "source"],
    ["front", "back"],
    ["id", "de", "en"],
    ["lemma", "form", "tags"],
    ["instruction", "input", "output"],
]


class Table(NamedTuple):
    layout: str
    names: list[str]
    has_header: bool
    encoding: str
    options: dict

    @property
    def width(self):
        return len(self.names)

    def write(self, stem, rows):
        suffix, line, _ = LAYOUTS[self.layout]
        if self.layout == "objects":
            keys = [*self.names, "note", "more"]
            lines = [json.dumps(dict(zip(keys, row, strict=False))) for row in rows]
        else:
            lines = map(line, [self.names] * self.has_header + rows)
        stem.with_suffix(suffix).write_text("".join(f"{x}\n" for x in lines), self.encoding)
        return stem.with_suffix(suffix)


@st.composite
def tables(draw, with_names=False):
    layout = draw(st.sampled_from(list(LAYOUTS)))
    names = draw(st.sampled_from([n for n in NAMES if layout != "pattern" or len(n) == 2]))
    has_header = with_names or layout == "objects" or draw(st.booleans())
    encoding = draw(st.sampled_from(["UTF-8", "cp1252", "utf-16"]))
    places = draw(st.permutations(range(len(names))))
    labels = [names[k] if has_header else None for k in places], [str(k + 1) for k in places]
    choices = [None]
    for source, target, *others in filter(all, labels):
        choices += [[source, target], ["+".join([source, *others]), target]]
    options = {
        "encoding": encoding,
        "columns": draw(st.sampled_from(choices)),
        "header": draw(st.sampled_from([None, has_header, with_names or layout == "objects"])),
    }
    return Table(layout, names, has_header, encoding, options | (LAYOUTS[layout].needs or {}))


def read(path, **options):
    """None if the file is refused."""
    try:
        return load_split(path, "train", ReadOptions(**options))
    except InputError:
        return None


def recorded(corpus):
    """What a run would remember of this training file, after it is saved and loaded."""
    return TrainingFile(**json.loads(json.dumps(corpus.file._asdict())))
