"""The tokens of one language. A vocabulary turns text into ids, and ids back into text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from minis2s.arguments import checked, checked_list, wrong_type
from minis2s.data.subwords import learn_subwords, open_subwords
from minis2s.data.tokenizers import RULES, TOKENIZERS, normalize
from minis2s.errors import InputError, require_one_of
from minis2s.symbols import SPECIALS, UNK


class Vocabulary:
    def __init__(
        self, tokens: Sequence[str], tokenizer: str, lowercase: bool, subwords: bytes = b""
    ) -> None:
        """`tokens` are in id order, specials first. `subwords` is a sentencepiece model."""
        require_one_of("tokenizer", tokenizer, TOKENIZERS if subwords else RULES)
        self.tokens = checked_list("a vocabulary", tokens, "a list of strings")
        if (first := self.tokens[: len(SPECIALS)]) != list(SPECIALS):
            raise InputError(f"a vocabulary must begin with {', '.join(SPECIALS)}, not {first}")
        if not all(isinstance(token, str) for token in self.tokens):
            raise InputError("a vocabulary must be a list of strings")
        self.tokenizer = tokenizer
        self.lowercase = checked("lowercase", lowercase, bool)
        self.subwords = subwords
        self._tokenizer = open_subwords(subwords)[0] if subwords else RULES[tokenizer]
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
        return Vocabulary, (self.tokens, self.tokenizer, self.lowercase, self.subwords)

    def split(self, text: str) -> list[str]:
        if not isinstance(text, str):
            raise wrong_type("a sentence", text, "a string")
        return self._tokenizer.split(normalize(text, self.lowercase))

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without <sos> and <eos>."""
        return [self._ids.get(token, UNK) for token in self.split(text)]

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.join(self.tokens[k] for k in ids)
