"""Subwords: byte-pair encoding (Sennrich et al., 2016), learned and applied by sentencepiece."""

import io
import math
from collections.abc import Iterable, Sequence

from minis2s.data.tokenizers import Tokenizer

# Sentencepiece keeps two characters for itself: ▁ is its space, and ▅ its unknown character.
# Normalised text holds no white space but " ", so other kinds are free to stand in for those two,
# and to name sentencepiece's own <unk>.
SPACE = "▁"
HIDE = str.maketrans("▁▅", "\u2003\u2005")
REVEAL = str.maketrans("\u2003\u2005", "▁▅")
UNKNOWN = "\u2004"

MOST_SUBWORDS = 1_000_000  # sentencepiece overflows past 2³¹, and no text needs nearly so many
MOST_TEXTS = 100_000  # to learn merges from; more add time and memory, and little else


def suitable_size(texts: Sequence[str]) -> int:
    """3 √characters: about 4,000 for Multi30k, and 1,300 for a tenth of it."""
    return min(round(3 * math.sqrt(sum(map(len, texts)))), 16_000)


def learn_subwords(texts: Sequence[str], size: int) -> bytes:
    """A sentencepiece model of normalised texts: every character, and merges up to `size`."""
    from sentencepiece import SentencePieceTrainer

    size = min(size, MOST_SUBWORDS)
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
    return model.getvalue()


def open_subwords(model: bytes) -> tuple[Tokenizer, list[str]]:
    """The model's tokenizer, and all its pieces."""
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_proto=model)

    def split(text: str) -> list[str]:
        return list(processor.encode(text.translate(HIDE), out_type=str))

    def join(pieces: Iterable[str]) -> str:
        words = "".join(pieces).split(SPACE)
        return " ".join(filter(None, words)).translate(REVEAL)

    return Tokenizer(split, join), processor.id_to_piece(list(range(1, len(processor))))
