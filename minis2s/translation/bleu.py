"""sacreBLEU's BLEU, set so that a perfect translation scores 100 in any kind of text.

BLEU counts n-grams of up to four words. By default, text without spaces has none, and scores 0.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from minis2s.data.text_kinds import is_chinese, lacks_word_spaces

if TYPE_CHECKING:
    from sacrebleu.metrics.bleu import BLEU

LONGEST_NGRAM = 4


def suitable_bleu(references: Sequence[str], lowercase: bool) -> "BLEU":
    """The settings follow from the references alone, so two models' scores can be compared."""
    from sacrebleu.metrics.bleu import BLEU

    tokenizer = "13a"  # sacreBLEU's default: words and punctuation
    single_words = sum(length == 1 for length in _lengths(references, tokenizer))
    if lacks_word_spaces(references) or 2 * single_words > len(references):
        tokenizer = "zh" if is_chinese(references) else "char"
    # "Effective order" leaves out each n for which there is no n-gram at all.
    all_short = max(_lengths(references, tokenizer)) < LONGEST_NGRAM
    return BLEU(lowercase=lowercase, tokenize=tokenizer, effective_order=all_short)


def _lengths(references: Sequence[str], tokenizer: str) -> list[int]:
    from sacrebleu.metrics.bleu import BLEU

    tokenize = BLEU(tokenize=tokenizer).tokenizer
    return [len(tokenize(reference).split()) for reference in references]
