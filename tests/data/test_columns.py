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


def json_lines(path, records):
    path.write_text("\n".join(map(json.dumps, records)))
    return path


@pytest.mark.parametrize("before", [3, 1200])
@pytest.mark.parametrize(
    "odd",
    [
        {"src": "c", "tgt": "C"},
        {"source": "c", "tgt": "C"},
        {"front": "c", "back": "C"},
        {"id": 1, "src": "c", "tgt": "C"},
        ["c", "C"],
    ],
)
def test_a_record_with_other_keys_is_refused_with_its_line(tmp_path, before, odd):
    path = json_lines(tmp_path / "a.jsonl", [{"source": "a", "target": "A"}] * before + [odd] * 2)
    with pytest.raises(InputError, match=f"line {before + 1} has .*--columns"):
        load_split(path, "train")
    chosen = load_split(path, "train", ReadOptions(columns=["source", "target"]))
    assert f"2 pairs with a blank side, on lines {before + 1}, " in chosen.messages()[1][0]


def test_a_late_key_is_refused_only_if_it_may_be_part_of_a_side(tmp_path):
    usual = [{"input": "a", "output": "A"}] * 1200
    path = json_lines(tmp_path / "a.jsonl", [*usual, usual[0] | {"note": "new"}])
    assert len(load_split(path, "train").pairs) == 1201
    json_lines(path, [*usual, usual[0] | {"instruction": "shout"}])
    with pytest.raises(InputError, match="line 1201 has the keys instruction"):
        load_split(path, "train")


def test_two_columns_for_the_source_are_not_chosen_between(read):
    with pytest.raises(InputError, match=r"--columns instruction\+input output"):
        read("instruction input output", "=ST")


@pytest.mark.parametrize(
    "entries",
    [
        {"Hund": "dog", "Katze": "cat"},
        {"source": "Quelle", "target": "Ziel", "dog": "Hund", "cat": "Katze"},
        {f"Wort {k}": f"word {k}" for k in range(2000)},
    ],
)
def test_a_dictionary_is_read_only_when_asked(tmp_path, entries):
    path = json_lines(tmp_path / "a.json", [entries])
    with pytest.raises(InputError, match="as in a dictionary, give --no-header"):
        load_split(path, "train")
    assert load_split(path, "train", ReadOptions(header=False)).pairs == list(entries.items())


def test_a_dictionary_of_lists_is_not_taken_for_columns(tmp_path):
    path = json_lines(tmp_path / "a.json", [{"Hund": ["dog", "cur"], "Katze": ["cat", "puss"]}])
    with pytest.raises(InputError, match="dictionary"):
        load_split(path, "train")


@pytest.mark.parametrize(
    "record", [{"\x1b[2J": "a", "b\x9b": "c"}, {"\x1b[2J": "a", "b": "c", "d": "e"}]
)
def test_a_key_cannot_command_the_terminal(tmp_path, record):
    for records in ([record], [record] * 2, [{"source": "a", "target": "b"}, record]):
        try:
            shown = load_split(json_lines(tmp_path / "a.jsonl", records), "train").notes
        except InputError as error:
            shown = [str(error)]
        assert "".join(shown).isprintable()


@pytest.mark.parametrize("before", [0, 1200])
@pytest.mark.parametrize("keys", [("source", "target"), ("de", "en")])
@pytest.mark.parametrize("inner", [{"target": "web"}, {"source": "x", "target": "y"}, {"fr": "z"}])
def test_the_keys_at_the_top_win(tmp_path, before, keys, inner):
    plain = [dict(zip(keys, (f"a{k}", "b"), strict=True)) for k in range(before + 2)]
    records = [*plain[:before], *({"info": inner} | record for record in plain[before:])]
    corpus = load_split(json_lines(tmp_path / "a.jsonl", records), "train")
    assert corpus.pairs == [tuple(record.values()) for record in plain]


@pytest.mark.parametrize("first", ["answer\tanswers", "input\tinputs", "text\tquestion"])
def test_a_first_row_of_names_for_one_side_alone_is_not_taken_for_a_header(tmp_path, first):
    (path := tmp_path / "a.tsv").write_text(f"{first}\tN;PL\ncat\tcats\tN;PL\n")
    for columns in (None, ["1+3", 2]):
        with pytest.raises(InputError, match=r"line 1 could be a header or a pair.*--no-header"):
            load_split(path, "train", ReadOptions(columns=columns))
    for header, count in ((False, 2), (True, 1)):
        reading = ReadOptions(columns=["1+3", 2], header=header)
        assert len(load_split(path, "train", reading).pairs) == count
