"""Which tokenizer suits one side of the pairs, when neither the user nor the preset names one."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median

from minis2s.data.vocabulary import RULES, pattern

SAMPLE = 10_000  # texts, which are enough to tell their kind

MOST_SYMBOLS = 300  # more than any language has phones, and far fewer than it has words
# The share of tokens that occur once estimates the share of new tokens in new text (Good-Turing).
MOST_NEW_SYMBOLS = 0.03

FEW_WORDS = 3  # a full name, or a lemma and its tags
SHORT_TEXT = 60  # characters: a long lemma, and a dozen tags with spaces between them

UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
LONGER_THAN_A_WORD = 5  # characters in a row, in such a script
MUCH_OF_THE_TEXT = 0.3  # the rest may be digits, punctuation and foreign names


def suitable_tokenizer(texts: Sequence[str], other_side: Sequence[str], for_sentences: str) -> str:
    """Whole symbols, characters, or else the tokenizer `for_sentences`."""
    texts, other_side = _sample(texts), _sample(other_side)
    if _are_symbols(texts):
        return "space"
    lack_spaces = not _most([" " in text for text in texts])  # single words, codes, Chinese
    # To spell "walked" from "walk V PST 3 SG", the model must see the same characters in both.
    spell_a_word = _are_short(texts) and _are_words_or_names(other_side)
    if not (lack_spaces or spell_a_word or _are_words_or_names(texts)):
        return for_sentences
    # `letter` is better if it halves the alphabet: Korean builds thousands of syllables from 67.
    characters = set("".join(texts))
    letters = set(RULES["letter"].split("".join(characters)))
    return "letter" if 2 * len(letters) <= len(characters) else "char"


def are_short_strings(sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Whether both sides are words, names, codes or a few symbols, and not sentences."""
    return all(
        suitable_tokenizer(texts, other_side, for_sentences="word") != "word" and _are_short(texts)
        for texts, other_side in ((sources, targets), (targets, sources))
    )


def lacks_word_spaces(texts: Sequence[str]) -> bool:
    """Whether much of the text is in long runs of a script that is written without spaces."""
    text = " ".join(_sample(texts))
    scripts = "".join(rf"\p{{{name}}}" for name in UNSPACED_SCRIPTS)
    runs = pattern(f"[{scripts}]{{{LONGER_THAN_A_WORD},}}").findall(text)
    return sum(map(len, runs)) > MUCH_OF_THE_TEXT * len(text)


def is_chinese(texts: Sequence[str]) -> bool:
    """Whether most texts have Han characters, and not the kana that Japanese mixes with them."""
    han, kana = pattern(r"\p{Han}").search, pattern(r"[\p{Hiragana}\p{Katakana}]").search
    return _most([bool(han(text)) and not kana(text) for text in _sample(texts)])


def _are_symbols(texts: Sequence[str]) -> bool:
    """Whether the texts are sequences from a small closed set, such as phones or commands."""
    lines = [text.split() for text in texts]
    counts = Counter(symbol for line in lines for symbol in line)
    seen_once = sum(count == 1 for count in counts.values())
    if len(counts) > MOST_SYMBOLS or seen_once > MOST_NEW_SYMBOLS * counts.total():
        return False
    # A symbol can stand anywhere in a line. In "lemma TAG" the lemmas may be few too, but they
    # only ever stand first, and new ones must be spelled.
    not_first = {symbol for line in lines for symbol in line[1:]}
    not_last = {symbol for line in lines for symbol in line[:-1]}
    moves_freely = [symbol in not_first and symbol in not_last for symbol in counts]
    return _most(moves_freely) and not _are_sentences(texts)


def _are_words_or_names(texts: Sequence[str]) -> bool:
    if _are_sentences(texts) or lacks_word_spaces(texts):
        return False
    return median(len(text.split()) for text in texts) <= FEW_WORDS


def _are_sentences(texts: Sequence[str]) -> bool:
    """Whether most texts end in a word and a full stop, a question mark or the like."""
    ending = pattern(r"\w ?\p{Sentence_Terminal}\W{0,3}$")  # closing quotes may follow
    return _most([ending.search(text) is not None for text in texts])


def _are_short(texts: Sequence[str]) -> bool:
    return median(map(len, texts)) <= SHORT_TEXT and not _are_sentences(texts)


def _most(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) >= len(answers)


def _sample(texts: Sequence[str]) -> list[str]:
    """Texts from all over the data, which may be sorted. A repeated one counts once."""
    stride = math.ceil(len(texts) / SAMPLE)
    return list(dict.fromkeys(texts[::stride]))
