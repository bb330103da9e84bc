"""Split text into tokens, and join tokens back into the same text."""

import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import regex


class Tokenizer(NamedTuple):
    """For normalised text, join(split(text)) == text."""

    split: Callable[[str], list[str]]
    join: Callable[[Iterable[str]], str]


def normalize(text: str, lowercase: bool = False) -> str:
    """Compose accents, and make each run of white space one space between words."""
    return unicodedata.normalize("NFC", " ".join((text.lower() if lowercase else text).split()))


def split_words(text: str) -> list[str]:
    """Words, and marks that carry the spaces around them: "(a-b), c" → " (" a "-" b ")" ", " c.

    The spaces tell a hyphen from a dash and an opening quote from a closing one in any language,
    so joining needs no rules. The ends of the text count as spaces.
    """
    word_or_mark = pattern(r"(\w+)|(?<=( ?))(\S)(?=( ?))")  # a mark with the spaces around it
    tokens = []
    for chunk in text.split():
        if chunk.isalpha():  # the usual case, and much quicker
            tokens.append(chunk)
        else:
            tokens += ["".join(parts) for parts in word_or_mark.findall(f" {chunk} ")]
    return tokens


def join_words(tokens: Iterable[str]) -> str:
    is_word = pattern(r"\w").match
    pieces: list[str] = []
    for token in tokens:
        if pieces and not is_word(token):
            pieces[-1] = pieces[-1].rstrip()  # a mark says itself whether a space comes before it
        elif pieces and is_word(pieces[-1]):
            pieces.append(" ")
        pieces.append(token)
    return " ".join("".join(pieces).split())


def split_letters(text: str) -> list[str]:
    """Characters, taken apart as far as Unicode allows: "é" → e ´, and "한" → ㅎ ㅏ ㄴ."""
    return list(unicodedata.normalize("NFD", text))


def join_letters(tokens: Iterable[str]) -> str:
    return unicodedata.normalize("NFC", "".join(tokens))


@cache
def pattern(expression: str) -> "regex.Pattern[str]":
    import regex  # unlike `re`, it keeps combining marks, such as Hindi's vowels, in their word

    return regex.compile(expression)


RULES = {
    "word": Tokenizer(split_words, join_words),
    "char": Tokenizer(list, "".join),
    "letter": Tokenizer(split_letters, join_letters),
    "space": Tokenizer(str.split, " ".join),
}
TOKENIZERS = (*RULES, "subword")  # the last is learned from the text
