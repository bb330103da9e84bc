"""What the user should know about their data before training starts."""

import json
from collections.abc import Iterable, Iterator, Sequence

from minis2s.data.corpus import Corpus
from minis2s.data.examples import Examples
from minis2s.data.tokenizers import lacks_word_spaces
from minis2s.data.vocabulary import Vocabulary
from minis2s.symbols import UNK

SIDES = ("source", "target")
TOKENS_SHOWN = 40
MANY_UNKNOWN = 0.3


def summarize(
    corpora: Sequence[Corpus],
    examples: Sequence[Examples],
    vocabularies: Sequence[Vocabulary],
) -> Iterator[str]:
    """`corpora` and `examples` are for training and validation; `vocabularies` for each side."""
    training, validation = corpora
    yield from dict.fromkeys(training.notes + validation.notes)
    yield f"pairs: {len(training.pairs):,} for training, {len(validation.pairs):,} for validation"
    seen = set(validation.pairs).intersection(training.pairs)
    repeated = sum(pair in seen for pair in validation.pairs)
    yield f"validation pairs that also occur in training: {repeated:,}"

    for k in sorted({0, len(training.pairs) // 2}):
        for side, vocabulary, ids in zip(SIDES, vocabularies, examples[0][k], strict=True):
            tokens = [vocabulary.tokens[token] for token in ids[:TOKENS_SHOWN]]
            shown = json.dumps(tokens, ensure_ascii=False, separators=(" ", ""))[1:-1]
            yield f"example {side}: {shown}{' ...' if ids[TOKENS_SHOWN:] else ''}"

    for k, (side, vocabulary) in enumerate(zip(SIDES, vocabularies, strict=True)):
        unknown = [_unknown_share(example[k] for example in split) for split in examples]
        yield (
            f"{side} vocabulary: {len(vocabulary):,} ({vocabulary.tokenizer}); unknown tokens: "
            f"{unknown[0]:.1%} in training, {unknown[1]:.1%} in validation"
        )
        if vocabulary.tokenizer in ("word", "space"):
            advice = f"try --{side}-tokenizer char, or subword"
            if lacks_word_spaces(pair[k] for pair in training.pairs[:1000]):
                yield f"warning: the {side} text has no spaces between its words: {advice}"
            elif max(unknown) > MANY_UNKNOWN:
                yield f"warning: many {side} tokens are unknown: {advice}"


def _unknown_share(sentences: Iterable[list[int]]) -> float:
    unknown = total = 0
    for ids in sentences:
        unknown, total = unknown + ids.count(UNK), total + len(ids)
    return unknown / total
