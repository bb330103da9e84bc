"""Tokenizers and vocabularies."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minis2s.data.vocabulary import RULES, Vocabulary, normalize
from minis2s.symbols import SPECIALS, UNK


@pytest.mark.parametrize("name", RULES)
@settings(max_examples=200)
@given(text=st.text() | st.text("ab1 .,-'\"(„“é\u0301中\t"))
@example(text="„Halt!“ – rief Jo's T-Shirt-Händler (3,50 €) ... quoi ?")
def test_joining_undoes_splitting(name, text):
    tokenizer, text = RULES[name], normalize(text)
    assert tokenizer.join(tokenizer.split(text)) == text


@pytest.mark.parametrize(
    ("name", "text", "tokens"),
    [
        ("word", "(a-b), c.", [" (", "a", "-", "b", ")", ", ", "c", ". "]),
        ("word", "नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("char", "a b.", ["a", " ", "b", "."]),
        ("space", "(a-b), c.", ["(a-b),", "c."]),
    ],
)
def test_tokens(name, text, tokens):
    assert RULES[name].split(text) == tokens


def test_marks_that_a_model_repeats_are_joined_naturally():
    assert RULES["word"].join(["a", ", ", ", ", "b", ". ", ". "]) == "a,, b.."


def test_normalizing_composes_accents_and_folds_white_space():
    assert normalize(" Cafe\u0301\u00a0 au\u2028Lait\t", lowercase=True) == "café au lait"


def test_a_vocabulary_is_ordered_by_count_and_drops_rare_tokens():
    vocabulary = Vocabulary.build(["B a c", "b A b"], "space", lowercase=True, min_count=2)
    assert vocabulary.tokens == [*SPECIALS, "b", "a"]
    assert vocabulary.encode("A c b") == [5, UNK, 4]


def test_a_special_typed_in_a_sentence_is_ordinary_text():
    vocabulary = Vocabulary.build(["<eos>"], "space", lowercase=False, min_count=1)
    assert vocabulary.encode("<eos> <pad>") == [4, UNK]
    assert vocabulary.decode([4]) == "<eos>"


@settings(max_examples=40)
@given(texts=st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)), max_size=4))
@example(texts=["a ▁b▁ <unk> <eos> <s> ﬁ ² ⁇", "我爱你。", "a▅b"])
def test_subwords_give_back_the_text_that_they_were_learned_from(texts):
    vocabulary = Vocabulary.learn(["some text", *texts], lowercase=False, size=30)
    for text in texts:
        ids = vocabulary.encode(text)
        assert min(ids, default=4) >= len(SPECIALS)
        assert vocabulary.decode(ids) == normalize(text)


def test_subwords_build_an_unseen_word_from_pieces():
    vocabulary = Vocabulary.learn(["Hund Haus", "Hunde Häuser"] * 5, lowercase=True, size=100)
    assert vocabulary.split("Hund") == ["▁hund"]
    assert vocabulary.decode(vocabulary.encode("Hundehaus")) == "hundehaus"
    assert vocabulary.encode("hund 猫")[-1] == UNK


def test_subwords_learned_from_a_sample_still_have_every_character(monkeypatch):
    monkeypatch.setattr("minis2s.data.vocabulary.MOST_TEXTS", 2)
    vocabulary = Vocabulary.learn(["a b", "猫", "a b", "a"], lowercase=False, size=30)
    assert vocabulary.decode(vocabulary.encode("a 猫")) == "a 猫"


def test_subwords_are_learned_from_lines_with_a_character_that_sentencepiece_reserves():
    vocabulary = Vocabulary.learn(["▅ Hund"] * 5, lowercase=False, size=3_000_000_000)
    assert vocabulary.split("Hund") == ["▁Hund"]
    assert vocabulary.decode(vocabulary.encode("Hund ▅")) == "Hund ▅"
