"""The tokens of one language. A vocabulary turns text into ids, and ids back into text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

from minis2s.data.tokenizers import RULES, TOKENIZERS, learn_subwords, normalize, open_subwords
from minis2s.errors import InputError, checked, checked_list, require_one_of, wrong_type
from minis2s.symbols import SPECIALS, UNK


@dataclass(eq=False)
class Vocabulary:
    tokens: Sequence[str] = field(repr=False)  # in id order, with the specials first
    tokenizer: str
    lowercase: bool
    subwords: bytes = field(default=b"", repr=False)  # a sentencepiece model
    reverse: bool = False  # a text's ids run from its last token to its first

    def __post_init__(self) -> None:
        require_one_of("tokenizer", self.tokenizer, TOKENIZERS if self.subwords else RULES)
        self.tokens = checked_list("a vocabulary", self.tokens, "a list of strings")
        if (first := self.tokens[: len(SPECIALS)]) != list(SPECIALS):
            raise InputError(f"a vocabulary must begin with {', '.join(SPECIALS)}, not {first}")
        if not all(isinstance(token, str) for token in self.tokens):
            raise InputError("a vocabulary must be a list of strings")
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
    def learn(cls, texts: Iterable[str], lowercase: bool, size: int) -> "Vocabulary":
        """About `size` subwords."""
        subwords = learn_subwords([normalize(text, lowercase) for text in texts], size)
        return cls([*SPECIALS, *open_subwords(subwords)[1]], "subword", lowercase, subwords)

    def __len__(self) -> int:
        return len(self.tokens)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, astuple(self)

    def split(self, text: str) -> list[str]:
        """The tokens of a text, in the order in which the model reads them."""
        if not isinstance(text, str):
            raise wrong_type("a sentence", text, "a string")
        tokens = self._rule.split(normalize(text, self.lowercase))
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
