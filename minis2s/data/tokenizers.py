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
    find, tokens = _pattern(r"(\w+)|(?<=( ?))(\S)(?=( ?))").findall, []
    for chunk in text.split():
        tokens += [chunk] if chunk.isalpha() else ["".join(parts) for parts in find(f" {chunk} ")]
    return tokens


def join_words(tokens: Iterable[str]) -> str:
    is_word = _pattern(r"\w").match
    pieces: list[str] = []
    for token in tokens:
        if pieces and not is_word(token):
            pieces[-1] = pieces[-1].rstrip()  # a mark says itself whether a space comes before it
        elif pieces and is_word(pieces[-1]):
            pieces.append(" ")
        pieces.append(token)
    return " ".join("".join(pieces).split())


@cache
def _pattern(pattern: str) -> "regex.Pattern[str]":
    import regex  # unlike `re`, it keeps combining marks, such as Hindi's vowels, in their word

    return regex.compile(pattern)


RULES = {
    "word": Tokenizer(split_words, join_words),
    "char": Tokenizer(list, "".join),
    "space": Tokenizer(str.split, " ".join),
}
TOKENIZERS = (*RULES, "subword")  # the last is learned from the text


def suitable_tokenizer(texts: Iterable[str], for_sentences: str) -> str:
    """`char` where most lines have no space: single words, codes, Chinese."""
    spaced = [" " in text for text in texts]
    return for_sentences if 2 * sum(spaced) >= len(spaced) else "char"


def lacks_word_spaces(texts: Iterable[str]) -> bool:
    """Whether much of the text is in long runs of a script that is written without spaces."""
    text = " ".join(texts)
    scripts = "Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"
    runs = _pattern("[" + "".join(rf"\p{{{name}}}" for name in scripts) + "]{5,}").findall(text)
    return sum(map(len, runs)) > 0.3 * len(text)
