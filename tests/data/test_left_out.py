"""Whatever options chose the two sides, text that a pair leaves out is refused or counted."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minis2s import InputError
from minis2s.data.corpus import HARMLESS, as_typed
from minis2s.data.datasets import load_split
from minis2s.data.reading import ReadOptions
from tests.data.tables import read, tables

CHANGES = {
    "none": lambda cells, k: cells,
    "split": lambda cells, k: [*cells[:k], f"{cells[k]}half", *cells[k:]],
    "blank": lambda cells, k: [*cells[:k], "", *cells[k + 1 :]],
    "short": lambda cells, k: cells[:-1],
}


@settings(max_examples=200)
@given(table=tables(), changes=st.lists(st.sampled_from(list(CHANGES)), max_size=5), data=st.data())
def test_each_cell_is_in_its_pair_or_its_line_is_counted(tmp_path_factory, table, changes, data):
    changes, rows = ["none", *changes], []
    for row, change in enumerate(changes):
        cells = [f"r{row}c{column}" for column in range(table.width)]
        rows.append(CHANGES[change](cells, data.draw(st.integers(0, table.width - 1))))
    corpus = read(table.write(tmp_path_factory.getbasetemp() / "table", rows), **table.options)
    if corpus is None:
        return

    pairs = dict(zip(corpus.lines, corpus.pairs, strict=True))
    first_line = 2 if table.has_header and table.layout != "objects" else 1
    for line, (cells, change) in enumerate(zip(rows, changes, strict=True), start=first_line):
        flaws = {flaw for flaw, (_, lines) in corpus.flaws.items() if line in lines}
        if line in pairs and set(filter(None, cells)) != set(" ".join(pairs[line]).split()):
            assert flaws
            if change == "split" and table.layout != "objects":  # an object's keys cannot shift
                assert flaws - set(HARMLESS)
    messages = "\n".join(text for kind in corpus.messages() for text in kind)
    for text, lines in corpus.flaws.values():
        assert f" {lines[0]}" in messages
        assert repr(text) in messages


def messages_of(path, text, **options):
    path.write_text(text)
    return load_split(path, "train", ReadOptions(**options)).messages()


@pytest.mark.parametrize(("whole", "split"), [(20, 2), (2, 20)])
def test_a_split_sentence_gets_a_warning_under_columns_by_number(tmp_path, whole, split):
    text = "yes,ja\n" * whole + "Hello, world,Hallo Welt\n" * split
    _, (warning,) = messages_of(tmp_path / "a.csv", text, columns=[2, 1])
    assert f"took {split} pairs without their extra cells" in warning
    assert f"on lines {whole + 1}, {whole + 2}" in warning
    assert warning.endswith("The first has 'Hallo Welt'")


def test_a_column_that_every_row_has_gets_only_a_note(tmp_path):
    notes, warnings = messages_of(tmp_path / "a.tsv", "a\tb\tN\nc\td\tV\n", columns=[2, 1])
    assert not warnings
    assert "2 pairs without their other columns, on lines 1, 2. The first has 'N'" in notes[-1]


def test_a_joined_side_gets_a_warning_if_its_first_column_is_blank(tmp_path):
    text = "go\twent\tPST\n\tsaw\tPST\nbe\tbe\t\n"
    notes, (warning,) = messages_of(tmp_path / "a.tsv", text, columns=["1+3", 2])
    assert "a blank column before a + of --columns, on line 2" in warning
    assert "a blank column after a + of --columns, on line 3" in notes[-1]


def test_a_pattern_that_cuts_lines_gets_a_warning(tmp_path):
    text = "maus = mouse\nkater = male cat\nfohlen = young horse\n"
    _, (warning,) = messages_of(tmp_path / "a", text, pattern=r"(\w+) = (\w+)")
    assert "2 pairs without the end that --pattern cuts off, on lines 2, 3." in warning
    assert warning.endswith("The first has 'cat'")
    notes, warnings = messages_of(tmp_path / "a", text, pattern=r"(\w+) = (\w+).*")
    assert (warnings, "3 pairs without what --pattern matches outside" in notes[-1]) == ([], True)


def test_a_long_line_cannot_keep_a_pattern_busy(tmp_path, monkeypatch):
    pattern = r"([^ (]+)\S* ([^#]*)"  # its first two parts can share a word in many ways
    text = f"a b\n{'x' * 900_000}\n{'y' * 2000} z\n"
    _, (warning,) = messages_of(tmp_path / "a", text, pattern=pattern)
    assert warning.endswith("does not match, on line 2")
    monkeypatch.setattr("minis2s.data.reading.PATTERN_SECONDS", 0.01)
    with pytest.raises(InputError, match="line 1 takes --pattern over"):
        messages_of(tmp_path / "a", f"{'x' * 900_000} y # z", pattern=pattern)


@pytest.mark.parametrize("key", ["source", "Source "])
def test_a_key_that_an_object_repeats_is_refused(tmp_path, key):
    line = f'{{"source": "a", "target": "b", {json.dumps(key)}: "c"}}\n'
    with pytest.raises(InputError, match="--columns"):
        messages_of(tmp_path / "a.jsonl", line * 2)


@pytest.mark.parametrize(
    ("platform", "typed"),
    [("linux", "'my work' 'R&D' a+b"), ("win32", '"my work" "R&D" a+b')],
)
def test_an_option_in_a_message_can_be_pasted(monkeypatch, platform, typed):
    monkeypatch.setattr("sys.platform", platform)
    assert as_typed("my work", "R&D", "a+b") == typed
