"""How good a model is: losses on given targets, and scores of its own translations."""

import math
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from minis2s.backend import array_module
from minis2s.data.batching import sorted_batches
from minis2s.data.corpus import Pair
from minis2s.data.examples import Examples
from minis2s.data.tokenizers import normalize
from minis2s.model.batch import framed
from minis2s.model.budget import memory_budget, parts_within
from minis2s.model.seq2seq import Seq2Seq
from minis2s.translation.bleu import suitable_bleu
from minis2s.translation.translator import SearchOptions, Translator


def mean_loss(
    model: Seq2Seq, examples: Examples, batch_size: int, free_running: bool = False
) -> float:
    """Cross-entropy per target token, without dropout.

    The decoder is fed the true tokens, or with `free_running` its own argmax.
    """
    total, tokens, budget = 0.0, 0, memory_budget(array_module(model.params.flat))
    for indices in sorted_batches(examples.lengths(), batch_size):
        sources, targets = zip(*(examples[k] for k in indices), strict=True)
        for part in parts_within(budget, model.config, framed(sources), framed(targets)):
            batch = model.batch([sources[k] for k in part], [targets[k] for k in part])
            noise = model.noise(batch, 0, teacher_forcing=0 if free_running else 1, dropout=False)
            loss = model.forward(batch, noise)[0]
            total += float(loss.total)
            tokens += loss.tokens
    return total / tokens


def perplexity(loss: float) -> float:
    return math.exp(min(loss, math.log(sys.float_info.max) - 1))  # JSON has no infinity


def evaluate(
    translator: Translator, pairs: Sequence[Pair], examples: Examples, search: SearchOptions
) -> dict[str, Any]:
    """Score translations against the untokenised references, ignoring case if the model does.

    `examples` are the same pairs as ids.
    """
    from sacrebleu.metrics.chrf import CHRF

    model, lowercase = translator.model, translator.target_vocab.lowercase
    batch_size = search.batch_size or translator.default_batch_size
    sources, references = [source for source, _ in pairs], [target for _, target in pairs]
    hypotheses = translator.translate(sources, **asdict(search))
    matches = sum(
        normalize(hypothesis, lowercase) == normalize(reference, lowercase)
        for hypothesis, reference in zip(hypotheses, references, strict=True)
    )
    loss = mean_loss(model, examples, batch_size)
    free_running_loss = mean_loss(model, examples, batch_size, free_running=True)
    bleu = suitable_bleu(references, lowercase)
    return {
        "pairs": len(pairs),
        "tokens": sum(len(example.target) + 1 for example in examples),  # with each <eos>
        "loss": loss,
        "perplexity": perplexity(loss),
        "free_running_perplexity": perplexity(free_running_loss),
        "bleu": bleu.corpus_score(hypotheses, [references]).score,
        "bleu_signature": str(bleu.get_signature()),
        "chrf": CHRF(lowercase=lowercase).corpus_score(hypotheses, [references]).score,
        "exact_match": matches / len(pairs),
    }
