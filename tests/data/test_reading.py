import bz2
import csv
import gzip
import io
import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minis2s import InputError
from minis2s.data.datasets import load_split
from minis2s.data.reading import DELIMITERS, ReadOptions
from minis2s.data.vocabulary import normalize

PAIRS = [('"Hi, you', "Grüß dich; du"), ("NA", "007"), ("<eos>", "null")]
CLEAN = '"Hi, you\tGrüß dich; du\nNA\t007\n<eos>\tnull\n'
ZIP = b"PK\3\4\x14\0\6\0"
TABLES = {
    "\t": ("pairs.tsv", CLEAN),
    ",": ("pairs.csv", '"""Hi, you",Grüß dich; du\nNA,007\n<eos>,null\n'),
    ";": ("pairs.csv", '"""Hi, you";"Grüß dich; du"\nNA;007\n<eos>;null\n'),
}
JSON_LINES = "".join(
    json.dumps({"source": s, "target": t}, ensure_ascii=False) + "\n" for s, t in PAIRS
)

ANY_TEXT = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR alone": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "decomposed accents": lambda text: text.replace("ü", "u\u0308"),
    "other line separators": lambda text: text.replace("ß ", "ß\u2028\x85\x0c"),
}
ANY_TABLE = {  # | stands for the delimiter
    "empty rows": lambda text: "|\n" + text.replace("\n", "\n|\n"),
    "header": lambda text: "Source|TARGET\n" + text,
    "header of languages": lambda text: "English|German\n" + text,
    "repeated header": lambda text: "source|target\n" + text.replace("NA", "source|target\nNA"),
    "title": lambda text: "My phrases\nExported today|\n\nsource|target\n" + text,
    "stray spaces": lambda text: text.replace("\n", " \n ").replace("NA", " NA "),
    "attribution": lambda text: text.replace("\n", "|CC-BY 2.0 (France) #12 & #13\n"),
    "empty column": lambda text: text.replace("\n", "|\n"),
    "column of ids": lambda text: "id|source|target\n1|" + text.rstrip().replace("\n", "\n2|"),
}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def pairs_of(data, **reading):
    return load_split(data, "train", ReadOptions(**reading)).pairs


@pytest.mark.parametrize("delimiter", TABLES)
@pytest.mark.parametrize("form", ANY_TEXT | ANY_TABLE)
def test_a_table_as_people_save_it_gives_the_same_pairs(write, delimiter, form):
    name, text = TABLES[delimiter]
    assert (
        pairs_of(write(name, (ANY_TEXT | ANY_TABLE)[form](text).replace("|", delimiter))) == PAIRS
    )


@pytest.mark.parametrize("form", ANY_TEXT)
def test_other_files_as_people_save_them_give_the_same_pairs(write, form):
    assert pairs_of(write("pairs.jsonl", ANY_TEXT[form](JSON_LINES))) == PAIRS
    sides = ("".join(f"{text}\n" for text in side) for side in zip(*PAIRS, strict=True))
    assert pairs_of([write(str(k), ANY_TEXT[form](side)) for k, side in enumerate(sides)]) == PAIRS


@pytest.mark.parametrize(("name", "text"), [*TABLES.values(), ("pairs.jsonl", JSON_LINES)])
def test_gzip_capitals_and_a_named_encoding_change_nothing(write, name, text):
    assert pairs_of(write(name.upper(), text)) == PAIRS
    assert pairs_of(write(name + ".GZ", gzip.compress(text.encode()))) == PAIRS
    for encoding in ("cp1252", "utf-16"):
        assert pairs_of(write(name, text.encode(encoding)), encoding=encoding) == PAIRS
        with pytest.raises(InputError, match=rf"{name}, line 1 is not UTF-8.*--encoding"):
            pairs_of(write(name, text.encode(encoding)))


