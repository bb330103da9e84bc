"""The tokenizers that text gets when the user names none."""

import random
import unicodedata

import pytest

from minis2s.data.text_kinds import suitable_tokenizer
from minis2s.data.vocabulary import Vocabulary
from minis2s.symbols import UNK

PHONES = ["a", "aː", "t͡s", "k", "ɛ", "nʲ", "ʃ", "o"]
ACTIONS = ["I_TURN_LEFT", "I_TURN_RIGHT", "I_JUMP", "I_WALK", "I_RUN", "I_LOOK"]
TAGS = ["V;PST", "V;3;SG;PRS", "V;V.PTCP;PRS", "N;PL"]
FEW_LEMMAS = [first + last for first in "bcdfghk" for last in ("alk", "ump", "ing", "ost", "eer")]


def word(rng):
    return "".join(rng.choices("abcdefghijklmnoprstu", k=rng.randint(3, 9)))


def words(rng, count):
    return " ".join(word(rng) for _ in range(count))


KINDS = {
    "word": word,
    "name": lambda rng: words(rng, rng.randint(2, 3)).title(),
    "lemma and tag": lambda rng: f"{word(rng)} {rng.choice(TAGS)}",
    "lemma and spaced tags": lambda rng: f"{word(rng)} V IND PST 3 {rng.choice(['SG', 'PL'])}",
    "few lemmas": lambda rng: f"{rng.choice(FEW_LEMMAS)} {rng.choice(TAGS)}",
    "phones": lambda rng: " ".join(rng.choices(PHONES, k=rng.randint(2, 9))),
    "actions": lambda rng: " ".join(rng.choices(ACTIONS, k=rng.randint(1, 12))),
    "morse": lambda rng: " ".join(rng.choices([".-", "-...", ".", "--."], k=5)),
    "sentence": lambda rng: words(rng, 9) + ".",
    "short sentence": lambda rng: words(rng, 2) + rng.choice([".", " ?", '!"']),
    "unpunctuated": lambda rng: words(rng, 6),
    "long unpunctuated": lambda rng: words(rng, 20),
    "chinese": lambda rng: "".join(chr(0x4E00 + rng.randrange(900)) for _ in range(9)),
    "korean word": lambda rng: "".join(chr(0xAC00 + rng.randrange(11172)) for _ in range(3)),
}


@pytest.mark.parametrize(
    ("source", "target", "tokenizers"),
    [
        ("word", "word", "char char"),
        ("name", "name", "char char"),
        ("lemma and tag", "word", "char char"),
        ("lemma and spaced tags", "word", "char char"),
        ("few lemmas", "word", "char char"),
        ("word", "phones", "char space"),
        ("name", "morse", "char space"),
        ("korean word", "phones", "letter space"),
        ("unpunctuated", "actions", "subword space"),
        ("sentence", "sentence", "subword subword"),
        ("short sentence", "short sentence", "subword subword"),
        ("unpunctuated", "unpunctuated", "subword subword"),
        ("long unpunctuated", "word", "subword char"),
        ("chinese", "unpunctuated", "char subword"),
    ],
)
def test_each_kind_of_text_gets_its_tokenizer_in_either_direction(source, target, tokenizers):
    rng = random.Random(0)
    sources = [KINDS[source](rng) for _ in range(400)]
    targets = [KINDS[target](rng) for _ in range(400)]
    assert [
        suitable_tokenizer(sources, targets, "subword"),
        suitable_tokenizer(targets, sources, "subword"),
    ] == tokenizers.split()


def test_repeating_a_few_lines_does_not_make_their_words_a_closed_set():
    texts = ["the dog runs after the cat", "a cat sleeps on a warm mat"] * 200
    assert suitable_tokenizer(texts, texts, "word") == "word"


def test_letters_spell_a_korean_syllable_that_was_never_seen():
    vocabulary = Vocabulary.build([unicodedata.normalize("NFD", "한국")], "letter", False, 1)
    ids = vocabulary.encode("훈")
    assert (len(ids), UNK in ids, vocabulary.decode(ids)) == (3, False, "훈")
