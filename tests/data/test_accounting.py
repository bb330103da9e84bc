"""In every format, the rows found are the pairs read and the rows skipped, each with its line."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minis2s import InputError
from minis2s.data.corpus import BLANK, BLANK_SIDE, HEADER, MAX_CHARACTERS
from minis2s.data.datasets import load_split
from minis2s.data.reading import ReadOptions
from tests.helpers import sampled

NAMES = ("source", "target")
TOO_LONG = "pair(s) with a side of over 20,000 characters"


def delimited(delimiter):
    def write(rows):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
        return text.getvalue()

    return write


def objects(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def by_column(rows):
    columns = (dict(enumerate(column)) for column in zip(*rows, strict=True))
    return json.dumps(dict(zip(NAMES, columns, strict=True)))


def each_line(write):
    return lambda rows: "".join(write(row) + "\n" for row in rows)


def dictionary(rows):
    return "{" + ", ".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows) + "}"


WITH_A_HEADER_ROW = {
    "tabs.tsv": each_line("\t".join),
    "quoted.tsv": delimited("\t"),
    "commas.csv": delimited(","),
    "semicolons.csv": delimited(";"),
    "arrays.jsonl": each_line(json.dumps),
    "arrays.json": json.dumps,
    "pattern.txt": each_line(lambda row: "IN:{}|OUT:{}".format(*row) if any(row) else ""),
}
FORMATS = WITH_A_HEADER_ROW | {
    "objects.jsonl": lambda rows: each_line(json.dumps)(objects(rows)),
    "objects.json": lambda rows: json.dumps(objects(rows), indent=1),
    "columns.json": by_column,
    "dictionary.json": dictionary,
    "aligned": None,
    "list": None,
}
OPTIONS = {"pattern.txt": {"pattern": r"IN:(.*)\|OUT:(.*)"}, "dictionary.json": {"header": False}}


def write(folder, name, rows):
    if name == "list":
        return rows
    if name == "aligned":
        for k, side in enumerate(NAMES):
            (folder / side).write_text("".join(f"{row[k]}\n" for row in rows), "utf-8")
        return [folder / side for side in NAMES]
    (folder / name).write_bytes(FORMATS[name](rows).encode())
    return folder / name


def lines_of(corpus):
    return sorted([*corpus.lines, *(k for lines in corpus.skipped.values() for k in lines)])


words = st.text("abü0'", min_size=1, max_size=3)
pair_rows = st.tuples(st.tuples(words, words), st.none())
other_rows = st.sampled_from(
    [
        (("", ""), BLANK),
        (("a", ""), BLANK_SIDE),
        (("", "b"), BLANK_SIDE),
        (("a" * (MAX_CHARACTERS + 1), "b"), TOO_LONG),
        (NAMES, HEADER),
    ]
)


ONE_FOR_EACH_READER = ["tabs.tsv", "commas.csv", "pattern.txt", "objects.jsonl", "arrays.json"]
ONE_FOR_EACH_READER += ["columns.json", "dictionary.json", "aligned", "list"]


@pytest.mark.parametrize("name", sampled(FORMATS, quick=ONE_FOR_EACH_READER))
@given(rows=st.lists(pair_rows | other_rows, max_size=12), has_header=st.booleans())
def test_each_row_is_a_pair_or_has_a_reason(tmp_path_factory, name, rows, has_header):
    has_header = has_header and name in WITH_A_HEADER_ROW
    rows = [row for row in rows if has_header or row[1] != HEADER]
    rows = [(NAMES, HEADER)] * has_header + [(("x", "y"), None), *rows, (("z", "w"), None)]
    data = write(tmp_path_factory.getbasetemp(), name, [cells for cells, _ in rows])
    corpus = load_split(data, "train", ReadOptions(**OPTIONS.get(name, {})))

    expected = {}
    for line, (_, reason) in enumerate(rows, start=1):
        expected.setdefault(reason, []).append(line)
    assert corpus.pairs == [cells for cells, reason in rows if reason is None]
    assert {None: list(corpus.lines), **corpus.skipped} == expected
    assert len(corpus.messages()[1]) == len(expected.keys() & {BLANK_SIDE, TOO_LONG})
    assert load_split(data, "train", ReadOptions(**corpus.reading)).pairs == corpus.pairs


cells = st.sampled_from(["a", "b c", "", " ", "1", "input", "output", "de", "en", "id"])
keys = st.sampled_from(["source", "target", "src", "de", "en", "id"])
TANGLES = {
    "a.tsv": st.lists(cells, max_size=3).map("\t".join),
    "a.csv": st.lists(cells, max_size=3).map(",".join),
    "arrays.jsonl": st.lists(cells | st.none(), max_size=3).map(json.dumps),
    "objects.jsonl": st.dictionaries(keys, cells, max_size=3).map(json.dumps),
}


@pytest.mark.parametrize("name", TANGLES)
@given(data=st.data(), columns=st.sampled_from([None, [1, 2]]))
def test_a_tangled_file_is_refused_or_wholly_counted(tmp_path_factory, name, data, columns):
    lines = data.draw(st.lists(TANGLES[name], min_size=2, max_size=6))
    path = tmp_path_factory.getbasetemp() / name
    path.write_text("".join(f"{line}\n" for line in lines))
    try:
        corpus = load_split(path, "train", ReadOptions(columns=columns))
    except InputError:
        return
    assert lines_of(corpus) == list(range(1, len(lines) + 1))
    assert load_split(path, "train", ReadOptions(**corpus.reading)).pairs == corpus.pairs


@pytest.mark.parametrize("name", WITH_A_HEADER_ROW)
def test_one_rule_finds_the_header_in_every_format(tmp_path, name):
    def read(rows, **options):
        reading = ReadOptions(**OPTIONS.get(name, {}), **options)
        return load_split(write(tmp_path, name, rows), "train", reading)

    pairs = [("big", "small"), ("hot", "cold")]
    assert read([NAMES, *pairs]).pairs == read([("German", "English"), *pairs]).pairs == pairs

    unknown = read([("front", "back"), *pairs])
    assert unknown.pairs == [("front", "back"), *pairs]
    assert "('front', 'back'). If it is a header, give --header" in unknown.notes[-1]
    assert read([("front", "back"), *pairs], header=True).pairs == pairs

    antonyms = [*pairs, ("output", "input"), ("day", "night")]
    for options in ({}, {"header": True}, {"columns": [1, 2]}):
        with pytest.raises(InputError, match=r" 3 looks like a header.* 1 above.*--no-header"):
            read(antonyms, **options)
    assert read(antonyms, header=False).pairs == antonyms
    named = read(antonyms, columns=["output", "input"])
    assert "dropped 2 pairs above the header" in named.messages()[1][0]


@pytest.mark.parametrize("name", WITH_A_HEADER_ROW)
@pytest.mark.parametrize("header", [NAMES, ("de", "en")])
def test_a_repeated_header_may_change_its_case_but_not_its_order(tmp_path, name, header):
    def read(repeat, **options):
        path = write(tmp_path, name, [header, *first, repeat, ("Maus", "mouse")])
        return load_split(path, "train", ReadOptions(**OPTIONS.get(name, {}), **options))

    first, capitals = [("Hund", "dog")] * 20, tuple(map(str.upper, header))
    corpus = read(capitals)
    assert (corpus.pairs, corpus.skipped) == ([*first, ("Maus", "mouse")], {HEADER: [1, 22]})

    for repeat in (header[::-1], capitals[::-1]):
        for options in ({}, {"header": True}, {"columns": header}, {"columns": [2, 1]}):
            with pytest.raises(InputError, match=r" 22 repeats the header of \w+ 1 .*--no-header"):
                read(repeat, **options)
        assert read(repeat, header=False).pairs == [header, *first, repeat, ("Maus", "mouse")]


def test_a_repeated_header_without_the_column_of_row_numbers_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text(",source,target\n0,Hund,dog\nsource,target\nMaus,mouse\n")
    with pytest.raises(InputError, match="line 3 repeats the header of line 1"):
        load_split(tmp_path / "a.csv", "train")


def test_the_rows_of_a_quoted_table_count_by_their_first_line(tmp_path):
    (tmp_path / "a.csv").write_text('sep=,\nA title\nsource,target\n"two\nlines",a\nb,\nc,d\n')
    corpus = load_split(tmp_path / "a.csv", "train")
    assert (list(corpus.lines), lines_of(corpus)) == ([4, 7], [1, 2, 3, 4, 6, 7])
    assert not corpus.messages()[1][1:]  # only the blank side gets a warning
