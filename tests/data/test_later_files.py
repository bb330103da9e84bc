"""A run reads every later file as it read its training file, unless it is told otherwise."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import minis2s
from minis2s import InputError
from minis2s.data.corpus import TrainingFile
from minis2s.data.datasets import load_split
from minis2s.data.reading import ReadOptions
from minis2s.training.run import prepare
from tests.data.tables import LAYOUTS, read, recorded, tables


def rows_from(first, width):
    """Each cell names its column, so a pair shows where it was taken from."""
    return [[f"ü{column}r{row}" for column in range(width)] for row in range(first, first + 4)]


@settings(max_examples=150)
@given(table=tables())
def test_a_file_of_the_same_layout_needs_no_options(tmp_path_factory, table):
    folder = tmp_path_factory.getbasetemp()
    training = table.write(folder / "train", rows_from(0, table.width))
    later = table.write(folder / "later", rows_from(10, table.width))
    if corpus := read(training, **table.options):
        expected = read(later, **table.options)
        found = load_split(later, "test", ReadOptions(like=recorded(corpus)))
        assert (found.pairs, found.skipped) == (expected.pairs, expected.skipped)
        assert read(later, like=recorded(found)).pairs == expected.pairs  # after `train --from`


@settings(max_examples=150)
@given(table=tables(with_names=True), layout=st.sampled_from(list(LAYOUTS)), data=st.data())
def test_the_same_names_give_the_same_sides_in_any_order(tmp_path_factory, table, layout, data):
    folder, rows = tmp_path_factory.getbasetemp(), rows_from(0, table.width)
    corpus = read(table.write(folder / "train", rows), **table.options)
    order = data.draw(st.sampled_from(list(permutations(range(table.width)))))
    layout = layout if LAYOUTS[layout].has_its_own_suffix else table.layout
    other = table._replace(layout=layout, names=[table.names[k] for k in order], encoding="UTF-8")
    later = other.write(folder / "later", [[row[k] for k in order] for row in rows])
    if corpus and corpus.reading["header"]:
        assert load_split(later, "test", ReadOptions(like=recorded(corpus))).pairs == corpus.pairs


@settings(max_examples=40)
@given(table=tables(), columns=st.sampled_from([[1, 2], [2, 1]]))
def test_the_options_that_are_given_win(tmp_path_factory, table, columns):
    folder = tmp_path_factory.getbasetemp()
    corpus = read(table.write(folder / "train", rows_from(0, table.width)), **table.options)
    (folder / "told").write_text("de;en\nHund;dog\n")
    options = {"format": "semicolon", "header": False, "columns": columns}
    if corpus:
        assert read(folder / "told", like=recorded(corpus), **options).pairs == (
            read(folder / "told", **options).pairs
        )


HUND, DOG = [("Hund", "dog")], [("dog", "Hund")]


@pytest.mark.parametrize(
    ("training", "options", "later", "expected"),
    [
        ("de,en\na,b", {}, "Hund,dog", HUND),
        ("id,de,en\n1,a,b", {}, "Hund,dog", HUND),
        ("de,en\na,b", {}, "target,source\ndog,Hund", HUND),
        ("source,target\na,b", {}, "de,en\nHund,dog", HUND),
        ("a,b", {}, "id,de,en\n1,Hund,dog", HUND),
        ("a,b", {}, "answer,answers", [("answer", "answers")]),
        ("a,b,©", {"columns": [2, 1]}, "Hund,dog", DOG),
        ("de,en\na,b", {"columns": [2, 1]}, "Hund,dog", DOG),
        ("a,b", {"columns": [2, 1]}, "source,target\nHund,dog", HUND),
        ("1,a,b", {"columns": [2, 3]}, "Hund,dog", HUND),
        ("a;b", {}, "Hund,dog", HUND),
        ("a;b", {}, "ja, ja;yes, yes", [("ja, ja", "yes, yes")]),
        ('"a ""b"""\tc', {}, '"Hund"\tdog\na\tb', [*HUND, ("a", "b")]),
        ("de,en\na,b", {}, "English,German\ndog,Hund", "no column de"),
        ("de,en\na,b", {"columns": ["en", "de"]}, "Hund,dog", "no column en"),
        ("target,source\na,b", {}, "dog,Hund", "no column source"),
        ("source,target\na,b", {"columns": ["target", "source"]}, "src,tgt\na,b", "no column t"),
        ("a=b", {"pattern": "(.)=(.)"}, "Hund,dog", "with the --pattern of training"),
    ],
)
def test_a_file_of_another_layout_keeps_the_direction_or_is_refused(
    tmp_path, training, options, later, expected
):
    (tmp_path / "a.csv").write_text(training, "utf-8")
    (tmp_path / "b.csv").write_text(later)
    reading = ReadOptions(like=recorded(read(tmp_path / "a.csv", **options)))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            load_split(tmp_path / "b.csv", "test", reading)
    else:
        assert load_split(tmp_path / "b.csv", "test", reading).pairs == expected