@pytest.mark.parametrize(
    ("name", "text", "reading"),
    [
        ("a.csv", "target,source\n007,a b\n", {}),
        ("a.csv", 'sep=;\n"a\nb" ; "007" \n', {}),
        ("a.csv", 'a b,007,"CC-BY x; y"\n', {}),
        ("a.csv", "a b\t007\n", {}),
        ("a.csv", "A title\nNo.,Left,Right\n1,007,a b\n", {"columns": ["right", "LEFT"]}),
        ("a.csv", "Left,Right\na b,007\n", {"header": True}),
        ("a.tsv", "1\t007\t2\ta b\n", {"columns": [4, 2]}),
        ("a.txt", "a b;007\n", {"format": "semicolon"}),
        ("a.txt", '["a b", "007"]\n', {"format": "jsonl"}),
        ("a.jsonl", '{"id": 1, "Target": "007", "SOURCE": "a b"}\n{"source": null}', {}),
        ("a.jsonl", '{"translation": {"de": "a b", "en": "007"}}', {"columns": ["de", "en"]}),
        ("a.jsonl", '{"x": "007", "y": "a b"}', {"columns": ["2", "1"]}),
    ],
)
def test_columns_are_found_or_chosen(write, name, text, reading):
    assert pairs_of(write(name, text), **reading) == [("a b", "007")]


def test_no_header_keeps_the_first_row_and_numbers_stay_as_written(write):
    assert pairs_of(write("a", "source\ttarget\n"), header=False) == [("source", "target")]
    assert pairs_of(write("a.jsonl", '{"source": 1.50, "target": 7}')) == [("1.50", "7")]


sides = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")) | st.text(
    'a ,;"\n\t\r'
)


@pytest.mark.parametrize("form", ["tsv", "quoted-tsv", "csv", "semicolon", "jsonl"])
@given(pairs=st.lists(st.tuples(sides, sides), max_size=5))
def test_what_the_standard_library_writes_is_read_back(tmp_path_factory, form, pairs):
    pairs, text = [("a", "b"), *pairs], io.StringIO()
    clean = [(normalize(source), normalize(target)) for source, target in pairs]
    if form == "jsonl":
        text.writelines(json.dumps({"source": s, "target": t}) + "\n" for s, t in pairs)
    elif form == "tsv":
        text.writelines(f"{source}\t{target}\n" for source, target in clean)
    else:
        csv.writer(text, delimiter=DELIMITERS[form]).writerows([("source", "target"), *pairs])
    path = tmp_path_factory.getbasetemp() / f"pairs.{form.replace('semicolon', 'csv')}"
    path.write_bytes(text.getvalue().encode())
    reading = {"format": form} if "tsv" in form else {}  # each can look like the other
    assert pairs_of(path, **reading) == [pair for pair in clean if all(pair)]


def test_a_very_long_cell_costs_only_its_own_pair(write):
    corpus = load_split(write("a.csv", f'a,b\n"{"x" * 200_000}",y\n'), "train")
    assert (corpus.pairs, "dropped 1 pair" in corpus.messages()[1][0]) == ([("a", "b")], True)


def test_a_json_array_may_be_one_very_long_line(write):
    pairs = [(f"{k} {'x' * 5000}", "y") for k in range(300)]
    assert pairs_of(write("a.json", json.dumps(pairs))) == pairs


@pytest.mark.parametrize(
    ("last_line", "pair", "warned"),
    [
        ('"say ""a"""\tb', ('say "a"', "b"), False),
        ('"two\nlines"\tb', ("two lines", "b"), False),
        ('"a"\tb', ('"a"', "b"), True),
        ('"a," I said\t"b"', ('"a," I said', '"b"'), False),
        ('"opens\tcloses"', ('"opens', 'closes"'), True),
    ],
)
def test_tabs_are_unquoted_only_if_the_whole_file_shows_quoting(write, last_line, pair, warned):
    corpus = load_split(write("a.tsv", "x\ty\n" * 1500 + last_line), "train")
    assert (corpus.pairs[-1], "--format quoted-tsv" in "".join(corpus.warnings)) == (pair, warned)


def test_aligned_files_stay_aligned(write):
    source = write("de", "a\tb\n\nc\x0cd\x85e\nf\rg\n\n\n")
    corpus = load_split([source, write("en", "1\n2\n3\n4")], "train")
    assert corpus.pairs == [("a b", "1"), ("c d e", "3"), ("f g", "4")]
    assert corpus.messages()[1][0].endswith("dropped 1 pair with a blank side, on line 2")


