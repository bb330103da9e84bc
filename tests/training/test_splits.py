import pytest
from hypothesis import given
from hypothesis import strategies as st

import minis2s
from minis2s import InputError, InputWarning
from minis2s.data.corpus import Corpus
from minis2s.data.reading import ReadOptions
from minis2s.training.splits import Files, hold_out


def corpus_of(sources):
    pairs = [(str(source), f"translation {k}") for k, source in enumerate(sources)]
    return Corpus(pairs, "pairs", range(len(pairs)))


@pytest.mark.parametrize(("count", "held_out"), [(2, 1), (100, 5), (30_000, 1000)])
def test_a_share_of_the_pairs_is_held_out(count, held_out):
    corpus = corpus_of(range(count))
    training, validation, _ = hold_out(corpus, seed=0)
    assert len(validation.pairs) == held_out
    assert (training, validation) == hold_out(corpus, seed=0, by_source=False)[:2]


@given(sources=st.lists(st.sampled_from("aAbcdefgh"), max_size=200), seed=st.integers(0, 9))
def test_no_source_is_on_both_sides_and_no_pair_is_lost(sources, seed):
    corpus = corpus_of(["a", "b", *sources])
    training, validation, _ = hold_out(corpus, seed)
    seen, held_out = ({text.lower() for text in part.sources()} for part in (training, validation))
    assert seen
    assert held_out
    assert not seen & held_out
    assert sorted(training.pairs + validation.pairs) == sorted(corpus.pairs)


def test_a_source_with_very_many_translations_stays_in_training():
    corpus = corpus_of(["common"] * 90 + list(range(10)))
    assert {len(hold_out(corpus, seed)[1].pairs) for seed in range(10)} == {5}


def test_the_held_out_share_follows_the_seed():
    first, again, other = (hold_out(corpus_of(range(100)), seed) for seed in (0, 0, 1))
    assert first == again != other


def test_repeated_pairs_are_kept_even_if_they_validate_too(tmp_path):
    (tmp_path / "train").write_text("a\tb\n" * 2)
    (tmp_path / "valid").write_text("a\tb\n")
    training, validation = Files(tmp_path / "train", tmp_path / "valid", ReadOptions()).load()
    assert (training.pairs, validation.pairs) == ([("a", "b")] * 2, [("a", "b")])


@pytest.mark.parametrize(
    ("training", "validation", "reading"),
    [
        ('{"de": "Hund", "en": "dog"}', '{"en": "mouse", "de": "Maus"}', {}),
        ('{"de": "Hund", "en": "dog"}', '{"en": "mouse", "de": "Maus"}', {"columns": [1, 2]}),
        ('{"front": "Hund", "back": "dog"}', "back,front\nmouse,Maus", {}),
        ("de,en\nHund,dog", '{"translation": {"en": "mouse", "de": "Maus"}}', {}),
        ("front,back\nHund,dog", "back,front\nmouse,Maus", {"header": True}),
        ("de,en\nHund,dog", "target,source\nmouse,Maus", {}),
        ("de,en\nHund,dog", "Maus,mouse", {}),
    ],
)
def test_columns_are_chosen_once_for_both_files(tmp_path, training, validation, reading):
    paths = []
    for name, text in (("train", training), ("valid", validation)):
        paths.append(tmp_path / f"{name}.{'jsonl' if text[0] == '{' else 'csv'}")
        paths[-1].write_text(f"{text}\n{text.splitlines()[-1]}\n")
    training, validation = Files(*paths, ReadOptions(**reading)).load()
    assert (training.pairs[0], validation.pairs[0]) == (("Hund", "dog"), ("Maus", "mouse"))


def test_validation_columns_that_may_be_the_other_way_round_are_refused(tmp_path):
    (tmp_path / "train").write_text("de\ten\nHund\tdog\n")
    (tmp_path / "valid").write_text("English\tGerman\nmouse\tMaus\n")
    with pytest.raises(InputError, match=r"valid has no column de.*--columns"):
        Files(tmp_path / "train", tmp_path / "valid", ReadOptions()).load()


@pytest.mark.parametrize("tokenizer", ["word", "char", "subword"])
def test_long_pairs_are_dropped_before_any_is_held_out(tmp_path, tokenizer):
    short = [(f"a {k}", f"b {k}") for k in range(19)]
    held_out = hold_out(corpus_of(range(20)), seed=0).validation.lines[0]
    pairs = [*short[:held_out], ("w " * 1500, "long"), *short[held_out:]]
    options = {"tokenizer": tokenizer, "hidden": 2, "embedding": 2, "epochs": 1}
    expected = minis2s.train(short, tmp_path / "short", **options).model.params.flat
    for resume_with in ({"max_steps": 0}, {}):
        with pytest.warns(InputWarning, match=f"1,000 tokens, on record {held_out + 1}$"):
            trained = minis2s.train(pairs, tmp_path / "all", resume=True, **options, **resume_with)
    assert trained.model.params.flat.tobytes() == expected.tobytes()
