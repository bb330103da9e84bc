"""From text to tokens to ids, and back to the same text."""

import io
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field
from functools import cache
from typing import Any, NamedTuple

from minis2s.backend import Array
from minis2s.errors import InputError, checked, checked_list, require_one_of
from minis2s.symbols import SPECIALS, UNK

# Sentencepiece keeps two characters for itself: ▁ is its space, and ▅ its unknown character.
# Normalised text holds no white space but " ", so other kinds are free to stand in for those two,
# and to name sentencepiece's own <unk>.
SPACE = "▁"
HIDE = str.maketrans("▁▅", "\u2003\u2005")
REVEAL = str.maketrans("\u2003\u2005", "▁▅")
UNKNOWN = "\u2004"

MOST_SUBWORDS = 1_000_000  # sentencepiece overflows past 2³¹, and no text needs nearly so many
MOST_TEXTS = 100_000  # to learn merges from; more add time and memory, and little else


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


@cache
def pattern(expression: str) -> Any:
    import regex  # unlike `re`, it keeps combining marks, such as Hindi's vowels, in their word

    return regex.compile(expression)


RULES = {
    "word": Tokenizer(split_words, join_words),
    "char": Tokenizer(list, "".join),
    # Characters, taken apart as far as Unicode allows: "é" → e ´, and "한" → ㅎ ㅏ ㄴ.
    "letter": Tokenizer(
        split=lambda text: list(unicodedata.normalize("NFD", text)),
        join=lambda tokens: unicodedata.normalize("NFC", "".join(tokens)),
    ),
    "space": Tokenizer(str.split, " ".join),
}
TOKENIZERS = (*RULES, "subword")  # byte-pair encoding (Sennrich et al., 2016), learned from text


def open_subwords(model: bytes) -> tuple[Tokenizer, list[str]]:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_proto=model)

    def split(text: str) -> list[str]:
        return list(processor.encode(text.translate(HIDE), out_type=str))

    def join(pieces: Iterable[str]) -> str:
        words = "".join(pieces).split(SPACE)
        return " ".join(filter(None, words)).translate(REVEAL)

    return Tokenizer(split, join), processor.id_to_piece(list(range(1, len(processor))))


@dataclass(eq=False)
class Vocabulary:
    tokens: Sequence[str] = field(repr=False)  # in id order, with the specials first
    tokenizer: str
    lowercase: bool
    subwords: bytes = field(default=b"", repr=False)  # a sentencepiece model
    reverse: bool = False  # a text's ids run from its last token to its first

    def __post_init__(self) -> None:
        require_one_of("tokenizer", self.tokenizer, TOKENIZERS if self.subwords else RULES)
        tokens = checked_list("a vocabulary", self.tokens, "a list of strings")
        self.tokens = [checked("each token of a vocabulary", token, str) for token in tokens]
        if (first := self.tokens[: len(SPECIALS)]) != list(SPECIALS):
            raise InputError(f"a vocabulary must begin with {', '.join(SPECIALS)}, not {first}")
        self.lowercase = checked("lowercase", self.lowercase, bool)
        self._rule = open_subwords(self.subwords)[0] if self.subwords else RULES[self.tokenizer]
        # The specials cannot be looked up, so "<eos>" in a sentence is a token like any other.
        self._ids = {token: k for k, token in enumerate(self.tokens) if k >= len(SPECIALS)}

    @classmethod
    def build(
        cls, texts: Iterable[str], tokenizer: str, lowercase: bool, min_count: int
    ) -> "Vocabulary":
        """The tokens seen at least `min_count` times, the most frequent first."""
        split = cls(SPECIALS, tokenizer, lowercase).split
        counts = Counter(token for text in texts for token in split(text))
        kept = [token for token, count in counts.items() if count >= min_count]
        kept.sort(key=lambda token: (-counts[token], token))
        return cls([*SPECIALS, *kept], tokenizer, lowercase)

    @classmethod
    def learn(cls, texts: Sequence[str], lowercase: bool, size: int | None = None) -> "Vocabulary":
        """Every character, and merges up to `size`: by default 3 √characters, 4,000 in Multi30k."""
        from sentencepiece import SentencePieceTrainer

        usual_size = min(round(3 * math.sqrt(sum(map(len, texts)))), 16_000)
        size = min(size or usual_size, MOST_SUBWORDS)
        texts = [normalize(text, lowercase) for text in texts]
        characters = set().union(*texts)
        if len(texts) > MOST_TEXTS:
            sample = texts[:: math.ceil(len(texts) / MOST_TEXTS)]
            texts = [*sample, *sorted(characters - {" "})]  # so that the sample lacks no character
        model = io.BytesIO()
        SentencePieceTrainer.train(
            sentence_iterator=(text.translate(HIDE) for text in texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=max(size, len(characters) + 2),  # with ▁ and <unk>
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            max_sentence_length=1 << 30,
            unk_piece=UNKNOWN,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
        _, pieces = open_subwords(model.getvalue())
        return cls([*SPECIALS, *pieces], "subword", lowercase, model.getvalue())

    def __len__(self) -> int:
        return len(self.tokens)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, astuple(self)

    def split(self, text: str) -> list[str]:
        """The tokens of a text, in the order in which the model reads them."""
        tokens = self._rule.split(normalize(checked("a sentence", text, str), self.lowercase))
        return tokens[::-1] if self.reverse else tokens

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without <sos> and <eos>."""
        return [self._ids.get(token, UNK) for token in self.split(text)]

    def decode(self, ids: Iterable[int]) -> str:
        tokens = [self.tokens[k] for k in ids]
        return self._rule.join(tokens[::-1] if self.reverse else tokens)

    def unknown_in(self, text: str) -> list[str]:
        """The tokens that become <unk>, in the order of the text."""
        unknown = [token for token in self.split(text) if token not in self._ids]
        return unknown[::-1] if self.reverse else unknown

    def unknown_share(self, texts: Sequence[str], ids: Array) -> float:
        """`ids` are the texts'. Subwords count by characters, since an unknown word is one id."""
        if not self.subwords or UNK not in ids:
            return float((ids == UNK).mean())
        unknown = sum(len(token) for text in texts for token in self.unknown_in(text))
        return unknown / sum(len(text.replace(" ", "")) for text in texts)