@pytest.mark.parametrize(
    ("files", "reading", "message"),
    [
        ({"a": ""}, {}, "no pair"),
        ({"a.csv": "\n \n"}, {}, "no pair"),
        ({"a.csv": "source,target\n"}, {}, "no pair"),
        ({"a": "x,y\n"}, {}, "line 1 has no tab.*--format"),
        ({"a": "1\teng\tx\ty\n"}, {}, "4 columns.*--columns"),
        ({"a": "1\tx\ty\n2\tx\ty\n"}, {}, "3 columns.*--columns"),
        ({"a": "x\ty\n" * 2 + "x\tx\ty\n"}, {}, "line 3 has 3 columns where the table has 2"),
        ({"a.csv": "source,target\n" + "x, x,y\n" * 3}, {}, "line 2 has 3 columns"),
        ({"a.csv": "x,x;y\n"}, {}, "--format csv or --format semicolon"),
        ({"a.csv": 'x,y\n"x,y\nz,w\n'}, {}, "line 2 is not valid CSV"),
        ({"a.csv": "source,target,target\nx,y,z\n"}, {}, "3 columns.*--columns"),
        ({"a.csv": "a,b,b\nx,y,z\n"}, {"columns": ["a", "b"]}, "2 columns named b"),
        ({"a.csv": "x,y\n"}, {"columns": ["de", "en"]}, "no column de"),
        ({"a.csv": "x,y\n"}, {"columns": [1, 3]}, "no column 3"),
        ({"a.csv": "x,y\n"}, {"columns": [0, 1]}, "counted from 1"),
        ({"a.csv": "x,y\n"}, {"encoding": "klingon"}, "no such encoding"),
        ({"a.xlsx": ZIP}, {}, "Save a spreadsheet as CSV"),
        (
            {"a.jsonl": '{"de": "x", "en": "y", "fr": "z"}'},
            {},
            "de .'x'., en .'y'., fr .*--columns",
        ),
        ({"a.jsonl": '{"source": "x", "target": []}'}, {}, "record 1: the value of target"),
        ({"a.jsonl": '["x", "\\ud800"]'}, {}, "not text"),
        ({"a.json": "[\n"}, {}, "line 1 is not valid JSON"),
        ({"a.jsonl": '["a", "b"]\n\n["c", \n'}, {}, "line 3 is not valid JSON"),
        ({"a.json": '[["a", "b"], ["c", true]]'}, {}, "record 2: the value of 2 is not text"),
        ({"a.zip": ZIP}, {}, "unpack an archive"),
        ({"a.tsv.bz2": bz2.compress(b"x\ty\n")}, {}, "unpack an archive"),
        ({"a.xz": lzma.compress(b"x\ty\n"), "b": "y"}, {}, "unpack an archive"),
        ({"a": gzip.compress(b"x\ty\n")}, {}, "ends in .gz"),
        ({"a": b"x\ty\n\xfc\ty\n"}, {}, "line 2 is not UTF-8"),
        ({"a": "x\ty\n".encode("utf-16-le")}, {}, "not UTF-8"),
        ({"a": "x\ty\n" + "x" * 1_000_001}, {}, "line 2 is longer than the limit"),
        ({"a.gz": gzip.compress(CLEAN.encode())[:-9]}, {}, "cannot read"),
        ({"a": "x\n", "b": ""}, {}, "has 1 lines but .* has 0"),
        ({"a": "1\n2\n3\n", "b": "1\n2\n"}, {}, "has 3 lines but .* has 2"),
        ({"a": "x\n", "b": "y\n"}, {"header": True}, "for one file"),
        ({"a": "", "b": "", "c": ""}, {}, "not 3 files"),
    ],
)
def test_bad_files_are_refused_with_the_cause(write, files, reading, message):
    with pytest.raises(InputError, match=message):
        pairs_of([write(*file) for file in files.items()], **reading)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('Hi,Hallo\nGo,"Geh\ncat,Katze\nNow,Jetzt"\nup,auf\n', "line 2"),
        ('"Go,Geh\nNow",Jetzt\nup,auf\na,"b\nc,d"\n', "lines 1, 4"),
        ('id;de;en\n1;"Geh;Go\n2;Jetzt";Now\n', "line 2"),
    ],
)
def test_a_quoted_cell_that_holds_a_whole_row_gets_a_warning(write, text, lines):
    (warning,) = load_split(write("a.csv", text), "train").messages()[1]
    assert f"stray quotation mark, on {lines}. The first has 'G" in warning


