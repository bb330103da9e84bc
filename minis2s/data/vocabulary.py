"""One language's way between text and ids."""

from collections import Counter
from collections.abc import Iterable, Sequence

from minis2s.data.tokenizers import TOKENIZERS, normalize
from minis2s.symbols import SPECIALS, UNK


class Vocabulary:
    def __init__(self, tokens: Sequence[str], tokenizer: str, lowercase: bool) -> None:
        """`tokens` are in id order, the four specials first."""
        self.tokens = list(tokens)
        self.tokenizer = tokenizer
        self.lowercase = lowercase
        # The specials cannot be looked up, so "<eos>" in a sentence is a token like any other.
        self._ids = {token: k for k, token in enumerate(tokens) if k >= len(SPECIALS)}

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

    def __len__(self) -> int:
        return len(self.tokens)

    def split(self, text: str) -> list[str]:
        return TOKENIZERS[self.tokenizer].split(normalize(text, self.lowercase))

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without <sos> and <eos>."""
        return [self._ids.get(token, UNK) for token in self.split(text)]

    def decode(self, ids: Iterable[int]) -> str:
        return TOKENIZERS[self.tokenizer].join(self.tokens[k] for k in ids)
