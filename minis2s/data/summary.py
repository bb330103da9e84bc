"""What the user should know about their data before training starts."""

import json
from collections.abc import Iterator, Sequence

from minis2s.data.corpus import Corpus, source_key
from minis2s.data.examples import Examples
from minis2s.data.text_kinds import lacks_word_spaces
from minis2s.data.vocabulary import Vocabulary
from minis2s.symbols import UNK

SIDES = ("source", "target")
TOKENS_SHOWN = 40
MANY_UNKNOWN = 0.3  # with a third of its tokens missing, a sentence cannot be guessed
NOTICEABLY_UNKNOWN = 0.05  # about one token in every other sentence


def summarize(
    corpora: Sequence[Corpus],
    examples: Sequence[Examples],
    vocabularies: Sequence[Vocabulary],
    from_other_pairs: bool = False,
) -> Iterator[str]:
    """`corpora` and `examples` are for training and validation; `vocabularies` for each side.

    `from_other_pairs` says that the vocabularies came with a trained model.
    """
    training, validation = corpora
    yield from dict.fromkeys(training.notes + validation.notes)  # each note once
    yield f"pairs: {len(training.pairs):,} for training, {len(validation.pairs):,} for validation"
    yield from _overlap(training, validation)

    first_and_middle = sorted({0, len(training.pairs) // 2})
    for k in first_and_middle:
        for side, vocabulary, ids in zip(SIDES, vocabularies, examples[0][k], strict=True):
            yield f"example {side}: {_quoted_tokens(ids, vocabulary)}"

    texts = training.sources(), training.targets()
    for k, side in enumerate(SIDES):
        vocabulary = vocabularies[k]
        in_training, in_validation = (_unknown_share(split, k) for split in examples)
        yield (
            f"{side} vocabulary: {len(vocabulary):,} ({vocabulary.tokenizer}); unknown tokens: "
            f"{in_training:.1%} in training, {in_validation:.1%} in validation"
        )
        if from_other_pairs:
            if in_training > NOTICEABLY_UNKNOWN:
                yield (
                    f"warning: the model cannot learn the {side} tokens that its vocabulary "
                    "lacks: if they matter, train a new model without --from"
                )
        elif vocabulary.tokenizer in ("word", "space"):
            advice = f"try --{side}-tokenizer char, or subword"
            if lacks_word_spaces(texts[k]):
                yield f"warning: the {side} text has no spaces between its words: {advice}"
            elif max(in_training, in_validation) > MANY_UNKNOWN:
                yield f"warning: many {side} tokens are unknown: {advice}"


def _overlap(training: Corpus, validation: Corpus) -> Iterator[str]:
    """What validation shares with training makes its loss look better than it is."""
    shared_pairs = set(validation.pairs).intersection(training.pairs)
    same_pair = sum(pair in shared_pairs for pair in validation.pairs)
    yield f"validation pairs that also occur in training: {same_pair:,}"

    keys = [source_key(source) for source in validation.sources()]
    shared_keys = set(keys).intersection(map(source_key, training.sources()))
    same_source = sum(key in shared_keys for key in keys)
    if same_source > same_pair:
        yield f"validation pairs whose source also occurs in training: {same_source:,}"


def _quoted_tokens(ids: list[int], vocabulary: Vocabulary) -> str:
    tokens = [vocabulary.tokens[k] for k in ids[:TOKENS_SHOWN]]
    quoted = " ".join(json.dumps(token, ensure_ascii=False) for token in tokens)
    return f"{quoted} ..." if len(ids) > TOKENS_SHOWN else quoted


def _unknown_share(examples: Examples, side: int) -> float:
    unknown = total = 0
    for example in examples:
        unknown += example[side].count(UNK)
        total += len(example[side])
    return unknown / total