def test_a_row_of_labels_does_not_choose_the_delimiter(write):
    text = "Hund;dog\nAntwort;reply, answer, response\nKatze;cat\n"
    assert pairs_of(write("a.csv", text))[1] == ("Antwort", "reply, answer, response")


@pytest.mark.parametrize(
    ("text", "pattern", "pairs"),
    [
        ("IN: hop twice OUT: HOP HOP\n", "IN: (.*) OUT: (.*)", [("hop twice", "HOP HOP")]),
        ("wug(2) W UH1 G # made up\n", r"(\w+)\S* ([^#]*)", [("wug", "W UH1 G")]),
        ("a b c\n", "(.+?) (.+?)", [("a", "b c")]),
        ("a = b\n", "(?P<target>.*) = (?P<source>.*)", [("b", "a")]),
    ],
)
def test_a_pattern_reads_any_other_lines(write, text, pattern, pairs):
    assert pairs_of(write("a.txt", text), pattern=pattern) == pairs
    with pytest.raises(InputError, match="--pattern"):
        pairs_of(write("a.txt", text))


def test_a_line_that_the_pattern_does_not_match_gets_a_warning(write):
    corpus = load_split(write("a", "# words\na=b\n"), "train", ReadOptions(pattern="(.)=(.)"))
    assert corpus.messages()[1][0].endswith("1 row that --pattern does not match, on line 1")


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"pattern": "(.*"}, "not a regular expression"),
        ({"pattern": "(.*)"}, "exactly two groups"),
        ({"pattern": "(x)(y)"}, "no pair.*--pattern does not match"),
        ({"pattern": "(.)(.)", "format": "csv"}, "not both"),
    ],
)
def test_a_bad_pattern_is_refused(write, reading, message):
    with pytest.raises(InputError, match=message):
        pairs_of(write("a", "a b\n"), **reading)


@pytest.mark.parametrize(
    ("name", "text", "limit", "unit"),
    [
        ("a.tsv", "long\trows\n" * 50, "MAX_SIZE", "characters"),
        ("a.tsv", "a\rb\tc\n" + "a\tb\n" * 100, "MAX_ROWS", "lines"),
        ("a.csv", "a,b\r" * 101, "MAX_ROWS", "lines"),
        ("a.jsonl", '["a", "b"]\n' * 101, "MAX_ROWS", "lines"),
        ("a.json", json.dumps([["a", "b"]] * 101), "MAX_ROWS", "records"),
        ("a.json", json.dumps({"de": ["a"] * 101, "en": ["b"] * 101}), "MAX_ROWS", "records"),
        ("a.json", json.dumps([["a", "b"]] * 20), "MAX_JSON", "characters"),
        ("a.json", json.dumps([["a", "b"]] * 20, indent=1), "MAX_JSON", "characters"),
    ],
    ids=lambda value: value[:10],
)
def test_a_file_past_a_limit_is_refused(write, monkeypatch, name, text, limit, unit):
    monkeypatch.setattr(f"minis2s.data.reading.{limit}", 100)
    with pytest.raises(InputError, match=f"the limit of 100 {unit}"):
        pairs_of(write(f"{name}.gz", gzip.compress(text.encode())))


def test_reading_stops_at_the_limit(write, monkeypatch):
    """The file's end is cut off, which a reader that went on would report instead."""
    monkeypatch.setattr("minis2s.data.reading.MAX_ROWS", 100)
    for text in (b"a\rb\tc\n" + b"a\tb\n" * 10**6, b"a" * 4 * 10**6):
        with pytest.raises(InputError, match="limit"):
            pairs_of(write("a.gz", gzip.compress(text, 1)[:-9]))