def test_aligned_files_get_the_encoding_too(tmp_path):
    paths = [tmp_path / "de", tmp_path / "en"]
    for path in paths:
        path.write_text("Tür\n", "utf-16")
    like = recorded(read(paths, encoding="utf-16"))
    assert read(paths, like=like).pairs == [("Tür", "Tür")]


PAIRS = [("ab", "bba"), ("ba", "a"), ("aa", "bab"), ("b", "abab")]


@pytest.fixture
def run(tmp_path):
    """It is trained from en to de, and `other.csv` has these columns in the other order."""
    (tmp_path / "a.csv").write_text("de,en\n" + "".join(f"{t},{s}\n" for s, t in PAIRS))
    (tmp_path / "other.csv").write_text("en,de\n" + "".join(f"{s},{t}\n" for s, t in PAIRS))
    return minis2s.train(tmp_path / "a.csv", tmp_path, columns=[2, 1], hidden=2, epochs=1)


def test_evaluate_scores_the_direction_that_was_trained(run, tmp_path):
    right = minis2s.evaluate(run, PAIRS)
    minis2s.save(minis2s.load(tmp_path), shared := tmp_path / "shared.safetensors")
    for model in (run, tmp_path, tmp_path / "model.safetensors", shared):
        for file in ("a.csv", "other.csv"):
            assert minis2s.evaluate(model, tmp_path / file) == right
    told = minis2s.evaluate(run, tmp_path / "a.csv", columns=[1, 2])
    assert told == minis2s.evaluate(run, [pair[::-1] for pair in PAIRS]) != right


def test_the_direction_outlasts_a_resume_and_a_start_from_the_model(run, tmp_path):
    resumed = minis2s.train(tmp_path / "a.csv", tmp_path, resume=True, epochs=2)
    assert resumed.training_file == run.training_file
    on_a_list = minis2s.train(PAIRS, tmp_path / "list", start_from=tmp_path, epochs=1)
    path = tmp_path / "a.csv"
    trainer = prepare(path, path, None, "cpu", {}, start_from=on_a_list).trainer
    for examples in (trainer.training, trainer.validation):
        assert [run.source_vocab.decode(ids) for ids, _ in examples] == [s for s, _ in PAIRS]


def test_a_released_run_has_recorded_enough_to_keep_its_direction(run, tmp_path):
    for name in ("model", "last"):
        with safe_open(path := tmp_path / f"{name}.safetensors", "numpy") as file:
            metadata = {k: v for k, v in file.metadata().items() if k != "training_file"}
        save_file(load_file(path), path, metadata)
    assert minis2s.evaluate(tmp_path, tmp_path / "a.csv") == minis2s.evaluate(run, PAIRS)
    (tmp_path / "last.safetensors").write_text("damaged")
    assert minis2s.evaluate(tmp_path, PAIRS) == minis2s.evaluate(run, PAIRS)


def test_a_released_run_without_a_header_keeps_its_pattern_and_its_numbers(tmp_path):
    reading = {"encoding": "cp1252", "format": None, "columns": ["2", "1"], "header": False}
    like = TrainingFile.of_run({"training": {"reading": reading | {"pattern": "(.*)=(.*)"}}})
    (tmp_path / "a").write_text("Tür=door", "cp1252")
    assert read(tmp_path / "a", like=like).pairs == [("door", "Tür")]
