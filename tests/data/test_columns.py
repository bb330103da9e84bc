"""One rule chooses the columns, in every format."""

import csv
import io
import json

import pytest

from minis2s import InputError
from minis2s.data.datasets import load_split
from minis2s.data.reading import ReadOptions

PAIRS = [("Ja, gut.", "Yes, fine."), ('Sag "nein".', 'Say "no".'), ("Tschüs", "Bye")]
COLUMNS = {
    "S": [source for source, _ in PAIRS],
    "T": [target for _, target in PAIRS],
    "#": ["0.5", "1", "2e-05"],
    "k": ["menu.open", "menu.save", "menu.quit"],
    "=": ["translate"] * 3,
    "c": [f"CC-BY 2.0 (France) Attribution: tatoeba.org #{k}" for k in range(3)],
}


def delimited(delimiter, quoting=csv.QUOTE_MINIMAL):
    def write(names, rows):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
            [names] * any(names) + rows
        )
        return text.getvalue()

    return write


def records(names, rows):
    return [dict(zip(names, row, strict=True)) for row in rows] if names else rows


def by_column(names, rows):
    columns = (dict(enumerate(column)) for column in zip(*rows, strict=True))
    return json.dumps(dict(zip(names or range(9), columns, strict=False)))


FORMATS = {
    "commas.csv": delimited(","),
    "semicolons.csv": delimited(";"),
    "quoted.tsv": delimited("\t"),
    "all-quoted.tsv": delimited("\t", csv.QUOTE_ALL),
    "plain.tsv": lambda names, rows: "\n".join(map("\t".join, [names, *rows])),
    "lines.jsonl": lambda *table: "\n".join(map(json.dumps, records(*table))),
    "array.json": lambda *table: json.dumps(records(*table)),
    "indented.json": lambda *table: json.dumps(records(*table), indent=2),
    "columns.json": by_column,
}


@pytest.fixture(params=FORMATS)
def read(request, tmp_path):
    def read(names, layout, columns=None):
        rows = list(zip(*(COLUMNS[letter] for letter in layout), strict=True))
        path = tmp_path / request.param
        path.write_bytes(FORMATS[request.param](names.split(), rows).encode())
        return load_split(path, "train", ReadOptions(columns=columns)).pairs

    return read


def test_names_or_places_give_the_pair(read):
    tables = {
        "tgt src": "TS",
        "Output Input": "TS",
        "translation text": "TS",
        "targetText sourceText": "TS",
        "prefix input_text target_text": "=ST",
        "src_lang tgt_lang target_en source_de": "==TS",
        "key de en": "kST",
        "German English source": "STk",
        "question answer": "ST",
        "completion prompt": "TS",
        "0 1": "ST",
    }
    for names, layout in tables.items():
        assert read(names, layout) == PAIRS, names
    for layout in ("ST", "STc", "ST#", "ST="):
        assert read("", layout) == PAIRS, layout


def test_a_doubt_is_refused_with_the_columns_and_the_way_out(read):
    unnamed = [("", layout) for layout in ("#ST", "kST", "=ST", "STk", "#S#T")]
    named = [("de en fr", "STk"), ("input output source", "STk"), ("source en de", "STk")]
    named += [("key en", "kS"), ("id text", "#S"), ("instruction input output", "kST")]
    named += [("source de target", "=ST"), ("source target a b", "==ST")]
    named += [("text translation source", "ST="), ("instruction input output", "=ST")]
    for names, layout in unnamed + named:
        with pytest.raises(InputError, match=r"\('Ja, gut\.'\).*--columns SOURCE TARGET"):
            read(names, layout)


def test_several_columns_are_joined(read):
    joined = [(f"{source} translate", target) for source, target in PAIRS]
    assert read("a b c", "ST=", columns=["a+c", "b"]) == joined
    assert read("", "ST=", columns=["1+3", 2]) == joined


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        ({"source": "web", "pair": {"target": "T", "source": "S"}}, ["pair.source", "target"]),
        ({"translation": {"tgt": "T", "src": "S"}}, None),
        ({"id": 7, "translation": {"de": "S", "en": "T"}}, None),
        ({"target": {"text": "T", "lang": "en"}, "source": {"text": "S", "lang": "de"}}, None),
        ({"a": {"text": "T"}, "b": {"text": "S"}}, ["b.text", "a.text"]),
        ({"0": "T", "1": "S"}, [1, 0]),
        ({"0": "T", "1": "S"}, [2, 1]),
        ({"c++": "S", "c": "T"}, ["C++", "c"]),
    ],
)
def test_inner_objects_and_odd_keys_are_columns_too(tmp_path, record, columns):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
    corpus = load_split(tmp_path / "a.jsonl", "train", ReadOptions(columns=columns))
    assert corpus.pairs == [("S", "T")] * 2


def test_a_column_of_languages_or_corpora_is_not_the_source(tmp_path):
    pairs = [(f"Satz {k}", f"sentence {k}") for k in range(9)]
    path = tmp_path / "a.tsv"
    path.write_text("source\tde\ttarget\n" + "".join(f"web\t{s}\t{t}\n" for s, t in pairs))
    with pytest.raises(InputError, match="--columns SOURCE TARGET"):
        load_split(path, "train")


def test_a_key_that_the_first_record_lacks_does_not_swap_the_sides(tmp_path):
    lines = [{"en": "Alone"}, *({"de": source, "en": target} for source, target in PAIRS)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert load_split(tmp_path / "a.jsonl", "train").pairs == PAIRS
