"""Tokenizers and vocabularies."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minis2s.data.tokenizers import TOKENIZERS, normalize, suitable_tokenizer
from minis2s.data.vocabulary import Vocabulary
from minis2s.symbols import SPECIALS, UNK


@pytest.mark.parametrize("name", TOKENIZERS)
@settings(max_examples=200)
@given(text=st.text() | st.text("ab1 .,-'\"(„“é\u0301中\t"))
@example(text="„Halt!“ – rief Jo's T-Shirt-Händler (3,50 €) ... quoi ?")
def test_joining_undoes_splitting(name, text):
    tokenizer, text = TOKENIZERS[name], normalize(text)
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
    assert TOKENIZERS[name].split(text) == tokens


def test_marks_that_a_model_repeats_are_joined_naturally():
    assert TOKENIZERS["word"].join(["a", ", ", ", ", "b", ". ", ". "]) == "a,, b.."


def test_normalizing_composes_accents_and_folds_white_space():
    assert normalize(" Cafe\u0301\u00a0 au\u2028Lait\t", lowercase=True) == "café au lait"


def test_text_without_spaces_is_split_into_characters():
    assert suitable_tokenizer(["我爱你。", "你好", "a b"]) == "char"
    assert suitable_tokenizer(["Go.", "I see.", "We won."]) == "word"


def test_a_vocabulary_is_ordered_by_count_and_drops_rare_tokens():
    vocabulary = Vocabulary.build(["B a c", "b A b"], "space", lowercase=True, min_count=2)
    assert vocabulary.tokens == [*SPECIALS, "b", "a"]
    assert vocabulary.encode("A c b") == [5, UNK, 4]


def test_a_special_typed_in_a_sentence_is_ordinary_text():
    vocabulary = Vocabulary.build(["<eos>"], "space", lowercase=False, min_count=1)
    assert vocabulary.encode("<eos> <pad>") == [4, UNK]
    assert vocabulary.decode([4]) == "<eos>"
